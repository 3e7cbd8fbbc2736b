//! Where subnet managers sit, and what they can reach.

use crate::lookup::list;
use crate::{Kind, NodeId, PortId, Topology};

/// Parts past this many share one warning.
const PARTS_NAMED: usize = 10;

/// The ports to which cables and switches lead from one port.
pub struct Reach {
    /// By node and port. A switch has only its port 0 marked.
    seen: Vec<Vec<bool>>,
}

impl Reach {
    /// Whether a packet could get to this port.
    pub fn includes(&self, port: PortId) -> bool {
        let seen = &self.seen[port.node.0];
        seen[0] || seen.get(usize::from(port.number.0)) == Some(&true)
    }
}

impl Topology {
    /// Where packets from a port can go, with every cable plugged in.
    pub fn reach_of(&self, start: PortId) -> Reach {
        let mut seen = self.unseen();
        self.flood(start, &mut seen);
        Reach { seen }
    }

    fn unseen(&self) -> Vec<Vec<bool>> {
        self.nodes.iter().map(|node| vec![false; node.ports.len()]).collect()
    }

    /// The ports that host built-in subnet managers: one on each node marked `manager`. If none is marked, the first
    /// switch has one, or else the first cabled adapter that is not `external`.
    pub fn manager_ports(&self, external: &[NodeId]) -> Vec<PortId> {
        // An external adapter's ports belong to its guest.
        let hosts = || self.entries().filter(|(id, _)| !external.contains(id));
        let host_port = |id: NodeId| match self.node(id).kind {
            Kind::Switch => Some(id.port(0)),
            Kind::Adapter => self.ports_of(id).find(|&port| self.port(port).peer.is_some()),
        };
        let marked: Vec<_> = hosts().filter(|(_, node)| node.manager).filter_map(|(id, _)| host_port(id)).collect();
        if !marked.is_empty() {
            return marked;
        }
        let first = |kind| hosts().filter(|(_, node)| node.kind == kind).find_map(|(id, _)| host_port(id));
        first(Kind::Switch).or_else(|| first(Kind::Adapter)).into_iter().collect()
    }

    /// One warning, with the cure, for each part that none of these ports reaches.
    pub fn unreachable_from(&self, managers: &[PortId]) -> Vec<String> {
        let mut seen = self.unseen();
        for &manager in managers {
            self.flood(manager, &mut seen);
        }
        let (mut warnings, mut unnamed, mut loose) = (Vec::new(), 0, Vec::new());
        for (id, node) in self.entries() {
            if node.kind == Kind::Adapter && node.ports.iter().all(|port| port.peer.is_none()) {
                loose.push(node.name.as_str());
            }
            for start in self.ports_of(id).filter(|&port| node.kind == Kind::Switch || self.port(port).peer.is_some()) {
                match &self.flood(start, &mut seen)[..] {
                    [] => {}
                    part if warnings.len() < PARTS_NAMED => warnings.push(self.describe_unreached(part)),
                    _ => unnamed += 1,
                }
            }
        }
        if unnamed > 0 {
            warnings.push(format!("no subnet manager reaches {unnamed} more parts"));
        }
        if !loose.is_empty() {
            warnings.push(format!("no cable leads to {}; add one to bring a port up", list(loose.into_iter())));
        }
        warnings
    }

    /// Marks and returns the switches (as their port 0) and adapter ports that are joined to `start` and not yet
    /// `seen`. An adapter forwards nothing between its ports.
    fn flood(&self, start: PortId, seen: &mut [Vec<bool>]) -> Vec<PortId> {
        let (mut part, mut pending) = (Vec::new(), vec![start]);
        while let Some(port) = pending.pop() {
            let node = self.node(port.node);
            let port = if node.kind == Kind::Switch { port.node.port(0) } else { port };
            if std::mem::replace(&mut seen[port.node.0][usize::from(port.number.0)], true) {
                continue;
            }
            part.push(port);
            match node.kind {
                Kind::Switch => pending.extend(node.ports.iter().filter_map(|port| port.peer)),
                Kind::Adapter => pending.extend(self.port(port).peer),
            }
        }
        part.sort();
        part
    }

    fn describe_unreached(&self, part: &[PortId]) -> String {
        let is_switch = |port: &PortId| port.number.0 == 0;
        let name =
            |port: &PortId| if is_switch(port) { self.node(port.node).name.clone() } else { self.port_name(*port) };
        let names: Vec<_> = part.iter().map(name).collect();
        let cure = match part.iter().find(|port| is_switch(port)) {
            Some(switch) => format!("cable that part to the rest, set `manager = true` on {}, or", name(switch)),
            None => "put a switch between them, or".to_owned(),
        };
        format!(
            "no built-in subnet manager reaches {}, so no port there becomes Active; {cure} run OpenSM in a guest there",
            list(names.iter().map(String::as_str))
        )
    }
}
