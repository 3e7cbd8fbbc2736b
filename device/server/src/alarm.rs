//! What wakes a thread that waits for a deadline.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use parking_lot::Mutex;

use qibemu_mad::Time;

/// A timer that any thread can bring forward, whatever locks it holds.
///
/// It is a timerfd: that has no slack, and setting it does not wake the sleeper just to sleep again.
pub(crate) struct Alarm {
    timer: TimerFd,
    set_for: Mutex<Option<Time>>,
}

impl Alarm {
    pub fn new() -> io::Result<Self> {
        Ok(Self { timer: TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?, set_for: Mutex::new(None) })
    }

    /// Rings at `deadline` or before. It costs a system call only if that is earlier than promised so far.
    pub fn ring_by(&self, deadline: Time) {
        let mut set_for = self.set_for.lock();
        if set_for.is_none_or(|set_for| deadline < set_for) {
            *set_for = Some(deadline);
            // A delay of zero would stop the timer.
            let delay = (deadline - crate::clock::now()).max(Duration::from_nanos(1));
            self.timer.set(Expiration::OneShot(delay.into()), TimerSetTimeFlags::empty()).expect("the delay is valid");
        }
    }

    pub fn ring(&self) {
        self.ring_by(crate::clock::now());
    }

    /// Sleeps until the alarm rings or `other` is readable. The caller must then set its next deadline anew.
    pub fn wait(&self, other: Option<&File>) {
        match other {
            Some(other) => self.wait_for_any(&mut vec![PollFd::new(other.as_fd(), PollFlags::POLLIN)]),
            None => self.take_ring(),
        }
    }

    /// Like [`Self::wait`], for any events. Afterwards `others` say which of them have come.
    pub fn wait_for_any<'a>(&'a self, others: &mut Vec<PollFd<'a>>) {
        others.push(PollFd::new(self.timer.as_fd(), PollFlags::POLLIN));
        let polled = poll(others, PollTimeout::NONE);
        if others.pop().is_some_and(|timer| polled.is_ok() && timer.any() == Some(true)) {
            self.take_ring();
        }
    }

    fn take_ring(&self) {
        self.timer.wait().expect("the timer is open");
        *self.set_for.lock() = None;
    }
}
