//! Ring indices, and the state of a ring for `qibemu top`.

use serde::{Deserialize, Serialize};

/// A ring that is in use. Its head and tail count entries, whatever unit its registers use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ring {
    /// Such as `send DMA 1`, `headers 0` or `eager 0`, with the number of its port or its context.
    pub name: String,
    /// Where its consumer is.
    pub head: u64,
    /// Where its producer is.
    pub tail: u64,
    /// How many entries it has. One always stays unused.
    pub size: u64,
}

impl Ring {
    /// `None` for a ring with no entries.
    pub(crate) fn new(name: String, head: u64, tail: u64, size: u64) -> Option<Self> {
        Some(Self { name, head: head.checked_rem(size)?, tail: tail % size, size })
    }

    /// The entries from the head to the tail.
    pub fn used(&self) -> u64 {
        if self.tail >= self.head { self.tail - self.head } else { self.size.saturating_sub(self.head - self.tail) }
    }
}

/// `index % slots`, without a division in the usual case.
#[inline]
pub(crate) fn wrap<T: PartialOrd + std::ops::Rem<Output = T>>(index: T, slots: T) -> T {
    if index < slots { index } else { index % slots }
}
