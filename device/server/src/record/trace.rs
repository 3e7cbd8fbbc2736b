//! Which events a trace holds, and their lines.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use qibemu_control::TraceSpec;
use qibemu_topology::{NodeId, Topology};
use qibemu_trace::format::{self, Adapter, Kinds, Record, Start, What};

use super::recent::Excerpt;
use super::run::{Format, PROGRAM, Plan};
use crate::error::RecordingError;
use crate::host_clock;

pub(super) fn plan(
    spec: &TraceSpec,
    topology: &Arc<Topology>,
    adapters: &[Adapter],
    delay: &Arc<Mutex<Duration>>,
) -> Result<Plan<JsonLines>, RecordingError> {
    let topology = Arc::clone(topology);
    let nodes = spec.nodes.iter().map(|name| topology.find_node(name)).collect::<Result<_, _>>()?;
    let scope = Scope { nodes, kinds: Kinds::named(&spec.kinds)? };
    let start = Start {
        only_nodes: scope.nodes.iter().map(|&id| topology.node(id).name.clone()).collect(),
        only_kinds: scope.kinds.names().map(Into::into).collect(),
        ..start(Duration::ZERO, adapters)
    };
    Ok(Plan { path: spec.path.clone(), scope, format: JsonLines { topology, start, delay: Arc::clone(delay) } })
}

/// A whole trace, which starts with the oldest record.
pub(super) fn format_excerpt(excerpt: Excerpt, topology: &Arc<Topology>, adapters: &[Adapter]) -> Vec<u8> {
    let ((written, lost), entries, now) = (excerpt.counts(), excerpt.in_order(), host_clock::now());
    let (first, mut out) = (entries.first().map_or(now, |entry| entry.0), Vec::new());
    let start = start(now.since(first), adapters);
    let mut format = JsonLines { topology: Arc::clone(topology), start, delay: Arc::default() };
    format.begin(&mut out);
    entries.into_iter().for_each(|(at, entry)| format.item(at.min(now).since(first), entry, &mut out));
    format.end(now.since(first), written, lost, &mut out);
    out
}

/// The first record of a trace of everything, which started so long ago.
fn start(age: Duration, adapters: &[Adapter]) -> Start {
    let unix_time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(age);
    Start {
        format: format::FORMAT.into(),
        version: format::VERSION,
        program: PROGRAM.into(),
        unix_us: unix_time.as_micros().try_into().unwrap_or(u64::MAX),
        adapters: adapters.to_vec(),
        only_nodes: Vec::new(),
        only_kinds: Vec::new(),
    }
}

/// A record that lacks its time and its node's name.
#[derive(Clone)]
pub(crate) struct Entry {
    /// With none, it concerns them all.
    pub node: Option<NodeId>,
    pub port: Option<u8>,
    pub what: What,
}

pub(crate) struct Scope {
    /// With none, all.
    nodes: BTreeSet<NodeId>,
    kinds: Kinds,
}

impl Scope {
    pub(super) fn entry(&self, node: Option<NodeId>, port: Option<u8>, what: impl FnOnce() -> What) -> Option<Entry> {
        let what = (self.nodes.is_empty() || node.is_none_or(|node| self.nodes.contains(&node))).then(what)?;
        (self.kinds.admits(&what) || matches!(what, What::Lost { .. })).then_some(Entry { node, port, what })
    }
}

pub(crate) struct JsonLines {
    topology: Arc<Topology>,
    start: Start,
    delay: Arc<Mutex<Duration>>,
}

impl Format for JsonLines {
    type Item = Entry;
    type Scope = Scope;
    const NAME: &str = "trace";
    const ITEMS: &str = "records";
    const QUEUE: usize = 65536;

    fn delay(&self) -> Duration {
        *self.delay.lock()
    }

    fn begin(&mut self, out: &mut Vec<u8>) {
        record(Duration::ZERO, What::Start(self.start.clone())).write_to(out);
    }

    fn item(&mut self, time: Duration, Entry { node, port, what }: Entry, out: &mut Vec<u8>) {
        Record { node: node.map(|node| self.topology.node(node).name.clone()), port, ..record(time, what) }
            .write_to(out);
    }

    fn gap(&mut self, time: Duration, count: u64, out: &mut Vec<u8>) {
        record(time, What::Lost { count, of: None }).write_to(out);
    }

    fn end(&mut self, time: Duration, written: u64, lost: u64, out: &mut Vec<u8>) {
        record(time, What::End { written, lost }).write_to(out);
    }
}

fn record(time: Duration, what: What) -> Record {
    Record { ns: time.as_nanos().try_into().unwrap_or(u64::MAX), node: None, port: None, what }
}
