//! Carries out the requests that change a system.
//!
//! Those that wait for the subnet are jobs. The caller polls a job until it has an answer, and runs the system meanwhile.

mod send;
mod sm;

use std::sync::Arc;

use qibemu_faults::{Armed, Target};
use qibemu_mad::Time;
use qibemu_system::{AdapterHost, Network, System};
use qibemu_topology::{PortId, Topology};
use qibemu_trace::format::What;

pub use self::send::SendJob;
pub use self::sm::SmJob;
use crate::error::Refusal;
use crate::reply::{Done, FaultList, FaultStatus};
use crate::request::{FaultRequest, LinkRequest};

/// Answers with the faults that the request added, found or cleared.
pub fn fault(system: &System<impl AdapterHost>, now: Time, request: FaultRequest) -> Result<FaultList, Refusal> {
    let System { network, faults, .. } = system;
    let concerned = match request {
        FaultRequest::Add(fault) => vec![faults.add(network, now, *fault)?],
        FaultRequest::List { .. } => faults.table().faults().to_vec(),
        FaultRequest::Clear { fault } => faults.clear(network, now, fault.as_deref())?,
    };
    let status = |it: &Arc<Armed>| {
        // In this order, so that there are never more hits than matches.
        let (hits, matched) = (it.hits(), it.matched());
        FaultStatus { id: it.id, fault: it.fault.clone(), matched, hits }
    };
    Ok(FaultList { seed: faults.table().seed, faults: concerned.iter().map(status).collect() })
}

/// The port that names the request's cable.
pub(crate) fn cable_of(topology: &Topology, request: &LinkRequest) -> Result<PortId, Refusal> {
    let (LinkRequest::Down { port } | LinkRequest::Up { port }) = request;
    let port = topology.find_port(port)?;
    if port.number.0 == 0 {
        let name = &topology.node(port.node).name;
        return Err(format!("{name} is a switch: name one of its ports, as in {name}:1").into());
    } else if topology.port(port).peer.is_none() {
        return Err(format!("{} has no cable", topology.port_name(port)).into());
    }
    Ok(port)
}

fn place(port: PortId) -> Target {
    Target { node: port.node, port: Some(port.number) }
}

/// Returns once both ends of the cable have been told.
pub fn link(network: &Network<impl AdapterHost>, now: Time, request: &LinkRequest) -> Result<Done, Refusal> {
    let port = cable_of(&network.topology, request)?;
    let plugged = matches!(request, LinkRequest::Up { .. });
    let action = if plugged { "plug" } else { "pull" }.into();
    let text = format!("the cable to {}", network.peer_name(port).unwrap_or_default());
    network.observer.change(Some(place(port)), What::Fault { action, id: None, text });
    network.subnet().change(now, |subnet| subnet.set_cable(now, port, plugged));
    Ok(Done {})
}
