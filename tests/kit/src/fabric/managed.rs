//! A subnet that the built-in manager has set up, and how to ask its administrator.
//!
//! ```text
//!  a (LID 1) --1 left     8--8 right    1-- c (LID 3), at 4X DDR
//!  b (LID 2) --2 (LID 10)      (LID 11) 2-- idle (LID 4), a stand-in
//! ```

use std::time::Duration;

use qibemu_mad::rmpp::{Header, Kind};
use qibemu_mad::sa::{Components, SaMad};
use qibemu_mad::{Attribute, Datagram, Gid, Method, PKey};
use qibemu_manager::Request;

use super::rig::Rig;

pub const TOPOLOGY: &str = r#"
version = 1
adapters = [
  { name = "a", guid = 0xa0, lid = 1 },
  { name = "b", guid = 0xb0, lid = 2 },
  { name = "c", guid = 0xc0, lid = 3 },
  { name = "idle", guid = 0xd0, lid = 4, description = "an idle host" },
]
switches = [{ name = "left", ports = 8, guid = 0x1000, lid = 10 }, { name = "right", ports = 8, guid = 0x1100, lid = 11 }]
cables = [
  { from = "a", to = "left:1" },
  { from = "b", to = "left:2" },
  { from = "c", to = "right:1", speed = "DDR" },
  { from = "idle", to = "right:2" },
  { from = "left:8", to = "right:8" },
]
"#;

/// Long enough for the manager to follow any change.
pub const A_WHILE: Duration = Duration::from_secs(5);

pub fn managed() -> Rig {
    managed_from(TOPOLOGY)
}

pub fn managed_from(topology: &str) -> Rig {
    let mut rig = Rig::new(topology, &["a", "b", "c"], &["left:0"]);
    rig.wait(A_WHILE);
    rig
}

/// A request with the component mask in the specification's numbers.
pub fn request<A: Attribute>(method: Method, template: &A, mask: u64) -> SaMad {
    SaMad::request(method, template, Components(mask))
}

/// The ACK of a segment of the table that `segment` belongs to.
pub fn ack(segment: &SaMad, number: u32, window_last: u32) -> SaMad {
    let header = Header::new(Kind::ACK).with_segment(number).with_window_last(window_last);
    segment.with_method(Method::GET_TABLE).with_rmpp(header).with_data(&[])
}

impl Rig {
    pub fn gid(&self, name: &str) -> Gid {
        Gid::new(0xfe80 << 48, self.guid(name))
    }

    pub fn reregistrations(&self, name: &str) -> usize {
        self.guest_agents[&self.port(name)].reregistrations
    }

    #[track_caller]
    pub fn apply(&mut self, request: Request) {
        let (port, now) = (self.subnet.managers().next().unwrap().0, self.now);
        let ticket = self.subnet.manager_mut(port).unwrap().request(now, request).unwrap();
        self.wait(A_WHILE);
        assert_eq!(self.subnet.manager_mut(port).unwrap().outcome(ticket), Some(Ok(())));
    }

    pub fn partition(&mut self, name: &str, keys: &[u16]) {
        self.apply(Request::SetPKeys { port: self.guid(name), keys: keys.iter().copied().map(PKey).collect() });
    }

    /// Sends a MAD as it is, and takes all that the administrator has sent to that port.
    pub fn tell(&mut self, from: &str, mad: SaMad) -> Vec<SaMad> {
        let info = self.guest_agents[&self.port(from)].port_info();
        let mut datagram = Datagram::new(info.lid(), info.sm_lid(), mad.into());
        datagram.pkey = PKey(0x7fff);
        self.send(from, datagram.to_packet());
        self.heard(from)
    }

    pub fn heard(&mut self, at: &str) -> Vec<SaMad> {
        self.take_mads(at, |datagram| datagram.mad.class().0 == 3).iter().map(|datagram| datagram.mad.into()).collect()
    }

    /// The only answer to a request, which may be the first segment of a table, or its status.
    #[track_caller]
    pub fn begin(&mut self, from: &str, request: SaMad) -> Result<SaMad, u16> {
        let request = request.with_transaction(self.new_transaction());
        let answers = self.tell(from, request);
        let [answer] = answers[..] else { panic!("the answers were {answers:?}") };
        assert_eq!((answer.transaction(), answer.method()), (request.transaction(), request.method().response()));
        if answer.status().0 == 0 { Ok(answer) } else { Err(answer.status().0) }
    }

    #[track_caller]
    pub fn record<A: Attribute>(&mut self, from: &str, method: Method, template: &A, mask: u64) -> Result<A, u16> {
        self.begin(from, request(method, template, mask)).map(|answer| answer.attribute())
    }

    #[track_caller]
    pub fn table<A: Attribute>(&mut self, from: &str, template: &A, mask: u64) -> Result<Vec<A>, u16> {
        self.receive_table(from, request(Method::GET_TABLE, template, mask))
    }

    /// Receives a table as Linux does: a window of 64 segments, with the length taken from the last.
    #[track_caller]
    pub fn receive_table<A: Attribute>(&mut self, from: &str, request: SaMad) -> Result<Vec<A>, u16> {
        let first = self.begin(from, request)?;
        let mut segments = vec![first];
        loop {
            let newest = segments.last().unwrap().rmpp();
            let more = self.tell(from, ack(&first, newest.segment(), newest.segment() + 64));
            assert_eq!(more.is_empty(), newest.last());
            if newest.last() {
                break;
            }
            segments.extend(more);
        }
        assert!(segments.iter().zip(1..).all(|(segment, number)| segment.rmpp().segment() == number));
        let unused = 220 - segments.last().unwrap().rmpp().payload_length() as usize;
        assert_eq!(first.rmpp().payload_length() as usize, 220 * segments.len() - unused);
        let bytes: Vec<u8> = segments.iter().flat_map(SaMad::data).copied().collect();
        Ok(bytes[..bytes.len() - unused].chunks(usize::from(first.record_words().max(1)) * 8).map(A::read).collect())
    }
}
