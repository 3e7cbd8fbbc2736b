//! A whole subnet in virtual time: chips with toy drivers, the fabric, its manager, faults and scenarios.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use log::Level;
use parking_lot::Mutex;
use qibemu_chip::{Board, DmaError, Host, Identity, Vector};
use qibemu_control::{Player, ScenarioFile, ScenarioRequest, ScenarioStatus, saved};
use qibemu_fabric::{Tap, TapEvent};
use qibemu_mad::link::{PhysicalState, PortState, Rate};
use qibemu_mad::{Packet, Time};
use qibemu_system::{Adapter, AdapterHost, Layout, Observer, Scheduler, System, Task};
use qibemu_topology::{DEFAULT_GUID_BASE, NodeId, PortId, Topology};
use qibemu_trace::format::{Record, What};
use qibemu_trace::{Event, FabricDrop};

use crate::agent::Agent;
use crate::chip::FakeHost;
use crate::driver::{Bus, Driver};

/// How far time moves between two turns of the guests.
pub const TICK: Duration = Duration::from_micros(500);
/// More work than this at one instant is a livelock.
const MAX_RUNS_AT_ONCE: usize = 100_000;

pub struct Simulation {
    pub system: System<TracedHost>,
    pub player: Player,
    world: Arc<World>,
}

/// The clock, the timers and the trace.
struct World {
    topology: Arc<Topology>,
    now: Mutex<Time>,
    timers: Mutex<BTreeMap<Task, Time>>,
    trace: Mutex<Vec<Record>>,
}

impl Simulation {
    /// `node1` and `node2`, which have chips, and the stand-in `node3`, all on `switch1` with the built-in manager.
    pub fn new() -> Self {
        let names = ["node1", "node2", "node3"].map(String::from);
        let topology = Arc::new(Topology::star(&names, 1, 0, DEFAULT_GUID_BASE).unwrap());
        let (now, timers, trace) = Default::default();
        let world = Arc::new(World { topology: Arc::clone(&topology), now, timers, trace });
        let nodes = [NodeId(0), NodeId(1)];
        let adapters = nodes.map(|node| {
            let identity = Identity { board: Board::Qle7340, guid: topology.port(node.port(1)).guid, defect: None };
            (node, identity, TracedHost { host: FakeHost::default(), node, world: Arc::clone(&world) })
        });
        let managers = topology.manager_ports(&nodes);
        let layout = Layout { topology, adapters: adapters.into(), stubs: Vec::new(), managers };
        let system = System::new(Time::ZERO, layout, world.clone(), world.clone());
        Self { player: Player::new(&system, None), system, world }
    }

    pub fn now(&self) -> Time {
        *self.world.now.lock()
    }

    pub fn port(&self, name: &str) -> PortId {
        self.world.topology.find_port(name).unwrap()
    }

    /// Every record so far, as in a trace file.
    pub fn trace(&self) -> Vec<Record> {
        self.world.trace.lock().clone()
    }

    pub fn scenario(&self, request: &ScenarioRequest) -> Result<ScenarioStatus, String> {
        let refuse = |_: &_| Err("a simulation records to no file".into());
        self.player.execute(&self.system, || self.now(), request, &refuse).map_err(|cause| cause.to_string())
    }

    /// Starts a scenario of format 1, given without its version.
    pub fn play(&self, text: &str) {
        let file = ScenarioFile { file: "test.toml".into(), text: format!("version = 1\n{text}") };
        self.scenario(&ScenarioRequest::Load(file)).unwrap();
    }

    /// Its state, as in a file.
    pub fn save(&self) -> Vec<u8> {
        saved::save(&self.system, &self.player, self.now()).unwrap()
    }

    pub fn restore(&self, file: &[u8]) -> Result<(), String> {
        *self.world.now.lock() = saved::restore(&self.system, &self.player, file).map_err(|cause| cause.to_string())?;
        Ok(())
    }

    /// A new simulation that has been given only the saved state of this one, its guests' RAM and its trace.
    #[must_use]
    pub fn into_restored(self) -> Self {
        let new = Self::new();
        new.restore(&self.save()).unwrap();
        for (old, new) in self.system.network.adapters.iter().zip(&new.system.network.adapters) {
            old.with_host(|old| new.with_host(|new| mem::swap(&mut old.host, &mut new.host)));
        }
        *new.world.trace.lock() = mem::take(&mut self.world.trace.lock());
        new
    }

    /// That of the adapter with this index.
    pub fn bus(&self, index: usize) -> SimulatedBus<'_> {
        SimulatedBus { simulation: self, adapter: &self.system.network.adapters[index] }
    }

    /// A driver for each chip, which has been set up and polls for a link.
    pub fn load_drivers(&self) -> [Driver<SimulatedBus<'_>>; 2] {
        [0, 1].map(|index| {
            let mut driver = Driver::new(self.bus(index));
            driver.agent = Some(Agent::new(driver.bus.adapter.identity.guid, &driver.bus.adapter.name));
            driver.set_up();
            driver
        })
    }

    /// A driver for each chip, once the manager has made their ports Active. Each sends to the other.
    pub fn boot(&self) -> [Driver<SimulatedBus<'_>>; 2] {
        let mut drivers = self.load_drivers();
        self.run_until("both ports are Active", || {
            drivers.iter_mut().for_each(|driver| assert_eq!(driver.try_receive(), None));
            let is_idle = self.system.network.subnet().managers().all(|(_, manager)| manager.status().idle);
            drivers.each_mut().map(Driver::link_state) == [PortState::ACTIVE; 2] && is_idle
        });
        (drivers[0].dlid, drivers[1].dlid) = (drivers[1].lid, drivers[0].lid);
        drivers
    }

    /// Runs each task at the time for which it has asked, up to so much later.
    pub fn run_for(&self, span: Duration) {
        let (end, mut runs_at_once) = (self.now() + span, 0);
        while let Some((time, task)) = self.world.take_due(end) {
            runs_at_once = if time > self.now() { 0 } else { runs_at_once + 1 };
            assert!(runs_at_once < MAX_RUNS_AT_ONCE, "{task:?} never lets time pass");
            let now = time.max(self.now());
            *self.world.now.lock() = now;
            if task == Task::Scenario {
                assert!(self.player.run(&self.system, now).is_empty());
            } else if self.system.run(now, task) {
                self.world.wake_by(task, now);
            }
        }
        *self.world.now.lock() = end;
    }

    /// Gives the guests a `turn` at each [`TICK`], until it returns true.
    pub fn run_until(&self, what: &str, mut turn: impl FnMut() -> bool) {
        let deadline = self.now() + Duration::from_secs(60);
        while !turn() {
            assert!(self.now() < deadline, "a minute has passed, and not yet: {what}");
            self.run_for(TICK);
        }
    }
}

impl Default for Simulation {
    fn default() -> Self {
        Self::new()
    }
}

impl World {
    fn take_due(&self, end: Time) -> Option<(Time, Task)> {
        let mut timers = self.timers.lock();
        let first = timers.iter().map(|(&task, &time)| (time, task)).min().filter(|(time, _)| *time <= end)?;
        timers.remove(&first.1);
        Some(first)
    }

    fn record(&self, node: NodeId, port: Option<u8>, what: What) {
        let (ns, node) = (self.now.lock().0.as_nanos() as u64, Some(self.topology.node(node).name.clone()));
        self.trace.lock().push(Record { ns, node, port, what });
    }
}

impl Scheduler for World {
    fn wake_by(&self, task: Task, time: Time) {
        self.timers.lock().entry(task).and_modify(|due| *due = time.min(*due)).or_insert(time);
    }
}

impl Tap for World {
    fn packet(&self, _: TapEvent, _: &Packet) {}

    fn link(&self, port: PortId, physical: PhysicalState, state: PortState, rate: Option<Rate>) {
        self.record(port.node, Some(port.number.0), What::link(physical, state, rate));
    }
}

impl Observer for World {
    fn dropped(&self, port: PortId, reason: FabricDrop, packet: &Packet) {
        self.record(port.node, Some(port.number.0), What::dropped(reason.into(), packet));
    }

    fn manager_note(&self, node: NodeId, _: Level, text: &dyn Display) {
        self.record(node, None, What::Note { text: text.to_string() });
    }

    fn chip_fault(&self, node: NodeId, fault: u64) {
        self.record(node, None, What::Note { text: format!("fault {fault} strikes") });
    }
}

/// A fake host that also puts each event of its chip in the trace.
pub struct TracedHost {
    pub host: FakeHost,
    node: NodeId,
    world: Arc<World>,
}

impl AdapterHost for TracedHost {}

impl Host for TracedHost {
    fn dma_read(&mut self, address: u64, data: &mut [u8]) -> Result<(), DmaError> {
        self.host.dma_read(address, data)
    }

    fn dma_write(&mut self, address: u64, data: &[u8]) -> Result<(), DmaError> {
        self.host.dma_write(address, data)
    }

    fn signal_msix(&mut self, vector: Vector) {
        self.host.signal_msix(vector);
    }

    fn set_intx(&mut self, asserted: bool) {
        self.host.set_intx(asserted);
    }

    fn report(&mut self, event: &Event<'_>) {
        self.host.report(event);
        self.world.record(self.node, event.port().map(|port| port.number()), event.into());
    }
}

/// One adapter of a simulation, for a driver.
pub struct SimulatedBus<'a> {
    simulation: &'a Simulation,
    pub adapter: &'a Adapter<TracedHost>,
}

impl Bus for SimulatedBus<'_> {
    fn write_config(&mut self, offset: u64, size: usize, value: u64) {
        let (network, now) = (&self.simulation.system.network, self.simulation.now());
        self.adapter.write_config(network, now, offset, &value.to_le_bytes()[..size]);
    }

    fn read(&mut self, offset: u64) -> u64 {
        let mut bytes = [0; 8];
        self.adapter.read_bar(&self.simulation.system.network, self.simulation.now(), offset, &mut bytes);
        u64::from_le_bytes(bytes)
    }

    fn store(&mut self, offset: u64, data: &[u8]) {
        let (Simulation { system, player, .. }, now) = (self.simulation, self.simulation.now());
        self.adapter.write_bar(&system.network, now, offset, data);
        player.note_store(system, now, self.adapter.id, offset, data);
    }

    fn read_ram(&self, address: u64, data: &mut [u8]) {
        self.adapter.with_host(|it| data.copy_from_slice(it.host.bytes(address, data.len())));
    }

    fn write_ram(&mut self, address: u64, data: &[u8]) {
        self.adapter.with_host(|it| it.host.put(address, data));
    }
}
