//! Chips and fabric joined: delivery, back pressure and faults. Internal to qibemu, with no stable interface.
//!
//! Nothing here starts a thread, reads a clock or does I/O. Each call takes the time. Work that must be done later is a
//! [`Task`]: the system asks its [`Scheduler`] to run it by some time, and the owner then calls [`System::run`]. The
//! server gives each task a thread and a timer. A test runs them in turn, in virtual time.
//!
//! Any number of threads may call in at once. Locks are taken in this order, and never two adapters' at a time:
//! the table of faults, the timed faults, the subnet, an adapter or a remote cable.

#![forbid(unsafe_code)]

mod adapter;
mod back_pressure;
mod chip_faults;
mod faults;
mod host;
mod inbox;
mod network;
pub mod remote;
mod saved;
mod scheduler;
mod uplink;

use std::sync::Arc;

use qibemu_mad::Time;

pub use adapter::Adapter;
pub use faults::Faults;
pub use host::{AdapterHost, Direction, Observer};
pub use network::{Layout, Network, SubnetGuard};
pub use saved::{SavedSystem, StateError};
pub use scheduler::{Scheduler, Task, TaskWaker};
pub use uplink::Uplink;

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
