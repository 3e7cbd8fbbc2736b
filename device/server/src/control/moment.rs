//! The whole server, held still, so that the parts of one reply agree.

use std::collections::HashMap;

use qibemu_chip::PortStatus;
use qibemu_fabric::Subnet;
use qibemu_topology::{NodeId, PortId, Reach};

use crate::network::Network;

/// While it lasts, no manager, agent or cable changes anything. Guests' packets still flow.
pub(super) struct Moment<'a> {
    pub network: &'a Network,
    pub subnet: &'a Subnet,
    /// Of each built-in manager, in order.
    pub reaches: Vec<Reach>,
    /// A guest cannot be held, so each adapter is read once.
    adapters: HashMap<NodeId, (bool, Vec<PortStatus>)>,
}

impl Moment<'_> {
    pub fn inspect<R>(network: &Network, look: impl FnOnce(&Moment<'_>) -> R) -> R {
        let managers: Vec<_> = network.subnet.inspect(|subnet| subnet.managers().map(|(at, _)| at).collect());
        let reaches = managers.into_iter().map(|at| network.topology.reach_of(at)).collect();
        network.subnet.inspect(|subnet| {
            let adapters = network.adapters.iter().map(|adapter| (adapter.id, adapter.status())).collect();
            look(&Moment { network, subnet, reaches, adapters })
        })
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
