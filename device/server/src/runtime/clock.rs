//! The time of the model, and the timers that wake the thread of each of the system's tasks.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::Mutex;
use qibemu_control::HostTime;
use qibemu_mad::Time;
use qibemu_system::{Scheduler, Task};
use vmm_sys_util::timerfd::TimerFd;

use crate::host_clock;
use crate::process::raw_fd;

/// It runs with real time, except that it can be stopped, and set while it stands. Only one thread may do that at a time.
pub(crate) struct Clock {
    /// Its [`Lag`] while it runs.
    lag: AtomicU64,
    /// The nanoseconds that it shows, or [`Self::RUNNING`].
    stopped_at: AtomicU64,
}

impl Clock {
    const RUNNING: u64 = u64::MAX;

    pub fn new() -> Self {
        Self { lag: host_clock::now().0.into(), stopped_at: Self::RUNNING.into() }
    }

    #[inline]
    pub fn now(&self) -> Time {
        Time(Duration::from_nanos(match self.stopped_at.load(Acquire) {
            Self::RUNNING => host_clock::now().0.wrapping_sub(self.lag.load(Relaxed)),
            stopped_at => stopped_at,
        }))
    }

    pub fn stop_at(&self, time: Time) {
        self.stopped_at.store(nanos(time.0), Release);
    }

    /// Goes on from the time that it shows.
    pub fn run(&self) {
        self.lag.store(self.lag().0, Relaxed);
        self.stopped_at.store(Self::RUNNING, Release);
    }

    pub fn lag(&self) -> Lag {
        Lag(match self.stopped_at.load(Acquire) {
            Self::RUNNING => self.lag.load(Relaxed),
            stopped_at => host_clock::now().0.wrapping_sub(stopped_at),
        })
    }
}

/// The nanoseconds by which a [`Clock`] is behind the host's, modulo 2^64. A pause or a restore changes it.
#[derive(Clone, Copy)]
pub(crate) struct Lag(u64);

impl Lag {
    #[inline]
    pub fn host_time(self, time: Time) -> HostTime {
        HostTime(nanos(time.0).wrapping_add(self.0))
    }
}

#[inline]
#[allow(clippy::cast_possible_truncation, reason = "64 bits last for centuries")]
fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}

pub(crate) struct Timers(BTreeMap<Task, Timer>);

impl Timers {
    pub fn new(clock: &Arc<Clock>, adapters: usize, cables: usize) -> io::Result<Self> {
        let tasks = (0..adapters).map(Task::Adapter).chain((0..cables).map(Task::Cable));
        let tasks = tasks.chain([Task::Subnet, Task::Faults, Task::Scenario]);
        tasks.map(|task| Ok((task, Timer::new(Arc::clone(clock))?))).collect::<io::Result<_>>().map(Self)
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
    clock: Arc<Clock>,
}

impl Timer {
    fn new(clock: Arc<Clock>) -> io::Result<Self> {
        let timer = TimerFd::new()?;
        Ok(Self { reader: raw_fd::borrow(&timer).try_clone_to_owned()?, setter: Mutex::new((timer, None)), clock })
    }

    /// Expires at `deadline` or before. It costs a system call only if that is earlier than promised so far.
    pub fn expire_by(&self, deadline: Time) {
        let (timer, set_for) = &mut *self.setter.lock();
        if set_for.is_none_or(|set_for| deadline < set_for) {
            *set_for = Some(deadline);
            // A delay of zero would stop the timer.
            timer.reset((deadline - self.clock.now()).max(Duration::from_nanos(1)), None).expect("the delay is valid");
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
