//! Wire faults: what becomes of a packet on a cable while any is set.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use qibemu_faults::{Action, Armed, Crossing, Effect};
use qibemu_mad::{Packet, Time};
use qibemu_topology::PortId;
use qibemu_trace::FabricDrop;

use crate::held::{Held, Waiting};
use crate::path::{Task, spreads};
use crate::train::Track;
use crate::{ControlWork, Fabric, Sink, Subnet};

/// The held packets that one call of [`Subnet::advance`] sends on.
const BATCH: usize = 64;

#[derive(Default)]
pub(crate) struct WireFaults {
    /// All that the data path reads while no fault is set.
    any: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    faults: Vec<Arc<Armed>>,
    held: Held,
}

/// What a packet takes along from cable to cable.
#[derive(Default)]
pub(crate) struct Trip {
    /// Those that it has crossed while a fault was set.
    cables: usize,
    /// The packet starts in the middle of a cable. It is never held or copied again, so loops end.
    is_resumed: bool,
    /// The packet is on its first cable already, and the tap has seen it leave.
    pub has_left: bool,
    /// The packets that follow once this one has arrived, each from the middle of this port's cable.
    followers: VecDeque<(PortId, Packet)>,
    pub track: Track,
}

impl Trip {
    pub fn met_faults(&self) -> bool {
        self.cables != 0
    }
}

impl WireFaults {
    #[inline]
    pub fn any(&self) -> bool {
        self.any.load(Relaxed)
    }
}

impl State {
    /// Offers the packet to each fault, oldest first. Says whether to copy it, and which fault drops or holds it.
    fn judge(&self, crossing: Crossing, is_resumed: bool, packet: &mut Packet) -> (bool, Option<(u64, Effect)>) {
        let (mut copies, mut hold) = (false, None);
        for armed in &self.faults {
            let Some(action) = armed.meets(crossing, packet) else { continue };
            let effect = action.effect();
            let is_possible = match effect {
                Effect::Pass | Effect::Drop => true,
                Effect::Duplicate => !is_resumed && !copies,
                // If every packet waited to be overtaken, none would be.
                Effect::Hold { overtakers: Some(_), .. } if self.held.is_yielding(crossing.from) => false,
                Effect::Hold { .. } => !is_resumed && hold.is_none(),
            };
            if !is_possible {
                armed.let_pass();
            } else if let Some(hit) = armed.strike() {
                match effect {
                    Effect::Pass => action.alter(packet, hit),
                    Effect::Drop => return (false, Some((armed.id, effect))),
                    Effect::Duplicate => copies = true,
                    Effect::Hold { .. } => hold = Some((armed.id, effect)),
                }
            }
        }
        (copies, hold)
    }
}

impl Fabric {
    /// Puts a packet through the faults of a cable. Returns it if it goes on at once.
    #[cold]
    pub(crate) fn suffer(
        &self,
        [from, to]: [PortId; 2],
        mut packet: Packet,
        trip: &mut Trip,
        sink: &mut impl Sink,
    ) -> Option<Packet> {
        trip.cables += 1;
        if trip.is_resumed && trip.cables == 1 {
            return Some(packet);
        }
        let crossing = Crossing { from, to, is_first: trip.cables == 1 };
        let was_spreading = spreads(&packet);
        let mut state = self.faults.state.lock();
        let (copies, stop) = state.judge(crossing, trip.is_resumed, &mut packet);
        let copy = copies.then(|| packet.clone());
        let (packet, reason) = match stop {
            None => {
                let overtaken = state.held.overtake(from).map(|it| it.packet);
                // A new DLID may call for the other kind of forwarding, which a follower gets.
                let (now, later) =
                    if spreads(&packet) == was_spreading { (Some(packet), None) } else { (None, Some(packet)) };
                trip.followers.extend([later, copy, overtaken].into_iter().flatten().map(|packet| (from, packet)));
                return now;
            }
            Some((fault, Effect::Hold { time, overtakers })) => {
                let waiting = |packet, overtakers| Waiting { from, packet, fault, time, overtakers };
                let added = state.held.add(waiting(packet, overtakers));
                let refused_copy = copy.and_then(|copy| state.held.add(waiting(copy, None)).err());
                drop(state);
                refused_copy.iter().for_each(|copy| self.lose(from, FabricDrop::TooManyHeld, copy, sink));
                match added {
                    Ok(false) => return None,
                    Ok(true) => {
                        sink.defer(ControlWork { port: from, task: Task::Wake });
                        return None;
                    }
                    Err(packet) => (packet, FabricDrop::TooManyHeld),
                }
            }
            Some(_) => {
                drop(state);
                (packet, FabricDrop::Injected)
            }
        };
        self.lose(from, reason, &packet, sink);
        None
    }

    /// Carries the packets that follow one that has ended.
    #[inline]
    pub(crate) fn follow_up(&self, mut trip: Trip, sink: &mut impl Sink) {
        while let Some((from, packet)) = trip.followers.pop_front() {
            trip = Trip { is_resumed: true, has_left: true, followers: trip.followers, ..Trip::default() };
            self.set_out(from, packet, &mut trip, sink);
        }
    }
}

impl Subnet {
    /// Puts the wire faults among these in force, in place of the old. What those held back goes on its way.
    pub fn set_faults(&mut self, now: Time, faults: &[Arc<Armed>]) {
        self.now = now;
        let State { faults: wire, held } = &mut *self.fabric.faults.state.lock();
        *wire = faults.iter().filter(|it| matches!(it.fault.action, Action::Wire(_))).cloned().collect();
        held.release(now, |id| wire.iter().any(|it| it.id == id));
        self.fabric.faults.any.store(!wire.is_empty(), Relaxed);
    }

    /// Times the packets that have been held lately, and sends on a batch of those that are due.
    pub(crate) fn advance_held(&mut self) {
        let mut state = self.fabric.faults.state.lock();
        state.held.start_timers(self.now);
        let due = std::iter::from_fn(|| state.held.take_due(self.now)).take(BATCH);
        let trip = Trip { followers: due.map(|it| (it.from, it.packet)).collect(), ..Trip::default() };
        drop(state);
        self.fabric.follow_up(trip, &mut self.queues);
    }

    pub(crate) fn held_deadline(&self) -> Option<Time> {
        self.fabric.faults.state.lock().held.deadline()
    }

    pub(crate) fn time_held(&self) {
        self.fabric.faults.state.lock().held.start_timers(self.now);
    }
}
