//! What all the server's threads share, and the loops of the system's tasks.

use std::collections::BTreeMap;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use qibemu_control::Player;
use qibemu_system::{Layout, System, Task};
use qibemu_topology::NodeId;

use super::bus::Bus;
use super::clock::{Clock, Timers};
use super::parking::Parking;
use super::threads::Threads;
use crate::config::Config;
use crate::layout::Outlook;
use crate::process::{raw_fd, scheduling};
use crate::record::Recordings;
use crate::vfio::Connection;

/// Keeps a thread that panics again and again from taking a whole core.
const RESTART_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Runtime {
    pub system: System<Bus>,
    pub outlook: Outlook,
    pub player: Player,
    pub recordings: Arc<Recordings>,
    pub sockets: BTreeMap<NodeId, AdapterSocket>,
    pub clock: Arc<Clock>,
    pub timers: Arc<Timers>,
    pub threads: Threads,
    /// Taken before any other lock. Whatever a pause must stop holds it for reading.
    pub(super) is_paused: RwLock<bool>,
}

pub(crate) struct AdapterSocket {
    pub path: PathBuf,
    /// Its client's connection, between rounds.
    pub(super) parking: Parking<Connection>,
}

impl Runtime {
    pub fn new(config: &Config, layout: Layout<PathBuf>, outlook: Outlook) -> io::Result<Self> {
        let recordings = Arc::new(Recordings::new(config, &layout));
        let Layout { topology, adapters: slots, managers, stubs } = layout;
        let clock = Arc::new(Clock::new());
        let timers = Arc::new(Timers::new(&clock, slots.len(), stubs.len())?);
        let (mut adapters, mut sockets) = (Vec::new(), BTreeMap::new());
        for (node, identity, path) in slots {
            let bus = Bus::new(node, topology.node(node).name.clone(), Arc::clone(&recordings), clock.lag());
            adapters.push((node, identity, bus));
            sockets.insert(node, AdapterSocket { path, parking: Parking::new() });
        }
        let layout = Layout { topology, adapters, stubs, managers };
        let system = System::new(clock.now(), layout, timers.clone(), recordings.clone());
        let player = Player::new(&system, config.seed);
        Ok(Self {
            system,
            outlook,
            player,
            recordings,
            sockets,
            clock,
            timers,
            threads: Threads::default(),
            is_paused: false.into(),
        })
    }

    /// Starts a thread, which runs `work` again if it panics.
    pub fn spawn(self: &Arc<Self>, name: &str, work: impl Fn(&Arc<Self>) + Send + 'static) -> io::Result<()> {
        let runtime = Arc::clone(self);
        self.threads.spawn(name, move || {
            // One bug must not silently stop an adapter for good.
            let run = || panic::catch_unwind(AssertUnwindSafe(|| work(&runtime)));
            while run().is_err() && runtime.threads.sleep(RESTART_PAUSE) {}
        })
    }

    /// The same, for a thread that a guest waits for.
    pub fn spawn_urgent(self: &Arc<Self>, name: &str, work: impl Fn(&Self) + Send + 'static) -> io::Result<()> {
        self.spawn(name, move |runtime| {
            scheduling::wake_promptly();
            work(runtime);
        })
    }

    /// Runs a task until the server stops. `turn` does a share of its work, and says whether more is left.
    pub fn run_task(&self, task: Task, mut turn: impl FnMut() -> bool) {
        while !self.threads.is_stopping() {
            if !self.unless_paused().is_some_and(|_running| turn()) {
                self.timers.of(task).wait(None);
            }
        }
    }

    /// The task of an adapter. It also watches the eventfd by which KVM unmasks INTx.
    pub fn run_adapter(&self, index: usize) {
        let (task, adapter) = (Task::Adapter(index), &self.system.network.adapters[index]);
        while !self.threads.is_stopping() {
            let unmask_fd = adapter.with_host(|bus| bus.interrupts.poll_unmask_fd());
            if !self.unless_paused().is_some_and(|_running| self.system.run(self.clock.now(), task)) {
                self.timers.of(task).wait(unmask_fd.as_deref().map(raw_fd::borrow));
            }
        }
    }

    /// Ends every thread, and closes the connection of every client.
    pub fn stop(&self) {
        self.threads.stop();
        self.timers.expire_all();
        self.threads.join();
    }
}
