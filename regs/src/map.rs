//! From an offset in BAR0 to what lies there, and back.

use std::fmt;
use std::sync::LazyLock;

use crate::ids::{Context, Port, Scope, SendBuffer};
use crate::table::Reg;

/// The size of the chip's only BAR.
pub const BAR0_SIZE: u64 = 4 << 20;

/// One 64-bit word of one copy of a register. It prints as the vendor names it, such as `ErrStatus_1`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Location {
    reg: Reg,
    copy: u8,
    word: u16,
}

impl Reg {
    /// A port's copy of this register.
    ///
    /// # Panics
    /// If ports have no copies of it.
    #[inline]
    pub fn of(self, port: Port) -> Location {
        assert!(self.info().scope == Scope::Port);
        Location { reg: self, copy: port.number() - 1, word: 0 }
    }

    /// A receive context's copy of this register.
    ///
    /// # Panics
    /// If contexts have no copies of it.
    #[inline]
    pub fn of_context(self, context: Context) -> Location {
        assert!(matches!(self.info().scope, Scope::Context(_)));
        Location { reg: self, copy: context.number(), word: 0 }
    }

    /// Every word of every copy.
    pub fn locations(self) -> impl Iterator<Item = Location> {
        let info = self.info();
        (0..info.scope.copies())
            .flat_map(move |copy| (0..info.words).map(move |word| Location { reg: self, copy, word }))
    }
}

/// The first word of the register's first, or only, copy.
impl From<Reg> for Location {
    #[inline]
    fn from(reg: Reg) -> Self {
        Self { reg, copy: 0, word: 0 }
    }
}

/// The slot of each register's first word, then the number of slots.
const FIRST_SLOT: [usize; Reg::ALL.len() + 1] = {
    let mut first = [0; Reg::ALL.len() + 1];
    let mut row = 0;
    while row < Reg::ALL.len() {
        let info = Reg::ALL[row].info();
        first[row + 1] = first[row] + info.scope.copies() as usize * info.words as usize;
        row += 1;
    }
    first
};

impl Location {
    /// How many locations there are.
    pub const COUNT: usize = FIRST_SLOT[Reg::ALL.len()];

    /// The register.
    pub fn reg(self) -> Reg {
        self.reg
    }

    /// The port, for a register that each port has.
    pub fn port(self) -> Option<Port> {
        (self.reg.info().scope == Scope::Port).then(|| Port::ALL[usize::from(self.copy)])
    }

    /// The context, for a register that each receive context has.
    pub fn context(self) -> Option<Context> {
        matches!(self.reg.info().scope, Scope::Context(_)).then_some(Context(self.copy))
    }

    /// Which word of an array it is.
    pub fn word(self) -> u16 {
        self.word
    }

    /// Another word of the same array.
    ///
    /// # Panics
    /// If the array has no such word.
    #[inline]
    #[must_use]
    pub fn at(self, word: u16) -> Self {
        assert!(word < self.reg.info().words);
        Self { word, ..self }
    }

    /// Its offset in BAR0.
    pub fn offset(self) -> u64 {
        let info = self.reg.info();
        info.offset + u64::from(self.copy) * info.scope.stride() + u64::from(self.word) * 8
    }

    /// A unique index below [`Self::COUNT`], for dense storage. It may change between releases.
    #[inline]
    pub fn slot(self) -> usize {
        FIRST_SLOT[self.reg as usize]
            + usize::from(self.copy) * usize::from(self.reg.info().words)
            + usize::from(self.word)
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let copy = self.copy.to_string();
        let letter = ('A'..='Z').nth(self.word.into()).unwrap_or('?').to_string();
        let name = self.reg.info().name.replace("{p}", &copy).replace("{c}", &copy);
        f.pad(&name.replace("{i}", &self.word.to_string()).replace("{a}", &letter))
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// What a byte of BAR0 belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// A register.
    Register(Location),
    /// A send buffer, this many bytes in. Each has more addresses than storage.
    SendBuffer(SendBuffer, u16),
}

const WORDS_PER_PAGE: usize = 512;
type Page = [Option<Location>; WORDS_PER_PAGE];

/// The register at each word of BAR0. Most pages have none.
static PAGES: LazyLock<Vec<Option<Box<Page>>>> = LazyLock::new(|| {
    let mut pages = Vec::new();
    for location in Reg::ALL.iter().flat_map(|reg| reg.locations()) {
        let (page, word) = page_and_word(usize::try_from(location.offset()).expect("the BAR is small"));
        pages.resize(pages.len().max(page + 1), None);
        pages[page].get_or_insert_with(|| Box::new([None; WORDS_PER_PAGE]))[word] = Some(location);
    }
    pages
});

fn page_and_word(offset: usize) -> (usize, usize) {
    (offset / 8 / WORDS_PER_PAGE, offset / 8 % WORDS_PER_PAGE)
}

impl Target {
    /// What lies at `offset`, if anything.
    #[inline]
    pub fn at(offset: u64) -> Option<Self> {
        Self::send_buffer_at(offset).or_else(|| Self::register_at(offset))
    }

    fn send_buffer_at(offset: u64) -> Option<Self> {
        let (first, within, stride) = match offset.checked_sub(SendBuffer::LARGE_BASE) {
            Some(within) => (SendBuffer::SMALL_COUNT, within, SendBuffer::LARGE_STRIDE),
            None => (0, offset.checked_sub(SendBuffer::SMALL_BASE)?, SendBuffer::SMALL_STRIDE),
        };
        let number = u8::try_from(u64::from(first) + within / u64::from(stride)).ok()?;
        Some(Self::SendBuffer(SendBuffer::new(number)?, u16::try_from(within % u64::from(stride)).ok()?))
    }

    fn register_at(offset: u64) -> Option<Self> {
        let (page, word) = page_and_word(usize::try_from(offset).ok()?);
        PAGES.get(page)?.as_ref()?[word].map(Self::Register)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Register(location) => location.fmt(f),
            Self::SendBuffer(buffer, offset) => write!(f, "SendBuf{buffer}+{offset:#x}"),
        }
    }
}
