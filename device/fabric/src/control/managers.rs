//! The built-in managers, each on an end port of a switch or a stand-in.

use std::collections::HashSet;

use qibemu_mad::smp::Capabilities;
use qibemu_mad::{Datagram, Guid, Lid, Time};
use qibemu_manager::Manager;
use qibemu_topology::{Kind, PortId, Topology};
use serde::{Deserialize, Serialize};

use crate::data::Fabric;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct HostedManager {
    pub port: PortId,
    /// A call that may give it something to send must go through [`Self::manager_mut`].
    pub manager: Manager,
    /// The manager has been called since it last had nothing to send.
    may_transmit: bool,
    /// The priority that other managers have been told of.
    announced_priority: u8,
}

impl HostedManager {
    pub fn new(now: Time, fabric: &Fabric, port: PortId) -> Self {
        let info = &mut fabric.internal(port.node).write()[port.number].info;
        info.set_capabilities(info.capabilities() | Capabilities::IS_SM);
        let manager = Manager::new(fabric.topology.port(port).guid, &preferred_lids(&fabric.topology), now);
        Self { port, announced_priority: manager.status().priority, manager, may_transmit: true }
    }

    pub fn manager_mut(&mut self) -> &mut Manager {
        self.may_transmit = true;
        &mut self.manager
    }

    /// `now` if it may have something to send.
    pub fn deadline(&self, now: Time) -> Option<Time> {
        if self.may_transmit { Some(now) } else { self.manager.deadline() }
    }

    pub fn advance(&mut self, now: Time) {
        if self.manager.deadline().is_some_and(|deadline| deadline <= now) {
            self.manager_mut().advance(now);
        }
    }

    pub fn poll_transmit(&mut self, now: Time) -> Option<Datagram> {
        let datagram = self.may_transmit.then(|| self.manager.poll_transmit(now)).flatten();
        self.may_transmit = datagram.is_some();
        datagram
    }

    /// Whether another manager is master, and has yet to hear of a change in this one's priority.
    pub fn take_priority_change(&mut self) -> bool {
        let status = self.manager.status();
        let changed = std::mem::replace(&mut self.announced_priority, status.priority) != status.priority;
        changed && status.master.is_some_and(|master| master != status.guid)
    }
}

/// The LIDs of the file, and then free ones from 1 up: for adapters' first ports, their other ports, and switches.
fn preferred_lids(topology: &Topology) -> Vec<(Guid, Lid)> {
    let (switches, others): (Vec<_>, Vec<_>) = topology.nodes().iter().partition(|node| node.kind == Kind::Switch);
    let first_ports = others.iter().filter_map(|node| node.ports.get(1));
    let other_ports = others.iter().flat_map(|node| node.ports.iter().skip(2));
    let ports: Vec<_> = first_ports.chain(other_ports).chain(switches.iter().map(|node| &node.ports[0])).collect();
    let taken: HashSet<Lid> = ports.iter().filter_map(|port| port.lid).collect();
    let mut free = (1..Lid::FIRST_MULTICAST.0).map(Lid).filter(|lid| !taken.contains(lid));
    ports.iter().filter_map(|port| Some((port.guid, port.lid.or_else(|| free.next())?))).collect()
}
