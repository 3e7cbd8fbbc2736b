//! Counters as agents show them: counted from the last reset, and saturating at the greatest value of their field.

use std::collections::BTreeMap;

use qibemu_mad::PortNumber;

use crate::counters::{Counter, CounterSet};

/// PortCountersExtended is reset apart from the rest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum View {
    Basic,
    Extended,
}

/// The value that each counter of a node had at its last reset.
#[derive(Default)]
pub(crate) struct Resets(BTreeMap<(PortNumber, View, Counter), u64>);

impl Resets {
    pub fn read(&self, counters: &[CounterSet], port: PortNumber, view: View, counter: Counter) -> u64 {
        match counters[usize::from(port.0)].get(counter) {
            0 => 0,
            count => count - self.0.get(&(port, view, counter)).unwrap_or(&0),
        }
    }

    pub fn forget(&mut self, port: PortNumber, counter: Counter) {
        self.0.remove(&(port, View::Basic, counter));
    }

    pub fn reset(&mut self, counters: &[CounterSet], port: PortNumber, view: View, counter: Counter) {
        if let count @ 1.. = counters[usize::from(port.0)].get(counter) {
            self.0.insert((port, view, counter), count);
        }
    }
}

/// A count in a field whose greatest value is `greatest`.
pub(crate) fn saturated<T: TryFrom<u64>>(count: u64, greatest: T) -> T {
    count.try_into().unwrap_or(greatest)
}
