//! The rare events that `qibemu top` shows: drops by reason, and the latest notes. It is always on.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use qibemu_control::{Activity, AdapterActivity, Drops, RecentEvent};
use qibemu_topology::{NodeId, Topology};
use qibemu_trace::{DropReason, Event};

const KEPT_NOTES: usize = 50;

pub(crate) struct Journal {
    started: Instant,
    topology: Arc<Topology>,
    /// By node, stage and reason.
    drops: Mutex<BTreeMap<(NodeId, &'static str, &'static str), u64>>,
    /// Oldest first.
    notes: Mutex<VecDeque<RecentEvent>>,
}

impl Journal {
    pub fn new(topology: Arc<Topology>) -> Self {
        Self { started: Instant::now(), topology, drops: Mutex::default(), notes: Mutex::default() }
    }

    /// The events of the data path pass with one comparison.
    #[inline]
    pub fn event(&self, node: NodeId, event: &Event<'_>) {
        match *event {
            Event::Dropped { reason, .. } => self.dropped(node, reason),
            Event::Link { .. } | Event::Mistake(_) | Event::Frozen(_) | Event::Reset => self.note(node, event),
            _ => {}
        }
    }

    pub fn dropped(&self, node: NodeId, reason: DropReason) {
        if !reason.is_routine() {
            *self.drops.lock().entry((node, reason.into(), reason.name())).or_default() += 1;
        }
    }

    pub fn note(&self, node: NodeId, text: &dyn Display) {
        let (node, text) = (self.topology.node(node).name.clone(), text.to_string());
        let mut notes = self.notes.lock();
        notes.push_back(RecentEvent { seconds: self.started.elapsed().as_secs_f64(), node, text });
        if notes.len() > KEPT_NOTES {
            notes.pop_front();
        }
    }

    pub fn activity(&self, adapters: Vec<AdapterActivity>) -> Activity {
        let counts = self.drops.lock().clone();
        let drops = counts.into_iter().map(|((node, stage, reason), packets)| Drops {
            node: self.topology.node(node).name.clone(),
            stage: stage.into(),
            reason: reason.into(),
            packets,
        });
        let events = self.notes.lock().clone().into();
        Activity { seconds: self.started.elapsed().as_secs_f64(), adapters, drops: drops.collect(), events }
    }
}
