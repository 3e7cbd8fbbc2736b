//! Where subnet managers sit, and what they can reach.

use std::collections::VecDeque;

use crate::lookup::list;
use crate::{Kind, NodeId, PortId, Topology};

/// Parts past this many share one warning.
const PARTS_NAMED: usize = 10;
/// The longest directed route (14.2.2).
pub(crate) const MAX_HOPS: usize = 63;

/// The ports to which cables and switches lead from one port.
pub struct Reach {
    /// By node and port. A switch has only its port 0 marked.
    seen: Vec<Vec<bool>>,
}

impl Reach {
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

    pub(crate) fn unseen(&self) -> Vec<Vec<bool>> {
        self.nodes.iter().map(|node| vec![false; node.ports.len()]).collect()
    }

    /// The ports that host built-in subnet managers: one on each node marked `manager`. If none is marked, the first
    /// switch has one, or else the first cabled adapter that is not `external`.
    pub fn manager_ports(&self, external: &[NodeId]) -> Vec<PortId> {
        // An external adapter's ports belong to its guest.
        let hosts = || self.entries().filter(|(id, _)| !external.contains(id));
        let host_port = |id: NodeId| match self.node(id).kind {
            Kind::Switch => Some(id.port(0)),
            Kind::Adapter | Kind::Router => self.ports_of(id).find(|&port| self.port(port).peer.is_some()),
        };
        let marked: Vec<_> = hosts().filter(|(_, node)| node.manager).filter_map(|(id, _)| host_port(id)).collect();
        if !marked.is_empty() {
            return marked;
        }
        let first = |kind| hosts().filter(|(_, node)| node.kind == kind).find_map(|(id, _)| host_port(id));
        [Kind::Switch, Kind::Adapter, Kind::Router].into_iter().find_map(first).into_iter().collect()
    }

    /// One warning, with advice, for each part that none of these ports reaches.
    pub fn unreachable_from(&self, managers: &[PortId]) -> Vec<String> {
        let mut seen = self.unseen();
        let (mut warnings, mut unnamed, mut loose) = (Vec::new(), 0, Vec::new());
        let joined = managers.iter().flat_map(|&manager| self.flood(manager, &mut seen));
        let distant: Vec<_> = joined.filter(|(_, hops)| *hops > MAX_HOPS).collect();
        if !distant.is_empty() {
            warnings.push(format!(
                "no built-in subnet manager reaches {}, for a directed route has at most {MAX_HOPS} hops; \
                 set `manager = true` on a switch nearer the middle, or add cables",
                self.list_part(&distant)
            ));
        }
        for (id, node) in self.entries() {
            if node.kind != Kind::Switch && node.ports.iter().all(|port| port.peer.is_none()) {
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
    /// `seen`, each with its hops from there. An adapter forwards nothing between its ports.
    pub(crate) fn flood(&self, start: PortId, seen: &mut [Vec<bool>]) -> Vec<(PortId, usize)> {
        let (mut part, mut pending) = (Vec::new(), VecDeque::from([(start, 0)]));
        while let Some((port, hops)) = pending.pop_front() {
            let node = self.node(port.node);
            let (port, exits) = match node.kind {
                Kind::Switch => (port.node.port(0), &node.ports[..]),
                Kind::Adapter | Kind::Router => (port, std::slice::from_ref(self.port(port))),
            };
            if !std::mem::replace(&mut seen[port.node.0][usize::from(port.number.0)], true) {
                part.push((port, hops));
                pending.extend(exits.iter().filter_map(|exit| Some((exit.peer?, hops + 1))));
            }
        }
        part.sort();
        part
    }

    fn list_part(&self, part: &[(PortId, usize)]) -> String {
        let name = |&(port, _): &(PortId, _)| match self.node(port.node) {
            node if node.kind == Kind::Switch => node.name.clone(),
            _ => self.port_name(port),
        };
        list(part.iter().map(name).collect::<Vec<_>>().iter().map(String::as_str))
    }

    fn describe_unreached(&self, part: &[(PortId, usize)]) -> String {
        let cure = match part.iter().map(|(port, _)| self.node(port.node)).find(|node| node.kind == Kind::Switch) {
            Some(switch) => format!("cable that part to the rest, set `manager = true` on {}, or", switch.name),
            None => "put a switch between them, or".to_owned(),
        };
        format!(
            "no built-in subnet manager reaches {}, so no port there becomes Active; {cure} run OpenSM in a guest there",
            self.list_part(part)
        )
    }
}
