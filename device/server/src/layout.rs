//! Works out, from the user's settings, the subnet and which of its adapters get a guest.

use std::collections::BTreeMap;
use std::path::{self, PathBuf};
use std::sync::Arc;

use qibemu_chip::{Board, Defect, Identity};
use qibemu_mad::Guid;
use qibemu_system::Layout;
use qibemu_topology::{DEFAULT_GUID_BASE, Kind, NodeId, PortId, Topology};

use crate::config::{CableSpec, Config, SocketSpec, blind_defect};
use crate::error::Error;

/// The host of each adapter is given as the path of its socket, and they come in the order of the sockets.
///
/// Logs a warning for each thing that will not work as the user may expect.
pub(crate) fn lay_out(config: &Config) -> Result<Layout<PathBuf>, Error> {
    let guid_base = config.guid_base.unwrap_or(DEFAULT_GUID_BASE);
    let (mut topology, nodes) = match &config.topology {
        Some(path) => {
            let topology = Topology::load(path, guid_base)?;
            let nodes = assign(&topology, &config.sockets)?;
            (topology, nodes)
        }
        None => (star(config, guid_base)?, (0..config.sockets.len()).map(NodeId).collect()),
    };
    let stubs = add_stubs(&mut topology, &config.cables)?;
    let defects = defects(&topology, &nodes, config)?;
    let (mut adapters, mut warnings) = (Vec::new(), topology.warnings.clone());
    for (&node, socket) in nodes.iter().zip(&config.sockets) {
        let smallest = if topology.node(node).port_count() > 1 { Board::Qle7342 } else { Board::Qle7340 };
        // The driver takes the GUID of port 1 for the node's too.
        let (board, guid) = (config.board.unwrap_or(smallest), topology.port(node.port(1)).guid);
        let identity = Identity { board, guid, defect: defects.get(&node).copied() };
        adapters.push((node, identity, path::absolute(&socket.path).unwrap_or_else(|_| socket.path.clone())));

        let missing = topology.ports_of(node).skip(board.ports().len());
        for port in missing.filter(|&port| topology.port(port).peer.is_some()) {
            let name = topology.port_name(port);
            warnings.push(format!("{name} has a cable, but a {board} has no such port, so that link stays down"));
        }
    }
    let mut managers = Vec::new();
    if !config.no_manager {
        let external: Vec<_> = nodes.into_iter().chain(stubs.iter().map(|stub| stub.node)).collect();
        managers = topology.manager_ports(&external);
        // Another server's manager may come in by any of the cables.
        warnings.extend(topology.unreachable_from(&[&managers[..], &stubs].concat()));
    }
    warnings.iter().for_each(|warning| log::warn!(target: "qibemu", "{warning}"));
    Ok(Layout { topology: Arc::new(topology), adapters, stubs, managers })
}

fn defects(topology: &Topology, adapters: &[NodeId], config: &Config) -> Result<BTreeMap<NodeId, Defect>, Error> {
    let mut defects = BTreeMap::new();
    for spec in &config.broken {
        let named = spec.node.as_deref().map(|name| topology.find_node(name)).transpose()?;
        let node = named.or(adapters.first().copied()).filter(|node| adapters.contains(node)).ok_or(Error::NoBoard)?;
        let defect = spec.defect.or(config.seed.map(blind_defect)).ok_or(Error::NoSeed)?;
        if defects.insert(node, defect).is_some() {
            return Err(Error::TwoDefects(topology.node(node).name.clone()));
        }
    }
    Ok(defects)
}

fn star(config: &Config, guid_base: Guid) -> Result<Topology, Error> {
    let name = |(socket, nth): (&SocketSpec, usize)| socket.node.clone().unwrap_or_else(|| format!("node{nth}"));
    let names: Vec<_> = config.sockets.iter().zip(1..).map(name).collect();
    let ports_each = config.board.unwrap_or_default().ports().last().map_or(1, |port| port.number());
    Ok(Topology::star(&names, ports_each, config.cables.len(), guid_base)?)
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
