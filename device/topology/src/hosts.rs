//! Which nodes are hosts, and what changes in a node when a guest's card takes its place.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use qibemu_mad::Guid;
use qibemu_mad::link::{Rate, Widths};

use crate::reach::MAX_HOPS;
use crate::{Kind, Node, NodeId, PortId, Topology};

/// The vendor and device IDs of the adapter inside a switch that does SHARP's reductions.
const AGGREGATION_NODE: (u32, u16) = (0x00_02c9, 0xcf09);
/// Past every adapter that a file can hold, and past the stubs.
const FIRST_SPARE_GUID: u64 = 0x7_8000;

impl Node {
    /// Whether it is a computer's adapter. Some formats have no IDs, and a map of names may replace a description.
    pub fn is_host(&self) -> bool {
        let is_aggregation_node = (self.vendor_id, self.device_id) == AGGREGATION_NODE
            || self.description.to_ascii_lowercase().contains("aggregation node");
        self.kind == Kind::Adapter && !is_aggregation_node
    }
}

impl Topology {
    /// The ports of a node that have a cable.
    pub fn cabled_ports(&self, node: NodeId) -> impl Iterator<Item = PortId> {
        self.ports_of(node).filter(|&port| self.port(port).peer.is_some())
    }

    /// The second name of a node, if it has been given one.
    pub fn alias(&self, node: NodeId) -> Option<&str> {
        self.aliases.get(&node).map(String::as_str)
    }

    /// Makes `name` lead to this node, which keeps its own name too. Any other node of that name gets `file-` in front.
    /// Returns the new name of each such node.
    pub fn give_alias(&mut self, node: NodeId, name: &str) -> Vec<String> {
        let namesakes = self.entries().filter(|(id, other)| *id != node && other.name.eq_ignore_ascii_case(name));
        let mut renamed = Vec::new();
        for id in namesakes.map(|(id, _)| id).collect::<Vec<_>>() {
            let mut new = self.node(id).name.clone();
            while self.nodes.iter().any(|other| other.name == new) {
                new.insert_str(0, "file-");
            }
            self.nodes[id.0].name.clone_from(&new);
            renamed.push(new);
        }
        if self.node(node).name != name {
            self.aliases.insert(node, name.to_owned());
        }
        renamed
    }

    /// Gives a node the GUIDs of a card with so many ports, which count up from that of port 1. It keeps the GUID of
    /// the first cabled port for which that takes no GUID of another node. Returns the GUID of port 1.
    pub fn fit_guids_to_card(&mut self, node: NodeId, card_ports: u8) -> Guid {
        let others = self.entries().filter(|(id, _)| *id != node);
        let guids = others.flat_map(|(_, other)| other.ports.iter().map(|port| port.guid).chain([other.guid]));
        // The driver refuses these two.
        let taken: HashSet<Guid> = guids.chain([Guid(0), Guid(u64::MAX)]).collect();
        let ports: Vec<_> = self.ports_of(node).take(card_ports.into()).collect();
        let cabled: Vec<_> = self.cabled_ports(node).filter(|port| ports.contains(port)).collect();

        let derived = |first: Guid, port: &PortId| Kind::Adapter.port_guid(first, port.number.0);
        let keeping = |port: &PortId| Guid(self.port(*port).guid.0.wrapping_sub(u64::from(port.number.0) - 1));
        let is_free =
            |first: &Guid| !taken.contains(first) && cabled.iter().all(|port| !taken.contains(&derived(*first, port)));
        let spares = (FIRST_SPARE_GUID..).map(|nth| Kind::Adapter.guid(self.guid_base, nth));
        let first = cabled.iter().chain(&ports).map(keeping).chain(spares).find(is_free).expect("the range is endless");
        for port in ports.iter().filter(|port| !taken.contains(&derived(first, port))) {
            self.port_mut(*port).guid = derived(first, port);
        }
        self.nodes[node.0].kind = Kind::Adapter;
        first
    }

    /// Changes the width of a port's cable.
    pub fn set_width(&mut self, port: PortId, width: Widths) {
        let crate::Port { peer, rate, .. } = *self.port(port);
        peer.into_iter().for_each(|peer| self.connect(port, peer, Rate { width, ..rate }));
    }

    /// For each of these ports of adapters, a number that those which can reach one another share. It counts from 1.
    pub fn subnets_of(&self, ports: &[PortId]) -> BTreeMap<PortId, usize> {
        let (mut seen, wanted) = (self.unseen(), BTreeSet::from_iter(ports));
        let parts = ports.iter().map(|&port| self.flood(port, &mut seen)).filter(|part| !part.is_empty());
        let numbered = parts.zip(1..).flat_map(|(part, number)| part.into_iter().map(move |(port, _)| (port, number)));
        numbered.filter(|(port, _)| wanted.contains(port)).collect()
    }

    /// The end ports to which a directed route leads from these managers.
    pub fn managed_by(&self, managers: &[PortId]) -> BTreeSet<PortId> {
        let mut seen = self.unseen();
        let reached = managers.iter().flat_map(|&manager| self.flood(manager, &mut seen));
        reached.filter(|(_, hops)| *hops <= MAX_HOPS).map(|(port, _)| port).collect()
    }
}
