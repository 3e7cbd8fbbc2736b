//! The shape of the view: nodes and links as they come and go, and a tree of shortest paths from the manager.
//!
//! The tree gives every directed route, and every multicast tree is a part of it.

use std::collections::VecDeque;

use qibemu_mad::smp::{NodeDescription, NodeInfo, NodeType, Smp};
use qibemu_mad::{Guid, PortNumber};

use crate::error::{MAX_PORTS, MAX_SWITCHES, PortError};
use crate::view::{Node, NodeKey, Port, PortKey, Switch, View};

impl View {
    /// Finds or adds the port that answered with `info`, through the port `via`. Says whether it is new.
    pub fn admit(&mut self, info: &NodeInfo, via: Option<PortKey>) -> Result<(PortKey, bool), PortError> {
        let is_switch = info.node_type() == NodeType::SWITCH;
        let first = u8::from(!is_switch || via.is_some());
        let has_port = (first..=info.port_count()).contains(&info.local_port().0) && info.port_count() < u8::MAX;
        if !has_port || info.port_guid() == Guid(0) {
            return Err(PortError::BadNodeInfo);
        }
        let node = self.by_node_guid.get(&info.node_guid()).copied();
        if let Some(known) = node.and_then(|key| self.node(key)) {
            if (known.info.node_type(), known.info.port_count()) != (info.node_type(), info.port_count()) {
                return Err(PortError::DuplicateGuid(info.node_guid()));
            }
            if let Some((key, port)) = node.zip(known.port(info.local_port())) {
                let at = key.port(info.local_port().0);
                let fits =
                    port.guid == info.port_guid() && Some(at) != via && port.peer.is_none_or(|to| Some(to) == via);
                return if fits { Ok((at, false)) } else { Err(PortError::DuplicateGuid(info.node_guid())) };
            }
        }
        if self.by_guid.contains_key(&info.port_guid()) {
            return Err(PortError::DuplicateGuid(info.port_guid()));
        }
        let key = node.map_or_else(|| self.add_node(info, via), Ok)?;
        let at = key.port(info.local_port().0);
        let ports = &mut self.node_mut(key).expect("it has just been found or added").ports;
        let numbers = if is_switch { 0..=info.port_count() } else { at.number.0..=at.number.0 };
        for number in numbers {
            ports[usize::from(number)] = Some(Box::new(Port { guid: info.port_guid(), ..Port::default() }));
        }
        self.by_guid.insert(info.port_guid(), self.end_port(at));
        Ok((at, true))
    }

    fn add_node(&mut self, info: &NodeInfo, upstream: Option<PortKey>) -> Result<NodeKey, PortError> {
        let switch = (info.node_type() == NodeType::SWITCH).then(|| Switch { upstream, ..Switch::default() });
        let switch_count = self.switch_count + usize::from(switch.is_some());
        let port_count = self.port_count + usize::from(info.port_count());
        if switch_count > MAX_SWITCHES || port_count > MAX_PORTS {
            return Err(PortError::TooLarge);
        }
        (self.switch_count, self.port_count) = (switch_count, port_count);
        let key = self.vacant.pop().unwrap_or_else(|| {
            self.nodes.push(None);
            NodeKey(self.nodes.len() - 1)
        });
        let ports = (0..=info.port_count()).map(|_| None).collect();
        self.nodes[key.0] = Some(Node { info: *info, description: NodeDescription::default(), switch, ports });
        self.by_node_guid.insert(info.node_guid(), key);
        Ok(key)
    }

    /// Forgets a port's link. Returns the ports that could be reached only through it, which are gone.
    pub fn unlink(&mut self, near: PortKey) -> Vec<(PortKey, Port)> {
        let Some(far) = self[near].peer else { return Vec::new() };
        let was_in_tree = self.upstream(far) == Some(near) || self.upstream(near) == Some(far);
        (self[near].peer, self[far].peer) = (None, None);
        let lost = match was_in_tree {
            true if !self.is_switch(far.node) && Some(far) != self.own => vec![far],
            true => self.rebuild_tree(),
            false => Vec::new(),
        };
        lost.into_iter().filter_map(|at| Some((at, self.remove(at)?))).collect()
    }

    /// Builds the tree again. Returns the ports that it does not reach.
    pub fn rebuild_tree(&mut self) -> Vec<PortKey> {
        let Some(own) = self.own else { return Vec::new() };
        let mut reached = vec![false; self.nodes.len()];
        reached[own.node.0] = self.is_switch(own.node);
        let exits = |view: &Self, key: NodeKey| {
            (1..=view.node(key).map_or(0, |node| node.info.port_count())).map(move |number| key.port(number))
        };
        let mut queue: VecDeque<_> = if reached[own.node.0] { exits(self, own.node).collect() } else { [own].into() };
        while let Some(exit) = queue.pop_front() {
            let Some(next) = self[exit].peer.map(|peer| peer.node).filter(|next| !reached[next.0]) else { continue };
            if let Some(switch) = self.switch_mut(next) {
                (switch.upstream, reached[next.0]) = (Some(exit), true);
                queue.extend(exits(self, next));
            }
        }
        let is_reached = |at: PortKey| at == own || reached[at.node.0];
        let is_lost = |&(at, port): &(PortKey, &Port)| !is_reached(at) && !port.peer.is_some_and(is_reached);
        self.ports().filter(is_lost).map(|(at, _)| at).collect()
    }

    fn remove(&mut self, at: PortKey) -> Option<Port> {
        let node = self.nodes.get_mut(at.node.0)?.as_mut()?;
        let port = *node.ports[usize::from(at.number.0)].take()?;
        if node.ports.iter().all(Option::is_none) {
            self.by_node_guid.remove(&node.info.node_guid());
            self.switch_count -= usize::from(node.switch.is_some());
            self.port_count -= usize::from(node.info.port_count());
            self.nodes[at.node.0] = None;
            self.vacant.push(at.node);
        }
        if self.by_guid.get(&port.guid) == Some(&at) {
            self.by_guid.remove(&port.guid);
            self.managers.remove(&port.guid);
            port.aliases.iter().for_each(|alias| _ = self.by_alias.remove(alias));
        }
        Some(port)
    }

    /// The neighbour's port by which the manager's SMPs come to this one. `None` where they start.
    pub fn upstream(&self, at: PortKey) -> Option<PortKey> {
        match self.switch(at.node) {
            Some(switch) => switch.upstream,
            None => self.port(at)?.peer.filter(|_| Some(at) != self.own),
        }
    }

    /// The directed route to the agent of a port, if one is long enough.
    pub fn route_to(&self, at: PortKey) -> Option<Vec<PortNumber>> {
        let exits = std::iter::successors(self.upstream(at), |&exit| self.upstream(exit));
        let mut route: Vec<_> = exits.map(|exit| exit.number).take(usize::from(Smp::MAX_HOPS) + 1).collect();
        route.reverse();
        (route.len() <= Smp::MAX_HOPS.into()).then_some(route)
    }

    /// The end port from which a directed-route SMP came.
    pub fn origin_of(&self, smp: &Smp) -> Option<PortKey> {
        let mut exits = smp.return_path().get(1..=usize::from(smp.hop_count()))?.iter().rev();
        let last = exits.try_fold(self.own?, |at, &exit| self.port(at.node.port(exit))?.peer)?;
        Some(self.end_port(last))
    }
}
