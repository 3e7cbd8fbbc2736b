//! The whole server, held still, so that the parts of one reply agree.

use std::collections::HashMap;

use qibemu_chip::PortStatus;
use qibemu_mad::link::{PhysicalState, PortState, Rate};
use qibemu_mad::{Guid, Lid};
use qibemu_system::{Network, SubnetGuard};
use qibemu_topology::{NodeId, PortId, Reach};

use crate::remote::CableSocket;
use crate::runtime::{Bus, Runtime};

/// While it lasts, no manager, agent or cable changes anything. Guests' packets still flow.
pub(super) struct Snapshot<'a> {
    pub runtime: &'a Runtime,
    pub network: &'a Network<Bus>,
    pub subnet: SubnetGuard<'a, Bus>,
    /// In the order of the network's cables.
    pub cables: &'a [CableSocket],
    /// Of each built-in manager, in order.
    pub reaches: Vec<Reach>,
    /// A guest cannot be held, so each adapter is read once.
    adapters: HashMap<NodeId, (bool, Vec<PortStatus>)>,
}

impl<'a> Snapshot<'a> {
    pub fn take(runtime: &'a Runtime, cables: &'a [CableSocket]) -> Self {
        let network = &runtime.system.network;
        let managers: Vec<_> = network.subnet().managers().map(|(at, _)| at).collect();
        let reaches = managers.into_iter().map(|at| network.topology.reach_of(at)).collect();
        let subnet = network.subnet();
        let adapters = network.adapters.iter().map(|it| (it.id, it.status(|bus| bus.attached))).collect();
        Self { runtime, network, subnet, cables, reaches, adapters }
    }

    /// `None` for a node that has no socket.
    pub fn is_attached(&self, node: NodeId) -> Option<bool> {
        self.adapters.get(&node).map(|(is_attached, _)| *is_attached)
    }

    /// `None` for a port that no chip plays.
    pub fn chip_port(&self, id: PortId) -> Option<&PortStatus> {
        let (_, port) = self.network.chip_port(id)?;
        self.adapters[&id.node].1.get(port.index())
    }
}

/// What a chip's port and the fabric's have in common.
pub(super) struct Link {
    pub guid: Guid,
    pub state: PortState,
    pub physical: PhysicalState,
    pub rate: Option<Rate>,
    pub lid: Lid,
}

impl Link {
    /// `None` for a port that is not in this server, or not on its board.
    pub fn of(snapshot: &Snapshot<'_>, id: PortId) -> Option<Self> {
        if let Some(&qibemu_chip::PortStatus { guid, state, physical, rate, lid, .. }) = snapshot.chip_port(id) {
            return Some(Self { guid, state, physical, rate, lid });
        }
        let qibemu_fabric::PortReport { state, physical, rate, lid, .. } = snapshot.subnet.port_report(id)?;
        Some(Self { guid: snapshot.network.topology.port(id).guid, state, physical, rate, lid })
    }
}
