//! What a fault does to a packet on a cable.

use std::time::Duration;

use qibemu_fabric::Effect;
use qibemu_mad::smp::Smp;
use qibemu_mad::{Bth, Class, Crcs, Datagram, Deth, Lid, Lrh, Mad, Opcode, PKey, Packet};
use serde::{Deserialize, Serialize};

use crate::names::StatusName;
use crate::values::{self, HexPKey, Span, number};
use crate::{Error, Hit, require};

/// How long a packet waits to be overtaken, by default. It is below RC's usual timeout.
const OVERTAKING_TIME: Duration = Duration::from_millis(10);
/// The last unicast LID, which the subnet manager gives out last.
const UNUSED_LID: Lid = Lid(0xbfff);
const UNUSED_PKEY: PKey = PKey(0xfbad);

/// What happens to a packet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, clap::Subcommand, strum::VariantNames)]
#[serde(tag = "kind", rename_all = "kebab-case", rename_all_fields = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum WireAction {
    /// Lose packets
    Drop {},
    /// Deliver packets twice
    Duplicate {},
    /// Hold packets back for a time
    Delay {
        /// Such as 20ms or 1.5s
        #[arg(long)]
        time: Span,
    },
    /// Hold a packet back until later ones have overtaken it
    Reorder {
        /// How many overtake it [default: 1]
        #[arg(long, value_name = "N", value_parser = number::<u32>)]
        by: Option<u32>,
        /// How long it waits for them at most [default: 10ms]
        #[arg(long)]
        time: Option<Span>,
    },
    /// Flip a bit, so that a CRC is wrong
    Corrupt {
        /// Which CRC [default: icrc]
        #[arg(long, value_enum, ignore_case = true)]
        crc: Option<Crc>,
    },
    /// Cut off the end of packets
    Truncate {
        /// How much to cut off. The LRH always stays [default: 4]
        #[arg(long, value_name = "N", value_parser = number::<u16>)]
        bytes: Option<u16>,
        /// Put the new length in the LRH, so that only the transport can tell
        #[arg(long)]
        #[serde(default)]
        fix_length: bool,
    },
    /// Change the P_Key
    WrongPkey {
        /// In hex [default: 0xfbad]
        #[arg(long, value_name = "KEY")]
        to: Option<HexPKey>,
    },
    /// Change the Q_Key of datagrams
    WrongQkey {
        /// In decimal, or in hex after 0x [default: the right one, with its lowest bit flipped]
        #[arg(long, value_name = "NUMBER", value_parser = number::<u32>)]
        to: Option<u32>,
    },
    /// Change the destination LID
    WrongLid {
        /// In decimal, or in hex after 0x [default: 0xbfff]
        #[arg(long, value_name = "LID", value_parser = values::lid)]
        to: Option<Lid>,
        /// Change the source LID instead
        #[arg(long)]
        #[serde(default)]
        source: bool,
    },
    /// Put an error status in MAD replies
    Fail {
        /// Such as busy, invalid-value or no-resources, or a number
        #[arg(long)]
        status: StatusName,
    },
    /// Change nothing, and only count hits
    Count {},
}

/// One of a packet's two CRCs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Crc {
    /// A bit after the BTH flips. Switches pass the packet on, and its receiver notices
    Icrc,
    /// A bit of the VCRC flips. The port at the far end of the cable notices
    Vcrc,
}

impl WireAction {
    pub(crate) fn check(&self) -> Result<(), Error> {
        match *self {
            Self::Reorder { by, .. } => require(by != Some(0), "by is 1 or more"),
            Self::Truncate { bytes, fix_length } => {
                require(bytes != Some(0), "bytes is 1 or more")?;
                require(!fix_length || bytes.is_none_or(|it| it % 4 == 0), "an LRH counts words: cut a multiple of 4")
            }
            _ => Ok(()),
        }
    }

    /// Whether the packet has what this action changes.
    pub(crate) fn applies_to(&self, packet: &Packet) -> bool {
        match self {
            Self::Truncate { .. } => packet.bytes().len() > Lrh::SIZE,
            Self::WrongPkey { .. } => packet.bth().is_some(),
            Self::WrongQkey { .. } => deth_offset(packet).is_some(),
            Self::WrongLid { .. } => packet.lrh().is_some(),
            Self::Fail { .. } => Datagram::in_packet(packet).is_some_and(|it| it.mad.method().is_response()),
            _ => true,
        }
    }

    /// What follows from a hit, beside any change to the packet's bytes.
    pub fn effect(&self) -> Effect {
        match *self {
            Self::Drop {} => Effect::Drop,
            Self::Duplicate {} => Effect::Duplicate,
            Self::Delay { time } => Effect::Hold { time: time.0, overtakers: None },
            Self::Reorder { by, time } => {
                Effect::Hold { time: time.map_or(OVERTAKING_TIME, |time| time.0), overtakers: Some(by.unwrap_or(1)) }
            }
            _ => Effect::Pass,
        }
    }

    /// Changes the bytes of a packet that it applies to.
    pub fn alter(&self, packet: &mut Packet, hit: Hit) {
        match *self {
            Self::Corrupt { crc } => corrupt(packet, crc.unwrap_or(Crc::Icrc), hit),
            Self::Truncate { bytes: cut, fix_length } => rewrite(packet, |old, bytes| {
                bytes.truncate(bytes.len().saturating_sub(cut.unwrap_or(4).into()).max(Lrh::SIZE));
                let words = u16::try_from(bytes.len() / 4 + 1).ok().filter(|_| fix_length)?;
                put(bytes, 0, old.lrh()?.with_packet_words(words).as_bytes())
            }),
            Self::WrongPkey { to } => rewrite(packet, |old, bytes| {
                put(bytes, old.bth_offset()?, old.bth()?.with_pkey(to.map_or(UNUSED_PKEY, |key| key.0)).as_bytes())
            }),
            Self::WrongQkey { to } => rewrite(packet, |old, bytes| {
                let offset = deth_offset(old)?;
                let deth = Deth::parse(&bytes[offset..])?;
                put(bytes, offset, deth.with_qkey(to.unwrap_or(deth.qkey() ^ 1)).as_bytes())
            }),
            Self::WrongLid { to, source } => rewrite(packet, |old, bytes| {
                let (lrh, lid) = (old.lrh()?, to.unwrap_or(UNUSED_LID));
                put(bytes, 0, if source { lrh.with_slid(lid) } else { lrh.with_dlid(lid) }.as_bytes())
            }),
            Self::Fail { status: StatusName(status) } => rewrite(packet, |old, bytes| {
                let mad = Datagram::in_packet(old)?.mad;
                let failed: Mad = match mad.class() {
                    Class::SUBNET_DIRECTED => Smp::from(mad).with_status(status).into(),
                    _ => mad.with_status(status),
                };
                put(bytes, old.payload_offset()?, failed.as_bytes())
            }),
            Self::Drop {} | Self::Duplicate {} | Self::Delay { .. } | Self::Reorder { .. } | Self::Count {} => {}
        }
    }
}

fn deth_offset(packet: &Packet) -> Option<usize> {
    packet.bth().filter(|bth| matches!(bth.opcode(), Opcode::UD_SEND_ONLY | Opcode::UD_SEND_ONLY_IMMEDIATE))?;
    packet.payload_offset().and(Some(packet.bth_offset()? + Bth::SIZE))
}

fn put(bytes: &mut [u8], offset: usize, header: &[u8]) -> Option<()> {
    bytes.get_mut(offset..offset + header.len()).map(|place| place.copy_from_slice(header))
}

/// Changes a packet as if its sender had made it so. A CRC that was wrong stays wrong, so that earlier damage still shows.
fn rewrite(packet: &mut Packet, change: impl FnOnce(&Packet, &mut Vec<u8>) -> Option<()>) {
    let mut bytes = packet.bytes().to_vec();
    change(packet, &mut bytes);
    let (icrc_is_valid, vcrc_is_valid) = (packet.icrc_is_valid(), packet.vcrc_is_valid());
    *packet = Packet::new(bytes);
    if !icrc_is_valid {
        flip(packet, packet.bytes().len() * 8, true);
    }
    if !vcrc_is_valid {
        flip(packet, (packet.bytes().len() + 4) * 8, false);
    }
}

fn corrupt(packet: &mut Packet, crc: Crc, hit: Hit) {
    let end = packet.bytes().len();
    let after_bth = packet.bth_offset().map_or(Lrh::SIZE, |offset| offset + Bth::SIZE);
    let bytes = match crc {
        Crc::Icrc if after_bth < end => after_bth..end,
        Crc::Icrc => end..end + 4,
        Crc::Vcrc => end + 4..end + Crcs::SIZE,
    };
    let renew_vcrc = crc == Crc::Icrc && packet.vcrc_is_valid();
    flip(packet, bytes.start * 8 + hit.below(bytes.len() * 8), renew_vcrc);
}

/// Flips one bit of a packet, its CRCs included.
fn flip(packet: &mut Packet, bit: usize, renew_vcrc: bool) {
    let mut wire = packet.to_wire();
    wire[bit / 8] ^= 1 << (bit % 8);
    *packet = Packet::from_wire(&wire).expect("it has its CRCs");
    if renew_vcrc {
        // Setting the lane computes the VCRC again.
        packet.set_vl(packet.lrh().unwrap_or_default().vl());
    }
}
