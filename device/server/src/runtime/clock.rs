//! The time of the model, and the timers that wake the thread of each of the system's tasks.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::Mutex;
use qibemu_mad::Time;
use qibemu_system::{Scheduler, Task};
use vmm_sys_util::timerfd::TimerFd;

use crate::process::raw_fd;

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

#[inline]
pub(crate) fn now() -> Time {
    Time(START.elapsed())
}

pub(crate) struct Timers(BTreeMap<Task, Timer>);

impl Timers {
    pub fn new(adapters: usize, cables: usize) -> io::Result<Self> {
        let tasks = (0..adapters).map(Task::Adapter).chain((0..cables).map(Task::Cable));
        let tasks = tasks.chain([Task::Subnet, Task::Faults, Task::Scenario]);
        tasks.map(|task| Ok((task, Timer::new()?))).collect::<io::Result<_>>().map(Self)
    }

    pub fn of(&self, task: Task) -> &Timer {
        &self.0[&task]
    }

    pub fn expire_all(&self) {
        self.0.values().for_each(|timer| timer.expire_by(Time::ZERO));
    }
}

impl Scheduler for Timers {
    fn wake_by(&self, task: Task, time: Time) {
        self.of(task).expire_by(time);
    }
}

/// A timer that any thread can bring forward, whatever locks it holds.
///
/// It is a timerfd: that has no slack, and setting it does not wake the sleeper just to sleep again.
pub(crate) struct Timer {
    /// With the time that it is set for.
    setter: Mutex<(TimerFd, Option<Time>)>,
    /// The same timer, to wait for without the lock.
    reader: OwnedFd,
}

impl Timer {
    fn new() -> io::Result<Self> {
        let timer = TimerFd::new()?;
        Ok(Self { reader: raw_fd::borrow(&timer).try_clone_to_owned()?, setter: Mutex::new((timer, None)) })
    }

    /// Expires at `deadline` or before. It costs a system call only if that is earlier than promised so far.
    pub fn expire_by(&self, deadline: Time) {
        let (timer, set_for) = &mut *self.setter.lock();
        if set_for.is_none_or(|set_for| deadline < set_for) {
            *set_for = Some(deadline);
            // A delay of zero would stop the timer.
            timer.reset((deadline - now()).max(Duration::from_nanos(1)), None).expect("the delay is valid");
        }
    }

    /// Sleeps until it expires or `other` is readable. The caller must then set its next deadline anew.
    pub fn wait(&self, other: Option<BorrowedFd<'_>>) {
        match other {
            Some(other) => self.wait_for_any(&mut vec![PollFd::new(other, PollFlags::POLLIN)]),
            None => {
                rustix::io::retry_on_intr(|| rustix::io::read(&self.reader, &mut [0; 8])).expect("the timer is open");
                self.setter.lock().1 = None;
            }
        }
    }

    /// Like [`Self::wait`], for any events. Afterwards `others` say which of them have come.
    pub fn wait_for_any<'a>(&'a self, others: &mut Vec<PollFd<'a>>) {
        others.push(PollFd::new(self.reader.as_fd(), PollFlags::POLLIN));
        let polled = poll(others, PollTimeout::NONE);
        if others.pop().is_some_and(|timer| polled.is_ok() && timer.any() == Some(true)) {
            // Another thread may have set it anew since the poll, and a read would then wait for the timer alone.
            let (timer, set_for) = &mut *self.setter.lock();
            timer.clear().expect("the timer is open");
            *set_for = None;
        }
    }
}
