//! The server's faults: sets each where it acts, and lifts it again.

mod chip;
mod counters;
mod device;
mod send;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::task::{Wake, Waker};

use parking_lot::Mutex;
use qibemu_faults::{Action, Armed, Fault, Table};

pub(crate) use self::chip::ChipFaults;
pub(crate) use self::device::run_clock;
pub(crate) use self::send::send;
use crate::Config;
use crate::alarm::Alarm;
use crate::control::{FaultList, FaultRequest, FaultStatus, Refusal};
use crate::network::Network;

pub(crate) struct Faults {
    /// Taken before the subnet's state and any adapter's, never after.
    table: Mutex<Table>,
    standing: device::Standing,
    /// How many hand-made MADs have been given a transaction ID.
    transactions: AtomicU64,
}

impl Faults {
    pub fn new() -> io::Result<Self> {
        let alarm = Arc::new(Alarm::new()?);
        Ok(Self {
            table: Mutex::new(Table::new(0, Waker::from(alarm))),
            standing: device::Standing::default(),
            transactions: 0.into(),
        })
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.ring();
    }
}

/// Does what the server's settings ask, before any guest can attach.
pub(crate) fn start(network: &Network, config: &Config) {
    network.faults.table.lock().seed = config.seed.unwrap_or_default();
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
        _ => network.subnet.change(network, |subnet, now| subnet.set_faults(now, table.faults())),
    }
    Ok(armed)
}

fn clear(network: &Network, table: &mut Table, which: Option<&str>) -> Result<Vec<Arc<Armed>>, Refusal> {
    let cleared = table.clear(which)?;
    network.subnet.change(network, |subnet, now| subnet.set_faults(now, table.faults()));
    for armed in &cleared {
        if let (Some(target), Action::Device(_)) = (armed.target, &armed.fault.action) {
            device::lift(network, target, armed);
        }
        log::info!(target: "qibemu", "fault {} is cleared, with a hit count of {}", armed.id, armed.hits());
    }
    Ok(cleared)
}
