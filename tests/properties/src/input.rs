//! Choices, made from bytes. Past the end, each is the first or the lowest.

use std::ops::Range;

use arbitrary::{Arbitrary, Unstructured};

pub struct Input<'a>(Unstructured<'a>);

impl<'a> Input<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(Unstructured::new(bytes))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn any<T: Arbitrary<'a> + Default>(&mut self) -> T {
        self.0.arbitrary().unwrap_or_default()
    }

    pub fn within(&mut self, range: Range<u64>) -> u64 {
        self.0.int_in_range(range.start..=range.end - 1).expect("the range is not empty")
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.within(0..limit as u64) as usize
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Mostly the usual value, and now and then any number.
    pub fn mostly(&mut self, usual: u64) -> u64 {
        if self.one_in(8) { self.number() } else { usual }
    }

    /// Small, at an edge, or anything.
    pub fn number(&mut self) -> u64 {
        match self.below(5) {
            0 | 1 => self.within(0..70),
            2 => 1 << self.below(64),
            3 => (u64::MAX >> self.below(64)).wrapping_sub(self.within(0..20)),
            _ => self.any(),
        }
    }

    /// Up to `most` bytes.
    pub fn bytes(&mut self, most: usize) -> &'a [u8] {
        let length = self.below(most + 1).min(self.0.len());
        self.0.bytes(length).expect("so many are left")
    }

    /// Changes up to `most` bytes.
    pub fn damage(&mut self, bytes: &mut [u8], most: usize) {
        for _ in 0..self.below(most + 1).min(bytes.len()) {
            bytes[self.below(bytes.len())] = self.any();
        }
    }
}
