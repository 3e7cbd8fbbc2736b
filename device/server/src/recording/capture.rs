//! Which packets a capture holds.

use std::collections::HashSet;
use std::sync::Arc;

use qibemu_control::CaptureSpec;
use qibemu_fabric::TapEvent;
use qibemu_mad::Packet;
use qibemu_topology::{PortId, Topology};
use qibemu_trace::FabricDrop;

use super::pcapng::Pcapng;
use super::recorder::Plan;
use super::{RecordingError, find_ports};

pub(super) fn plan(spec: &CaptureSpec, topology: &Arc<Topology>) -> Result<Plan<Pcapng>, RecordingError> {
    let mut ports = HashSet::new();
    for text in &spec.ports {
        ports.extend(find_ports(topology, text)?);
    }
    Ok(Plan { path: spec.path.clone(), scope: Scope { ports }, format: Pcapng::new(Arc::clone(topology)) })
}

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
    /// What one sighting adds to the capture.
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
