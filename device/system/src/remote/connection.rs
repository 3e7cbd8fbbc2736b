//! A connected cable's traffic: the link, and the packets that wait in each direction.
//!
//! A side may have `WINDOW` data packets that the other has not passed on yet. So the receiver can always empty the
//! socket, and VL15, which needs no credit, is never stuck behind data.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use qibemu_chip::{Lanes, NoRoom, WhenFull};
use qibemu_mad::link::End;
use qibemu_mad::{Packet, Time};

use super::frame::{self, Frame, MAX_PACKET_BYTES, ProtocolError};
use super::link::Link;
use crate::back_pressure::{Credit, ReceiveQueue};

const WINDOW: u32 = 256;
/// The most packets that are passed on at once, and the fewest that are worth a write for their credit alone.
const BATCH: u32 = 16;
/// How long the far end may take no data before we discard. It has to outlast a round trip between continents.
const STALL_MILLIS: u64 = 400;
/// The data in one write, which is all that VL15 cannot overtake on this side of the socket.
const DATA_BYTES: usize = 64 << 10;
/// The VL15 packets that may wait in each direction. More are lost, as on any link.
const MANAGEMENT_PACKETS: u32 = 1024;
/// A packet that has crossed this many cables between servers is in a loop.
const MAX_HOPS: u8 = u8::MAX;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub sent: u64,
    pub received: u64,
    /// Lost, in either direction.
    pub dropped: u64,
}

#[derive(Default)]
pub struct Connection {
    link: Link,
    /// Data that the outbox has no room for. It stops its senders, as at an adapter's port.
    waiting: ReceiveQueue<STALL_MILLIS>,
    outbox: Outbox,
    arrived_management: VecDeque<Packet>,
    arrived_data: VecDeque<Packet>,
    /// Data packets that have been passed on, or lost, since we last gave credit.
    credit_owed: u32,
    /// What the far end has said of its next packet.
    next_hops: u8,
    counts: Counts,
    end_changed: bool,
}

/// The packets of the next write.
#[derive(Default)]
struct Outbox {
    management: Encoded,
    data: Encoded,
    /// Data packets that have been written, and not been given credit for.
    in_flight: u32,
    /// Packets that were lost on their way out, which the subnet has yet to count.
    discards: u64,
    tells_hops: bool,
}

#[derive(Default)]
struct Encoded {
    bytes: Vec<u8>,
    packets: u32,
}

impl Encoded {
    fn clear(&mut self) -> u64 {
        self.bytes.clear();
        mem::take(&mut self.packets).into()
    }
}

impl Outbox {
    fn put(&mut self, packet: &Packet, when_full: WhenFull) -> Result<(), NoRoom> {
        let (has_room, lane) = if packet.is_management() {
            (self.management.packets < MANAGEMENT_PACKETS, &mut self.management)
        } else {
            (self.in_flight + self.data.packets < WINDOW && self.data.bytes.len() < DATA_BYTES, &mut self.data)
        };
        match when_full {
            _ if has_room => {
                if self.tells_hops && packet.hops() > 0 {
                    Frame::Hops(packet.hops()).encode(&mut lane.bytes);
                }
                frame::encode_packet(packet, &mut lane.bytes);
                lane.packets += 1;
            }
            WhenFull::Wait => return Err(NoRoom),
            WhenFull::Overflow => self.discards += 1,
        }
        Ok(())
    }
}

impl Connection {
    pub fn end(&self) -> End {
        self.link.end()
    }

    pub fn counts(&self) -> Counts {
        Counts { dropped: self.counts.dropped + self.outbox.discards, ..self.counts }
    }

    /// Whether the stub's end has changed, and how many packets could not be sent, since the last call.
    pub fn take_changes(&mut self) -> (bool, u64) {
        self.counts = self.counts();
        (mem::take(&mut self.end_changed), mem::take(&mut self.outbox.discards))
    }

    pub fn disconnect(&mut self) {
        self.with_link(Link::disconnect);
        (self.outbox.in_flight, self.credit_owed, self.next_hops) = (0, 0, 0);
    }

    pub fn tell_hops(&mut self, tell: bool) {
        self.outbox.tells_hops = tell;
    }

    /// No packet outlives the round in which it was sent.
    pub fn with_link<R>(&mut self, touch: impl FnOnce(&mut Link) -> R) -> R {
        let before = self.end();
        let result = touch(&mut self.link);
        if self.end() != before {
            self.end_changed = true;
            if self.end() == End::Silent {
                let Outbox { management, data, discards, .. } = &mut self.outbox;
                *discards += self.waiting.clear().len() as u64 + management.clear() + data.clear();
                self.counts.dropped += self.arrived_management.drain(..).count() as u64;
                while self.pop_data().is_some() {
                    self.counts.dropped += 1;
                }
            }
        }
        result
    }

    /// Takes a packet from our subnet.
    pub fn send(&mut self, packet: Packet, sender: &Arc<Credit>) {
        if self.end() == End::Up && packet.bytes().len() <= MAX_PACKET_BYTES && packet.hops() < MAX_HOPS {
            self.waiting.arrive(packet, sender, |packet, full| self.outbox.put(packet, full));
        } else {
            self.outbox.discards += 1;
        }
    }

    /// Readies the data that has waited, or gives it up. Says when to call again.
    pub fn advance(&mut self, now: Time) -> Option<Time> {
        self.waiting.drain(now, |packet, full| self.outbox.put(packet, full));
        self.waiting.deadline()
    }

    /// Fills `out`, which is empty, with the next write. With `heartbeat`, it says something even if nothing is new.
    pub fn take_output(&mut self, heartbeat: bool, out: &mut Vec<u8>) {
        while let Some(frame) = self.with_link(Link::poll_frame) {
            frame.encode(out);
        }
        self.outbox.in_flight += self.outbox.data.packets;
        for lane in [&mut self.outbox.management, &mut self.outbox.data] {
            out.extend(&lane.bytes);
            self.counts.sent += lane.clear();
        }
        let worth_telling = if out.is_empty() { BATCH } else { 1 };
        if heartbeat || self.credit_owed >= worth_telling {
            Frame::Credit(mem::take(&mut self.credit_owed)).encode(out);
        }
    }

    pub fn receive(&mut self, frame: Frame) -> Result<(), ProtocolError> {
        match frame {
            Frame::Packet(packet) => self.arrive(packet)?,
            Frame::Hops(hops) => self.next_hops = hops,
            Frame::Credit(packets) => {
                let left = self.outbox.in_flight.checked_sub(packets);
                self.outbox.in_flight =
                    left.ok_or(ProtocolError::Violation("credit for packets that it was never sent"))?;
            }
            Frame::Offer(offer) => self.with_link(|link| link.receive_offer(offer))?,
            Frame::Down => self.with_link(Link::receive_down),
            _ => return Err(ProtocolError::Violation("a second greeting")),
        }
        Ok(())
    }

    /// The far side can finish training first, so its packets are kept while ours still trains.
    fn arrive(&mut self, mut packet: Packet) -> Result<(), ProtocolError> {
        packet.set_hops(mem::take(&mut self.next_hops).saturating_add(1));
        let management = packet.is_management();
        if !management && self.arrived_data.len() + self.credit_owed as usize >= WINDOW as usize {
            return Err(ProtocolError::Violation("more packets than it had credit for"));
        }
        self.counts.received += 1;
        if self.end() == End::Silent || (management && self.arrived_management.len() >= MANAGEMENT_PACKETS as usize) {
            self.counts.dropped += 1;
            self.credit_owed += u32::from(!management);
        } else if management {
            self.arrived_management.push_back(packet);
        } else {
            self.arrived_data.push_back(packet);
        }
        Ok(())
    }

    /// Moves a few of the packets that have arrived, on the lanes that our subnet takes now, to `batch`.
    pub fn take_arrivals(&mut self, lanes: Lanes, batch: &mut Vec<Packet>) {
        if self.end() == End::Up {
            batch.extend(self.arrived_management.drain(..));
            if lanes == Lanes::All {
                batch.extend((0..BATCH).map_while(|_| self.pop_data()));
            }
        }
    }

    fn pop_data(&mut self) -> Option<Packet> {
        self.arrived_data.pop_front().inspect(|_| self.credit_owed += 1)
    }
}

#[cfg(test)]
mod tests;
