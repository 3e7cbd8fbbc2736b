//! Wire faults: what becomes of a packet on a cable while any is set.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use qibemu_agents::FabricDrop;
use qibemu_mad::{Packet, Time};
use qibemu_topology::PortId;

use super::held::{Held, HeldPacket};

/// A packet's passage over one cable.
#[derive(Clone, Copy, Debug)]
pub struct Crossing {
    pub from: PortId,
    pub to: PortId,
    /// Whether this is the first cable on its way.
    pub is_first: bool,
}

/// What the cable must do with a packet that has been hit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Carry it, as it now is.
    Pass,
    /// Lose it, and count that on the port that sent it.
    Drop,
    /// Carry it, and then a copy.
    Duplicate,
    /// Carry it after `time`, or as soon as `overtakers` others have crossed.
    Hold { time: Duration, overtakers: Option<u32> },
}

/// A fault on cables. It is called under a lock of the fabric, so it must neither wait nor call the fabric.
pub trait WireFault: Send + Sync {
    /// A number that no other fault has had.
    fn id(&self) -> u64;
    /// What a hit would do, if the packet matches. A match is followed by one call of [`Self::hit`] or [`Self::skip`].
    fn effect_on(&self, crossing: Crossing, packet: &Packet) -> Option<Effect>;
    /// Counts a match, and returns whether the fault hits this packet. A hit may change its bytes.
    fn hit(&self, packet: &mut Packet) -> bool;
    /// Counts a match on which the effect is not possible, such as a copy of a copy.
    fn skip(&self);
}

/// What the faults of one cable have made of a packet.
#[derive(Default)]
pub(super) struct Applied {
    /// The packet, if it goes on at once.
    pub passed: Option<Packet>,
    /// The packets that follow it: its copy, and a held one that it was the last to overtake.
    pub followers: Vec<Packet>,
    pub dropped: Vec<(FabricDrop, Packet)>,
    /// It is held, and the control path has yet to be asked to start timers.
    pub needs_timers: bool,
}

/// The faults in force, and the packets that they hold.
#[derive(Default)]
pub(crate) struct WireFaults {
    /// All that the data path reads while no fault is set.
    any: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    faults: Vec<Arc<dyn WireFault>>,
    held: Held,
}

impl WireFaults {
    #[inline]
    pub(super) fn any(&self) -> bool {
        self.any.load(Relaxed)
    }

    /// Replaces the faults. The packets held by those that are gone become due.
    pub fn set(&self, now: Time, faults: Vec<Arc<dyn WireFault>>) {
        let mut state = self.state.lock();
        state.held.release(now, |id| faults.iter().any(|fault| fault.id() == id));
        self.any.store(!faults.is_empty(), Relaxed);
        state.faults = faults;
    }

    pub(super) fn held(&self) -> Held {
        self.state.lock().held.clone()
    }

    pub(super) fn restore(&self, faults: Vec<Arc<dyn WireFault>>, held: Held) {
        let mut state = self.state.lock();
        self.any.store(!faults.is_empty(), Relaxed);
        *state = State { faults, held };
    }

    pub fn start_timers(&self, now: Time) {
        self.state.lock().held.start_timers(now);
    }

    pub fn deadline(&self) -> Option<Time> {
        self.state.lock().held.deadline()
    }

    /// Takes at most `limit` of the held packets that are due, each with the port that it left by.
    pub(super) fn take_due(&self, now: Time, limit: usize) -> Vec<(PortId, Packet)> {
        let held = &mut self.state.lock().held;
        held.start_timers(now);
        std::iter::from_fn(|| held.take_due(now)).take(limit).map(|due| (due.from, due.packet)).collect()
    }

    /// Puts a packet through the faults. One that `is_resumed` is never held or copied again, so loops end.
    pub(super) fn apply(&self, crossing: Crossing, is_resumed: bool, mut packet: Packet) -> Applied {
        let (from, mut state, mut applied) = (crossing.from, self.state.lock(), Applied::default());
        let (is_copied, stop) = state.hit(crossing, is_resumed, &mut packet);
        let copy = is_copied.then(|| packet.clone());
        match stop {
            None => {
                applied.followers.extend(copy.into_iter().chain(state.held.overtake(from).map(|held| held.packet)));
                applied.passed = Some(packet);
            }
            Some((fault, Effect::Hold { time, overtakers })) => {
                for (packet, overtakers) in [(packet, overtakers)].into_iter().chain(copy.map(|copy| (copy, None))) {
                    match state.held.add(HeldPacket { from, packet, fault, time, overtakers }) {
                        Ok(needs_timers) => applied.needs_timers |= needs_timers,
                        Err(packet) => applied.dropped.push((FabricDrop::TooManyHeld, packet)),
                    }
                }
            }
            Some(_) => applied.dropped.push((FabricDrop::Injected, packet)),
        }
        applied
    }
}

impl State {
    /// Offers the packet to each fault, oldest first. Returns whether to copy it, and which fault drops or holds it.
    fn hit(&self, crossing: Crossing, is_resumed: bool, packet: &mut Packet) -> (bool, Option<(u64, Effect)>) {
        let (mut is_copied, mut hold) = (false, None);
        for fault in &self.faults {
            let Some(effect) = fault.effect_on(crossing, packet) else { continue };
            let is_possible = match effect {
                Effect::Pass | Effect::Drop => true,
                Effect::Duplicate => !is_resumed && !is_copied,
                // If every packet waited to be overtaken, none would be.
                Effect::Hold { overtakers: Some(_), .. } if self.held.is_reordering(crossing.from) => false,
                Effect::Hold { .. } => !is_resumed && hold.is_none(),
            };
            if !is_possible {
                fault.skip();
            } else if fault.hit(packet) {
                match effect {
                    Effect::Pass => {}
                    Effect::Drop => return (false, Some((fault.id(), effect))),
                    Effect::Duplicate => is_copied = true,
                    Effect::Hold { .. } => hold = Some((fault.id(), effect)),
                }
            }
        }
        (is_copied, hold)
    }
}
