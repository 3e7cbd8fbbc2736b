//! The packets that faults are holding back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use qibemu_mad::{Packet, Time};
use qibemu_topology::PortId;
use serde::{Deserialize, Serialize};

/// The most packets that a fabric holds: about 17 MiB of the largest.
const LIMIT: usize = 4096;

/// A packet in the middle of a cable.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct HeldPacket {
    pub from: PortId,
    pub packet: Packet,
    /// The ID of the fault that holds it.
    pub fault: u64,
    pub time: Duration,
    /// How many more packets may overtake it.
    pub overtakers: Option<u32>,
}

/// The data path has no clock, so it only adds packets. The control path starts their timers.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Held {
    /// Numbered as they come, with when each is due.
    packets: BTreeMap<u64, (HeldPacket, Option<Time>)>,
    next_number: u64,
    /// The numbers from this one on have no timer yet.
    first_untimed: u64,
    schedule: BTreeSet<(Time, u64)>,
    /// The one packet from each port that waits to be overtaken.
    reordered: BTreeMap<PortId, u64>,
}

impl Held {
    /// Gives the packet back if there is no room. Otherwise says whether the control path must be woken.
    pub fn add(&mut self, held: HeldPacket) -> Result<bool, Packet> {
        if self.packets.len() >= LIMIT {
            return Err(held.packet);
        }
        let number = self.next_number;
        self.next_number += 1;
        if held.overtakers.is_some() {
            self.reordered.insert(held.from, number);
        }
        self.packets.insert(number, (held, None));
        Ok(number == self.first_untimed)
    }

    pub fn is_reordering(&self, from: PortId) -> bool {
        self.reordered.contains_key(&from)
    }

    /// Notes that a packet from this port has crossed. Returns the one that has now been overtaken enough.
    pub fn overtake(&mut self, from: PortId) -> Option<HeldPacket> {
        let number = *self.reordered.get(&from)?;
        let left = self.packets.get_mut(&number)?.0.overtakers.as_mut()?;
        *left -= 1;
        if *left == 0 { self.take(number) } else { None }
    }

    /// Starts the wait of the packets that have been added since the last call.
    pub fn start_timers(&mut self, now: Time) {
        for (&number, (held, due)) in self.packets.range_mut(self.first_untimed..) {
            self.schedule.insert((*due.insert(now + held.time), number));
        }
        self.first_untimed = self.next_number;
    }

    /// Ends the wait of the packets whose fault is gone.
    pub fn release(&mut self, now: Time, is_set: impl Fn(u64) -> bool) {
        self.start_timers(now);
        for (&number, (_, due)) in self.packets.iter_mut().filter(|(_, (held, _))| !is_set(held.fault)) {
            if let Some(old) = due.replace(now) {
                self.schedule.remove(&(old, number));
            }
            self.schedule.insert((now, number));
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        self.schedule.first().map(|&(due, _)| due)
    }

    pub fn take_due(&mut self, now: Time) -> Option<HeldPacket> {
        let &(_, number) = self.schedule.first().filter(|(due, _)| *due <= now)?;
        self.take(number)
    }

    fn take(&mut self, number: u64) -> Option<HeldPacket> {
        let (held, due) = self.packets.remove(&number)?;
        if let Some(due) = due {
            self.schedule.remove(&(due, number));
        }
        if self.reordered.get(&held.from) == Some(&number) {
            self.reordered.remove(&held.from);
        }
        Some(held)
    }
}
