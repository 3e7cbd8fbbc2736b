//! What a lab tells a server of its guests, and the clock that the two share.

use std::time::Duration;

use qibemu_trace::format::What;
use serde::{Deserialize, Serialize};

/// The nanoseconds of the host's `CLOCK_MONOTONIC`. Each process reads that for itself, and all see the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HostTime(pub u64);

impl From<Duration> for HostTime {
    fn from(reading: Duration) -> Self {
        Self(reading.as_nanos().try_into().unwrap_or(u64::MAX))
    }
}

impl HostTime {
    /// Zero if `earlier` is not.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    #[must_use]
    pub fn minus(self, time: Duration) -> Self {
        Self(self.0.saturating_sub(Self::from(time).0))
    }
}

/// Something that has happened in a guest.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GuestEvent {
    /// The guest's adapter, by the order of the sockets, from 0.
    pub adapter: usize,
    pub at: HostTime,
    /// Of the kind `kernel`, `command` or `lost`.
    pub record: What,
}

impl GuestEvent {
    /// The most that a record's text may have, which is as much as the kernel gives a message.
    pub const MAX_TEXT_BYTES: usize = 1024;
}
