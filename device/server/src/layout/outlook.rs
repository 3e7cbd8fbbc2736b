//! What the topology alone tells of the adapters' links, before any guest has come.

use std::collections::BTreeMap;

use qibemu_mad::PortNumber;
use qibemu_system::Layout;
use qibemu_topology::{NodeId, PortId};

use super::card;

pub(crate) struct Outlook {
    /// What will not work as the user may expect.
    pub warnings: Vec<String>,
    /// The subnet of each port that can become Active.
    pub subnets: BTreeMap<PortId, usize>,
    /// For each other port that has a cable, why it cannot.
    obstacles: BTreeMap<PortId, String>,
}

impl Outlook {
    /// Without `has_manager`, the user is trusted to bring one.
    pub(super) fn of<H>(layout: &Layout<H>, has_manager: bool, warnings: Vec<String>) -> Self {
        let Layout { topology, adapters, stubs, managers } = layout;
        // Another server's manager may come in by any of the cables.
        let managed = topology.managed_by(&[&managers[..], stubs].concat());
        let missing = |port: PortId| {
            let board = adapters.iter().find(|(node, ..)| *node == port.node)?.1.board;
            let name = topology.port_name(port);
            (port.number.0 > card::port_count(board)).then(|| format!("a {board} has no port for the cable of {name}"))
        };
        let obstacle = |port: PortId| {
            let (name, peer) = (topology.port_name(port), topology.port(port).peer?);
            let narrow = || format!("{name} has a 1X cable, and ib_qib enables only 4X");
            let unmanaged = || format!("no built-in subnet manager reaches {name}");
            (missing(port).or_else(|| missing(peer)))
                .or_else(|| card::has_one_lane(topology, port).then(narrow))
                .or_else(|| (has_manager && !managed.contains(&port)).then(unmanaged))
        };
        let mut cabled: Vec<_> = adapters.iter().flat_map(|(node, ..)| topology.cabled_ports(*node)).collect();
        let obstacles: BTreeMap<_, _> = cabled.iter().filter_map(|&port| Some((port, obstacle(port)?))).collect();
        cabled.retain(|port| !obstacles.contains_key(port));
        Self { warnings, subnets: topology.subnets_of(&cabled), obstacles }
    }

    pub fn obstacles_of(&self, node: NodeId) -> BTreeMap<PortNumber, String> {
        let own = self.obstacles.range(node.port(0)..=node.port(u8::MAX));
        own.map(|(port, cause)| (port.number, cause.clone())).collect()
    }
}
