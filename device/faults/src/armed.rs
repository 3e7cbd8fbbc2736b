//! A fault that has been set: it counts its occasions, and picks those that it hits.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Waker;

use qibemu_fabric::{Crossing, Effect, WireFault};
use qibemu_mad::Packet;
use qibemu_topology::Topology;
use serde::{Deserialize, Serialize};

use crate::random::{Hit, Stream};
use crate::{Action, Error, Fault, Sampling, Target};

/// A fault in force. An occasion is a packet that it matches, or another chance to act, such as the end of its period.
/// Any thread may report one.
#[derive(Debug)]
pub struct Armed {
    /// Its number. A server gives one out twice only if it has gone back to a saved state.
    pub id: u64,
    /// As the user gave it.
    pub fault: Fault,
    /// `None` for every node.
    pub target: Option<Target>,
    pub(crate) stream: Stream,
    matched: AtomicU64,
    hits: AtomicU64,
    wake_at: AtomicU64,
    waker: Waker,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedFault {
    id: u64,
    #[serde(with = "crate::as_json")]
    fault: Fault,
    stream: u64,
    matched: u64,
    hits: u64,
    wake_at: u64,
}

impl Armed {
    pub(crate) fn new(id: u64, fault: Fault, target: Option<Target>, stream: Stream, waker: Waker) -> Self {
        Self { id, fault, target, stream, matched: 0.into(), hits: 0.into(), wake_at: u64::MAX.into(), waker }
    }

    pub(crate) fn save(&self) -> SavedFault {
        let (matched, hits, wake_at) = (self.matched(), self.hits(), self.wake_at.load(SeqCst));
        SavedFault { id: self.id, fault: self.fault.clone(), stream: self.stream.0, matched, hits, wake_at }
    }

    pub(crate) fn restored(saved: SavedFault, topology: &Topology, waker: Waker) -> Result<Self, Error> {
        let SavedFault { id, fault, stream, matched, hits, wake_at } = saved;
        let (target, stream) = (fault.check(topology)?, Stream(stream));
        Ok(Self {
            id,
            fault,
            target,
            stream,
            matched: matched.into(),
            hits: hits.into(),
            wake_at: wake_at.into(),
            waker,
        })
    }

    /// Counts an occasion, and says whether the fault hits it, as its [`Sampling`] decides.
    pub fn try_hit(&self) -> Option<Hit> {
        let Sampling { skip, every, rate, first } = self.fault.sampling;
        let count = self.matched.fetch_add(1, Relaxed).checked_sub(skip.unwrap_or(0))? + 1;
        let draw = self.stream.at(count);
        let fraction = (draw >> 11) as f64 / (1u64 << 53) as f64;
        if !count.is_multiple_of(every.unwrap_or(1)) || rate.is_some_and(|rate| fraction >= rate.0) {
            return None;
        }
        let add_one = |hits| first.is_none_or(|first| hits < first).then_some(hits + 1);
        if self.hits.try_update(SeqCst, SeqCst, add_one).ok()? + 1 >= self.wake_at.load(SeqCst) {
            self.wake_at.store(u64::MAX, SeqCst);
            self.waker.wake_by_ref();
        }
        Some(Hit(Stream(draw).at(1)))
    }

    /// The occasions that it has had.
    pub fn matched(&self) -> u64 {
        self.matched.load(Relaxed)
    }

    /// Those that it has hit.
    pub fn hits(&self) -> u64 {
        self.hits.load(SeqCst)
    }

    /// Whether it has made this many hits. If not, its table's waker is called when it has, or sooner: then ask again.
    pub fn reaches(&self, hits: u64) -> bool {
        self.wake_at.fetch_min(hits, SeqCst);
        self.hits() >= hits
    }
}

impl WireFault for Armed {
    fn id(&self) -> u64 {
        self.id
    }

    fn effect_on(&self, crossing: Crossing, packet: &Packet) -> Option<Effect> {
        let Fault { action: Action::Wire(action), filter, .. } = &self.fault else { return None };
        let is_occasion = filter.matches_crossing(self.target, crossing) && filter.matches_packet(packet);
        (is_occasion && action.applies_to(packet)).then(|| action.effect())
    }

    fn hit(&self, packet: &mut Packet) -> bool {
        let Action::Wire(action) = &self.fault.action else { return false };
        self.try_hit().map(|hit| action.alter(packet, hit)).is_some()
    }

    fn skip(&self) {
        self.matched.fetch_add(1, Relaxed);
    }
}
