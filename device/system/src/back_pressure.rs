//! Back pressure: the packets that wait at a port for room, and the senders that wait behind them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use qibemu_chip::{Lanes, NoRoom, WhenFull};
use qibemu_mad::{Packet, Time};
use serde::{Deserialize, Serialize};

use crate::scheduler::TaskWaker;

/// A queue this long stops its senders. Each can still add the rest of the batch that it has in hand.
const FULL: usize = 64;
/// Agents and managers cannot be stopped, so past this a queue overflows. All adapters' batches fit below it.
const LIMIT: usize = 16 * 1024;
/// How long a chip may take no packet before it overflows. RC's usual timeout is longer.
pub(crate) const CHIP_STALL_MILLIS: u64 = 20;
/// How many stall timeouts a receiver may keep senders stopped at one go. Else one that takes a packet now and then,
/// and has agents refill its queue, would stop for good each port that ever sends it a broadcast.
const LONGEST_STOP: u32 = 25;

/// A port's permission to send on the data lanes. Receivers withdraw and restore it without the sender's lock.
pub struct Credit {
    full_receivers: AtomicU32,
    starved: AtomicBool,
    sender: TaskWaker,
}

impl Credit {
    pub(crate) fn new(sender: TaskWaker) -> Self {
        Self { full_receivers: AtomicU32::new(0), starved: AtomicBool::new(false), sender }
    }

    /// Withholds it for a fault, or stops doing so.
    pub(crate) fn starve(&self, starved: bool) {
        self.starved.store(starved, Ordering::Release);
        self.sender.wake_now();
    }

    pub(crate) fn is_starved(&self) -> bool {
        self.starved.load(Ordering::Acquire)
    }

    pub(crate) fn lanes(&self) -> Lanes {
        let withheld = self.full_receivers.load(Ordering::Acquire) != 0 || self.is_starved();
        if withheld { Lanes::Management } else { Lanes::All }
    }
}

/// Gives a packet to one port of a chip.
pub(crate) trait Receive: FnMut(&Packet, WhenFull) -> Result<(), NoRoom> {}
impl<F: FnMut(&Packet, WhenFull) -> Result<(), NoRoom>> Receive for F {}

/// It overflows once its receiver has taken no packet for `STALL_MILLIS`.
#[derive(Default)]
pub(crate) struct ReceiveQueue<const STALL_MILLIS: u64> {
    queue: VecDeque<Packet>,
    stopped: Vec<Arc<Credit>>,
    /// When they go free, whether or not the queue has shrunk.
    release: Option<Time>,
    /// When the receiver counts as stalled, if it takes no packet.
    deadline: Option<Time>,
    /// The receiver has stalled, and the chip has had no room since.
    overflowing: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedQueue {
    queue: VecDeque<Packet>,
    /// Their places among all the network's credits.
    stopped: Vec<usize>,
    release: Option<Time>,
    deadline: Option<Time>,
    overflowing: bool,
}

impl<const STALL_MILLIS: u64> ReceiveQueue<STALL_MILLIS> {
    const STALL_TIMEOUT: Duration = Duration::from_millis(STALL_MILLIS);

    /// When to call [`Self::drain`]. That starts the timers, since a sender's idea of the time may be long past.
    pub fn deadline(&self) -> Option<Time> {
        (!self.queue.is_empty()).then(|| self.deadline.unwrap_or(Time::ZERO))
    }

    /// Takes a packet off the cable: into the chip if it can go there, or else into the queue.
    pub fn arrive(&mut self, packet: Packet, sender: &Arc<Credit>, mut receive: impl Receive) {
        if packet.is_management() {
            let _ = receive(&packet, WhenFull::Overflow);
        } else if self.queue.is_empty() && receive(&packet, WhenFull::Wait).is_ok() {
            self.overflowing = false;
        } else if self.overflowing || self.queue.len() >= LIMIT {
            let _ = receive(&packet, WhenFull::Overflow);
        } else {
            self.queue.push_back(packet);
            if self.queue.len() >= FULL && !self.stopped.iter().any(|stopped| Arc::ptr_eq(stopped, sender)) {
                sender.full_receivers.fetch_add(1, Ordering::AcqRel);
                self.stopped.push(Arc::clone(sender));
            }
        }
    }

    /// Moves what it can from the queue to the chip: everything, once the receiver has stalled.
    #[inline]
    pub fn drain(&mut self, now: Time, mut receive: impl Receive) {
        if self.queue.is_empty() {
            return;
        }
        let mut deadline = self.deadline.unwrap_or(now + Self::STALL_TIMEOUT);
        if !self.stopped.is_empty() {
            self.release.get_or_insert(now + LONGEST_STOP * Self::STALL_TIMEOUT);
        }
        while self.queue.pop_front_if(|packet| receive(packet, WhenFull::Wait).is_ok()).is_some() {
            deadline = now + Self::STALL_TIMEOUT;
        }
        if deadline <= now || self.queue.len() > FULL / 2 && self.release.is_some_and(|release| release <= now) {
            self.overflowing = true;
            for packet in self.queue.drain(..) {
                let _ = receive(&packet, WhenFull::Overflow);
            }
        }
        self.deadline = (!self.queue.is_empty()).then_some(deadline);
        // Waiting for half saves waking the senders for every packet.
        if self.queue.len() <= FULL / 2 {
            self.restore_credit();
        }
    }

    /// Starts afresh, and gives the packets that this lost.
    pub fn clear(&mut self) -> VecDeque<Packet> {
        self.restore_credit();
        std::mem::take(self).queue
    }

    /// `credits` has that of every sender.
    pub fn save(&self, credits: &[Arc<Credit>]) -> SavedQueue {
        let Self { ref queue, ref stopped, release, deadline, overflowing } = *self;
        let place = |stopped| credits.iter().position(|credit| Arc::ptr_eq(credit, stopped));
        let stopped = stopped.iter().filter_map(place).collect();
        SavedQueue { queue: queue.clone(), stopped, release, deadline, overflowing }
    }

    /// Frees the senders that it has stopped, and stops those that the saved queue had.
    pub fn restore(&mut self, saved: SavedQueue, credits: &[Arc<Credit>]) {
        let SavedQueue { queue, stopped, release, deadline, overflowing } = saved;
        self.restore_credit();
        let stopped: Vec<_> = stopped.into_iter().filter_map(|place| credits.get(place).cloned()).collect();
        stopped.iter().for_each(|credit| _ = credit.full_receivers.fetch_add(1, Ordering::AcqRel));
        *self = Self { queue, stopped, release, deadline, overflowing };
    }

    fn restore_credit(&mut self) {
        self.release = None;
        for credit in self.stopped.drain(..) {
            credit.full_receivers.fetch_sub(1, Ordering::AcqRel);
            credit.sender.wake_now();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A port with a chip that has room for so many data packets, and one sender.
    struct Rig {
        queue: ReceiveQueue<CHIP_STALL_MILLIS>,
        credit: Arc<Credit>,
        now: Time,
        chip: FakeChip,
    }

    #[derive(Default)]
    struct FakeChip {
        room: usize,
        taken: Vec<u8>,
        dropped: usize,
    }

    impl FakeChip {
        fn receive(&mut self, packet: &Packet, when_full: WhenFull) -> Result<(), NoRoom> {
            match when_full {
                _ if self.room > 0 || packet.is_management() => {
                    self.room -= usize::from(!packet.is_management());
                    self.taken.push(packet.bytes()[7]);
                }
                WhenFull::Wait => return Err(NoRoom),
                WhenFull::Overflow => self.dropped += 1,
            }
            Ok(())
        }
    }

    impl Rig {
        fn new() -> Self {
            let credit = Arc::new(Credit::new(TaskWaker::unused()));
            Self { queue: ReceiveQueue::default(), credit, now: Time::ZERO, chip: FakeChip::default() }
        }

        fn send(&mut self, lane: u8, tags: std::ops::Range<u8>) {
            for tag in tags {
                let packet = Packet::new(vec![lane << 4, 0, 0, 0, 0, 0, 0, tag]);
                self.queue.arrive(packet, &self.credit, |packet, full| self.chip.receive(packet, full));
            }
            self.queue.drain(self.now, |_, _| Err(NoRoom));
        }

        fn after(&mut self, milliseconds: u64, room: usize) {
            self.now += Duration::from_millis(milliseconds);
            self.chip.room = room;
            self.queue.drain(self.now, |packet, full| self.chip.receive(packet, full));
        }

        fn may_send_data(&self) -> bool {
            matches!(self.credit.lanes(), Lanes::All)
        }
    }

    #[test]
    fn a_slow_receiver_stops_the_sender_and_loses_nothing() {
        let mut rig = Rig::new();
        rig.send(0, 0..63);
        assert!(rig.may_send_data());
        rig.send(0, 63..70);
        assert!(!rig.may_send_data());
        for _ in 0..35 {
            rig.after(19, 2);
        }
        assert!(rig.may_send_data());
        assert_eq!((rig.chip.taken, rig.chip.dropped, rig.queue.deadline()), ((0..70).collect(), 0, None));
    }

    #[test]
    fn a_receiver_that_only_trickles_stops_its_senders_for_half_a_second() {
        let mut rig = Rig::new();
        rig.send(0, 0..200);
        (0..49).for_each(|_| rig.after(10, 1));
        assert!(!rig.may_send_data());
        rig.after(10, 1);
        assert!(rig.may_send_data());
        assert_eq!((rig.chip.taken.len(), rig.chip.dropped), (50, 150));
    }

    #[test]
    fn the_receivers_own_time_starts_its_timer() {
        let mut rig = Rig::new();
        rig.queue.arrive(Packet::new(vec![0; 8]), &rig.credit, |_, _| Err(NoRoom));
        assert_eq!(rig.queue.deadline(), Some(Time::ZERO));
        rig.after(500, 0);
        assert_eq!((rig.chip.dropped, rig.queue.deadline()), (0, Some(rig.now + Duration::from_millis(20))));
    }

    #[test]
    fn only_management_overtakes_the_queue() {
        let mut rig = Rig::new();
        rig.send(0, 0..2);
        rig.chip.room = 9;
        rig.send(0, 2..3);
        rig.send(15, 3..4);
        rig.after(1, 9);
        assert_eq!(rig.chip.taken, [3, 0, 1, 2]);
    }

    #[test]
    fn a_stuck_receiver_overflows_until_it_has_room_again() {
        let mut rig = Rig::new();
        rig.send(0, 0..64);
        rig.after(20, 0);
        assert!(rig.may_send_data());
        rig.send(0, 64..66);
        assert_eq!((rig.chip.dropped, rig.queue.deadline()), (66, None));

        rig.after(1, 1);
        rig.send(0, 66..68);
        rig.after(19, 1);
        assert_eq!((rig.chip.dropped, rig.chip.taken), (66, vec![66, 67]));
    }

    #[test]
    fn a_sender_that_does_not_stop_meets_a_limit() {
        let mut rig = Rig::new();
        (0..129).for_each(|_| rig.send(0, 0..128));
        assert_eq!((rig.chip.dropped, rig.queue.clear().len()), (128, 16 * 1024));
    }

    #[test]
    fn clearing_frees_the_sender() {
        let mut rig = Rig::new();
        rig.send(0, 0..64);
        assert_eq!(rig.queue.clear().len(), 64);
        assert!(rig.may_send_data());
        assert_eq!(rig.queue.deadline(), None);
    }
}
