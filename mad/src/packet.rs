//! A packet on its way across a link.

use crate::{Bth, Crcs, Grh, Lrh, NextHeader, Vl, crc};

/// A packet: any bytes at all, from the LRH to the padded payload, and two CRCs.
///
/// The CRCs of an undamaged packet are worked out only when someone asks for them.
#[derive(Clone, Eq)]
pub struct Packet {
    buffer: Vec<u8>,
    /// What comes before this in `buffer` means nothing.
    start: usize,
    /// The CRCs as they came off the wire, which may be wrong.
    received: Option<Crcs>,
    hops: u8,
}

/// The count of hops is no part of a packet.
impl PartialEq for Packet {
    fn eq(&self, other: &Self) -> bool {
        (self.bytes(), self.received) == (other.bytes(), other.received)
    }
}

impl Packet {
    /// A packet with the right CRCs for these bytes.
    pub fn new(bytes: Vec<u8>) -> Self {
        Self::from_buffer(bytes, 0)
    }

    /// The same for the bytes of `buffer` from `start` on, which stay where they are.
    #[inline]
    pub fn from_buffer(buffer: Vec<u8>, start: usize) -> Self {
        Self { start: start.min(buffer.len()), buffer, received: None, hops: 0 }
    }

    /// Takes a packet as the wire carries it, CRCs included. `None` if it has no room for them.
    pub fn from_wire(wire: &[u8]) -> Option<Self> {
        let (rest, vcrc) = wire.split_last_chunk()?;
        let (bytes, icrc) = rest.split_last_chunk()?;
        let crcs = Crcs { icrc: u32::from_le_bytes(*icrc), vcrc: u16::from_le_bytes(*vcrc) };
        Some(Self { received: Some(crcs), ..Self::new(bytes.to_vec()) })
    }

    /// The packet as the wire carries it, CRCs included.
    pub fn to_wire(&self) -> Vec<u8> {
        let Crcs { icrc, vcrc } = self.crcs();
        [self.bytes(), &icrc.to_le_bytes(), &vcrc.to_le_bytes()].concat()
    }

    /// A count that travels beside it, from 0, for a carrier that must end loops. An LRH has no such field.
    pub fn hops(&self) -> u8 {
        self.hops
    }

    /// Sets [`Self::hops`].
    pub fn set_hops(&mut self, hops: u8) {
        self.hops = hops;
    }

    /// The bytes from the LRH to the padded payload.
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    /// Gives up its buffer, to be used again.
    pub fn into_buffer(self) -> Vec<u8> {
        self.buffer
    }

    /// The 4-byte words from the LRH to the ICRC inclusive: what the LRH should say, and what ports count.
    pub fn words(&self) -> usize {
        self.bytes().len().div_ceil(4) + 1
    }

    /// The CRCs that it carries.
    pub fn crcs(&self) -> Crcs {
        self.received.unwrap_or_else(|| Crcs::of(self.bytes()))
    }

    /// Whether its invariant CRC fits its bytes.
    pub fn icrc_is_valid(&self) -> bool {
        self.received.is_none_or(|crcs| crcs.icrc == crc::icrc(self.bytes()))
    }

    /// Whether its variant CRC fits its bytes and its invariant CRC.
    pub fn vcrc_is_valid(&self) -> bool {
        self.received.is_none_or(|crcs| crcs.vcrc == crc::vcrc(self.bytes(), crcs.icrc))
    }

    /// Its local route header, if it is that long.
    pub fn lrh(&self) -> Option<Lrh> {
        Lrh::parse(self.bytes())
    }

    /// Whether it travels on VL15, and so never waits for credit.
    pub fn is_management(&self) -> bool {
        self.lrh().is_some_and(|lrh| lrh.vl() == Vl::MANAGEMENT)
    }

    /// Moves it to another lane, as a switch does: its variant CRC is made anew, and its invariant CRC stays.
    pub fn set_vl(&mut self, vl: Vl) {
        if let Some(lrh) = self.lrh() {
            self.buffer[self.start..][..Lrh::SIZE].copy_from_slice(lrh.with_vl(vl).as_bytes());
        }
        if let Some(crcs) = &mut self.received {
            crcs.vcrc = crc::vcrc(&self.buffer[self.start..], crcs.icrc);
        }
    }

    /// Its global route header, if it has a whole one.
    pub fn grh(&self) -> Option<Grh> {
        self.lrh().filter(|lrh| lrh.next_header() == NextHeader::GRH)?;
        Grh::parse(&self.bytes()[Lrh::SIZE..])
    }

    /// Its base transport header, if it has a whole one.
    pub fn bth(&self) -> Option<Bth> {
        Bth::parse(self.bytes().get(self.bth_offset()?..)?)
    }

    /// Where its BTH starts. `None` for a raw packet, which has none.
    pub fn bth_offset(&self) -> Option<usize> {
        match self.lrh()?.next_header() {
            NextHeader::BTH => Some(Lrh::SIZE),
            NextHeader::GRH => Some(Lrh::SIZE + Grh::SIZE),
            _ => None,
        }
    }

    /// Where its payload starts, if it holds all the headers that its opcode calls for.
    pub fn payload_offset(&self) -> Option<usize> {
        let offset = self.bth_offset()? + Bth::SIZE + self.bth()?.opcode().extended_header_bytes();
        (offset <= self.bytes().len()).then_some(offset)
    }
}
