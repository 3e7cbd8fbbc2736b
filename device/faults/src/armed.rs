//! A fault that has been set: it counts its occasions, and chooses among them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Waker;

use qibemu_mad::Packet;

use crate::{Action, Choice, Crossing, Fault, Target, WireAction};

/// A fault in force. Any thread may offer it an occasion.
#[derive(Debug)]
pub struct Armed {
    /// Its number, which no other fault of this server has had.
    pub id: u64,
    /// What the user said.
    pub fault: Fault,
    /// `None` for every node.
    pub target: Option<Target>,
    /// Names its random numbers.
    pub(crate) stream: u64,
    matched: AtomicU64,
    hits: AtomicU64,
    wake_at: AtomicU64,
    waker: Waker,
}

/// An occasion that a fault has taken.
#[derive(Clone, Copy, Debug)]
pub struct Hit(u64);

impl Hit {
    /// A random number below `limit`, which follows from the seed.
    pub fn below(self, limit: usize) -> usize {
        usize::try_from(self.0 % limit as u64).expect("it is below a usize")
    }
}

/// SplitMix64's number at `index` of a stream. As no state is kept, the order of threads cannot change a choice.
pub(crate) fn random(stream: u64, index: u64) -> u64 {
    let mut bits = stream.wrapping_add(index.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

impl Armed {
    pub(crate) fn new(id: u64, fault: Fault, target: Option<Target>, stream: u64, waker: Waker) -> Self {
        Self { id, fault, target, stream, matched: 0.into(), hits: 0.into(), wake_at: u64::MAX.into(), waker }
    }

    /// Its action, if it is a wire fault and this packet is an occasion for it.
    pub fn meets(&self, crossing: Crossing, packet: &Packet) -> Option<&WireAction> {
        let Action::Wire(action) = &self.fault.action else { return None };
        (self.fault.filter.matches(self.target, crossing, packet) && action.applies_to(packet)).then_some(action)
    }

    /// Counts an occasion, and says whether the fault takes it. A fault with no rule for choosing takes them all.
    pub fn strike(&self) -> Option<Hit> {
        let Choice { skip, every, rate, first } = self.fault.choice;
        let count = self.matched.fetch_add(1, Relaxed).checked_sub(skip.unwrap_or(0))? + 1;
        let draw = random(self.stream, count);
        let fraction = (draw >> 11) as f64 / (1u64 << 53) as f64;
        if !count.is_multiple_of(every.unwrap_or(1)) || rate.is_some_and(|rate| fraction >= rate.0) {
            return None;
        }
        let add_one = |hits| first.is_none_or(|first| hits < first).then_some(hits + 1);
        if self.hits.try_update(SeqCst, SeqCst, add_one).ok()? + 1 >= self.wake_at.load(SeqCst) {
            self.wake_at.store(u64::MAX, SeqCst);
            self.waker.wake_by_ref();
        }
        Some(Hit(random(draw, 1)))
    }

    /// Counts an occasion that the fault is unable to take.
    pub fn let_pass(&self) {
        self.matched.fetch_add(1, Relaxed);
    }

    /// The occasions that it has had.
    pub fn matched(&self) -> u64 {
        self.matched.load(Relaxed)
    }

    /// Those that it has taken.
    pub fn hits(&self) -> u64 {
        self.hits.load(SeqCst)
    }

    /// Whether it has hit so often. If not, its table's waker is called by then, after which ask again.
    pub fn reaches(&self, hits: u64) -> bool {
        self.wake_at.fetch_min(hits, SeqCst);
        self.hits() >= hits
    }
}
