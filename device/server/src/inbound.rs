//! Back pressure: the packets that wait at a port for room, and the senders that wait behind them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use qibemu_chip::{Lanes, NoRoom, WhenFull};
use qibemu_mad::{Packet, Time};

use crate::alarm::Alarm;

/// A queue this long stops its senders. Each can still add the rest of the batch that it has in hand.
const FULL: usize = 64;
/// Agents and managers cannot be stopped, so past this a queue overflows. All adapters' batches fit below it.
const LIMIT: usize = 16 * 1024;
/// How long a receiver may take no packet before it overflows. RC's usual timeout is longer.
const PATIENCE: Duration = Duration::from_millis(20);
/// How many times that long a receiver may keep senders stopped at one go. Else one that takes a packet now and then,
/// and has agents refill its queue, would stop for good each port that ever sends it a broadcast.
const LONGEST_STOP: u32 = 25;

/// A port's leave to send on the data lanes. Receivers withdraw and restore it without the sender's lock.
pub(crate) struct Credit {
    full_receivers: AtomicU32,
    starved: AtomicBool,
    sender: Arc<Alarm>,
}

impl Credit {
    pub fn new(sender: Arc<Alarm>) -> Self {
        Self { full_receivers: AtomicU32::new(0), starved: AtomicBool::new(false), sender }
    }

    /// Withholds it for a fault, or stops doing so.
    pub fn starve(&self, starved: bool) {
        self.starved.store(starved, Ordering::Release);
        self.sender.ring();
    }

    pub fn lanes(&self) -> Lanes {
        let withheld = self.full_receivers.load(Ordering::Acquire) != 0 || self.starved.load(Ordering::Acquire);
        if withheld { Lanes::Management } else { Lanes::All }
    }
}

/// Gives a packet to one port of a chip.
pub(crate) trait Receive: FnMut(&Packet, WhenFull) -> Result<(), NoRoom> {}
impl<F: FnMut(&Packet, WhenFull) -> Result<(), NoRoom>> Receive for F {}

pub(crate) struct Inbound {
    patience: Duration,
    queue: VecDeque<Packet>,
    stopped: Vec<Arc<Credit>>,
    /// When they go free, whether or not the queue has shrunk.
    release: Option<Time>,
    /// When patience runs out. It is set while the queue holds a packet.
    deadline: Option<Time>,
    /// Patience ran out, and the chip has had no room since.
    overflowing: bool,
}

impl Default for Inbound {
    fn default() -> Self {
        Self::with_patience(PATIENCE)
    }
}

impl Inbound {
    /// A queue whose receiver may take no packet for so long.
    pub fn with_patience(patience: Duration) -> Self {
        Self {
            patience,
            queue: VecDeque::new(),
            stopped: Vec::new(),
            release: None,
            deadline: None,
            overflowing: false,
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        self.deadline
    }

    /// Takes a packet off the cable: into the chip if it can go there, or else into the queue.
    pub fn arrive(&mut self, now: Time, packet: Packet, sender: &Arc<Credit>, mut receive: impl Receive) {
        if packet.is_management() {
            let _ = receive(&packet, WhenFull::Overflow);
        } else if self.queue.is_empty() && receive(&packet, WhenFull::Wait).is_ok() {
            self.overflowing = false;
        } else if self.overflowing || self.queue.len() >= LIMIT {
            let _ = receive(&packet, WhenFull::Overflow);
        } else {
            self.queue.push_back(packet);
            self.deadline.get_or_insert(now + self.patience);
            if self.queue.len() >= FULL && !self.stopped.iter().any(|stopped| Arc::ptr_eq(stopped, sender)) {
                sender.full_receivers.fetch_add(1, Ordering::AcqRel);
                self.stopped.push(Arc::clone(sender));
                self.release.get_or_insert(now + LONGEST_STOP * self.patience);
            }
        }
    }

    /// Moves what it can from the queue to the chip: everything, once patience has run out.
    #[inline]
    pub fn drain(&mut self, now: Time, mut receive: impl Receive) {
        let Some(mut deadline) = self.deadline else { return };
        while self.queue.pop_front_if(|packet| receive(packet, WhenFull::Wait).is_ok()).is_some() {
            deadline = now + self.patience;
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

    pub fn waiting(&self) -> impl Iterator<Item = &Packet> {
        self.queue.iter()
    }

    /// Starts afresh, and tells how many packets that lost.
    pub fn clear(&mut self) -> usize {
        self.restore_credit();
        std::mem::replace(self, Self::with_patience(self.patience)).queue.len()
    }

    fn restore_credit(&mut self) {
        self.release = None;
        for credit in self.stopped.drain(..) {
            credit.full_receivers.fetch_sub(1, Ordering::AcqRel);
            credit.sender.ring();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A port with a chip that has room for so many data packets, and one sender.
    struct Rig {
        inbound: Inbound,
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
            let credit = Arc::new(Credit::new(Arc::new(Alarm::new().unwrap())));
            Self { inbound: Inbound::default(), credit, now: crate::clock::now(), chip: FakeChip::default() }
        }

        fn send(&mut self, lane: u8, tags: std::ops::Range<u8>) {
            for tag in tags {
                let packet = Packet::new(vec![lane << 4, 0, 0, 0, 0, 0, 0, tag]);
                self.inbound.arrive(self.now, packet, &self.credit, |packet, full| self.chip.receive(packet, full));
            }
        }

        fn after(&mut self, milliseconds: u64, room: usize) {
            self.now += Duration::from_millis(milliseconds);
            self.chip.room = room;
            self.inbound.drain(self.now, |packet, full| self.chip.receive(packet, full));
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
        assert_eq!((rig.chip.taken, rig.chip.dropped, rig.inbound.deadline()), ((0..70).collect(), 0, None));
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
        assert_eq!((rig.chip.dropped, rig.inbound.deadline()), (66, None));

        rig.after(1, 1);
        rig.send(0, 66..68);
        rig.after(19, 1);
        assert_eq!((rig.chip.dropped, rig.chip.taken), (66, vec![66, 67]));
    }

    #[test]
    fn a_sender_that_does_not_stop_meets_a_limit() {
        let mut rig = Rig::new();
        (0..129).for_each(|_| rig.send(0, 0..128));
        assert_eq!((rig.chip.dropped, rig.inbound.clear()), (128, 16 * 1024));
    }

    #[test]
    fn clearing_frees_the_sender() {
        let mut rig = Rig::new();
        rig.send(0, 0..64);
        assert_eq!(rig.inbound.clear(), 64);
        assert!(rig.may_send_data());
        assert_eq!(rig.inbound.deadline(), None);
    }
}
