//! The capture, the trace, the journal and the recent past.
//!
//! Any thread hands an item to a `recorder`, which queues it in its `run` and never waits. Its `writer` thread gives
//! the item a format, that of `pcapng` or of `trace`, and sends it down the `outlet`. The `capture` chooses its packets
//! from what the fabric's tap sees.

mod capture;
mod journal;
mod outlet;
mod pcapng;
mod recent;
mod recorder;
mod run;
mod trace;
mod writer;

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use log::Level;
use parking_lot::Mutex;
use qibemu_control::{
    CaptureRequest, CaptureSpec, HostTime, RecordingStatus, Refusal, Request, TraceRequest, TraceSpec,
};
use qibemu_fabric::{Tap, TapEvent};
use qibemu_faults::Target;
use qibemu_mad::Packet;
use qibemu_mad::link::{PhysicalState, PortState, Rate};
use qibemu_system::{Layout, Observer};
use qibemu_topology::{NodeId, PortId, Topology};
use qibemu_trace::format::{Adapter, What};
use qibemu_trace::{DropReason, Event, FabricDrop};

use self::journal::Journal;
use self::outlet::OCCUPIED;
use self::pcapng::Pcapng;
use self::recent::RecentEvents;
pub(crate) use self::recent::{Excerpt, RecentPackets};
use self::recorder::{Pending, Recorder};
use self::run::Format;
use self::trace::{Entry, JsonLines};
use crate::config::Config;
use crate::error::RecordingError;
use crate::file_id::FileId;
use crate::host_clock;
use crate::process::logging::NodeLog;

/// How long a lab's trace holds a record back, so that what a guest did before it can still be put in its place.
const WAIT_FOR_GUESTS: Duration = Duration::from_secs(2);

/// A server's two outputs, and its journal. While an output is off, each call for it costs one atomic load.
pub(crate) struct Recordings {
    pub capture: Recorder<Pcapng>,
    pub trace: Recorder<JsonLines>,
    pub journal: Journal,
    recent: Option<RecentEvents>,
    trace_delay: Arc<Mutex<Duration>>,
    /// The files that the server was started from, and what each is.
    inputs: Vec<(&'static str, PathBuf)>,
    topology: Arc<Topology>,
    /// As a trace's first record lists them.
    adapters: Vec<Adapter>,
    managers_log: Mutex<NodeLog>,
}

impl Recordings {
    pub fn new(config: &Config, Layout { topology, adapters, .. }: &Layout<PathBuf>) -> Self {
        let topology_file = config.topology.clone().map(|path| ("topology", path));
        let scenario_file = config.scenario.as_ref().map(|scenario| ("scenario", scenario.file.clone().into()));
        let adapters = adapters.iter().map(|(node, identity, _)| Adapter {
            name: topology.node(*node).name.clone(),
            board: identity.board.to_string(),
            guid: identity.guid.to_string(),
        });
        Self {
            capture: Recorder::default(),
            trace: Recorder::default(),
            journal: Journal::new(Arc::clone(topology)),
            recent: config.keep_recent.then(RecentEvents::new),
            trace_delay: Arc::default(),
            inputs: topology_file.into_iter().chain(scenario_file).collect(),
            topology: Arc::clone(topology),
            adapters: adapters.collect(),
            managers_log: Mutex::new(NodeLog::new("subnet".into())),
        }
    }

    /// Refuses a recording that could never start.
    pub fn check(&self, request: &Request) -> Result<(), Refusal> {
        match request {
            Request::Capture(CaptureRequest::Start(spec)) => {
                pcapng::plan(spec, &self.topology)?;
                self.check_path(Pcapng::NAME, &spec.path, None)?;
            }
            Request::Trace(TraceRequest::Start(spec)) => {
                trace::plan(spec, &self.topology, &self.adapters, &self.trace_delay)?;
                self.check_path(JsonLines::NAME, &spec.path, None)?;
            }
            Request::Trace(TraceRequest::Save { path }) => _ = self.check_save(path)?,
            _ => {}
        }
        Ok(())
    }

    /// Starts or stops the capture or the trace.
    pub fn execute(&self, request: &Request) -> Result<Option<RecordingStatus>, Refusal> {
        match request {
            Request::Capture(CaptureRequest::Start(spec)) => {
                self.prepare(Some(spec), None)?.into_iter().for_each(Pending::commit);
                Ok(self.capture.status())
            }
            Request::Trace(TraceRequest::Start(spec)) => {
                self.prepare(None, Some(spec))?.into_iter().for_each(Pending::commit);
                Ok(self.trace.status())
            }
            Request::Capture(CaptureRequest::Stop {}) => Ok(Some(self.capture.stop()?)),
            Request::Trace(TraceRequest::Stop {}) => Ok(Some(self.trace.stop()?)),
            _ => Err("that is no request about a recording".into()),
        }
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
        capture: Option<&CaptureSpec>,
        trace: Option<&TraceSpec>,
    ) -> Result<Vec<Pending<'_>>, RecordingError> {
        let capture = capture.map(|spec| pcapng::plan(spec, &self.topology)).transpose()?;
        let trace =
            trace.map(|spec| trace::plan(spec, &self.topology, &self.adapters, &self.trace_delay)).transpose()?;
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

    /// Writes out what waits. It fails if any recording has, since the server started.
    pub fn finish(&self) -> Result<(), RecordingError> {
        let (capture, trace) = (self.capture.finish(), self.trace.finish());
        capture.and(trace)
    }

    /// The rings for one adapter, if the recent past is kept.
    pub fn new_packet_rings(&self) -> Option<RecentPackets> {
        self.recent.as_ref().map(|_| RecentPackets::new(self.adapters.len()))
    }

    /// What is kept besides those, if it may be saved to `path`.
    pub fn recent_events(&self, path: &Path) -> Result<Excerpt, Refusal> {
        self.check_save(path).map(|recent| recent.excerpt(&self.topology))
    }

    fn check_save(&self, path: &Path) -> Result<&RecentEvents, Refusal> {
        for other in [self.capture.path_in_use(), self.trace.path_in_use()] {
            self.check_path(JsonLines::NAME, path, other)?;
        }
        Ok(self.recent.as_ref().ok_or("this server keeps nothing to save: start it with --keep-recent")?)
    }

    pub fn format_excerpt(&self, excerpt: Excerpt) -> Vec<u8> {
        trace::format_excerpt(excerpt, &self.topology, &self.adapters)
    }

    /// Takes an event of the chip that plays `node`.
    #[inline]
    pub fn event(&self, node: NodeId, event: &Event<'_>) {
        self.journal.event(node, event);
        let port = || event.port().map(|port| port.number());
        match *event {
            Event::Dropped { port, reason, packet } => self.add_drop(node, port.number(), reason, packet),
            _ if event.is_routine() => self.trace.offer(|scope| scope.entry(Some(node), port(), || event.into())),
            _ => self.add_rare(Some(node), port(), || event.into()),
        }
    }

    /// From now on, a trace leaves a lab time to tell of its guests. While any of them boots, that has no limit.
    pub fn wait_for_guests(&self, is_any_booting: bool) {
        *self.trace_delay.lock() = if is_any_booting { Duration::MAX } else { WAIT_FOR_GUESTS };
    }

    /// Takes what a lab tells of the guest that has the adapter `node`.
    pub fn guest_event(&self, at: HostTime, node: NodeId, what: What) {
        let node = Some(node).filter(|_| !matches!(what, What::Lost { .. }));
        self.trace.offer_late(at, |scope| scope.entry(node, None, || what.clone()));
        if let Some(recent) = &self.recent {
            recent.add(at, Entry { node, port: None, what });
        }
    }

    /// Words for people, such as what a built-in manager says of its work.
    fn note(&self, node: NodeId, text: &dyn Display) {
        self.journal.note(node, text);
        self.add_rare(Some(node), None, || What::Note { text: text.to_string() });
    }

    fn add_drop(&self, node: NodeId, port: u8, reason: DropReason, packet: &Packet) {
        self.trace.offer(|scope| scope.entry(Some(node), Some(port), || What::dropped(reason, packet)));
        if let Some(recent) = &self.recent {
            recent.add_drop(node, port, reason, packet);
        }
    }

    #[cold]
    fn add_rare(&self, node: Option<NodeId>, port: Option<u8>, what: impl Fn() -> What) {
        self.trace.offer(|scope| scope.entry(node, port, &what));
        if let Some(recent) = &self.recent {
            recent.add(host_clock::now(), Entry { node, port, what: what() });
        }
    }
}

impl Tap for Recordings {
    fn packet(&self, event: TapEvent, packet: &Packet) {
        self.capture.offer(|scope| scope.frame(event, packet));
    }

    fn link(&self, port: PortId, physical: PhysicalState, state: PortState, rate: Option<Rate>) {
        self.add_rare(Some(port.node), Some(port.number.0), || What::link(physical, state, rate));
    }
}

impl Observer for Recordings {
    fn dropped(&self, port: PortId, reason: FabricDrop, packet: &Packet) {
        self.journal.dropped(port.node, reason.into());
        self.add_drop(port.node, port.number.0, reason.into(), packet);
        log::debug!(target: "qibemu", "{} dropped a packet because {reason}: {packet}", self.topology.port_name(port));
    }

    fn change(&self, place: Option<Target>, what: What) {
        self.add_rare(place.map(|it| it.node), place.and_then(|it| it.port).map(|port| port.0), || what.clone());
    }

    fn manager_note(&self, node: NodeId, level: Level, text: &dyn Display) {
        self.note(node, text);
        self.managers_log.lock().write(level, &format_args!("{}: {text}", self.topology.node(node).name));
    }

    fn chip_fault(&self, node: NodeId, fault: u64) {
        self.note(node, &format_args!("fault {fault} strikes"));
        log::debug!(target: "qibemu", "{}: fault {fault} strikes", self.topology.node(node).name);
    }
}
