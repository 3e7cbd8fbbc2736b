//! Pulls and plugs cables.

use qibemu_mad::Time;
use qibemu_system::{AdapterHost, Network};
use qibemu_topology::{PortId, Topology};

use crate::error::Refusal;
use crate::reply::Done;
use crate::request::LinkRequest;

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

/// Returns once both ends of the cable have been told.
pub fn link(network: &Network<impl AdapterHost>, now: Time, request: &LinkRequest) -> Result<Done, Refusal> {
    let port = cable_of(&network.topology, request)?;
    let plugged = matches!(request, LinkRequest::Up { .. });
    network.subnet().change(now, |subnet| subnet.set_cable(now, port, plugged));
    Ok(Done {})
}
