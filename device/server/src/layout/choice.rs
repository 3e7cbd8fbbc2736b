//! Which node of a topology each socket takes, and the `nodeN` that then leads to it.

use qibemu_topology::{Kind, NodeId, Topology};

use crate::config::Config;
use crate::error::Error;

/// The node of each socket: the one that it names, or else the next host in the file that no socket names. Each also
/// gets its `nodeN`, and `warnings` tells of any node that has lost that name.
pub(super) fn choose(
    topology: &mut Topology,
    config: &Config,
    warnings: &mut Vec<String>,
) -> Result<Vec<NodeId>, Error> {
    let labels = config.socket_labels();
    let hosts = hosts(topology, config);
    let mut chosen = Vec::new();
    for label in &labels {
        let id = label.map(|label| find(topology, &hosts, label)).transpose()?;
        match id.map(|id| topology.node(id)) {
            Some(node) if node.kind == Kind::Switch => return Err(Error::NotAnAdapter(node.name.clone())),
            Some(node) if chosen.contains(&id) => return Err(Error::TwoSockets(node.name.clone())),
            _ => chosen.push(id),
        }
    }
    // So that a file's own node1 and node2 keep their names, whatever their order in it.
    for index in (0..chosen.len()).filter(|_| config.numbered) {
        let namesake = hosts.iter().find(|&&id| topology.node(id).name.eq_ignore_ascii_case(&numbered(index)));
        chosen[index] = chosen[index].or(namesake.copied().filter(|&id| !chosen.contains(&Some(id))));
    }
    let mut free = hosts.iter().copied().filter(|&id| !chosen.contains(&Some(id)));
    let mut nodes = Vec::new();
    for (index, (id, socket)) in chosen.iter().zip(&config.sockets).enumerate() {
        let taker = || if config.numbered { numbered(index) } else { format!("the socket {:?}", socket.path) };
        nodes.push(id.or_else(|| free.next()).ok_or_else(|| Error::NoAdapterLeft(taker()))?);
    }
    if config.numbered {
        number_all(topology, &nodes, warnings);
    } else {
        number_where_free(topology, &nodes, &labels);
    }
    Ok(nodes)
}

/// What a socket may take without naming it, in the order of the file, but those with no cable last.
fn hosts(topology: &Topology, config: &Config) -> Vec<NodeId> {
    let far_cables = config.cables.iter().filter_map(|cable| topology.find_port(cable.port.as_deref()?).ok());
    let with_far_cable: Vec<_> = far_cables.map(|port| port.node).collect();
    let has_cable = |id: NodeId| topology.cabled_ports(id).next().is_some() || with_far_cable.contains(&id);
    let mut hosts = Vec::from_iter(topology.entries().filter(|(_, node)| node.is_host()).map(|(id, _)| id));
    hosts.sort_by_cached_key(|&id| !has_cable(id));
    hosts
}

/// Where the file has no `node3`, that is its third host.
fn find(topology: &Topology, hosts: &[NodeId], label: &str) -> Result<NodeId, Error> {
    let by_number = || (0..).zip(hosts).find(|(index, _)| label.trim().eq_ignore_ascii_case(&numbered(*index)));
    Ok(topology.find_node(label).or_else(|unknown| by_number().map(|(_, &id)| id).ok_or(unknown))?)
}

fn number_all(topology: &mut Topology, nodes: &[NodeId], warnings: &mut Vec<String>) {
    for (index, &node) in nodes.iter().enumerate() {
        let name = numbered(index);
        let renamed = topology.give_alias(node, &name);
        warnings
            .extend(renamed.iter().map(|new| format!("{name} is a guest's name, so the file's {name} is now {new}")));
    }
}

/// A `nodeN` that a socket names comes before one that follows from a socket's place.
fn number_where_free(topology: &mut Topology, nodes: &[NodeId], labels: &[Option<&str>]) {
    let named = nodes.iter().zip(labels).filter_map(|(&node, label)| Some((node, (*label)?.trim().to_lowercase())));
    let by_place = nodes.iter().enumerate().map(|(index, &node)| (node, numbered(index)));
    for (node, name) in named.chain(by_place) {
        if topology.alias(node).is_none() && topology.find_node(&name).is_err() {
            topology.give_alias(node, &name);
        }
    }
}

/// `node1` for the index 0.
pub(super) fn numbered(index: usize) -> String {
    format!("node{}", index + 1)
}
