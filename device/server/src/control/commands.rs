//! Carries out the requests that change the subnet.

use std::collections::HashMap;

use qibemu_fabric::{GUID_ENTRIES, PKEY_ENTRIES, Subnet};
use qibemu_mad::link::Mtu;
use qibemu_mad::smp::SmState;
use qibemu_mad::{Guid, PortNumber, Vl};
use qibemu_manager::{ExpectedPort, Request as ManagerRequest, RequestError};
use qibemu_topology::{Kind, PortId};

use super::{Done, LinkRequest, MANAGER_TIMEOUT, Refusal, SmRequest};
use crate::network::Network;

/// What `ib_qib` says of a chip's port: `qib_get_npkeys` and `QIB_GUIDS_PER_PORT`.
const CHIP_PORT: ExpectedPort = ExpectedPort { is_switch: false, pkeys: 4, guids: 5 };

/// The port that names the request's cable.
pub(crate) fn cable_of(network: &Network, request: &LinkRequest) -> Result<PortId, Refusal> {
    let (LinkRequest::Down { port } | LinkRequest::Up { port }) = request;
    let topology = &network.topology;
    let port = topology.find_port(port)?;
    if port.number.0 == 0 {
        let name = &topology.node(port.node).name;
        return Err(format!("{name} is a switch: name one of its ports, as in {name}:1").into());
    } else if topology.port(port).peer.is_none() {
        return Err(format!("{} has no cable", topology.port_name(port)).into());
    }
    Ok(port)
}

pub(crate) fn link(network: &Network, request: &LinkRequest) -> Result<Done, Refusal> {
    let port = cable_of(network, request)?;
    let plugged = matches!(request, LinkRequest::Up { .. });
    network.subnet.change(network, |subnet, now| subnet.set_cable(now, port, plugged));
    Ok(Done {})
}

/// Refuses an order that no state of the subnet would allow.
pub(crate) fn check_order(network: &Network, request: SmRequest) -> Result<(), Refusal> {
    let mut target = None;
    let command = translate(request, |text| Ok(target.insert(Target::find(network, &text)?).guid))?;
    command.check()?;
    network.subnet.inspect(|subnet| managers_for(network, subnet, &command, target)).map(drop)
}

/// Returns once the subnet has acknowledged the change.
pub(crate) fn manage(network: &Network, request: SmRequest) -> Result<Done, Refusal> {
    let mut target = None;
    let command = translate(request, |text| Ok(target.insert(Target::find(network, &text)?).guid))?;
    let deadline = crate::clock::now() + MANAGER_TIMEOUT;
    for at in network.subnet.inspect(|subnet| managers_for(network, subnet, &command, target))? {
        let ports = ports_around(network, at);
        let start = |subnet: &mut Subnet, now| {
            let manager = subnet.manager_mut(at).expect("managers stay where they are");
            manager.expect_ports(ports);
            let ticket = manager.request(now, command.clone())?;
            subnet.tell_standbys(&command);
            Ok(ticket)
        };
        let ticket = network.subnet.change(network, start).map_err(|error| with_names(network, &error))?;
        let outcome = network.subnet.wait_for(deadline, |subnet| subnet.manager_mut(at)?.outcome(ticket));
        let outcome =
            outcome.ok_or_else(|| format!("the subnet manager is still at work after {MANAGER_TIMEOUT:?}"))?;
        outcome.map_err(|error| with_names(network, &error))?;
    }
    Ok(Done {})
}

/// The end ports of this server to which cables lead from a manager.
fn ports_around(network: &Network, manager: PortId) -> HashMap<Guid, ExpectedPort> {
    let (topology, mut ports) = (&network.topology, HashMap::new());
    let reach = topology.reach_of(manager);
    for (id, node) in topology.entries().filter(|&(id, _)| network.cable(id).is_none()) {
        let is_switch = node.kind == Kind::Switch;
        let ends =
            if is_switch { vec![PortId { node: id, number: PortNumber(0) }] } else { topology.ports_of(id).collect() };
        for end in ends.into_iter().filter(|&end| reach.includes(end)) {
            let own = ExpectedPort { is_switch, pkeys: PKEY_ENTRIES, guids: GUID_ENTRIES };
            ports.extend(guid_of(network, end).zip(Some(network.adapter(id).map_or(own, |_| CHIP_PORT))));
        }
    }
    ports
}

/// `None` for a port that its board lacks.
fn guid_of(network: &Network, port: PortId) -> Option<Guid> {
    match network.adapter(port.node) {
        Some(adapter) => adapter.port(port.number).map(|port| adapter.port_status(port).guid),
        None => Some(network.topology.port(port).guid),
    }
}

/// A manager knows ports only by their GUIDs.
fn with_names(network: &Network, error: &RequestError) -> String {
    use RequestError::{Absent, Failed, GuidTaken, LidTaken, Switch};
    let (LidTaken { owner: guid, .. } | GuidTaken(guid) | Switch(guid) | Absent(guid) | Failed { port: guid, .. }) =
        error
    else {
        return error.to_string();
    };
    let guid = guid.to_string();
    let name = network.topology.find_port(&guid).map(|port| format!("{guid} ({})", network.topology.port_name(port)));
    error.to_string().replacen(&guid, name.as_ref().unwrap_or(&guid), 1)
}

/// The end port that a request names.
#[derive(Clone, Copy)]
struct Target {
    guid: Guid,
    /// `None` for a port on another server.
    port: Option<PortId>,
}

impl Target {
    fn find(network: &Network, text: &str) -> Result<Self, Refusal> {
        let is_managed =
            |guid: &Guid| network.subnet.inspect(|it| it.managers().any(|(_, it)| it.port(*guid).is_some()));
        let port = match network.topology.find_port(text) {
            Ok(port) => port,
            Err(unknown) => return Ok(Self { guid: text.parse().ok().filter(is_managed).ok_or(unknown)?, port: None }),
        };
        let node = network.topology.node(port.node);
        if node.kind == Kind::Switch && port.number.0 != 0 {
            return Err(format!("a switch is managed as a whole: name {}, with no port", node.name).into());
        }
        let guid =
            guid_of(network, port).ok_or_else(|| format!("the board of {} has no port {}", node.name, port.number))?;
        Ok(Self { guid, port: Some(port) })
    }
}

/// The managers that a command is for. Each subnet of a topology may have its own.
fn managers_for(
    network: &Network,
    subnet: &Subnet,
    command: &ManagerRequest,
    target: Option<Target>,
) -> Result<Vec<PortId>, Refusal> {
    if subnet.managers().next().is_none() {
        return Err(
            "this server runs no subnet manager: it has --sm none, or no switch or stand-in to run one on".into()
        );
    }
    let in_reach = subnet.managers().filter(|(at, manager)| match target {
        Some(Target { port: Some(port), .. }) => network.topology.reach_of(*at).includes(port),
        Some(Target { guid, .. }) => manager.port(guid).is_some(),
        None => true,
    });
    let (masters, others): (Vec<_>, Vec<_>) = in_reach.partition(|(_, it)| it.status().state == SmState::MASTER);
    // With no master among them, the others say for themselves why they will not.
    let everyone = masters.is_empty() || matches!(command, ManagerRequest::SetPriority { .. });
    let chosen: Vec<_> = masters.iter().chain(others.iter().filter(|_| everyone)).map(|(at, _)| *at).collect();
    if chosen.is_empty() {
        return Err("no cable leads from that port to a built-in subnet manager".into());
    }
    Ok(chosen)
}

fn translate(
    request: SmRequest,
    mut find: impl FnMut(String) -> Result<Guid, Refusal>,
) -> Result<ManagerRequest, Refusal> {
    Ok(match request {
        SmRequest::SetLid { port, lid } => ManagerRequest::SetLid { port: find(port)?, lid },
        SmRequest::SetLmc { port, lmc } => ManagerRequest::SetLmc { port: port.map(find).transpose()?, lmc },
        SmRequest::SetPkeys { port, keys } => ManagerRequest::SetPKeys { port: find(port)?, keys },
        SmRequest::SetMtu { port, bytes } => ManagerRequest::SetMtu {
            port: port.map(find).transpose()?,
            mtu: Mtu::from_bytes(bytes).ok_or("an MTU is 256, 512, 1024, 2048 or 4096")?,
        },
        SmRequest::SetGuids { port, guids, no_reregister } => {
            ManagerRequest::SetGuids { port: find(port)?, aliases: guids, reregister: !no_reregister }
        }
        SmRequest::SetState { port, state } => ManagerRequest::SetState { port: find(port)?, state: state.into() },
        SmRequest::SetPrefix { prefix, no_reregister } => {
            ManagerRequest::SetPrefix { prefix: prefix.0, reregister: !no_reregister }
        }
        SmRequest::SetMkey { port, key, protection, lease } => {
            ManagerRequest::SetMKey { port: port.map(find).transpose()?, key: key.0, protection, lease_seconds: lease }
        }
        SmRequest::SetSmSl { port, sl } => ManagerRequest::SetSmSl { port: port.map(find).transpose()?, sl },
        SmRequest::SetSubnetTimeout { port, exponent } => {
            ManagerRequest::SetSubnetTimeout { port: port.map(find).transpose()?, exponent }
        }
        SmRequest::SetSl2vl { port, lanes } => {
            ManagerRequest::SetSlToVl { port: find(port)?, lanes: lanes.into_iter().map(Vl).collect() }
        }
        SmRequest::SetVlHighLimit { port, limit } => ManagerRequest::SetVlHighLimit { port: find(port)?, limit },
        SmRequest::Reregister { port } => ManagerRequest::Reregister { port: port.map(find).transpose()? },
        SmRequest::SetPriority { priority } => ManagerRequest::SetPriority { priority },
        SmRequest::Sweep {} => ManagerRequest::Sweep,
    })
}
