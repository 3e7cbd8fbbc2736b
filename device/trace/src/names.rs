//! Finds registers by the names and offsets that users type.

use qibemu_mad::parse_number;
use qibemu_regs::{Location, Reg, Target};
use thiserror::Error;

/// How many similar names an error offers.
const SUGGESTIONS: usize = 5;
/// More than the longest name has.
const MAX_NAME_CHARS: usize = 80;

#[derive(Clone, Debug, Error)]
pub enum UnknownRegister {
    #[error("there is no register {name:?}; the nearest names are {nearest}")]
    Name { name: String, nearest: String },
    #[error("no register lies at offset {0:#x}")]
    Offset(u64),
    #[error("offset {0:#x} is no register, but {1}, in a send buffer")]
    SendBuffer(u64, Target),
}

/// A register, or one word of one of its copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Named {
    pub reg: Reg,
    /// The one word, or `None` for all.
    pub only: Option<Location>,
}

impl Named {
    pub fn locations(self) -> impl Iterator<Item = Location> {
        self.reg.locations().filter(move |location| self.only.is_none_or(|only| only == *location))
    }
}

impl From<Location> for Named {
    fn from(location: Location) -> Self {
        Self { reg: location.reg(), only: Some(location) }
    }
}

/// A register's name with no port, context or index.
pub fn family(reg: Reg) -> String {
    let marks = ["[{i}]", "_{p}", "{p}", "{c}", "{i}", "{a}"];
    marks.iter().fold(reg.info().name.to_owned(), |name, mark| name.replace(mark, ""))
}

/// A name in lower case and without punctuation, for comparing.
pub fn letters(name: &str) -> String {
    name.chars().filter(|it| it.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// One copy, such as `IBCCtrlA_0`, or a family, such as `IBCCtrlA`. The chip and its ports share a few family names,
/// and then the chip's register comes first.
pub fn find(name: &str) -> Result<Vec<Named>, UnknownRegister> {
    let name: String = name.chars().take(MAX_NAME_CHARS).collect();
    let (wanted, all) = (letters(&name), || Reg::ALL.iter().copied());
    let families: Vec<_> = all().filter(|&reg| letters(&family(reg)) == wanted).collect();
    if !families.is_empty() {
        return Ok(families.into_iter().map(|reg| Named { reg, only: None }).collect());
    }
    let stem = |reg: Reg| letters(reg.info().name.split('{').next().unwrap_or_default());
    let copies: Vec<_> = all().filter(|&reg| wanted.starts_with(&stem(reg))).flat_map(Reg::locations).collect();
    // RcvTIDArray1[12] and RcvTIDArray11[2] have the same letters.
    let exact = copies.iter().find(|copy| copy.to_string().eq_ignore_ascii_case(name.trim()));
    if let Some(&location) = exact.or_else(|| copies.iter().find(|copy| letters(&copy.to_string()) == wanted)) {
        return Ok(vec![location.into()]);
    }
    let mut ranked: Vec<_> = all().map(family).map(|it| (strsim::jaro_winkler(&letters(&it), &wanted), it)).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranked.dedup();
    let nearest = ranked.into_iter().take(SUGGESTIONS).map(|(_, it)| it).collect::<Vec<_>>().join(", ");
    Err(UnknownRegister::Name { name, nearest })
}

/// As [`find`], but a number is an offset in BAR0.
pub fn find_name_or_offset(text: &str) -> Result<Vec<Named>, UnknownRegister> {
    let Some(offset) = parse_number(text) else { return find(text) };
    match Target::at(offset) {
        Some(Target::Register(location)) => Ok(vec![location.into()]),
        Some(buffer) => Err(UnknownRegister::SendBuffer(offset, buffer)),
        None => Err(UnknownRegister::Offset(offset)),
    }
}
