//! Which packets a capture holds.

use std::collections::HashSet;

use qibemu_fabric::TapEvent;
use qibemu_mad::Packet;
use qibemu_topology::{PortId, Topology};
use qibemu_trace::FabricDrop;

/// A packet as one port saw it.
pub(crate) struct Frame {
    pub port: PortId,
    pub way: Way,
    pub packet: Packet,
}

#[derive(Clone, Copy)]
pub(crate) enum Way {
    In,
    Out,
    Dropped(FabricDrop),
}

pub(crate) struct Scope {
    /// With none, the whole subnet.
    ports: HashSet<PortId>,
}

impl Scope {
    pub(super) fn new(topology: &Topology, names: &[String]) -> Result<Self, qibemu_topology::Error> {
        let mut ports = HashSet::new();
        for name in names {
            ports.extend(find_ports(topology, name)?);
        }
        Ok(Self { ports })
    }

    /// What one event adds to the capture.
    pub(super) fn frame(&self, event: TapEvent, packet: &Packet) -> Option<Frame> {
        let (port, way) = match event {
            _ if self.ports.is_empty() => once(event, packet)?,
            TapEvent::Left(port) if self.ports.contains(&port) => (port, Way::Out),
            TapEvent::Entered(port) if self.ports.contains(&port) => (port, Way::In),
            _ => return None,
        };
        Some(Frame { port, way, packet: packet.clone() })
    }
}

/// A packet is taken where its way ends, so that it shows all that befell it. A multicast has many ends, so it is taken
/// at its start, and a copy again only if it was damaged.
fn once(event: TapEvent, packet: &Packet) -> Option<(PortId, Way)> {
    let end = match event {
        TapEvent::Multicast(from) => return Some((from, Way::Out)),
        TapEvent::Arrived(port) => (port, Way::In),
        TapEvent::Dropped(port, reason) => (port, Way::Dropped(reason)),
        TapEvent::Left(_) | TapEvent::Entered(_) => return None,
    };
    (!qibemu_fabric::is_replicated(packet) || !packet.icrc_is_valid() || !packet.vcrc_is_valid()).then_some(end)
}

/// The ports that `NODE[:PORT]` names: with no number, all of the node's.
fn find_ports(topology: &Topology, text: &str) -> Result<Vec<PortId>, qibemu_topology::Error> {
    // "a:1" is also a way to write a GUID.
    match (topology.find_port(text)?, text.matches(':').count() == 1) {
        (port, false) if topology.find_node(text).is_ok_and(|node| node == port.node) => {
            Ok(topology.ports_of(port.node).collect())
        }
        (port, _) => Ok(vec![port]),
    }
}
