//! Storage for every register, and the write rules of the register table.

use std::ops::{Index, IndexMut};

use qibemu_regs::layout::HwDiagCtrl;
use qibemu_regs::{Access, Location, Reg, SendBuffer};
use qibemu_trace::Mistake;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Clone)]
pub(crate) struct RegisterFile([u64; Location::COUNT]);

/// A store to some of a register's bytes.
#[derive(Clone, Copy)]
pub(crate) struct Store {
    /// The bytes written, in their place; the rest are 0.
    pub value: u64,
    /// Ones in the bytes written.
    pub covered: u64,
}

impl RegisterFile {
    pub fn at_reset() -> Box<Self> {
        let mut file = Box::new(Self([0; Location::COUNT]));
        file.reset();
        file
    }

    pub fn reset(&mut self) {
        self.0.fill(0);
        for reg in Reg::ALL.iter().filter(|reg| reg.info().reset != 0) {
            reg.locations().for_each(|location| self[location] = reg.info().reset);
        }
    }

    /// Applies a guest's store by the register's access rule.
    pub fn store(&mut self, location: Location, Store { value, covered }: Store) -> Result<(), Mistake> {
        match location.reg().info().access {
            Access::Counter if !HwDiagCtrl(self[Reg::HwDiagCtrl]).counters_writable() => {
                return Err(Mistake::CounterLocked(location));
            }
            Access::ReadWrite | Access::Counter => self[location] = self[location] & !covered | value,
            Access::WriteOneToClear => self[location] &= !value,
            Access::Clears(status) => self[location.port().map_or(status.into(), |port| status.of(port))] &= !value,
            _ => return Err(Mistake::ReadOnly(location)),
        }
        Ok(())
    }

    /// Reads a buffer's bit in an array that has one for each send buffer.
    #[inline]
    pub fn buffer_bit(&self, array: impl Into<Location>, buffer: SendBuffer) -> bool {
        let (word, bit) = buffer_bit(array.into(), buffer);
        self[word] & bit != 0
    }

    pub fn set_buffer_bit(&mut self, array: impl Into<Location>, buffer: SendBuffer) {
        let (word, bit) = buffer_bit(array.into(), buffer);
        self[word] |= bit;
    }
}

impl Serialize for RegisterFile {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.as_slice().serialize(serializer)
    }
}

/// Only in a box: it is too large to be passed along on a thread's stack.
impl<'de> Deserialize<'de> for Box<RegisterFile> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (words, mut file) = (Vec::<u64>::deserialize(deserializer)?, RegisterFile::at_reset());
        if words.len() != Location::COUNT {
            return Err(D::Error::invalid_length(words.len(), &"a word for each register"));
        }
        file.0.copy_from_slice(&words);
        Ok(file)
    }
}

fn buffer_bit(array: Location, buffer: SendBuffer) -> (Location, u64) {
    (array.at((buffer.number() / 64).into()), 1 << (buffer.number() % 64))
}

impl<L: Into<Location>> Index<L> for RegisterFile {
    type Output = u64;

    #[inline]
    fn index(&self, location: L) -> &u64 {
        &self.0[location.into().slot()]
    }
}

impl<L: Into<Location>> IndexMut<L> for RegisterFile {
    #[inline]
    fn index_mut(&mut self, location: L) -> &mut u64 {
        &mut self.0[location.into().slot()]
    }
}
