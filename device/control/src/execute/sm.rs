//! Has the built-in subnet managers change the subnet.

use std::collections::{BTreeMap, VecDeque};

use qibemu_fabric::{GUID_ENTRIES, PKEY_ENTRIES, Subnet};
use qibemu_mad::link::Mtu;
use qibemu_mad::smp::SmState;
use qibemu_mad::{Guid, Time, Vl};
use qibemu_manager::{ExpectedPort, Request as ManagerRequest, RequestError, Ticket};
use qibemu_system::{AdapterHost, Network};
use qibemu_topology::{Kind, PortId};
use qibemu_trace::format::What;
use serde::{Deserialize, Serialize};

use crate::client::MANAGER_TIMEOUT;
use crate::error::Refusal;
use crate::reply::Done;
use crate::request::SmRequest;

/// What `ib_qib` says of a chip's port: `qib_get_npkeys` and `QIB_GUIDS_PER_PORT`.
const CHIP_PORT: ExpectedPort = ExpectedPort { is_switch: false, pkeys: 4, guids: 5 };

/// A request that each manager it concerns carries out in turn.
#[derive(Clone, Serialize, Deserialize)]
pub struct SmJob {
    change: ManagerRequest,
    /// Those that have not begun.
    managers: VecDeque<PortId>,
    current: Option<(PortId, Ticket)>,
    deadline: Time,
}

impl SmJob {
    /// Refuses a request that no state of the subnet would allow. It changes nothing.
    pub(crate) fn check(network: &Network<impl AdapterHost>, request: SmRequest) -> Result<(), Refusal> {
        let (change, target) = resolve(network, request)?;
        change.check()?;
        managers_for(network, &change, target).map(drop)
    }

    /// Gives the request to the first manager.
    pub fn start(network: &Network<impl AdapterHost>, now: Time, request: SmRequest) -> Result<Self, Refusal> {
        let text = format!("the built-in subnet manager is asked for {}", serde_json::json!(request));
        let (change, target) = resolve(network, request)?;
        let managers: VecDeque<_> = managers_for(network, &change, target)?.into();
        for &at in &managers {
            network.observer.change(Some(super::place(at)), What::Note { text: text.clone() });
        }
        let mut job = Self { change, managers, current: None, deadline: now + MANAGER_TIMEOUT };
        job.start_next(network, now).map(|()| job)
    }

    /// The answer, once the subnet has acknowledged the change.
    pub fn poll(&mut self, network: &Network<impl AdapterHost>, now: Time) -> Result<Option<Done>, Refusal> {
        while let Some((at, ticket)) = self.current {
            match network.subnet().change(now, |subnet| subnet.manager_mut(at)?.outcome(ticket)) {
                Some(outcome) => outcome.map_err(|error| with_names(network, &error))?,
                None if now < self.deadline => return Ok(None),
                None => return Err(format!("the subnet manager is still at work after {MANAGER_TIMEOUT:?}").into()),
            }
            self.start_next(network, now)?;
        }
        Ok(Some(Done {}))
    }

    fn start_next(&mut self, network: &Network<impl AdapterHost>, now: Time) -> Result<(), Refusal> {
        self.current = None;
        let Some(at) = self.managers.pop_front() else { return Ok(()) };
        let ports = ports_around(network, at);
        let start = |subnet: &mut Subnet| {
            let manager = subnet.manager_mut(at).expect("managers stay where they are");
            manager.expect_ports(ports);
            let ticket = manager.request(now, self.change.clone())?;
            subnet.tell_standbys(&self.change);
            Ok(ticket)
        };
        let ticket = network.subnet().change(now, start).map_err(|error| with_names(network, &error))?;
        self.current = Some((at, ticket));
        Ok(())
    }
}

/// The request in a manager's terms, and the port that it names.
fn resolve(
    network: &Network<impl AdapterHost>,
    request: SmRequest,
) -> Result<(ManagerRequest, Option<Target>), Refusal> {
    let mut target = None;
    let mut find = |text: String| Target::find(network, &text).map(|found| target.insert(found).guid);
    let change = match request {
        SmRequest::SetLid { port, lid } => ManagerRequest::SetLid { port: find(port)?, lid },
        SmRequest::SetLmc { port, lmc } => ManagerRequest::SetLmc { port: port.map(find).transpose()?, lmc },
        SmRequest::SetPkeys { port, keys } => ManagerRequest::SetPKeys { port: find(port)?, keys },
        SmRequest::SetEnforcement { port, direction } => {
            ManagerRequest::SetEnforcement { port: port.map(find).transpose()?, enforcement: direction.into() }
        }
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
    };
    Ok((change, target))
}

/// The end ports of this server to which cables lead from a manager.
fn ports_around(network: &Network<impl AdapterHost>, manager: PortId) -> BTreeMap<Guid, ExpectedPort> {
    let (topology, mut ports) = (&network.topology, BTreeMap::new());
    let reach = topology.reach_of(manager);
    for (id, node) in topology.entries().filter(|&(id, _)| network.cable(id).is_none()) {
        let is_switch = node.kind == Kind::Switch;
        let ends = if is_switch { vec![id.port(0)] } else { topology.ports_of(id).collect() };
        for end in ends.into_iter().filter(|&end| reach.includes(end)) {
            let own = ExpectedPort { is_switch, pkeys: PKEY_ENTRIES, guids: GUID_ENTRIES };
            let expected = if network.adapter(id).is_some() { CHIP_PORT } else { own };
            ports.extend(guid_of(network, end).map(|guid| (guid, expected)));
        }
    }
    ports
}

/// `None` for a port that its board lacks.
fn guid_of(network: &Network<impl AdapterHost>, port: PortId) -> Option<Guid> {
    match network.adapter(port.node) {
        Some(adapter) => adapter.port(port.number).map(|port| adapter.port_status(port).guid),
        None => Some(network.topology.port(port).guid),
    }
}

/// A manager knows ports only by their GUIDs.
fn with_names(network: &Network<impl AdapterHost>, error: &RequestError) -> String {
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
    fn find(network: &Network<impl AdapterHost>, text: &str) -> Result<Self, Refusal> {
        let is_managed = |guid: &Guid| network.subnet().managers().any(|(_, it)| it.port(*guid).is_some());
        let port = match network.topology.find_port(text) {
            Ok(port) => port,
            Err(unknown) => return Ok(Self { guid: text.parse().ok().filter(is_managed).ok_or(unknown)?, port: None }),
        };
        let node = network.topology.node(port.node);
        if node.kind == Kind::Switch && port.number.0 != 0 {
            let topology = &network.topology;
            let adapter = topology.port(port).peer.filter(|&peer| topology.end_port(peer) == peer);
            let other =
                adapter.map(|peer| format!(", or the adapter's port on that cable, {}", topology.port_name(peer)));
            let (name, other) = (&node.name, other.unwrap_or_default());
            return Err(format!("a switch is managed as a whole: name {name}, with no port{other}").into());
        }
        let guid =
            guid_of(network, port).ok_or_else(|| format!("the board of {} has no port {}", node.name, port.number))?;
        Ok(Self { guid, port: Some(port) })
    }
}

/// The managers that a change is for. Each subnet of a topology may have its own.
fn managers_for(
    network: &Network<impl AdapterHost>,
    change: &ManagerRequest,
    target: Option<Target>,
) -> Result<Vec<PortId>, Refusal> {
    let subnet = network.subnet();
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
    let everyone = masters.is_empty() || matches!(change, ManagerRequest::SetPriority { .. });
    let chosen: Vec<_> = masters.iter().chain(others.iter().filter(|_| everyone)).map(|(at, _)| *at).collect();
    if chosen.is_empty() {
        return Err("no cable leads from that port to a built-in subnet manager".into());
    }
    Ok(chosen)
}
