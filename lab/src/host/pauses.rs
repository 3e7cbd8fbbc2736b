//! Detects when the host has paused the lab: Ctrl-Z, a laptop's sleep, or a stopped server or QEMU.
//!
//! A guest's clock runs on meanwhile, so its watchdogs and timeouts then fire although its kernel did nothing wrong.

use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};
use parking_lot::Mutex;

use super::interrupt::CHILDREN;
use super::process::is_stopped;

const INTERVAL: Duration = Duration::from_millis(250);
/// A busy host wakes a sleeping thread long before this.
const MIN_PAUSE: Duration = Duration::from_secs(2);

static WATCH: LazyLock<Mutex<Watch>> = LazyLock::new(|| {
    thread::spawn(|| {
        loop {
            thread::sleep(INTERVAL);
            WATCH.lock().update();
        }
    });
    Mutex::new(Watch { updated: Instant::now(), uptime: uptime(), stopped: None, latest: None, total: Duration::ZERO })
});

struct Watch {
    updated: Instant,
    uptime: Duration,
    /// Since when a child has been stopped.
    stopped: Option<Instant>,
    latest: Option<Instant>,
    total: Duration,
}

/// The last moment of the last pause. The first call starts the watch.
pub(crate) fn latest() -> Option<Instant> {
    WATCH.lock().update().latest
}

/// How much of the time that an [`Instant`] measures has gone in pauses.
pub(crate) fn total() -> Duration {
    WATCH.lock().update().total
}

impl Watch {
    /// Each caller updates it first, since the caller may have woken before the watching thread.
    fn update(&mut self) -> &Self {
        let (now, uptime) = (Instant::now(), uptime());
        let has_slept = uptime.saturating_sub(self.uptime) >= MIN_PAUSE;
        if has_slept || now - self.updated >= INTERVAL {
            self.stopped = has_stopped_child().then(|| self.stopped.unwrap_or(now));
            if has_slept || self.stopped.is_some_and(|since| now - since >= MIN_PAUSE / 2) {
                self.latest = Some(now);
                self.total += if has_slept { now - self.updated } else { Duration::ZERO };
            }
            (self.updated, self.uptime) = (now, uptime);
        }
        self
    }
}

/// Unlike an [`Instant`], it counts the host's sleep.
fn uptime() -> Duration {
    clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux has this clock").into()
}

fn has_stopped_child() -> bool {
    let children = Vec::from_iter(CHILDREN.lock().keys().copied());
    children.into_iter().any(is_stopped)
}
