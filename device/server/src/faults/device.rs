//! Carries out the faults of links and chips.
//!
//! | A fault that | Such as | Is carried out by |
//! |---|---|---|
//! | happens once, or by the clock | `symbol-errors`, `flap` | [`happen`] |
//! | lasts | `link-down`, `credit-starvation` | [`apply`], from all that are in force |
//! | waits for the chip | `sdma-halt`, `failed-dma` | `chip.rs`, when the chip asks |

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};
use qibemu_chip::{Injection, Vector};
use qibemu_fabric::{ErrorCounter, NO_SIGNAL};
use qibemu_faults::device::Speed;
use qibemu_faults::{Armed, DeviceAction, Target};
use qibemu_mad::Time;
use qibemu_mad::link::{End, Offer, Speeds, Widths};
use qibemu_topology::{FULL_RATE, PortId};

use super::{chip, counters};
use crate::control::Refusal;
use crate::network::Network;

/// The link and chip faults in force.
#[derive(Default)]
pub(crate) struct Standing {
    /// Taken after the table, and before the subnet's state and any adapter's.
    entries: Mutex<Vec<Entry>>,
    changed: Condvar,
}

struct Entry {
    armed: Arc<Armed>,
    action: DeviceAction,
    ports: Vec<PortId>,
    /// Its next occasion, if they come by the clock.
    due: Option<Time>,
    /// When a flap lets its link up again.
    down_until: Option<Time>,
}

/// Refuses what `set` could not do. It changes nothing, since a whole scenario is checked before any of it runs.
pub(super) fn check(network: &Network, target: Target, action: &DeviceAction) -> Result<(), Refusal> {
    use DeviceAction::*;

    let name = &network.topology.node(target.node).name;
    let (ports, is_adapter) = (ports(network, target), network.adapter(target.node).is_some());
    let require = |holds: bool, otherwise: &str| if holds { Ok(()) } else { Err(format!("{name} {otherwise}").into()) };
    require(!ports.is_empty(), "has no such port on its board")?;
    let has_cable = ports.iter().any(|&port| network.peer(port).is_some());
    if !matches!(action, LinkDown {} | Flap { .. } | FewerLanes {} | LowerSpeed { .. }) {
        require(network.cable(target.node).is_none(), "stands for another server: set the fault there")?;
    }
    match action {
        LinkDown {} | Flap { .. } | FewerLanes {} | LowerSpeed { .. } => require(has_cable, "has no cable there"),
        SymbolErrors { .. } | ErrorRecovery { .. } | CreditStarvation {} => require(has_cable, "has no cable there"),
        SetCounter { counter, .. } => counters::check(counter, is_adapter),
        _ if !is_adapter => require(false, "has no chip: this fault is for an adapter with a socket"),
        LostInterrupt { .. } | SpuriousInterrupt { .. } | FailedDma { .. } => {
            require(target.port.is_none(), "has this fault as a whole: leave out the port")
        }
        _ => Ok(()),
    }
}

/// Puts a fault in force. [`Armed::strike`] counts a hit: once here, or at each of the fault's occasions.
pub(super) fn set(network: &Network, target: Target, action: &DeviceAction, armed: &Arc<Armed>) {
    if let Some((fault, adapter)) = action.chip_fault().zip(network.adapter(target.node)) {
        return adapter.with_guest(|guest| guest.faults.arm(fault, armed));
    }
    let (standing, now) = (&network.faults.standing, crate::clock::now());
    let mut entries = standing.entries.lock();
    let (armed, action, ports) = (Arc::clone(armed), action.clone(), ports(network, target));
    let mut entry = Entry { armed, action, ports: ports.clone(), due: Some(now), down_until: None };
    entry.advance(network, now);
    entries.push(entry);
    apply(network, &entries, &ports);
    standing.changed.notify_one();
}

/// Undoes what lasts of a fault that has been cleared, unless another wants the same.
pub(super) fn lift(network: &Network, target: Target, armed: &Armed) {
    if let Some(adapter) = network.adapter(target.node) {
        adapter.access(network, |chip, now, guest| {
            let remedies = guest.faults.disarm(armed);
            remedies.into_iter().for_each(|remedy| chip.inject(now, guest, remedy));
        });
    }
    let mut entries = network.faults.standing.entries.lock();
    if let Some(position) = entries.iter().position(|entry| entry.armed.id == armed.id) {
        let lifted = entries.remove(position);
        apply(network, &entries, &lifted.ports);
    }
}

/// The thread of the faults that come by the clock.
pub(crate) fn run_clock(network: &Network) {
    let Standing { entries, changed } = &network.faults.standing;
    let mut entries = entries.lock();
    loop {
        for index in 0..entries.len() {
            if entries[index].advance(network, crate::clock::now()) {
                apply(network, &entries, &entries[index].ports);
            }
        }
        match entries.iter().flat_map(|entry| [entry.due, entry.down_until]).flatten().min() {
            Some(deadline) => _ = changed.wait_for(&mut entries, deadline - crate::clock::now()),
            None => changed.wait(&mut entries),
        }
    }
}

impl Entry {
    /// Does what is due. True if that changes what lasts.
    fn advance(&mut self, network: &Network, now: Time) -> bool {
        // One step a call, so that a late clock cannot join two flaps into one.
        if self.down_until.take_if(|until| *until <= now).is_some() {
            return true;
        }
        let Some(due) = self.due.take_if(|due| *due <= now) else { return false };
        // Occasions that were missed are not made up for.
        self.due = self.action.period().map(|period| if due + period > now { due } else { now } + period);
        if self.armed.strike().is_none() {
            return false;
        }
        happen(network, &self.action, &self.ports);
        self.down_until = self.action.down_time().map(|time| now + time);
        self.down_until.is_some()
    }

    /// What it leaves of its cables just now.
    fn limit(&self) -> Option<Offer> {
        Some(match self.action {
            DeviceAction::LinkDown {} | DeviceAction::PullModule {} => NO_SIGNAL,
            DeviceAction::Flap { .. } if self.down_until.is_some() => NO_SIGNAL,
            DeviceAction::FewerLanes {} => Offer { widths: Widths::X1, ..FULL_RATE },
            DeviceAction::LowerSpeed { speed: Some(Speed::Sdr) } => Offer { speeds: Speeds::SDR, ..FULL_RATE },
            DeviceAction::LowerSpeed { .. } => Offer { speeds: Speeds::UP_TO_DDR, ..FULL_RATE },
            _ => return None,
        })
    }
}

/// Brings these ports and their cables in line with the faults that last.
fn apply(network: &Network, entries: &[Entry], ports: &[PortId]) {
    let at = |port: PortId| entries.iter().filter(move |entry| entry.ports.contains(&port));
    for &port in ports {
        let starved = at(port).any(|entry| entry.action == DeviceAction::CreditStarvation {});
        // The module goes first: a driver looks for it when its link falls (`qsfp_7322_event`).
        if let Some((adapter, port_of_chip)) = network.chip_port(port) {
            let pulled = at(port).any(|entry| entry.action == DeviceAction::PullModule {});
            let module = if pulled { Injection::PullModule } else { Injection::InsertModule };
            chip::inject(network, adapter, module(port_of_chip));
            adapter.starve(port_of_chip, starved);
        }
        if let Some(peer) = network.peer(port) {
            let limit = at(port).chain(at(peer)).filter_map(Entry::limit).reduce(Offer::and);
            network.subnet.change(network, |subnet, now| {
                subnet.starve(port, starved);
                subnet.limit_cable(now, port, limit);
            });
        }
    }
}

/// Does what a hit does at once, and that clearing the fault does not undo.
fn happen(network: &Network, action: &DeviceAction, ports: &[PortId]) {
    let cabled = ports.iter().filter_map(|&port| Some([port, network.peer(port)?]));
    let first = network.chip_port(ports[0]);
    match (action, first) {
        (&DeviceAction::SymbolErrors { count, .. }, _) => {
            let count = count.unwrap_or(1);
            for [port, _] in cabled {
                match network.chip_port(port) {
                    Some((adapter, port)) => chip::inject(network, adapter, Injection::SymbolErrors(port, count)),
                    None => network.subnet.change(network, |subnet, _| {
                        subnet.add_to_counter(port, ErrorCounter::SYMBOL_ERRORS, count);
                    }),
                }
            }
        }
        (DeviceAction::ErrorRecovery { .. }, _) => {
            cabled.flatten().collect::<BTreeSet<_>>().into_iter().for_each(|end| recover(network, end));
        }
        (DeviceAction::SetCounter { counter, value }, _) => {
            ports.iter().for_each(|&port| counters::set(network, port, counter, *value));
        }
        (&DeviceAction::ParityError { unit }, Some((adapter, port))) => {
            chip::inject(network, adapter, Injection::ParityError(unit.unwrap_or_default(), port));
        }
        (DeviceAction::SpuriousInterrupt { vector, .. }, Some((adapter, _))) => {
            chip::inject(network, adapter, Injection::SpuriousInterrupt(Vector(vector.unwrap_or(0))));
        }
        _ => {}
    }
}

/// Takes one end of a cable through error recovery, if its link is up.
fn recover(network: &Network, end: PortId) {
    match network.chip_port(end) {
        Some((adapter, port)) => chip::inject(network, adapter, Injection::ErrorRecovery(port)),
        None => network.subnet.change(network, |subnet, _| {
            subnet.add_to_counter(end, ErrorCounter::RECOVERIES, (subnet.end(end) == End::Up).into());
        }),
    }
}

/// An adapter's ports are its board's, which may be more or fewer than the topology gives it.
fn ports(network: &Network, target: Target) -> Vec<PortId> {
    let mut ports: Vec<_> = match network.adapter(target.node) {
        Some(adapter) => adapter.identity.board.ports().iter().map(|&port| adapter.port_id(port)).collect(),
        None => network.topology.ports_of(target.node).collect(),
    };
    ports.retain(|&port| target.includes(port));
    ports
}
