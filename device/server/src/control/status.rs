//! Gathers the state of every port, manager and cable.

use std::collections::BTreeMap;

use qibemu_mad::link::{PhysicalState, PortState, Rate};
use qibemu_mad::{Guid, Lid};
use qibemu_manager::Manager;
use qibemu_topology::{Kind, NodeId, PortId};

use super::Prefix;
use super::moment::Moment;
use super::{ManagerStatus, NodeKind, NodeStatus, PortStatus, Refusal, Status};
use crate::network::Network;
use crate::remote::RemoteCable;

pub(super) fn gather(network: &Network, only: Option<&str>) -> Result<Status, Refusal> {
    let others = network.topology.entries().map(|(id, _)| id).filter(|&id| network.adapter(id).is_none());
    let only = only.map(|name| network.topology.find_node(name)).transpose()?;
    let mut ids: Vec<_> = match only {
        Some(id) => vec![id],
        None => network.adapters.iter().map(|adapter| adapter.id).chain(others).collect(),
    };
    ids.retain(|&id| network.cable(id).is_none());
    let cables = network.cables.iter().filter(|cable| only.is_none_or(|id| id == cable.port().node));
    let describe = |(at, it): (PortId, &Manager)| manager(network.topology.port_name(at), it);
    Ok(Moment::inspect(network, |moment| Status {
        nodes: ids.into_iter().map(|id| node(moment, id)).collect(),
        managers: moment.subnet.managers().map(describe).collect(),
        cables: cables.map(RemoteCable::status).collect(),
        capture: network.recordings.capture.status(),
        trace: network.recordings.trace.status(),
    }))
}

fn manager(port: String, manager: &Manager) -> ManagerStatus {
    let qibemu_manager::ManagerStatus { state, guid, lid, priority, master, sweeps, idle, prefix, .. } =
        manager.status();
    ManagerStatus { port, state: state.to_string(), guid, lid, priority, master, prefix: Prefix(prefix), sweeps, idle }
}

pub(super) fn node(moment: &Moment<'_>, id: NodeId) -> NodeStatus {
    let network = moment.network;
    let (node, adapter) = (network.topology.node(id), network.adapter(id));
    let ports: Vec<_> = match adapter {
        Some(adapter) => adapter.identity.board.ports().iter().map(|&port| adapter.port_id(port)).collect(),
        None => network.topology.ports_of(id).collect(),
    };
    NodeStatus {
        name: node.name.clone(),
        kind: match (adapter, node.kind) {
            (Some(_), _) => NodeKind::Adapter,
            (None, Kind::Switch) => NodeKind::Switch,
            (None, Kind::Adapter) => NodeKind::StandIn,
        },
        guid: adapter.map_or(node.guid, |adapter| adapter.identity.guid),
        board: adapter.map(|adapter| adapter.identity.board.to_string()),
        socket: adapter.map(|adapter| adapter.socket.display().to_string()),
        attached: moment.is_attached(id),
        ports: ports.into_iter().filter_map(|id| port(moment, id)).collect(),
    }
}

/// What a chip's port and the fabric's have in common.
pub(super) struct Link {
    pub guid: Guid,
    pub state: PortState,
    pub physical: PhysicalState,
    rate: Option<Rate>,
    lid: Lid,
}

impl Link {
    /// `None` for a port that is not in this server, or not on its board.
    pub fn of(moment: &Moment<'_>, id: PortId) -> Option<Self> {
        if let Some(&qibemu_chip::PortStatus { guid, state, physical, rate, lid, .. }) = moment.chip_port(id) {
            return Some(Self { guid, state, physical, rate, lid });
        }
        let qibemu_fabric::PortReport { state, physical, rate, lid, .. } = moment.subnet.port_report(id)?;
        Some(Self { guid: moment.network.topology.port(id).guid, state, physical, rate, lid })
    }
}

fn port(moment: &Moment<'_>, id: PortId) -> Option<PortStatus> {
    let (link, chip) = (Link::of(moment, id)?, moment.chip_port(id));
    let why = (link.state != PortState::ACTIVE).then(|| moment.why(id, &link));
    let (mut capability_mask, mut traps) = (None, BTreeMap::new());
    for seen in moment.subnet.managers().filter_map(|(_, manager)| manager.port(link.guid)) {
        capability_mask.get_or_insert_with(|| format!("{:#010x}", seen.capability_mask));
        seen.traps.into_iter().for_each(|(number, count)| *traps.entry(number).or_default() += count);
    }
    let counters = chip.is_none().then(|| moment.subnet.port_report(id)).flatten().map(|report| report.counters);
    Some(PortStatus {
        port: id.number,
        guid: link.guid,
        state: link.state.to_string(),
        physical: link.physical.to_string(),
        rate: link.rate.map(|rate| rate.to_string()),
        lid: link.lid,
        peer: moment.network.peer_name(id),
        why,
        capability_mask,
        traps,
        leds: chip.map(|chip| chip.leds),
        traffic: chip.map(|chip| chip.traffic),
        counters,
    })
}
