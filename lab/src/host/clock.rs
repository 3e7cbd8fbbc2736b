//! The clock of the servers' timelines.

use std::time::Duration;

use nix::time::ClockId;
use qibemu_control::HostTime;

pub fn now() -> HostTime {
    Duration::from(ClockId::CLOCK_MONOTONIC.now().expect("Linux has this clock")).into()
}
