//! What a lab tells a server of its guests, and the clock that the two share.

use std::time::Duration;

use nix::time::ClockId;
use qibemu_trace::format::What;
use serde::{Deserialize, Serialize};

/// The nanoseconds of the host's `CLOCK_MONOTONIC`. Unlike an `Instant`, it can be sent to another process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HostTime(pub u64);

impl HostTime {
    #[inline]
    pub fn now() -> Self {
        let now = ClockId::CLOCK_MONOTONIC.now().expect("Linux has this clock");
        Self(now.tv_sec().cast_unsigned() * 1_000_000_000 + now.tv_nsec().cast_unsigned())
    }

    /// Zero if `earlier` is not.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    #[must_use]
    pub fn minus(self, time: Duration) -> Self {
        Self(self.0.saturating_sub(time.as_nanos().try_into().unwrap_or(u64::MAX)))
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
