//! A packet on its way across a link.

use std::ops::{Deref, DerefMut};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Bth, Crcs, Grh, Ieth, Lrh, NextHeader, Opcode, Reth, Vl, crc};

/// A packet: any bytes at all, from the LRH to the padded payload, and two CRCs.
///
/// The CRCs of an undamaged packet are worked out only when someone asks for them.
#[derive(Clone, Eq)]
pub struct Packet(Box<Parts>);

/// Boxed, because a packet is moved many times, and a pointer is cheap to move.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Parts {
    buffer: Vec<u8>,
    /// What comes before this in `buffer` means nothing.
    start: usize,
    /// The CRCs as they came off the wire, which may be wrong.
    received: Option<Crcs>,
    hops: u8,
}

/// Bytes that become a [`Packet`] with no copy. One that was a packet before needs no allocation either.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PacketBuffer(Box<Parts>);

impl PacketBuffer {
    /// A packet with the right CRCs for the bytes from `start` on.
    #[inline]
    pub fn into_packet(self, start: usize) -> Packet {
        let Self(mut parts) = self;
        (parts.start, parts.received, parts.hops) = (start.min(parts.buffer.len()), None, 0);
        Packet(parts)
    }
}

impl Deref for PacketBuffer {
    type Target = Vec<u8>;

    #[inline]
    fn deref(&self) -> &Vec<u8> {
        &self.0.buffer
    }
}

impl DerefMut for PacketBuffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.0.buffer
    }
}

/// Without what comes before its start, which may depend on where it lies in memory.
impl Serialize for Packet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.bytes(), self.0.received, self.0.hops).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Packet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (buffer, received, hops) = Deserialize::deserialize(deserializer)?;
        Ok(Self(Box::new(Parts { buffer, start: 0, received, hops })))
    }
}

/// The count of hops is no part of a packet.
impl PartialEq for Packet {
    fn eq(&self, other: &Self) -> bool {
        (self.bytes(), self.0.received) == (other.bytes(), other.0.received)
    }
}

impl Packet {
    /// A packet with the right CRCs for these bytes.
    pub fn new(bytes: Vec<u8>) -> Self {
        Self(Box::new(Parts { buffer: bytes, ..Parts::default() }))
    }

    /// Takes a packet as the wire carries it, CRCs included. `None` if it has no room for them.
    pub fn from_wire(wire: &[u8]) -> Option<Self> {
        let (rest, vcrc) = wire.split_last_chunk()?;
        let (bytes, icrc) = rest.split_last_chunk()?;
        let crcs = Crcs { icrc: u32::from_le_bytes(*icrc), vcrc: u16::from_le_bytes(*vcrc) };
        Some(Self(Box::new(Parts { buffer: bytes.to_vec(), received: Some(crcs), ..Parts::default() })))
    }

    /// The packet as the wire carries it, CRCs included.
    pub fn to_wire(&self) -> Vec<u8> {
        let Crcs { icrc, vcrc } = self.crcs();
        [self.bytes(), &icrc.to_le_bytes(), &vcrc.to_le_bytes()].concat()
    }

    /// A hop count, from 0, with which a caller can end forwarding loops. It is not on the wire.
    pub fn hops(&self) -> u8 {
        self.0.hops
    }

    /// Sets [`Self::hops`].
    pub fn set_hops(&mut self, hops: u8) {
        self.0.hops = hops;
    }

    /// The bytes from the LRH to the padded payload.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.0.buffer[self.0.start..]
    }

    /// Gives up its buffer, to be used again.
    #[inline]
    pub fn into_buffer(self) -> PacketBuffer {
        PacketBuffer(self.0)
    }

    /// The 4-byte words from the LRH to the ICRC inclusive: what the LRH should say, and what ports count.
    #[inline]
    pub fn words(&self) -> usize {
        self.bytes().len().div_ceil(4) + 1
    }

    /// The CRCs that it carries.
    pub fn crcs(&self) -> Crcs {
        self.0.received.unwrap_or_else(|| Crcs::of(self.bytes()))
    }

    /// Whether its invariant CRC fits its bytes.
    #[inline]
    pub fn icrc_is_valid(&self) -> bool {
        self.0.received.is_none_or(|crcs| crcs.icrc == crc::icrc(self.bytes()))
    }

    /// Whether its variant CRC fits its bytes and its invariant CRC.
    #[inline]
    pub fn vcrc_is_valid(&self) -> bool {
        self.0.received.is_none_or(|crcs| crcs.vcrc == crc::vcrc(self.bytes(), crcs.icrc))
    }

    /// Its local route header, if it is that long.
    #[inline]
    pub fn lrh(&self) -> Option<Lrh> {
        Lrh::parse(self.bytes())
    }

    /// Whether it travels on VL15, and so never waits for credit.
    #[inline]
    pub fn is_management(&self) -> bool {
        self.lrh().is_some_and(|lrh| lrh.vl() == Vl::MANAGEMENT)
    }

    /// Whether its DLID is a multicast LID.
    #[inline]
    pub fn is_multicast(&self) -> bool {
        self.lrh().is_some_and(|lrh| lrh.dlid().is_multicast())
    }

    /// Moves it to another lane, as a switch does: its variant CRC is made anew, and its invariant CRC stays.
    pub fn set_vl(&mut self, vl: Vl) {
        if let Some(lrh) = self.lrh() {
            self.0.buffer[self.0.start..][..Lrh::SIZE].copy_from_slice(lrh.with_vl(vl).as_bytes());
        }
        if let Some(crcs) = &mut self.0.received {
            crcs.vcrc = crc::vcrc(&self.0.buffer[self.0.start..], crcs.icrc);
        }
    }

    /// Its global route header, if it has a whole one.
    #[inline]
    pub fn grh(&self) -> Option<Grh> {
        self.lrh().filter(|lrh| lrh.next_header() == NextHeader::GRH)?;
        Grh::parse(&self.bytes()[Lrh::SIZE..])
    }

    /// Its base transport header, if it has a whole one.
    #[inline]
    pub fn bth(&self) -> Option<Bth> {
        Bth::parse(self.bytes().get(self.bth_offset()?..)?)
    }

    /// Its RETH, if it starts an RDMA Write or asks for a Read.
    pub fn reth(&self) -> Option<Reth> {
        match self.bth()?.opcode() {
            Opcode::RC_WRITE_FIRST | Opcode::RC_WRITE_ONLY | Opcode::RC_WRITE_ONLY_IMMEDIATE => {}
            Opcode::UC_WRITE_FIRST | Opcode::UC_WRITE_ONLY | Opcode::UC_WRITE_ONLY_IMMEDIATE => {}
            Opcode::RC_READ_REQUEST => {}
            _ => return None,
        }
        Reth::parse(self.after_bth()?)
    }

    /// Its IETH, if it ends a Send with Invalidate.
    pub fn ieth(&self) -> Option<Ieth> {
        let invalidates =
            matches!(self.bth()?.opcode(), Opcode::RC_SEND_LAST_INVALIDATE | Opcode::RC_SEND_ONLY_INVALIDATE);
        Ieth::parse(self.after_bth().filter(|_| invalidates)?)
    }

    /// The R_Key of its RETH or its IETH.
    pub fn rkey(&self) -> Option<u32> {
        self.reth().map(|reth| reth.rkey()).or_else(|| Some(self.ieth()?.rkey()))
    }

    fn after_bth(&self) -> Option<&[u8]> {
        self.bytes().get(self.bth_offset()? + Bth::SIZE..)
    }

    /// Where its BTH starts. `None` for a raw packet, which has none.
    #[inline]
    pub fn bth_offset(&self) -> Option<usize> {
        match self.lrh()?.next_header() {
            NextHeader::BTH => Some(Lrh::SIZE),
            NextHeader::GRH => Some(Lrh::SIZE + Grh::SIZE),
            _ => None,
        }
    }

    /// Where its payload starts, if it holds all the headers that its opcode calls for.
    #[inline]
    pub fn payload_offset(&self) -> Option<usize> {
        let offset = self.bth_offset()? + Bth::SIZE + self.bth()?.opcode().extended_header_bytes();
        (offset <= self.bytes().len()).then_some(offset)
    }
}
