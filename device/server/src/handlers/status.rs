//! Gathers the state of every port, manager and cable.

use std::collections::BTreeMap;

use qibemu_control::{ManagerStatus, NodeKind, NodeStatus, PortStatus, Prefix, Refusal, Status};
use qibemu_mad::link::PortState;
use qibemu_manager::Manager;
use qibemu_topology::{Kind, NodeId, PortId};

use super::snapshot::{Link, Snapshot};
use crate::remote::CableSocket;
use crate::runtime::Runtime;

pub(super) fn gather(runtime: &Runtime, sockets: &[CableSocket], only: Option<&str>) -> Result<Status, Refusal> {
    let network = &runtime.system.network;
    let others = network.topology.entries().map(|(id, _)| id).filter(|&id| network.adapter(id).is_none());
    let only = only.map(|name| network.topology.find_node(name)).transpose()?;
    let mut ids: Vec<_> = match only {
        Some(id) => vec![id],
        None => network.adapters.iter().map(|adapter| adapter.id).chain(others).collect(),
    };
    ids.retain(|&id| network.cable(id).is_none());
    let cables = network.cables.iter().zip(sockets).filter(|(cable, _)| only.is_none_or(|id| id == cable.port.node));
    let describe = |(at, it): (PortId, &Manager)| manager(network.topology.port_name(at), it);
    let snapshot = Snapshot::take(runtime, sockets);
    Ok(Status {
        nodes: ids.into_iter().map(|id| node(&snapshot, id)).collect(),
        managers: snapshot.subnet.managers().map(describe).collect(),
        cables: cables.map(|(cable, socket)| socket.status(cable)).collect(),
        capture: runtime.recordings.capture.status(),
        trace: runtime.recordings.trace.status(),
        warnings: runtime.outlook.warnings.clone(),
    })
}

fn manager(port: String, manager: &Manager) -> ManagerStatus {
    let qibemu_manager::ManagerStatus { state, guid, lid, priority, master, sweeps, idle, prefix, .. } =
        manager.status();
    ManagerStatus { port, state: state.to_string(), guid, lid, priority, master, prefix: Prefix(prefix), sweeps, idle }
}

pub(super) fn node(snapshot: &Snapshot<'_>, id: NodeId) -> NodeStatus {
    let network = snapshot.network;
    let (node, adapter) = (network.topology.node(id), network.adapter(id));
    NodeStatus {
        name: node.name.clone(),
        alias: network.topology.alias(id).map(String::from),
        kind: match (adapter, node.kind) {
            (Some(_), _) => NodeKind::Adapter,
            (None, Kind::Switch) => NodeKind::Switch,
            (None, Kind::Adapter | Kind::Router) => NodeKind::StandIn,
        },
        guid: adapter.map_or(node.guid, |adapter| adapter.identity.guid),
        board: adapter.map(|adapter| adapter.identity.board.to_string()),
        socket: snapshot.runtime.sockets.get(&id).map(|socket| socket.path.display().to_string()),
        attached: snapshot.is_attached(id),
        obstacles: snapshot.runtime.outlook.obstacles_of(id),
        ports: network.ports_of(id).into_iter().filter_map(|id| port(snapshot, id)).collect(),
    }
}

fn port(snapshot: &Snapshot<'_>, id: PortId) -> Option<PortStatus> {
    let (link, chip) = (Link::of(snapshot, id)?, snapshot.chip_port(id));
    let why = (link.state != PortState::ACTIVE).then(|| snapshot.why(id, &link));
    let (mut capability_mask, mut traps) = (None, BTreeMap::new());
    for seen in snapshot.subnet.managers().filter_map(|(_, manager)| manager.port(link.guid)) {
        capability_mask.get_or_insert_with(|| format!("{:#010x}", seen.capability_mask));
        seen.traps.into_iter().for_each(|(number, count)| *traps.entry(number).or_default() += count);
    }
    let counters = chip.is_none().then(|| snapshot.subnet.port_report(id)).flatten().map(|report| report.counters);
    Some(PortStatus {
        port: id.number,
        guid: link.guid,
        state: link.state.to_string(),
        physical: link.physical.to_string(),
        rate: link.rate.map(|rate| rate.to_string()),
        lid: link.lid,
        peer: snapshot.network.peer_name(id),
        subnet: snapshot.runtime.outlook.subnets.get(&id).copied(),
        why,
        capability_mask,
        traps,
        leds: chip.map(|chip| chip.leds),
        traffic: chip.map(|chip| chip.traffic),
        counters,
    })
}
