//! Which events a trace holds, and their lines.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use qibemu_control::TraceSpec;
use qibemu_topology::{NodeId, Topology};
use qibemu_trace::format::{self, Adapter, Kinds, Record, Start, What};

use super::run::{Format, PROGRAM, Plan};
use crate::error::RecordingError;

pub(super) fn plan(
    spec: &TraceSpec,
    topology: &Arc<Topology>,
    adapters: &[Adapter],
) -> Result<Plan<JsonLines>, RecordingError> {
    let topology = Arc::clone(topology);
    let nodes = spec.nodes.iter().map(|name| topology.find_node(name)).collect::<Result<_, _>>()?;
    let scope = Scope { nodes, kinds: Kinds::named(&spec.kinds)? };
    let start = Start {
        format: format::FORMAT.into(),
        version: format::VERSION,
        program: PROGRAM.into(),
        unix_us: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros().try_into().unwrap_or(u64::MAX),
        adapters: adapters.to_vec(),
        only_nodes: scope.nodes.iter().map(|&id| topology.node(id).name.clone()).collect(),
        only_kinds: scope.kinds.names().map(Into::into).collect(),
    };
    Ok(Plan { path: spec.path.clone(), scope, format: JsonLines { topology, start } })
}

/// A record that lacks its time and its node's name.
pub(crate) struct Entry {
    node: NodeId,
    port: Option<u8>,
    what: What,
}

pub(crate) struct Scope {
    /// With none, all.
    nodes: BTreeSet<NodeId>,
    kinds: Kinds,
}

impl Scope {
    pub(super) fn entry(&self, node: NodeId, port: Option<u8>, what: impl FnOnce() -> What) -> Option<Entry> {
        let what = (self.nodes.is_empty() || self.nodes.contains(&node)).then(what)?;
        self.kinds.admits(&what).then_some(Entry { node, port, what })
    }
}

pub(crate) struct JsonLines {
    topology: Arc<Topology>,
    start: Start,
}

impl Format for JsonLines {
    type Item = Entry;
    type Scope = Scope;
    const NAME: &str = "trace";
    const ITEMS: &str = "records";
    const QUEUE: usize = 65536;

    fn begin(&mut self, out: &mut Vec<u8>) {
        record(Duration::ZERO, What::Start(self.start.clone())).write_to(out);
    }

    fn item(&mut self, time: Duration, Entry { node, port, what }: Entry, out: &mut Vec<u8>) {
        Record { node: Some(self.topology.node(node).name.clone()), port, ..record(time, what) }.write_to(out);
    }

    fn gap(&mut self, time: Duration, count: u64, out: &mut Vec<u8>) {
        record(time, What::Lost { count }).write_to(out);
    }

    fn end(&mut self, time: Duration, written: u64, lost: u64, out: &mut Vec<u8>) {
        record(time, What::End { written, lost }).write_to(out);
    }
}

fn record(time: Duration, what: What) -> Record {
    Record { ns: time.as_nanos().try_into().unwrap_or(u64::MAX), node: None, port: None, what }
}
