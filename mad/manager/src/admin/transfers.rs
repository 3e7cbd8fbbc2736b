//! The sending side of RMPP, which carries tables (13.6.5).

use std::collections::VecDeque;
use std::time::Duration;

use qibemu_mad::rmpp::{Header, Kind, Reason};
use qibemu_mad::sa::{SaMad, status};
use qibemu_mad::{Datagram, Status, Time};
use serde::{Deserialize, Serialize};

use super::query::{reply, response};

const ACK_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_RETRIES: u8 = 4;
/// Linux's receiver gives up after this long too.
const MAX_DURATION: Duration = Duration::from_secs(40);

const MAX_TRANSFERS: usize = 256;
const MAX_TRANSFERS_TO_PORT: usize = 16;
const MAX_BYTES: usize = 32 << 20;

/// One table on its way. Segments count from 1.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Transfer {
    /// The addresses and headers of every segment.
    envelope: Datagram,
    table: Vec<u8>,
    acknowledged: usize,
    sent: usize,
    window_last: usize,
    retries: u8,
    /// Set while the window is used up.
    ack_due: Option<Time>,
    expires: Time,
}

impl Transfer {
    fn segments(&self) -> usize {
        self.table.len().div_ceil(SaMad::DATA_SIZE).max(1)
    }

    fn may_send(&self) -> bool {
        self.sent < self.window_last.min(self.segments())
    }

    fn answers(&self, request: &Datagram) -> bool {
        let Datagram { dlid, destination_qp, mad, .. } = &self.envelope;
        (*dlid, *destination_qp, mad.transaction()) == (request.slid, request.source_qp, request.mad.transaction())
    }

    fn packet(&self, header: Header, data: &[u8]) -> Datagram {
        let mut packet = self.envelope;
        packet.mad = SaMad::from(packet.mad).with_rmpp(header).with_data(data).into();
        packet
    }

    fn next_segment(&mut self, now: Time) -> Datagram {
        let rest = &self.table[self.sent * SaMad::DATA_SIZE..];
        self.sent += 1;
        let (first, last) = (self.sent == 1, self.sent == self.segments());
        let length = match (first, last) {
            (true, _) => self.table.len() + self.segments() * SaMad::HEADER_SIZE,
            (_, true) => rest.len() + SaMad::HEADER_SIZE,
            _ => 0,
        };
        if !self.may_send() {
            self.ack_due = Some(now + ACK_TIMEOUT);
        }
        let word = |value| u32::try_from(value).unwrap_or(u32::MAX);
        let header = Header::new(Kind::DATA).with_first(first).with_last(last).with_segment(word(self.sent));
        self.packet(header.with_payload_length(word(length)), rest)
    }

    fn acknowledge(&mut self, ack: Header) -> Result<(), Reason> {
        let (segment, window_last) = (ack.segment() as usize, ack.window_last() as usize);
        if window_last < segment {
            return Err(Reason::WINDOW_TOO_SMALL);
        } else if segment > self.window_last.min(self.segments()) {
            return Err(Reason::SEGMENT_TOO_BIG);
        } else if segment < self.acknowledged || window_last < self.window_last {
            // It was overtaken by a later one.
            return Ok(());
        }
        if segment > self.acknowledged {
            self.retries = 0;
        }
        (self.acknowledged, self.window_last, self.sent) = (segment, window_last, self.sent.max(segment));
        if self.may_send() {
            self.ack_due = None;
        }
        Ok(())
    }

    fn advance(&mut self, now: Time) -> Result<(), Reason> {
        if now >= self.expires {
            return Err(Reason::TOO_LONG);
        }
        if self.ack_due.take_if(|due| now >= *due).is_some() {
            if self.retries == MAX_RETRIES {
                return Err(Reason::TOO_MANY_RETRIES);
            }
            self.retries += 1;
            // With the window shut, its last segment goes again, to get the ACK that opens it.
            self.sent = self.acknowledged.min(self.window_last - 1);
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Transfers(VecDeque<Transfer>);

impl Transfers {
    /// Whether this request is already being answered, and so is a retry.
    pub fn is_answering(&self, request: &Datagram) -> bool {
        self.0.iter().any(|transfer| transfer.answers(request))
    }

    pub fn start(&mut self, now: Time, envelope: Datagram, mut table: Vec<u8>) -> Result<(), Status> {
        let to_port = self.0.iter().filter(|transfer| transfer.envelope.dlid == envelope.dlid).count();
        let bytes = table.len() + self.0.iter().map(|transfer| transfer.table.len()).sum::<usize>();
        if self.0.len() >= MAX_TRANSFERS || to_port >= MAX_TRANSFERS_TO_PORT || bytes > MAX_BYTES {
            return Err(status::NO_RESOURCES);
        }
        table.shrink_to_fit();
        self.0.push_back(Transfer {
            envelope,
            table,
            acknowledged: 0,
            sent: 0,
            window_last: 1,
            retries: 0,
            ack_due: None,
            expires: now + MAX_DURATION,
        });
        Ok(())
    }

    /// Takes an RMPP packet. Returns whether it is a whole request, which is yet to be served.
    pub fn receive(&mut self, packet: &Datagram, answers: &mut VecDeque<Datagram>) -> bool {
        let header = Header::of(&packet.mad);
        let index = self.0.iter().position(|transfer| transfer.answers(packet));
        let mut answer = |header| {
            answers.push_back(reply(packet, response(packet, Status::OK).with_rmpp(header).with_data(&[])));
        };
        let outcome = match header.kind() {
            Kind::STOP | Kind::ABORT => {
                index.and_then(|index| self.0.remove(index));
                return false;
            }
            _ if header.version() != Header::VERSION => Err(Reason::BAD_VERSION),
            Kind::DATA | Kind::ACK if header.reason() != Reason::NORMAL => Err(Reason::BAD_STATUS),
            Kind::ACK => index.map_or(Ok(()), |index| self.0[index].acknowledge(header)),
            Kind::DATA if header.first() != (header.segment() == 1) => Err(Reason::BAD_SEGMENT),
            Kind::DATA if header.first() && header.last() => {
                answer(Header::new(Kind::ACK).with_segment(1).with_window_last(1));
                return true;
            }
            // Every request that is served fits one MAD.
            Kind::DATA => {
                answer(Header::new(Kind::STOP).with_reason(Reason::RESOURCES_EXHAUSTED));
                return false;
            }
            _ => Err(Reason::BAD_KIND),
        };
        if let Err(reason) = outcome {
            answer(Header::new(Kind::ABORT).with_reason(reason));
        }
        if let Some(index) = index
            && (outcome.is_err() || self.0[index].acknowledged == self.0[index].segments())
        {
            self.0.remove(index);
        }
        false
    }

    /// The next segment. Transfers take turns.
    pub fn poll_transmit(&mut self, now: Time) -> Option<Datagram> {
        let index = self.0.iter().position(Transfer::may_send)?;
        let segment = self.0[index].next_segment(now);
        self.0.rotate_left(index + 1);
        Some(segment)
    }

    pub fn advance(&mut self, now: Time, answers: &mut VecDeque<Datagram>) {
        self.0.retain_mut(|transfer| {
            let Err(reason) = transfer.advance(now) else { return true };
            answers.push_back(transfer.packet(Header::new(Kind::ABORT).with_reason(reason), &[]));
            false
        });
    }

    pub fn deadline(&self) -> Option<Time> {
        self.0.iter().flat_map(|transfer| [transfer.ack_due, Some(transfer.expires)]).flatten().min()
    }
}

#[cfg(test)]
mod tests {
    use qibemu_mad::sa::{Components, NodeRecord};
    use qibemu_mad::{Lid, Method};

    use super::*;

    #[test]
    fn all_ports_together_have_at_most_256_tables_and_32_mib_under_way() {
        let mad = SaMad::request(Method::GET_TABLE, &NodeRecord::default(), Components(0)).into();
        for (tables, bytes) in [(256, 8), (4, 8 << 20)] {
            let mut transfers = Transfers::default();
            let mut start =
                |to, bytes| transfers.start(Time::ZERO, Datagram::new(Lid(1), Lid(to), mad), vec![0; bytes]);
            assert!((1..=tables).all(|to| start(to, bytes).is_ok()));
            assert_eq!(start(1000, 8), Err(Status(0x0100)));
        }
    }
}
