//! The choices that follow from a seed.

use std::ops::RangeInclusive;
use std::time::Duration;

use qibemu_faults::Stream;

pub(crate) struct Dice {
    stream: Stream,
    throws: u64,
}

impl Dice {
    /// Each step has dice of its own, so a longer plan begins with the steps of a shorter one.
    pub fn new(seed: u32, step: u16) -> Self {
        Self { stream: Stream(seed.into()).branch(step.into()), throws: 0 }
    }

    pub fn among(&mut self, range: RangeInclusive<u64>) -> u64 {
        self.throws += 1;
        range.start() + self.stream.at(self.throws) % (range.end() - range.start() + 1)
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        let index = self.among(0..=choices.len() as u64 - 1);
        choices[usize::try_from(index).expect("it is below a length")].clone()
    }

    /// One of the choices, and each of the others once in so many times. They keep their order.
    pub fn some<T: Copy + PartialEq>(&mut self, choices: &[T], odds: u64) -> Vec<T> {
        let sure = self.pick(choices);
        choices.iter().copied().filter(|&choice| self.among(1..=odds) == 1 || choice == sure).collect()
    }

    /// A time in this range of milliseconds. Short ones are likelier, since most races are narrow.
    pub fn time(&mut self, range: RangeInclusive<u64>) -> Duration {
        Duration::from_millis(self.among(range.clone()).min(self.among(range)))
    }
}
