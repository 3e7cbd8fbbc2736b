//! Works out, from the user's settings, the subnet and which of its adapters get a guest.

use std::collections::BTreeMap;
use std::path::{self, PathBuf};
use std::sync::Arc;

use qibemu_chip::{Board, Defect, Identity};
use qibemu_topology::{Kind, NodeId, PortId, Topology};

use crate::config::{CableSpec, Config, SocketSpec};
use crate::error::Error;

/// A subnet, and what plays each part in it.
pub(crate) struct Assignment {
    pub topology: Arc<Topology>,
    /// In the order of their sockets.
    pub slots: Vec<Slot>,
    /// The ports with a built-in subnet manager.
    pub managers: Vec<PortId>,
    /// For each cable to another server, the port of the stub that stands for its far end.
    pub stubs: Vec<PortId>,
}

/// An adapter of the topology that a chip plays.
pub(crate) struct Slot {
    pub node: NodeId,
    pub socket: PathBuf,
    pub identity: Identity,
}

impl Assignment {
    /// Logs a warning for each thing that will not work as the user may expect.
    pub fn of(config: &Config) -> Result<Self, Error> {
        let (mut topology, nodes) = match &config.topology {
            Some(path) => {
                let topology = Topology::load(path, config.guid_base)?;
                let nodes = assign(&topology, &config.sockets)?;
                (topology, nodes)
            }
            None => (star(config)?, (0..config.sockets.len()).map(NodeId).collect()),
        };
        let stubs = add_stubs(&mut topology, &config.cables)?;
        let defects = defects(&topology, &nodes, config)?;
        let slot = |(&node, socket): (&NodeId, &SocketSpec)| {
            let smallest = if topology.node(node).port_count() > 1 { Board::Qle7342 } else { Board::Qle7340 };
            // The driver takes the GUID of port 1 for the node's too.
            let (board, guid) = (config.board.unwrap_or(smallest), topology.port(node.port(1)).guid);
            let identity = Identity { board, guid, defect: defects.get(&node).copied() };
            Slot { node, socket: path::absolute(&socket.path).unwrap_or_else(|_| socket.path.clone()), identity }
        };
        let slots = nodes.iter().zip(&config.sockets).map(slot).collect();
        let external: Vec<_> = nodes.into_iter().chain(stubs.iter().map(|stub| stub.node)).collect();
        let managers = if config.manager { topology.manager_ports(&external) } else { Vec::new() };
        // Another server's manager may come in by any of the cables.
        let unreachable = config.manager.then(|| topology.unreachable_from(&[&managers[..], &stubs].concat()));
        let layout = Self { topology: Arc::new(topology), slots, managers, stubs };

        for warning in
            [layout.topology.warnings.clone(), layout.missing_ports(), unreachable.unwrap_or_default()].concat()
        {
            log::warn!(target: "qibemu", "{warning}");
        }
        Ok(layout)
    }

    /// A warning for each cable to a port that its board lacks.
    fn missing_ports(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for Slot { node, identity: Identity { board, .. }, .. } in &self.slots {
            let missing = self.topology.ports_of(*node).skip(board.ports().len());
            for port in missing.filter(|&port| self.topology.port(port).peer.is_some()) {
                let name = self.topology.port_name(port);
                warnings.push(format!("{name} has a cable, but a {board} has no such port, so that link stays down"));
            }
        }
        warnings
    }
}

fn defects(topology: &Topology, adapters: &[NodeId], config: &Config) -> Result<BTreeMap<NodeId, Defect>, Error> {
    let mut defects = BTreeMap::new();
    for spec in &config.broken {
        let named = spec.node.as_deref().map(|name| topology.find_node(name)).transpose()?;
        let node = named.or(adapters.first().copied()).filter(|node| adapters.contains(node)).ok_or(Error::NoBoard)?;
        if defects.insert(node, spec.defect(config.seed).ok_or(Error::NoSeed)?).is_some() {
            return Err(Error::TwoDefects(topology.node(node).name.clone()));
        }
    }
    Ok(defects)
}

fn star(config: &Config) -> Result<Topology, Error> {
    let name = |(socket, nth): (&SocketSpec, usize)| socket.node.clone().unwrap_or_else(|| format!("node{nth}"));
    let names: Vec<_> = config.sockets.iter().zip(1..).map(name).collect();
    let ports_each = config.board.unwrap_or_default().ports().last().map_or(1, |port| port.number());
    Ok(Topology::star(&names, ports_each, config.cables.len(), config.guid_base)?)
}

/// Gives each cable a stub: at the port that it names, or else at the first free one that no cable names.
fn add_stubs(topology: &mut Topology, cables: &[CableSpec]) -> Result<Vec<PortId>, Error> {
    let mut named = Vec::new();
    for cable in cables {
        match cable.port.as_deref().map(|name| topology.find_port(name)).transpose()? {
            Some(port) if named.contains(&Some(port)) => return Err(Error::TwoCables(topology.port_name(port))),
            port => named.push(port),
        }
    }
    let mut turns: Vec<_> = named.into_iter().enumerate().collect();
    turns.sort_by_key(|(_, port)| port.is_none());
    let mut stubs = BTreeMap::new();
    for (index, port) in turns {
        stubs.insert(index, topology.add_stub(&format!("far-end-of-cable{}", index + 1), port)?);
    }
    Ok(stubs.into_values().collect())
}

/// The adapter of each socket: the one that it names, or else the next in the file that no socket names.
fn assign(topology: &Topology, sockets: &[SocketSpec]) -> Result<Vec<NodeId>, Error> {
    let mut named = Vec::new();
    for socket in sockets {
        let id = socket.node.as_deref().map(|name| topology.find_node(name)).transpose()?;
        match id.map(|id| topology.node(id)) {
            Some(node) if node.kind == Kind::Switch => return Err(Error::NotAnAdapter(node.name.clone())),
            Some(node) if named.contains(&id) => return Err(Error::TwoSockets(node.name.clone())),
            _ => named.push(id),
        }
    }
    let free = topology.entries().filter(|(id, node)| node.kind == Kind::Adapter && !named.contains(&Some(*id)));
    let mut free = free.map(|(id, _)| id);
    let choose = |(id, socket): (&Option<NodeId>, &SocketSpec)| {
        id.or_else(|| free.next()).ok_or_else(|| Error::NoAdapterLeft(socket.path.clone()))
    };
    named.iter().zip(sockets).map(choose).collect()
}
