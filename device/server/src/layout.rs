//! Works out, from the user's settings, the subnet and which of its adapters get a guest.

mod card;
mod choice;
mod outlook;

use std::collections::BTreeMap;
use std::path::{self, PathBuf};
use std::sync::Arc;

use log::Level;
use qibemu_chip::{Board, Defect, Identity};
use qibemu_mad::{Guid, split_port};
use qibemu_system::Layout;
use qibemu_topology::{DEFAULT_GUID_BASE, NodeId, PortId, Topology};

pub(crate) use self::outlook::Outlook;
use crate::config::{CableSpec, Config, blind_defect};
use crate::error::Error;
use crate::process::logging::print_uncounted;

/// The host of each adapter is given as the path of its socket, and they come in the order of the sockets.
///
/// Logs a warning for each thing that will not work as the user may expect. None is an incident, since they follow from
/// the settings and say nothing of a guest.
pub(crate) fn lay_out(config: &Config) -> Result<(Layout<PathBuf>, Outlook), Error> {
    let guid_base = config.guid_base.unwrap_or(DEFAULT_GUID_BASE);
    let (mut topology, nodes, mut warnings) = match &config.topology {
        Some(path) => {
            let mut topology = Topology::load(path, guid_base)?;
            let mut warnings = topology.warnings.clone();
            let nodes = choice::choose(&mut topology, config, &mut warnings)?;
            (topology, nodes, warnings)
        }
        None if !config.adapters.is_empty() => return Err(Error::NoTopology),
        None => (star(config, guid_base)?, (0..config.sockets.len()).map(NodeId).collect(), Vec::new()),
    };
    let stubs = add_stubs(&mut topology, &config.cables)?;
    let defects = defects(&topology, &nodes, config)?;
    let mut adapters = Vec::new();
    for (&node, socket) in nodes.iter().zip(&config.sockets) {
        let smallest = if topology.node(node).port_count() > 1 { Board::Qle7342 } else { Board::Qle7340 };
        let board = config.board.unwrap_or(smallest);
        let guid = card::install(&mut topology, node, board, &mut warnings);
        let identity = Identity { board, guid, defect: defects.get(&node).copied() };
        adapters.push((node, identity, path::absolute(&socket.path).unwrap_or_else(|_| socket.path.clone())));
    }
    let mut managers = Vec::new();
    if !config.no_manager {
        let external: Vec<_> = nodes.into_iter().chain(stubs.iter().map(|stub| stub.node)).collect();
        managers = topology.manager_ports(&external);
        // Another server's manager may come in by any of the cables.
        warnings.extend(topology.unreachable_from(&[&managers[..], &stubs].concat()));
    }
    warnings.iter().for_each(|warning| print_uncounted(Level::Warn, format_args!("{warning}")));
    let layout = Layout { topology: Arc::new(topology), adapters, stubs, managers };
    let outlook = Outlook::of(&layout, !config.no_manager, warnings);
    Ok((layout, outlook))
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
    let name = |(index, label): (usize, Option<&str>)| label.map_or_else(|| choice::numbered(index), String::from);
    let names: Vec<_> = config.socket_labels().into_iter().enumerate().map(name).collect();
    let ports_each = card::port_count(config.board.unwrap_or_default());
    Ok(Topology::star(&names, ports_each, config.cables.len(), guid_base)?)
}

/// Gives each cable a stub: at the port that it names, or else at the first free one that no cable names.
fn add_stubs(topology: &mut Topology, cables: &[CableSpec]) -> Result<Vec<PortId>, Error> {
    let mut named = Vec::new();
    for cable in cables {
        match cable.port.as_deref().map(|name| port_for_cable(topology, name)).transpose()? {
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

/// An adapter's name alone means its port 1 here, and not a port that has a cable already.
fn port_for_cable(topology: &Topology, text: &str) -> Result<PortId, Error> {
    let port = topology.find_port(text)?;
    Ok(if split_port(text).1.is_none() && topology.port(port).peer.is_some() { port.node.port(1) } else { port })
}
