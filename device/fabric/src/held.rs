//! The packets that faults are holding back.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use qibemu_mad::{Packet, Time};
use qibemu_topology::PortId;

/// The most packets that a fabric holds: about 17 MiB of the largest.
const LIMIT: usize = 4096;

/// A packet in the middle of a cable.
pub(crate) struct Waiting {
    pub from: PortId,
    pub packet: Packet,
    pub fault: u64,
    pub time: Duration,
    /// How many more packets may overtake it.
    pub overtakers: Option<u32>,
}

/// The data path has no clock, so it only adds packets. The control path gives each its time.
#[derive(Default)]
pub(crate) struct Held {
    /// By ticket, with when each is due.
    packets: BTreeMap<u64, (Waiting, Option<Time>)>,
    next_ticket: u64,
    /// The tickets from this one on have no time yet.
    first_untimed: u64,
    timetable: BTreeSet<(Time, u64)>,
    /// The one packet from each port that waits to be overtaken.
    yielding: HashMap<PortId, u64>,
}

impl Held {
    /// Gives the packet back if there is no room. Otherwise says whether the control path must be woken.
    pub fn add(&mut self, waiting: Waiting) -> Result<bool, Packet> {
        if self.packets.len() >= LIMIT {
            return Err(waiting.packet);
        }
        let ticket = self.next_ticket;
        self.next_ticket += 1;
        if waiting.overtakers.is_some() {
            self.yielding.insert(waiting.from, ticket);
        }
        self.packets.insert(ticket, (waiting, None));
        Ok(ticket == self.first_untimed)
    }

    pub fn is_yielding(&self, from: PortId) -> bool {
        self.yielding.contains_key(&from)
    }

    /// Notes that a packet from this port has crossed. Returns the one that has now been overtaken enough.
    pub fn overtake(&mut self, from: PortId) -> Option<Waiting> {
        let ticket = *self.yielding.get(&from)?;
        let left = self.packets.get_mut(&ticket)?.0.overtakers.as_mut()?;
        *left -= 1;
        if *left == 0 { self.take(ticket) } else { None }
    }

    /// Starts the wait of the packets that have been added since the last call.
    pub fn start_timers(&mut self, now: Time) {
        for (&ticket, (waiting, due)) in self.packets.range_mut(self.first_untimed..) {
            self.timetable.insert((*due.insert(now + waiting.time), ticket));
        }
        self.first_untimed = self.next_ticket;
    }

    /// Ends the wait of the packets whose fault is gone.
    pub fn release(&mut self, now: Time, is_set: impl Fn(u64) -> bool) {
        self.start_timers(now);
        for (&ticket, (_, due)) in self.packets.iter_mut().filter(|(_, (waiting, _))| !is_set(waiting.fault)) {
            if let Some(old) = due.replace(now) {
                self.timetable.remove(&(old, ticket));
            }
            self.timetable.insert((now, ticket));
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        self.timetable.first().map(|&(due, _)| due)
    }

    pub fn take_due(&mut self, now: Time) -> Option<Waiting> {
        let &(_, ticket) = self.timetable.first().filter(|(due, _)| *due <= now)?;
        self.take(ticket)
    }

    fn take(&mut self, ticket: u64) -> Option<Waiting> {
        let (waiting, due) = self.packets.remove(&ticket)?;
        if let Some(due) = due {
            self.timetable.remove(&(due, ticket));
        }
        if self.yielding.get(&waiting.from) == Some(&ticket) {
            self.yielding.remove(&waiting.from);
        }
        Some(waiting)
    }
}
