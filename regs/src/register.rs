//! What is known of a register.

use crate::{Block, Context, Decoded, Fidelity, Field, Reg};

/// What a write does. Every register can be read, and no read changes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Nothing.
    ReadOnly,
    /// It replaces the value.
    ReadWrite,
    /// Each bit written as 1 is cleared.
    WriteOneToClear,
    /// Each bit written as 1 is cleared in that other register. This one reads 0.
    Clears(Reg),
    /// It replaces the count, but only while `HwDiagCtrl.CounterWrEnable` is set.
    Counter,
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

/// One row of the register table.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Info {
    /// The vendor's name. `{p}` stands for the port's index, `{c}` for the context, and `{i}` or the letter `{a}`
    /// for the word of an array.
    pub name: &'static str,
    /// Where the first word of the first copy lies in BAR0.
    pub offset: u64,
    /// How many 64-bit words each copy has.
    pub words: u16,
    /// What it belongs to.
    pub scope: Scope,
    /// The part of the chip that it serves.
    pub block: Block,
    /// What a write does.
    pub access: Access,
    /// Its value after a reset, on a QLE7340.
    pub reset: u64,
    /// Its fields. A register that is one plain number has none.
    pub fields: &'static [Field],
    /// What it is for, in one line.
    pub meaning: &'static str,
    /// How much of it the model has. Its fields may have less.
    pub fidelity: Fidelity,
}

impl Info {
    /// `word` as a value of this register, for printing.
    pub fn decode(&self, word: u64) -> Decoded {
        Decoded { fields: self.fields, word }
    }
}
