//! Ports, receive contexts and send buffers, and which of them a register belongs to.

use std::fmt;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

/// One of the chip's two ports. The names of their registers end in `_0` and `_1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Port {
    /// Port 1.
    One,
    /// Port 2, which only the QLE7342 wires up.
    Two,
}

impl Port {
    /// Both ports.
    pub const ALL: [Self; 2] = [Self::One, Self::Two];

    /// 0 or 1, as the chip counts.
    pub const fn index(self) -> usize {
        self as usize
    }

    /// 1 or 2, as InfiniBand counts.
    pub const fn number(self) -> u8 {
        self as u8 + 1
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number().fmt(f)
    }
}

macro_rules! numbered {
    ($(#[$meta:meta])* $name:ident, $count:expr) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        #[serde(transparent)]
        pub struct $name(pub(crate) u8);

        impl $name {
            /// How many the chip has.
            pub const COUNT: u8 = $count;

            /// The one of that number, if the chip has it.
            pub const fn new(number: u8) -> Option<Self> {
                if number < Self::COUNT { Some(Self(number)) } else { None }
            }

            /// Each of them, in order.
            pub fn all() -> impl Iterator<Item = Self> {
                (0..Self::COUNT).map(Self)
            }

            /// Its number, from 0.
            pub const fn number(self) -> u8 {
                self.0
            }

            /// Its number, as an index.
            pub const fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Self::new(u8::deserialize(deserializer)?).ok_or_else(|| D::Error::custom("the chip has not so many"))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

numbered! {
    /// A receive context: a header queue with its eager buffers.
    Context, 18
}

impl Context {
    /// The context that takes a port's packets unless they are steered elsewhere.
    pub const fn default_for(port: Port) -> Self {
        Self(port as u8)
    }
}

numbered! {
    /// An on-chip send buffer: 128 small ones, 32 large ones, then one for each port's VL15.
    SendBuffer, Self::SMALL_COUNT + Self::LARGE_COUNT + 2
}

impl SendBuffer {
    pub(crate) const SMALL_COUNT: u8 = 128;
    pub(crate) const LARGE_COUNT: u8 = 32;
    pub(crate) const SMALL_BASE: u64 = 0x10_0000;
    pub(crate) const LARGE_BASE: u64 = 0x18_0000;
    pub(crate) const SMALL_STRIDE: u16 = 0x1000;
    pub(crate) const LARGE_STRIDE: u16 = 0x2000;

    /// The bytes that a small buffer holds, PBC included.
    pub const SMALL_SIZE: u16 = 0x880;
    /// The bytes that a large or VL15 buffer holds, PBC included.
    pub const LARGE_SIZE: u16 = 0x1080;
    /// The word that launches a packet while `SendCtrl.SpecialTriggerEn` is set.
    pub const TRIGGER_WORD: u32 = 0xaebe_cede;

    const fn is_small(self) -> bool {
        self.0 < Self::SMALL_COUNT
    }

    /// The port whose VL15 packets it is reserved for, if any.
    pub fn vl15_port(self) -> Option<Port> {
        self.0.checked_sub(Self::SMALL_COUNT + Self::LARGE_COUNT).map(|index| Port::ALL[usize::from(index)])
    }

    /// The bytes that it holds, PBC included.
    pub const fn size(self) -> u16 {
        if self.is_small() { Self::SMALL_SIZE } else { Self::LARGE_SIZE }
    }

    /// Where in the buffer [`Self::TRIGGER_WORD`] goes: the last word of its address range.
    pub const fn trigger_offset(self) -> u16 {
        (if self.is_small() { Self::SMALL_STRIDE } else { Self::LARGE_STRIDE }) - 4
    }

    /// Where it starts in BAR0.
    pub fn offset(self) -> u64 {
        match self.0.checked_sub(Self::SMALL_COUNT) {
            None => Self::SMALL_BASE + u64::from(self.0) * u64::from(Self::SMALL_STRIDE),
            Some(large) => Self::LARGE_BASE + u64::from(large) * u64::from(Self::LARGE_STRIDE),
        }
    }
}

/// What a register belongs to, and so how many copies it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// The chip as a whole.
    Device,
    /// Each port. Port 2's copy is 0x1000 bytes after port 1's.
    Port,
    /// Each receive context, this many bytes apart.
    Context(u64),
}

impl Scope {
    /// How many copies there are.
    pub const fn copies(self) -> u8 {
        match self {
            Self::Device => 1,
            Self::Port => 2,
            Self::Context(_) => Context::COUNT,
        }
    }

    /// The bytes from one copy to the next.
    pub const fn stride(self) -> u64 {
        match self {
            Self::Device => 0,
            Self::Port => 0x1000,
            Self::Context(stride) => stride,
        }
    }
}
