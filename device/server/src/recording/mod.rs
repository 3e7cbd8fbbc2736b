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
use std::path::{Path, PathBuf};
use std::sync::Arc;

use qibemu_fabric::{Tap, TapEvent};
use qibemu_mad::Packet;
use qibemu_mad::link::{PhysicalState, PortState, Rate};
use qibemu_topology::{NodeId, PortId, Topology};
use qibemu_trace::format::{FilterError, What};
use qibemu_trace::{Event, FabricDrop};

pub(crate) use self::outlet::PRIVATE;
use self::pcapng::Pcapng;
use self::recorder::{Pending, Recorder};
use self::trace::JsonLines;
use self::writer::Format;
use crate::FileId;
use crate::journal::Journal;
use crate::network::Network;
use crate::{CaptureSpec, TraceSpec};

const PROGRAM: &str = concat!("qibemu ", env!("CARGO_PKG_VERSION"));
const OCCUPIED: &str = "another capture or trace is going there";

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
    /// The files that the server was started from, and what each is.
    inputs: Vec<(&'static str, PathBuf)>,
}

impl Recordings {
    pub fn new(inputs: Vec<(&'static str, PathBuf)>) -> Arc<Self> {
        Arc::new(Self { capture: Recorder::default(), trace: Recorder::default(), journal: Journal::new(), inputs })
    }

    /// Refuses what [`Self::prepare`] would for a wrong name.
    pub fn check(
        network: &Network,
        capture: Option<&CaptureSpec>,
        trace: Option<&TraceSpec>,
    ) -> Result<(), RecordingError> {
        if let Some(spec) = capture {
            capture::plan(spec, &network.topology)?;
            network.recordings.check_path(Pcapng::NAME, &spec.path, None)?;
        }
        if let Some(spec) = trace {
            trace::plan(spec, network)?;
            network.recordings.check_path(JsonLines::NAME, &spec.path, None)?;
        }
        Ok(())
    }

    /// Keeps a recording out of the server's inputs, its log, and the file of the `other` recording.
    fn check_path(&self, name: &'static str, path: &Path, other: Option<PathBuf>) -> Result<(), RecordingError> {
        let Some(id) = FileId::of(path) else { return Ok(()) };
        let is_it = |other: &Path| FileId::of(other).as_ref() == Some(&id);
        let inputs = self.inputs.iter().map(|(what, path)| (*what, path.as_path()));
        let log = Some(("log", Path::new("/dev/stderr"))).filter(|(_, log)| log.is_file());
        let cause = match inputs.chain(log).find(|(_, taken)| is_it(taken)) {
            Some((what, _)) => format!("it is the same file as the server's {what}"),
            None if other.is_some_and(|other| is_it(&other)) => OCCUPIED.into(),
            None => return Ok(()),
        };
        Err(RecordingError::Open { name, path: path.to_owned(), cause: io::Error::other(cause) })
    }

    /// Begins to take items. No file loses a byte until each result is committed.
    pub fn prepare(
        &self,
        network: &Network,
        capture: Option<&CaptureSpec>,
        trace: Option<&TraceSpec>,
    ) -> Result<Vec<Pending<'_>>, RecordingError> {
        let capture = capture.map(|spec| capture::plan(spec, &network.topology)).transpose()?;
        let trace = trace.map(|spec| trace::plan(spec, network)).transpose()?;
        let mut pending = Vec::new();
        if let Some(plan) = capture {
            self.check_path(Pcapng::NAME, &plan.path, self.trace.path_in_use())?;
            pending.push(self.capture.prepare(plan)?);
        }
        if let Some(plan) = trace {
            self.check_path(JsonLines::NAME, &plan.path, self.capture.path_in_use())?;
            pending.push(self.trace.prepare(plan)?);
        }
        Ok(pending)
    }

    pub fn start(
        &self,
        network: &Network,
        capture: Option<&CaptureSpec>,
        trace: Option<&TraceSpec>,
    ) -> Result<(), RecordingError> {
        self.prepare(network, capture, trace).map(|pending| pending.into_iter().for_each(Pending::commit))
    }

    /// Writes out what waits. It fails if any recording has, since the server started.
    pub fn finish(&self) -> Result<(), RecordingError> {
        let (capture, trace) = (self.capture.finish(), self.trace.finish());
        capture.and(trace)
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
    fn packet(&self, event: TapEvent, packet: &Packet) {
        self.capture.offer(|scope| scope.frame(event, packet));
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
