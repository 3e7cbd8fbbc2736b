//! The server's faults: sets each where it acts, and lifts it again.

mod chip;
mod counters;
mod device;
mod load;
mod order;
mod player;
mod send;
mod watch;

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::task::{Wake, Waker};

use parking_lot::Mutex;
use qibemu_faults::{Action, Armed, Fault, Table};

pub(crate) use self::chip::ChipFaults;
pub(crate) use self::device::run_clock;
use self::player::Player;
pub(crate) use self::send::send;
use crate::alarm::Alarm;
use crate::control::{FaultList, FaultRequest, FaultStatus, Refusal, ScenarioFile, ScenarioRequest};
use crate::network::Network;
use crate::{Config, Error};

pub(crate) struct Faults {
    /// Taken before the subnet's state and any adapter's, never after.
    table: Mutex<Table>,
    standing: device::Standing,
    /// How many hand-made MADs have been given a transaction ID.
    transactions: AtomicU64,
    /// The seed of the command line, which overrides a scenario's.
    chosen_seed: OnceLock<u64>,
    pub player: Player,
}

impl Faults {
    pub fn new(nodes: usize) -> io::Result<Self> {
        let alarm = Arc::new(Alarm::new()?);
        Ok(Self {
            table: Mutex::new(Table::new(0, Waker::from(Arc::clone(&alarm)))),
            standing: device::Standing::default(),
            transactions: 0.into(),
            chosen_seed: OnceLock::new(),
            player: Player::new(nodes, alarm),
        })
    }

    fn suggest_seed(&self, seed: Option<u64>) {
        if let Some(seed) = self.chosen_seed.get().copied().or(seed) {
            self.table.lock().seed = seed;
        }
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.ring();
    }
}

/// Takes the seed from the server's settings, and checks or loads their scenario.
pub(crate) fn start(
    network: &Network,
    config: &Config,
    action: fn(ScenarioFile) -> ScenarioRequest,
) -> Result<(), Error> {
    network.faults.suggest_seed(config.seed.map(|seed| *network.faults.chosen_seed.get_or_init(|| seed)));
    let Some(file) = config.scenario.clone() else { return Ok(()) };
    network.faults.player.obey(network, &action(file)).map(drop).map_err(|cause| Error::Scenario(cause.to_string()))
}

/// Answers with the faults that the request added, found or cleared.
pub(crate) fn obey(network: &Network, request: FaultRequest) -> Result<FaultList, Refusal> {
    let mut table = network.faults.table.lock();
    let faults = match request {
        FaultRequest::Add(fault) => vec![add(network, &mut table, *fault)?],
        FaultRequest::List { .. } => table.faults().to_vec(),
        FaultRequest::Clear { fault } => clear(network, &mut table, fault.as_deref())?,
    };
    let status = |it: &Arc<Armed>| {
        let (hits, matched) = (it.hits(), it.matched());
        FaultStatus { id: it.id, fault: it.fault.clone(), matched, hits }
    };
    Ok(FaultList { seed: table.seed, faults: faults.iter().map(status).collect() })
}

/// Refuses a fault that this server could never carry out.
pub(crate) fn check(network: &Network, fault: &Fault) -> Result<(), Refusal> {
    match (fault.check(&network.topology)?, &fault.action) {
        (Some(target), Action::Device(action)) => device::check(network, target, action),
        _ => Ok(()),
    }
}

fn add(network: &Network, table: &mut Table, fault: Fault) -> Result<Arc<Armed>, Refusal> {
    check(network, &fault)?;
    let armed = table.add(fault, &network.topology)?;
    log::info!(target: "qibemu", "fault {} is set: {}", armed.id, armed.fault);
    match (armed.target, &armed.fault.action) {
        (Some(target), Action::Device(action)) => device::set(network, target, action, &armed),
        _ => network.subnet.change(network, |subnet, now| subnet.set_faults(now, table.wire_faults())),
    }
    // A step may be waiting for this fault's hits.
    network.faults.player.alarm.ring();
    Ok(armed)
}

fn clear(network: &Network, table: &mut Table, which: Option<&str>) -> Result<Vec<Arc<Armed>>, Refusal> {
    let cleared = table.clear(which)?;
    network.subnet.change(network, |subnet, now| subnet.set_faults(now, table.wire_faults()));
    for armed in &cleared {
        if let (Some(target), Action::Device(_)) = (armed.target, &armed.fault.action) {
            device::lift(network, target, armed);
        }
        log::info!(target: "qibemu", "fault {} is cleared, with a hit count of {}", armed.id, armed.hits());
    }
    Ok(cleared)
}
