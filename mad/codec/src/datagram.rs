//! A MAD with the addresses that carry it.

use serde::{Deserialize, Serialize};

use crate::{Bth, Deth, Grh, Lid, Lrh, Mad, NextHeader, Opcode, PKey, Packet, Qpn, Vl};

/// Why a packet for QP0 or QP1 is not a MAD (13.5.3).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum MalformedMad {
    /// It is raw, cut short, or of another opcode.
    #[error("it is not a UD Send Only packet")]
    NotDatagram,
    /// Its payload has this many bytes.
    #[error("its payload has {0} bytes, not 256")]
    Length(usize),
    /// Its class, lane and queue pair do not go together.
    #[error("subnet management, VL15 and QP0 go together, and it has only some of them")]
    WrongLane,
    /// It is for QP1, with this Q_Key.
    #[error("its Q_Key is {0:#x}, not that of QP1")]
    QKey(u32),
    /// It has this base version.
    #[error("its base version is {0}, not 1")]
    BaseVersion(u8),
}

/// A MAD in an unreliable datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Datagram {
    /// The destination.
    pub dlid: Lid,
    /// The source.
    pub slid: Lid,
    /// The service level.
    pub sl: u8,
    /// The partition.
    pub pkey: PKey,
    /// The destination queue pair.
    pub destination_qp: Qpn,
    /// The source queue pair.
    pub source_qp: Qpn,
    /// The global route header, if it has one. Its length field is set on sending.
    pub grh: Option<Grh>,
    /// What it carries.
    pub mad: Mad,
}

impl Datagram {
    /// The Q_Key of QP1.
    pub const GSI_QKEY: u32 = 0x8001_0000;

    /// A datagram in the default partition, between the queue pairs that the MAD's class uses.
    pub fn new(slid: Lid, dlid: Lid, mad: Mad) -> Self {
        let qp = if mad.class().is_subnet_management() { Qpn::SMI } else { Qpn::GSI };
        Self { dlid, slid, sl: 0, pkey: PKey::DEFAULT, destination_qp: qp, source_qp: qp, grh: None, mad }
    }

    /// Whether a packet is addressed to QP0 or QP1, and so ought to be a MAD.
    pub fn is_for_management(packet: &Packet) -> bool {
        packet.is_management() || packet.bth().is_some_and(|bth| bth.destination_qp() <= Qpn::GSI)
    }

    /// The MAD in a packet for QP0 or QP1, if it is well formed.
    pub fn in_packet(packet: &Packet) -> Option<Self> {
        Self::is_for_management(packet).then(|| Self::from_packet(packet).ok()).flatten()
    }

    /// Takes a packet apart. Its CRCs and its LRH's length are the link layer's to check.
    pub fn from_packet(packet: &Packet) -> Result<Self, MalformedMad> {
        let bth = packet.bth().filter(|bth| bth.opcode() == Opcode::UD_SEND_ONLY);
        let ((lrh, bth), offset) =
            packet.lrh().zip(bth).zip(packet.payload_offset()).ok_or(MalformedMad::NotDatagram)?;
        let (headers, payload) = packet.bytes().split_at(offset);
        let deth = Deth::parse(&headers[offset - Deth::SIZE..]).ok_or(MalformedMad::NotDatagram)?;
        let length = payload.len().saturating_sub(bth.pad_count().into());
        let mad = Mad::parse(payload).filter(|_| length == Mad::SIZE).ok_or(MalformedMad::Length(length))?;

        let is_smp = mad.class().is_subnet_management();
        if is_smp != packet.is_management() || is_smp != (bth.destination_qp() == Qpn::SMI) {
            return Err(MalformedMad::WrongLane);
        } else if bth.destination_qp() == Qpn::GSI && deth.qkey() != Self::GSI_QKEY {
            return Err(MalformedMad::QKey(deth.qkey()));
        } else if mad.base_version() != Mad::BASE_VERSION {
            return Err(MalformedMad::BaseVersion(mad.base_version()));
        }
        Ok(Self {
            dlid: lrh.dlid(),
            slid: lrh.slid(),
            sl: lrh.sl(),
            pkey: bth.pkey(),
            destination_qp: bth.destination_qp(),
            source_qp: deth.source_qp(),
            grh: packet.grh(),
            mad,
        })
    }

    /// The packet that carries it: on VL15 for an SMP, and otherwise on VL0.
    pub fn to_packet(&self) -> Packet {
        /// The BTH, the DETH, the MAD and the ICRC.
        const AFTER_ROUTING: u16 = 12 + 8 + 256 + 4;
        const LOCAL_WORDS: u16 = (8 + AFTER_ROUTING) / 4;
        const GLOBAL_WORDS: u16 = LOCAL_WORDS + 10;

        let is_smp = self.mad.class().is_subnet_management();
        let grh = self.grh.map(|grh| grh.with_payload_length(AFTER_ROUTING));
        let (next, words) =
            if grh.is_some() { (NextHeader::GRH, GLOBAL_WORDS) } else { (NextHeader::BTH, LOCAL_WORDS) };
        let lrh = Lrh::default().with_vl(if is_smp { Vl::MANAGEMENT } else { Vl(0) }).with_sl(self.sl);
        let lrh = lrh.with_next_header(next).with_dlid(self.dlid).with_packet_words(words).with_slid(self.slid);
        let bth = Bth::default()
            .with_opcode(Opcode::UD_SEND_ONLY)
            .with_pkey(self.pkey)
            .with_destination_qp(self.destination_qp);
        let deth = Deth::default().with_qkey(if is_smp { 0 } else { Self::GSI_QKEY }).with_source_qp(self.source_qp);
        let parts: [&[u8]; 5] = [
            lrh.as_bytes(),
            grh.as_ref().map_or(&[], |grh| grh.as_bytes()),
            bth.as_bytes(),
            deth.as_bytes(),
            self.mad.as_bytes(),
        ];
        Packet::new(parts.concat())
    }

    /// A datagram that takes `mad` back the way that this one came (13.5.4).
    #[must_use]
    pub fn reply(&self, mad: Mad) -> Self {
        Self {
            dlid: self.slid,
            slid: self.dlid,
            destination_qp: self.source_qp,
            source_qp: self.destination_qp,
            grh: self.grh.map(|grh| grh.with_sgid(grh.dgid()).with_dgid(grh.sgid()).with_hop_limit(u8::MAX)),
            mad,
            ..*self
        }
    }
}
