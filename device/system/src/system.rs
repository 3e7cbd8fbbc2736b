//! A network and its faults.

use std::sync::Arc;

use qibemu_mad::Time;

use crate::faults::Faults;
use crate::host::{AdapterHost, Observer};
use crate::network::{Layout, Network};
use crate::scheduler::{Scheduler, Task, TaskWaker};

/// All the state of a subnet, with adapters that are plugged into hosts of type `H`.
pub struct System<H> {
    pub network: Network<H>,
    pub faults: Faults,
    pub scenario_waker: TaskWaker,
}

impl<H: AdapterHost> System<H> {
    /// A system at power-on. It asks at once to have its subnet and its adapters run.
    pub fn new(now: Time, layout: Layout<H>, scheduler: Arc<dyn Scheduler>, observer: Arc<dyn Observer>) -> Self {
        let scenario_waker = TaskWaker::new(&scheduler, Task::Scenario);
        Self {
            network: Network::new(now, layout, &scheduler, observer),
            faults: Faults::new(TaskWaker::new(&scheduler, Task::Faults), scenario_waker.clone()),
            scenario_waker,
        }
    }

    /// Does a bounded share of a task's work. True if more is left, and then the task must be run again at once.
    pub fn run(&self, now: Time, task: Task) -> bool {
        match task {
            Task::Adapter(index) => self.network.adapters[index].advance(&self.network, now),
            Task::Subnet => self.network.subnet().advance(now),
            Task::Faults => {
                self.faults.advance(&self.network, now);
                false
            }
            // Their owners run these.
            Task::Cable(_) | Task::Scenario => false,
        }
    }
}
