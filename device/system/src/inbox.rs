//! What the data path leaves for the subnet's task, so that no sender waits for an agent or a manager.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;

use parking_lot::Mutex;
use qibemu_fabric::ControlWork;
use qibemu_topology::PortId;
use serde::{Deserialize, Serialize};

use crate::scheduler::TaskWaker;

/// The most work that may wait from one port. A guest that floods loses its own MADs, and nobody else's.
const QUOTA: usize = 1024;
/// How much of each port's work is taken in one turn.
const SHARE: usize = 32;

pub(crate) struct Inbox {
    waiting: Mutex<Waiting>,
    pub waker: TaskWaker,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Waiting {
    changed_ends: BTreeSet<PortId>,
    work: BTreeMap<PortId, VecDeque<ControlWork>>,
}

impl Inbox {
    pub fn new(waker: TaskWaker) -> Self {
        waker.wake_now();
        Self { waiting: Mutex::default(), waker }
    }

    /// Queues the work that a packet from `source` led to. Gives it back if that port has used its quota.
    pub fn post(&self, source: PortId, work: ControlWork) -> Option<ControlWork> {
        let mut waiting = self.waiting.lock();
        let queue = waiting.work.entry(source).or_default();
        if queue.len() >= QUOTA {
            return Some(work);
        }
        queue.push_back(work);
        drop(waiting);
        self.waker.wake_now();
        None
    }

    pub fn end_changed(&self, port: PortId) {
        self.waiting.lock().changed_ends.insert(port);
        self.waker.wake_now();
    }

    pub fn save(&self) -> Waiting {
        self.waiting.lock().clone()
    }

    pub fn restore(&self, saved: Waiting) {
        *self.waiting.lock() = saved;
        self.waker.wake_now();
    }

    /// Every changed end, and an equal share of each port's work.
    pub fn take_turn(&self) -> (BTreeSet<PortId>, Vec<ControlWork>) {
        let Waiting { changed_ends, work } = &mut *self.waiting.lock();
        let shares = work.values_mut().flat_map(|queue| queue.drain(..queue.len().min(SHARE)));
        (mem::take(changed_ends), shares.collect())
    }
}
