//! How a system asks its owner to be called again.

use std::sync::Arc;
use std::task::Wake;

use qibemu_mad::Time;

/// A part of a system that has work of its own. No two calls may run one task at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    /// The timers of the adapter with this index, and the sending that other calls have left.
    Adapter(usize),
    /// The remote cable with this index. Its owner runs it, since that takes a socket.
    Cable(usize),
    /// Link training, the agents and the subnet managers.
    Subnet,
    /// The faults that have a period or an end.
    Faults,
    /// The scenario, which a fault's hit may wake. Its player runs it.
    Scenario,
}

/// Keeps the earliest time for which each task has asked, until it runs the task.
pub trait Scheduler: Send + Sync {
    /// Has the task run at `time` or before. It is called with locks held, so it must not call the system.
    fn wake_by(&self, task: Task, time: Time);
}

#[derive(Clone)]
pub struct TaskWaker {
    scheduler: Arc<dyn Scheduler>,
    task: Task,
}

impl TaskWaker {
    pub(crate) fn new(scheduler: &Arc<dyn Scheduler>, task: Task) -> Self {
        Self { scheduler: Arc::clone(scheduler), task }
    }

    pub fn wake_by(&self, time: Time) {
        self.scheduler.wake_by(self.task, time);
    }

    pub fn wake_now(&self) {
        self.wake_by(Time::ZERO);
    }
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_now();
    }
}

#[cfg(test)]
impl TaskWaker {
    /// For a test that runs everything itself.
    pub(crate) fn unused() -> Self {
        struct Never;
        impl Scheduler for Never {
            fn wake_by(&self, _: Task, _: Time) {}
        }
        Self { scheduler: Arc::new(Never), task: Task::Subnet }
    }
}
