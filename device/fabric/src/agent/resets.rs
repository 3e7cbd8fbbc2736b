//! Counters as agents show them: since the last reset, and stopping at the greatest value of their field.

use std::collections::HashMap;

use qibemu_topology::PortId;

use crate::Fabric;
use crate::tally::Counter;

/// PortCountersExtended is reset apart from the rest.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum View {
    Basic,
    Extended,
}

/// Where each count stood when it was last reset.
#[derive(Default)]
pub(crate) struct Resets(HashMap<(PortId, View, Counter), u64>);

impl Resets {
    pub fn read(&self, fabric: &Fabric, port: PortId, view: View, counter: Counter) -> u64 {
        match fabric.tally(port).get(counter) {
            0 => 0,
            count => count - self.0.get(&(port, view, counter)).unwrap_or(&0),
        }
    }

    pub fn forget(&mut self, port: PortId, counter: Counter) {
        self.0.remove(&(port, View::Basic, counter));
    }

    pub fn reset(&mut self, fabric: &Fabric, port: PortId, view: View, counter: Counter) {
        if let count @ 1.. = fabric.tally(port).get(counter) {
            self.0.insert((port, view, counter), count);
        }
    }
}

/// A count in a field whose greatest value is `greatest`.
pub(crate) fn saturated<T: TryFrom<u64>>(count: u64, greatest: T) -> T {
    count.try_into().unwrap_or(greatest)
}
