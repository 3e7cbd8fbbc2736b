//! The bytes on the socket: a preamble, and then frames. docs/reference/cables.md has the format.

use qibemu_mad::link::{Offer, Speeds, Widths};
use qibemu_mad::{Crcs, Guid, Packet};

const MAGIC: &[u8; 12] = b"qibemu cable";
const VERSION: u32 = 1;
/// No LRH can describe a longer packet.
pub(super) const MAX_PACKET_BYTES: usize = 8192;
const MAX_BODY_BYTES: usize = MAX_PACKET_BYTES + Crcs::SIZE;
/// The most that one [`Frame::Guids`] holds.
pub const GUIDS_PER_FRAME: usize = MAX_BODY_BYTES / size_of::<u64>();
/// How much of the peer's text is kept.
const MAX_TEXT_CHARS: usize = 400;

const HELLO: u8 = 1;
const GUIDS: u8 = 2;
const ACCEPT: u8 = 3;
const REFUSE: u8 = 4;
const OFFER: u8 = 5;
const DOWN: u8 = 6;
const CREDIT: u8 = 7;
const PACKET: u8 = 8;
const DAMAGED_PACKET: u8 = 9;
const HOPS: u8 = 10;

/// Why the far end cannot be understood.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("the far end is not a cable of qibemu: join a --cable-connect to a --cable-listen")]
    NotACable,
    #[error("the far end speaks version {0} of the protocol and we speak {VERSION}: run one release on both sides")]
    Version(u32),
    #[error("the far end broke the protocol with a frame of kind {kind} and {length} bytes")]
    BadFrame { kind: u8, length: usize },
    #[error("the far end broke the protocol with {0}")]
    Violation(&'static str),
}

/// Tells one run of a server from any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ServerId(pub u64);

/// What one server says to the other. Text that has been decoded is safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    /// Who speaks, and how many GUIDs follow.
    Hello {
        server: ServerId,
        guids: u32,
        port: String,
    },
    /// Some of those.
    Guids(Vec<Guid>),
    /// The sender agrees to the cable.
    Accept,
    /// It does not, for this reason.
    Refuse(String),
    /// The sender's port is ready to train.
    Offer(Offer),
    /// All that the sender has said of the link so far is void.
    Down,
    /// The sender has passed on so many data packets. With none, it is a heartbeat.
    Credit(u32),
    Packet(Packet),
    /// The next packet has crossed so many cables between servers before this one.
    Hops(u8),
}

/// What each side sends first.
pub fn preamble() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_be_bytes()].concat()
}

impl Frame {
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Hello { server, guids, port } => {
                put(out, HELLO, &[&server.0.to_be_bytes()[..], &guids.to_be_bytes(), port.as_bytes()].concat());
            }
            Self::Guids(guids) => {
                put(out, GUIDS, &guids.iter().flat_map(|guid| guid.0.to_be_bytes()).collect::<Vec<_>>());
            }
            Self::Accept => put(out, ACCEPT, &[]),
            Self::Refuse(reason) => put(out, REFUSE, reason.as_bytes()),
            Self::Offer(offer) => put(out, OFFER, &[offer.widths.0, offer.speeds.0]),
            Self::Down => put(out, DOWN, &[]),
            Self::Credit(packets) => put(out, CREDIT, &packets.to_be_bytes()),
            Self::Packet(packet) => encode_packet(packet, out),
            Self::Hops(hops) => put(out, HOPS, &[*hops]),
        }
    }

    fn decode(kind: u8, body: &[u8]) -> Option<Self> {
        Some(match (kind, body) {
            (HELLO, _) => {
                let (server, rest) = body.split_first_chunk()?;
                let (guids, port) = rest.split_first_chunk()?;
                let server = ServerId(u64::from_be_bytes(*server));
                Self::Hello { server, guids: u32::from_be_bytes(*guids), port: printable(port) }
            }
            (GUIDS, _) => match body.as_chunks() {
                (guids, []) => Self::Guids(guids.iter().map(|&guid| Guid(u64::from_be_bytes(guid))).collect()),
                _ => return None,
            },
            (ACCEPT, []) => Self::Accept,
            (REFUSE, _) => Self::Refuse(printable(body)),
            (OFFER, &[widths, speeds]) => Self::Offer(Offer { widths: Widths(widths), speeds: Speeds(speeds) }),
            (DOWN, []) => Self::Down,
            (CREDIT, _) => Self::Credit(u32::from_be_bytes(body.try_into().ok()?)),
            (PACKET, _) if body.len() <= MAX_PACKET_BYTES => Self::Packet(Packet::new(body.to_vec())),
            (HOPS, &[hops]) => Self::Hops(hops),
            (DAMAGED_PACKET, _) => Self::Packet(Packet::from_wire(body)?),
            _ => return None,
        })
    }
}

/// CRCs travel only if they are wrong, so a packet that was born with the right ones never has them worked out.
pub(super) fn encode_packet(packet: &Packet, out: &mut Vec<u8>) {
    if packet.icrc_is_valid() && packet.vcrc_is_valid() {
        put(out, PACKET, packet.bytes());
    } else {
        put(out, DAMAGED_PACKET, &packet.to_wire());
    }
}

fn put(out: &mut Vec<u8>, kind: u8, body: &[u8]) {
    let [.., high, middle, low] = body.len().to_be_bytes();
    out.extend([kind, high, middle, low]);
    out.extend(body);
}

/// Leaves nothing that could start a line or steer a terminal.
fn printable(text: &[u8]) -> String {
    let shown = |byte: u8| if byte == b' ' || byte.is_ascii_graphic() { char::from(byte) } else { '?' };
    text.iter().copied().take(MAX_TEXT_CHARS).map(shown).collect()
}

/// Cuts a stream into frames. If it is emptied after each `feed`, it keeps less than one frame.
#[derive(Default)]
pub struct Decoder {
    bytes: Vec<u8>,
    used: usize,
    past_preamble: bool,
}

impl Decoder {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.bytes.drain(..std::mem::take(&mut self.used));
        self.bytes.extend(bytes);
    }

    /// The next frame, if all of it has come.
    pub fn next_frame(&mut self) -> Result<Option<Frame>, ProtocolError> {
        if !self.past_preamble && !self.take_preamble()? {
            return Ok(None);
        }
        let Some((&[kind, high, middle, low], rest)) = self.bytes[self.used..].split_first_chunk() else {
            return Ok(None);
        };
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        let bad = ProtocolError::BadFrame { kind, length };
        if length > MAX_BODY_BYTES {
            return Err(bad);
        }
        let Some(body) = rest.get(..length) else { return Ok(None) };
        self.used += size_of::<u32>() + length;
        Frame::decode(kind, body).map(Some).ok_or(bad)
    }

    fn take_preamble(&mut self) -> Result<bool, ProtocolError> {
        if self.bytes.iter().zip(MAGIC).any(|(got, wanted)| got != wanted) {
            return Err(ProtocolError::NotACable);
        }
        let Some(version) = self.bytes.get(MAGIC.len()..).and_then(<[u8]>::first_chunk) else { return Ok(false) };
        match u32::from_be_bytes(*version) {
            VERSION => (self.used, self.past_preamble) = (preamble().len(), true),
            other => return Err(ProtocolError::Version(other)),
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: &[u8] = b"qibemu cable\0\0\0\x01";

    /// Feeds the bytes one at a time.
    fn decode(stream: &[u8]) -> Result<Vec<Frame>, ProtocolError> {
        let (mut decoder, mut frames) = (Decoder::default(), Vec::new());
        for byte in stream {
            decoder.feed(&[*byte]);
            frames.extend(decoder.next_frame()?);
        }
        Ok(frames)
    }

    #[test]
    fn each_frame_has_the_documented_bytes() {
        let damaged = b"\xf0\x02abcd\x01\x02\x03\x04\x05\x06";
        let cases: [(Frame, &[u8]); 10] = [
            (
                Frame::Hello { server: ServerId(7), guids: 258, port: "a:1".into() },
                b"\x01\0\0\x0f\0\0\0\0\0\0\0\x07\0\0\x01\x02a:1",
            ),
            (Frame::Guids(vec![Guid(0x0011_7500_0000_0010)]), b"\x02\0\0\x08\0\x11\x75\0\0\0\0\x10"),
            (Frame::Accept, b"\x03\0\0\0"),
            (Frame::Refuse("no".into()), b"\x04\0\0\x02no"),
            (Frame::Offer(Offer { widths: Widths::X4, speeds: Speeds::UP_TO_QDR }), b"\x05\0\0\x02\x02\x07"),
            (Frame::Hops(3), b"\x0a\0\0\x01\x03"),
            (Frame::Down, b"\x06\0\0\0"),
            (Frame::Credit(256), b"\x07\0\0\x04\0\0\x01\0"),
            (Frame::Packet(Packet::new(b"abcd".into())), b"\x08\0\0\x04abcd"),
            (Frame::Packet(Packet::from_wire(damaged).unwrap()), &[b"\x09\0\0\x0c", &damaged[..]].concat()),
        ];
        assert_eq!(preamble(), START);
        for (frame, bytes) in cases {
            let mut encoded = Vec::new();
            frame.encode(&mut encoded);
            assert_eq!(encoded, bytes);
            assert_eq!(decode(&[START, bytes].concat()), Ok(vec![frame]));
        }
    }

    #[test]
    fn either_crc_stays_wrong_and_right_ones_stay_behind() {
        let wire = Packet::new(vec![2; 40]).to_wire();
        for flipped in [None, Some(20), Some(40), Some(45)] {
            let mut wire = wire.clone();
            flipped.into_iter().for_each(|at| wire[at] ^= 1);
            let mut stream = preamble();
            encode_packet(&Packet::from_wire(&wire).unwrap(), &mut stream);
            assert_eq!(stream.len(), 16 + 4 + if flipped.is_some() { 46 } else { 40 });
            assert!(matches!(&decode(&stream).unwrap()[..], [Frame::Packet(packet)] if packet.to_wire() == wire));
        }
    }

    #[test]
    fn a_stranger_is_known_by_its_first_wrong_byte() {
        assert_eq!(decode(b"qiX"), Err(ProtocolError::NotACable));
        assert_eq!(decode(b"qibemu cable\0\0\0\x02"), Err(ProtocolError::Version(2)));
    }

    #[test]
    fn a_frame_of_the_wrong_kind_or_length_is_refused() {
        let too_long = decode(&[START, b"\x08\xff\xff\xff"].concat());
        assert_eq!(too_long, Err(ProtocolError::BadFrame { kind: 8, length: 0xff_ffff }));
        for (kind, length) in
            [(0, 0), (11, 4), (10, 4), (1, 11), (2, 9), (3, 1), (5, 3), (6, 1), (7, 3), (8, 8193), (9, 5)]
        {
            let mut stream = preamble();
            put(&mut stream, kind, &vec![0; length]);
            assert_eq!(decode(&stream), Err(ProtocolError::BadFrame { kind, length }));
        }
    }

    #[test]
    fn the_peers_text_is_one_short_plain_line() {
        assert_eq!(printable("a b\n\x1b[2J\u{202e}".as_bytes()), "a b??[2J???");
        assert_eq!(printable(&[b'x'; 8000]).len(), 400);
    }
}
