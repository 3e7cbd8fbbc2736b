//! The rare events that `qibemu top` shows: drops by reason, and the latest notes. It is always on.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use qibemu_topology::NodeId;
use qibemu_trace::{DropReason, Event, FabricDrop};

const KEPT_NOTES: usize = 50;

pub(crate) struct Journal {
    started: Instant,
    entries: Mutex<Entries>,
}

#[derive(Clone, Default)]
pub(crate) struct Entries {
    /// By node, stage and reason.
    pub drops: BTreeMap<(NodeId, &'static str, &'static str), u64>,
    /// Oldest first, each with its time since the server started.
    pub notes: VecDeque<(Duration, NodeId, String)>,
}

impl Journal {
    pub fn new() -> Self {
        Self { started: Instant::now(), entries: Mutex::default() }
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
        // Every broadcast ends so at some port, and nothing is wrong.
        let is_routine = matches!(reason, DropReason::Fabric(FabricDrop::NoOtherMember | FabricDrop::NoQueuePair));
        if !is_routine {
            *self.entries.lock().drops.entry((node, reason.into(), reason.name())).or_default() += 1;
        }
    }

    pub fn note(&self, node: NodeId, text: &dyn Display) {
        let (text, notes) = (text.to_string(), &mut self.entries.lock().notes);
        notes.push_back((self.age(), node, text));
        if notes.len() > KEPT_NOTES {
            notes.pop_front();
        }
    }

    pub fn age(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn entries(&self) -> Entries {
        self.entries.lock().clone()
    }
}
