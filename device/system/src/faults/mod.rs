//! Sets each fault where it acts, and clears it again.
//!
//! | A fault that | Such as | Is carried out by |
//! |---|---|---|
//! | meets packets on a cable | `drop`, `delay` | the fabric |
//! | waits for the chip | `sdma-halt`, `failed-dma` | the adapter, when its chip asks |
//! | happens once or with a period, or lasts | `symbol-errors`, `flap`, `link-down` | `timed.rs` |

mod counters;
mod timed;

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;
use qibemu_faults::{Action, Armed, DeviceAction, Error, Fault, SavedTable, Table, Target};
use qibemu_mad::Time;
use qibemu_topology::PortId;
use qibemu_trace::format::What;
use serde::{Deserialize, Serialize};

use self::timed::{SavedTimes, TimedFaults};
use crate::host::AdapterHost;
use crate::network::{Network, SavedNetwork};
use crate::scheduler::TaskWaker;

pub struct Faults {
    table: Mutex<Table>,
    timed: Mutex<TimedFaults>,
    waker: TaskWaker,
    scenario_waker: TaskWaker,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedFaults {
    table: SavedTable,
    timed: BTreeMap<u64, SavedTimes>,
}

impl Faults {
    pub(crate) fn new(waker: TaskWaker, scenario_waker: TaskWaker) -> Self {
        let table = Table::new(0, Arc::new(scenario_waker.clone()).into());
        Self { table: Mutex::new(table), timed: Mutex::default(), waker, scenario_waker }
    }

    /// The faults in force, and the seed.
    pub fn table(&self) -> impl Deref<Target = Table> {
        self.table.lock()
    }

    /// Sets what the random choices of later faults follow from.
    pub fn set_seed(&self, seed: u64) {
        self.table.lock().seed = seed;
    }

    /// Refuses a fault that this network could never carry out. It changes nothing.
    pub fn check(network: &Network<impl AdapterHost>, fault: &Fault) -> Result<(), Error> {
        match (fault.check(&network.topology)?, &fault.action) {
            (Some(target), Action::Device(action)) => check_target(network, target, action),
            _ => Ok(()),
        }
    }

    pub fn add(&self, network: &Network<impl AdapterHost>, now: Time, fault: Fault) -> Result<Arc<Armed>, Error> {
        Self::check(network, &fault)?;
        let mut table = self.table.lock();
        let armed = table.add(fault, &network.topology)?;
        log::info!(target: "qibemu", "fault {} is set: {}", armed.id, armed.fault);
        announce(network, "set", &armed);
        if let (Some(target), Action::Device(action)) = (armed.target, &armed.fault.action) {
            match action.chip_fault().zip(network.adapter(target.node)) {
                Some((fault, adapter)) => adapter.arm(fault, &armed),
                None => {
                    self.timed.lock().add(network, now, Arc::clone(&armed), action.clone(), ports(network, target));
                    self.waker.wake_now();
                }
            }
        } else {
            network.subnet().change(now, |subnet| subnet.set_faults(now, table.wire_faults()));
        }
        // A step may be waiting for this fault's hits.
        self.scenario_waker.wake_now();
        Ok(armed)
    }

    /// Clears the fault with this number or name, or else all of them, and undoes what lasts of each.
    pub fn clear(
        &self,
        network: &Network<impl AdapterHost>,
        now: Time,
        which: Option<&str>,
    ) -> Result<Vec<Arc<Armed>>, Error> {
        let mut table = self.table.lock();
        let cleared = table.clear(which)?;
        cleared.iter().for_each(|armed| announce(network, "clear", armed));
        network.subnet().change(now, |subnet| subnet.set_faults(now, table.wire_faults()));
        for armed in &cleared {
            if let Some(adapter) = armed.target.and_then(|target| network.adapter(target.node)) {
                adapter.disarm(network, now, armed);
            }
            self.timed.lock().remove(network, now, armed);
            log::info!(target: "qibemu", "fault {} is cleared, with a hit count of {}", armed.id, armed.hits());
        }
        Ok(cleared)
    }

    pub(crate) fn save(&self) -> SavedFaults {
        SavedFaults { table: self.table.lock().save(), timed: self.timed.lock().save() }
    }

    /// Restores the network too, since the faults lie in its adapters and cables. After an error nothing has changed.
    pub(crate) fn restore(
        &self,
        network: &Network<impl AdapterHost>,
        saved: SavedFaults,
        saved_network: SavedNetwork,
    ) -> Result<(), Error> {
        let (mut table, mut timed) = (self.table.lock(), self.timed.lock());
        let restored = table.restored(saved.table, &network.topology)?;
        restored.faults().iter().try_for_each(|armed| Self::check(network, &armed.fault))?;
        (*table, *timed) = (restored, TimedFaults::default());
        network.restore(saved_network, table.wire_faults());
        network.observer.change(None, What::Restore);
        for armed in table.faults() {
            announce(network, "restore", armed);
            let (Some(target), Action::Device(action)) = (armed.target, &armed.fault.action) else { continue };
            if let Some((fault, adapter)) = action.chip_fault().zip(network.adapter(target.node)) {
                adapter.arm(fault, armed);
            } else if let Some(&times) = saved.timed.get(&armed.id) {
                timed.restore(Arc::clone(armed), action.clone(), ports(network, target), times);
            }
        }
        self.waker.wake_now();
        Ok(())
    }

    pub(crate) fn advance(&self, network: &Network<impl AdapterHost>, now: Time) {
        if let Some(deadline) = self.timed.lock().advance(network, now) {
            self.waker.wake_by(deadline);
        }
    }
}

fn announce(network: &Network<impl AdapterHost>, action: &'static str, armed: &Armed) {
    let what = What::Fault { action: action.into(), id: Some(armed.id), text: armed.fault.to_string() };
    network.observer.change(armed.target, what);
}

fn check_target(network: &Network<impl AdapterHost>, target: Target, action: &DeviceAction) -> Result<(), Error> {
    use DeviceAction::*;

    let name = &network.topology.node(target.node).name;
    let (ports, is_adapter) = (ports(network, target), network.adapter(target.node).is_some());
    let require = |holds: bool, otherwise: &str| if holds { Ok(()) } else { Err(Error(format!("{name} {otherwise}"))) };
    require(!ports.is_empty(), "has no such port on its board")?;
    let has_cable = ports.iter().any(|&port| network.peer(port).is_some());
    match action {
        LinkDown {} | Flap { .. } | FewerLanes {} | LowerSpeed { .. } => require(has_cable, "has no cable there"),
        _ if network.cable(target.node).is_some() => require(false, "stands for another server: set the fault there"),
        SymbolErrors { .. } | ErrorRecovery { .. } | CreditStarvation {} => require(has_cable, "has no cable there"),
        SetCounter { counter, .. } => counters::check(counter, is_adapter),
        _ if !is_adapter => require(false, "has no chip: this fault is for an adapter with a socket"),
        LostInterrupt { .. } | SpuriousInterrupt { .. } | FailedDma { .. } => {
            require(target.port.is_none(), "has this fault as a whole: leave out the port")
        }
        _ => Ok(()),
    }
}

fn ports(network: &Network<impl AdapterHost>, target: Target) -> Vec<PortId> {
    network.ports_of(target.node).into_iter().filter(|&port| target.includes(port)).collect()
}
