//! Which packets a capture holds.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use qibemu_trace::FabricDrop;
use qibemu_fabric::Sighting;
use qibemu_mad::Packet;
use qibemu_topology::{PortId, Topology};
use serde::{Deserialize, Serialize};

use super::pcapng::Pcapng;
use super::recorder::Plan;
use super::{RecordingError, find_ports};

/// What to capture, and where.
#[derive(Clone, Debug, Serialize, Deserialize, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct CaptureSpec {
    /// A file to replace, or a FIFO
    #[arg(value_name = "FILE")]
    pub path: PathBuf,
    /// Only what enters or leaves this node or port; repeat it for more [default: every packet, once]
    #[arg(long = "port", visible_alias = "node", value_name = "NODE[:PORT]", value_delimiter = ',')]
    #[serde(default)]
    pub ports: Vec<String>,
}

impl CaptureSpec {
    pub(super) fn plan(&self, topology: &Arc<Topology>) -> Result<Plan<Pcapng>, RecordingError> {
        let mut ports = HashSet::new();
        for text in &self.ports {
            ports.extend(find_ports(topology, text)?);
        }
        Ok(Plan { path: self.path.clone(), scope: Scope { ports }, format: Pcapng::new(Arc::clone(topology)) })
    }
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
    pub(super) fn frame(&self, sighting: Sighting, packet: &Packet) -> Option<Frame> {
        let (port, way) = match sighting {
            _ if self.ports.is_empty() => once(sighting, packet)?,
            Sighting::Left(port) if self.ports.contains(&port) => (port, Way::Out),
            Sighting::Entered(port) if self.ports.contains(&port) => (port, Way::In),
            _ => return None,
        };
        Some(Frame { port, way, packet: packet.clone() })
    }
}

/// A packet is taken where its way ends, so that it shows all that befell it. A multicast has many ends, so it is taken
/// at its start, and a copy again only if it was damaged.
fn once(sighting: Sighting, packet: &Packet) -> Option<(PortId, Way)> {
    let end = match sighting {
        Sighting::Multicast(from) => return Some((from, Way::Out)),
        Sighting::Arrived(port) => (port, Way::In),
        Sighting::Dropped(port, reason) => (port, Way::Dropped(reason)),
        Sighting::Left(_) | Sighting::Entered(_) => return None,
    };
    (!qibemu_fabric::spreads(packet) || !packet.icrc_is_valid() || !packet.vcrc_is_valid()).then_some(end)
}
