//! The faults of links and chips that happen once, happen with a period, or last until they are cleared.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use qibemu_chip::{Injection, Vector};
use qibemu_fabric::{ErrorCounter, NO_SIGNAL};
use qibemu_faults::device::Speed;
use qibemu_faults::{Armed, DeviceAction};
use qibemu_mad::Time;
use qibemu_mad::link::{End, Offer, Speeds, Widths};
use qibemu_topology::PortId;
use serde::{Deserialize, Serialize};

use super::counters;
use crate::host::AdapterHost;
use crate::network::Network;

#[derive(Default)]
pub(super) struct TimedFaults(Vec<Entry>);

struct Entry {
    armed: Arc<Armed>,
    action: DeviceAction,
    ports: Vec<PortId>,
    /// Its next occasion, if it has a period.
    due: Option<Time>,
    /// When a flap lets its link up again.
    down_until: Option<Time>,
}

/// The times of an [`Entry`]. The rest follows from its fault.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct SavedTimes {
    due: Option<Time>,
    down_until: Option<Time>,
}

impl TimedFaults {
    /// Puts a fault in force. Its first occasion is now.
    pub fn add(
        &mut self,
        network: &Network<impl AdapterHost>,
        now: Time,
        armed: Arc<Armed>,
        action: DeviceAction,
        ports: Vec<PortId>,
    ) {
        let mut entry = Entry { armed, action, ports: ports.clone(), due: Some(now), down_until: None };
        entry.advance(network, now);
        self.0.push(entry);
        apply(network, now, &self.0, &ports);
    }

    /// By the number of each fault.
    pub fn save(&self) -> BTreeMap<u64, SavedTimes> {
        self.0
            .iter()
            .map(|&Entry { ref armed, due, down_until, .. }| (armed.id, SavedTimes { due, down_until }))
            .collect()
    }

    /// Takes up a saved fault. The saved network has its effects already.
    pub fn restore(&mut self, armed: Arc<Armed>, action: DeviceAction, ports: Vec<PortId>, times: SavedTimes) {
        self.0.push(Entry { armed, action, ports, due: times.due, down_until: times.down_until });
    }

    /// Undoes what lasts of a fault, if it is here, unless another wants the same.
    pub fn remove(&mut self, network: &Network<impl AdapterHost>, now: Time, armed: &Armed) {
        if let Some(position) = self.0.iter().position(|entry| entry.armed.id == armed.id) {
            let removed = self.0.remove(position);
            apply(network, now, &self.0, &removed.ports);
        }
    }

    /// Does what is due, and says when more will be.
    pub fn advance(&mut self, network: &Network<impl AdapterHost>, now: Time) -> Option<Time> {
        for index in 0..self.0.len() {
            if self.0[index].advance(network, now) {
                apply(network, now, &self.0, &self.0[index].ports);
            }
        }
        self.0.iter().flat_map(|entry| [entry.due, entry.down_until]).flatten().min()
    }
}

impl Entry {
    /// Does what is due. True if that changes what lasts.
    fn advance(&mut self, network: &Network<impl AdapterHost>, now: Time) -> bool {
        // One step a call, so that a late clock cannot join two flaps into one.
        if self.down_until.take_if(|until| *until <= now).is_some() {
            return true;
        }
        let Some(due) = self.due.take_if(|due| *due <= now) else { return false };
        // Occasions that were missed are not made up for.
        self.due = self.action.period().map(|period| if due + period > now { due } else { now } + period);
        if self.armed.try_hit().is_none() {
            return false;
        }
        hit(network, now, &self.action, &self.ports);
        self.down_until = self.action.down_time().map(|time| now + time);
        self.down_until.is_some()
    }

    /// What it leaves of its cables just now.
    fn limit(&self) -> Option<Offer> {
        Some(match self.action {
            DeviceAction::LinkDown {} | DeviceAction::PullModule {} => NO_SIGNAL,
            DeviceAction::Flap { .. } if self.down_until.is_some() => NO_SIGNAL,
            DeviceAction::FewerLanes {} => Offer { widths: Widths::X1, ..Offer::ANY },
            DeviceAction::LowerSpeed { speed: Some(Speed::Sdr) } => Offer { speeds: Speeds::SDR, ..Offer::ANY },
            DeviceAction::LowerSpeed { .. } => Offer { speeds: Speeds::UP_TO_DDR, ..Offer::ANY },
            _ => return None,
        })
    }
}

/// Brings these ports and their cables in line with the faults that last.
fn apply(network: &Network<impl AdapterHost>, now: Time, entries: &[Entry], ports: &[PortId]) {
    let at = |port: PortId| entries.iter().filter(move |entry| entry.ports.contains(&port));
    for &port in ports {
        let starved = at(port).any(|entry| entry.action == DeviceAction::CreditStarvation {});
        // The module goes first: a driver looks for it when its link falls (`qsfp_7322_event`).
        if let Some((adapter, port_of_chip)) = network.chip_port(port) {
            let pulled = at(port).any(|entry| entry.action == DeviceAction::PullModule {});
            let module = if pulled { Injection::PullModule } else { Injection::InsertModule };
            adapter.inject(network, now, module(port_of_chip));
            adapter.starve(port_of_chip, starved);
        }
        if let Some(peer) = network.peer(port) {
            let limit = at(port).chain(at(peer)).filter_map(Entry::limit).reduce(Offer::and);
            network.subnet().change(now, |subnet| {
                subnet.starve(port, starved);
                subnet.limit_cable(now, port, limit);
            });
        }
    }
}

/// Does what a hit does at once, and that clearing the fault does not undo.
fn hit(network: &Network<impl AdapterHost>, now: Time, action: &DeviceAction, ports: &[PortId]) {
    let cabled = ports.iter().filter_map(|&port| Some([port, network.peer(port)?]));
    let first = network.chip_port(ports[0]);
    match (action, first) {
        (&DeviceAction::SymbolErrors { count, .. }, _) => {
            let count = count.unwrap_or(1);
            for [port, _] in cabled {
                match network.chip_port(port) {
                    Some((adapter, port)) => adapter.inject(network, now, Injection::SymbolErrors(port, count)),
                    None => network.subnet().change(now, |subnet| {
                        subnet.add_to_counter(port, ErrorCounter::SYMBOL_ERRORS, count);
                    }),
                }
            }
        }
        (DeviceAction::ErrorRecovery { .. }, _) => {
            cabled.flatten().collect::<BTreeSet<_>>().into_iter().for_each(|end| recover(network, now, end));
        }
        (DeviceAction::SetCounter { counter, value }, _) => {
            ports.iter().for_each(|&port| counters::set(network, now, port, counter, *value));
        }
        (&DeviceAction::ParityError { unit }, Some((adapter, port))) => {
            adapter.inject(network, now, Injection::ParityError(unit.unwrap_or_default(), port));
        }
        (DeviceAction::SpuriousInterrupt { vector, .. }, Some((adapter, _))) => {
            adapter.inject(network, now, Injection::SpuriousInterrupt(Vector(vector.unwrap_or(0))));
        }
        _ => {}
    }
}

/// Takes one end of a cable through error recovery, if its link is up.
fn recover(network: &Network<impl AdapterHost>, now: Time, end: PortId) {
    match network.chip_port(end) {
        Some((adapter, port)) => adapter.inject(network, now, Injection::ErrorRecovery(port)),
        None => network.subnet().change(now, |subnet| {
            subnet.add_to_counter(end, ErrorCounter::RECOVERIES, (subnet.links().end(end) == End::Up).into());
        }),
    }
}
