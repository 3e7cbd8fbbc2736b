//! The clock on which a lab tells of its guests.

use std::time::Duration;

use nix::time::ClockId;
use qibemu_control::HostTime;

#[inline]
pub fn now() -> HostTime {
    Duration::from(ClockId::CLOCK_MONOTONIC.now().expect("Linux has this clock")).into()
}
