//! The capture and the trace.
//!
//! Any thread hands an item to a `recorder`, which never waits. Its `writer` thread gives the item a format, that of
//! `pcapng` or of `trace`, and sends it down the `outlet`. The `capture` chooses its packets from what the fabric's tap
//! sees.

mod capture;
mod outlet;
mod pcapng;
mod recorder;
mod trace;
mod writer;

use std::fmt::Display;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use qibemu_events::trace::{FilterError, What};
use qibemu_events::{Event, FabricDrop};
use qibemu_fabric::{Sighting, Tap};
use qibemu_mad::Packet;
use qibemu_mad::link::{PhysicalState, PortState, Rate};
use qibemu_topology::{NodeId, PortId, Topology};

pub use self::capture::CaptureSpec;
use self::pcapng::Pcapng;
use self::recorder::Recorder;
pub use self::recorder::{RecordingState, RecordingStatus};
use self::trace::JsonLines;
pub use self::trace::TraceSpec;
use crate::journal::Journal;
use crate::network::Network;

const PROGRAM: &str = concat!("qibemu ", env!("CARGO_PKG_VERSION"));

/// Why a capture or a trace cannot start or stop.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum RecordingError {
    #[error(transparent)]
    Topology(#[from] qibemu_topology::Error),
    #[error(transparent)]
    Filter(#[from] FilterError),
    #[error("cannot write the {name} to {path:?}: {cause}")]
    Open { name: &'static str, path: PathBuf, cause: io::Error },
    #[error("a {name} to {path:?} is running: end it first, with `qibemu ctl {name} stop`")]
    Running { name: &'static str, path: PathBuf },
    #[error("no {0} is running")]
    NotRunning(&'static str),
    #[error("the {name} to {path:?} has failed: {cause}")]
    Failed { name: &'static str, path: PathBuf, cause: String },
    #[error("the {name} has stopped, but a write to {path:?} has not returned yet")]
    Stuck { name: &'static str, path: PathBuf },
}

/// A server's two outputs, and its journal. While an output is off, each call for it costs one atomic load.
pub(crate) struct Recordings {
    pub capture: Recorder<Pcapng>,
    pub trace: Recorder<JsonLines>,
    pub journal: Journal,
}

impl Recordings {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { capture: Recorder::default(), trace: Recorder::default(), journal: Journal::new() })
    }

    /// Refuses what [`Self::start`] would for a wrong name.
    pub fn check(
        network: &Network,
        capture: Option<&CaptureSpec>,
        trace: Option<&TraceSpec>,
    ) -> Result<(), RecordingError> {
        capture.map(|spec| spec.plan(&network.topology)).transpose()?;
        trace.map(|spec| spec.plan(network)).transpose().map(drop)
    }

    /// Starts what the command line asks for. No file is touched unless every name is right.
    pub fn start(
        &self,
        network: &Network,
        capture: Option<&CaptureSpec>,
        trace: Option<&TraceSpec>,
    ) -> Result<(), RecordingError> {
        let capture = capture.map(|spec| spec.plan(&network.topology)).transpose()?;
        let trace = trace.map(|spec| spec.plan(network)).transpose()?;
        capture.map_or(Ok(()), |plan| self.capture.start(plan))?;
        trace.map_or(Ok(()), |plan| self.trace.start(plan))
    }

    /// Writes out what waits. The log has already told of any failure.
    pub fn finish(&self) {
        let _ = (self.capture.stop(), self.trace.stop());
    }

    pub fn tracer(self: &Arc<Self>, node: NodeId) -> Tracer {
        Tracer { recordings: Arc::clone(self), node }
    }

    pub fn fabric_drop(&self, port: PortId, reason: FabricDrop, packet: &Packet) {
        self.journal.dropped(port.node, reason.into());
        self.trace.offer(|scope| scope.entry(port.node, Some(port.number.0), || What::dropped(reason.into(), packet)));
    }

    /// Words for people, such as what a built-in manager says of its work.
    pub fn note(&self, node: NodeId, text: &dyn Display) {
        self.journal.note(node, text);
        self.trace.offer(|scope| scope.entry(node, None, || What::Note { text: text.to_string() }));
    }
}

/// One adapter's way into the trace.
pub(crate) struct Tracer {
    recordings: Arc<Recordings>,
    node: NodeId,
}

impl Tracer {
    pub fn is_on(&self) -> bool {
        self.recordings.trace.is_on()
    }

    #[inline]
    pub fn event(&self, event: &Event<'_>) {
        self.recordings.journal.event(self.node, event);
        let port = || event.port().map(|port| port.number());
        self.recordings.trace.offer(|scope| scope.entry(self.node, port(), || event.into()));
    }

    pub fn note(&self, text: &dyn Display) {
        self.recordings.note(self.node, text);
    }
}

impl Tap for Recordings {
    fn wants_packets(&self) -> bool {
        self.capture.is_on()
    }

    fn packet(&self, sighting: Sighting, packet: &Packet) {
        self.capture.offer(|scope| scope.frame(sighting, packet));
    }

    fn link(&self, port: PortId, physical: PhysicalState, state: PortState, rate: Option<Rate>) {
        self.trace.offer(|scope| scope.entry(port.node, Some(port.number.0), || What::link(physical, state, rate)));
    }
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
