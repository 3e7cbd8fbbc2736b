//! Topologies that need no file.

use std::collections::HashSet;

use qibemu_mad::Guid;

use crate::model::{check_lids, check_name};
use crate::{Error, Kind, MAX_PORTS, Node, NodeId, PortId, Topology, USUAL_RATE};

/// The ports of a common QDR switch.
pub(crate) const USUAL_PORTS: u8 = 36;

impl Topology {
    /// Adapters with these names, in order, and then `switch1`, which has all their ports and `spare_ports` more.
    /// Past 254 ports, `switch1` is the root of a tree.
    pub fn star(names: &[String], ports_each: u8, spare_ports: usize, guid_base: Guid) -> Result<Self, Error> {
        if !(1..=16).contains(&ports_each) {
            return Err(Error(format!("an adapter of a star has 1 to 16 ports, not {ports_each}")));
        }
        let needed = (names.len() * usize::from(ports_each)).saturating_add(spare_ports);
        check_lids(needed).map_err(Error)?;
        let mut builder = Builder::new(guid_base);
        let adapters: Vec<_> = names.iter().map(|name| builder.add(Kind::Adapter, name.clone(), ports_each)).collect();
        let ports: Vec<_> = adapters.iter().flat_map(|&id| builder.topology.ports_of(id)).collect();
        match u8::try_from(needed) {
            Ok(count @ ..=MAX_PORTS) => {
                builder.switch("switch", count.max(USUAL_PORTS), &ports);
            }
            _ => {
                let (root, fan) = (builder.switch("switch", 0, &[]), usize::from(MAX_PORTS - 1));
                let mut groups = ports.chunks(fan);
                let mut leaf =
                    |_| builder.switch("switch", MAX_PORTS, groups.next().unwrap_or_default()).port(MAX_PORTS);
                let uplinks: Vec<_> = (0..needed.div_ceil(fan)).map(&mut leaf).collect();
                let node = &mut builder.topology.nodes[root.0];
                node.ports.resize(uplinks.len() + 1, node.ports[0]);
                builder.cable(root, &uplinks);
            }
        }
        let mut seen = HashSet::new();
        for Node { name, .. } in builder.topology.nodes() {
            check_name(name).map_err(Error)?;
            if !seen.insert(name) {
                return Err(Error(format!("two nodes are named {name}; give one another name")));
            }
        }
        builder.finish()
    }

    /// A fat tree of full bandwidth with `node1`, `node2`, ... first. It has two levels of 36-port switches up to
    /// 648 adapters, and three above that, with larger switches past 11,664.
    pub fn fat_tree(adapters: usize, guid_base: Guid) -> Result<Self, Error> {
        check_lids(adapters).map_err(Error)?;
        if adapters == 0 {
            return Err(Error("a fat tree needs at least one adapter".into()));
        }
        let holds_all = |half: &u8| 2 * usize::from(*half).pow(3) >= adapters;
        let half = (USUAL_PORTS / 2..MAX_PORTS / 2).find(holds_all).unwrap_or(MAX_PORTS / 2);
        let (radix, fan) = (2 * half, usize::from(half));
        let mut builder = Builder::new(guid_base);
        let ports: Vec<_> = (1..=adapters).map(|n| builder.add(Kind::Adapter, format!("node{n}"), 1).port(1)).collect();
        let leaves: Vec<_> = ports.chunks(fan).map(|group| builder.switch("leaf", radix, group)).collect();
        if leaves.len() <= usize::from(radix) {
            builder.top_level("spine", &leaves, half);
            return builder.finish();
        }
        // Plane n holds the nth spine of each pod, and has cores of its own.
        for uplink in half + 1..=radix {
            let mut spine = |pod: &[NodeId]| {
                builder.switch("spine", radix, &pod.iter().map(|leaf| leaf.port(uplink)).collect::<Vec<_>>())
            };
            let plane: Vec<_> = leaves.chunks(fan).map(&mut spine).collect();
            builder.top_level("core", &plane, half);
        }
        builder.finish()
    }
}

/// Numbers nodes as they are added.
struct Builder {
    topology: Topology,
    adapters: u64,
    /// The role of each switch, which is the stem of its name.
    roles: Vec<&'static str>,
}

impl Builder {
    fn new(guid_base: Guid) -> Self {
        Self { topology: Topology { guid_base, ..Topology::default() }, adapters: 0, roles: Vec::new() }
    }

    fn add(&mut self, kind: Kind, name: String, ports: u8) -> NodeId {
        self.adapters += u64::from(kind == Kind::Adapter);
        let nth = if kind == Kind::Adapter { self.adapters } else { self.roles.len() as u64 };
        self.topology.push(Node::new(name, kind, ports, kind.guid(self.topology.guid_base, nth)))
    }

    /// Adds a switch whose first ports lead to `below`.
    fn switch(&mut self, role: &'static str, ports: u8, below: &[PortId]) -> NodeId {
        self.roles.push(role);
        let nth = self.roles.iter().filter(|other| **other == role).count();
        let switch = self.add(Kind::Switch, format!("{role}{nth}"), ports);
        self.cable(switch, below);
        switch
    }

    fn cable(&mut self, switch: NodeId, below: &[PortId]) {
        for (port, &peer) in self.topology.ports_of(switch).zip(below) {
            self.topology.connect(port, peer, USUAL_RATE);
        }
    }

    /// Joins the upper `half` of the ports of each switch `below` with as few switches as can each reach them all.
    fn top_level(&mut self, role: &'static str, below: &[NodeId], half: u8) {
        let uplinks: Vec<u8> = (half + 1..=2 * half).collect();
        for bundle in uplinks.chunks(2 * uplinks.len() / below.len()) {
            let ports: Vec<_> = below.iter().flat_map(|node| bundle.iter().map(|&number| node.port(number))).collect();
            self.switch(role, 2 * half, &ports);
        }
    }

    fn finish(self) -> Result<Topology, Error> {
        self.topology.check_size().map_err(Error)?;
        Ok(self.topology)
    }
}
