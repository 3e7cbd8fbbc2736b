//! The headers that a MAD and any other packet share.

use clap::Args;
use qibemu_faults::values::{self, HexPKey, number};
use qibemu_faults::{Error, require};
use qibemu_mad::{Bth, Gid, Grh, Guid, Lid, Lrh, NextHeader, PKey, Packet, Vl};
use serde::{Deserialize, Serialize};

use crate::values::Wide;

/// The longest packet that an LRH can describe, less the ICRC.
pub(super) const MAX_BYTES: usize = 2046 * 4;

/// What the route headers say.
#[derive(Clone, Debug, Serialize, Deserialize, Args)]
#[command(next_help_heading = "Addresses")]
pub struct Addresses {
    /// Send it to the LID that this port has
    #[arg(long, value_name = "NODE[:PORT]")]
    pub to: Option<String>,
    /// Or to this LID
    #[arg(long, value_name = "LID", value_parser = values::lid)]
    pub dlid: Option<Lid>,
    /// The source LID [default: the sender's]
    #[arg(long, value_name = "LID", value_parser = values::lid)]
    pub slid: Option<Lid>,
    /// The service level [default: 0]
    #[arg(long, value_parser = number::<u8>)]
    pub sl: Option<u8>,
    /// The lane on the first cable [default: 15 for an SMP, else 0]
    #[arg(long, value_parser = number::<u8>)]
    pub vl: Option<u8>,
    /// In hex [default: 0xffff]
    #[arg(long, value_name = "KEY")]
    pub pkey: Option<HexPKey>,
    /// Add a GRH, with this destination
    #[arg(long, value_name = "GID")]
    pub dgid: Option<Wide>,
    /// The GRH's source [default: the sender's link-local GID]
    #[arg(long, value_name = "GID")]
    pub sgid: Option<Wide>,
}

/// What building a packet needs to know about the subnet as it is now.
#[derive(Clone, Copy, Debug, Default)]
pub struct SendContext {
    /// The sender's LID.
    pub lid: Lid,
    /// The sender's GUID.
    pub guid: Guid,
    /// The LID of the port that [`Addresses::to`] names.
    pub destination: Lid,
    /// The transaction ID of a MAD that the user gave none.
    pub transaction: u64,
}

impl Addresses {
    /// Puts the route headers before a BTH, and pads what follows it. A directed route needs no destination.
    pub(super) fn wrap(
        &self,
        context: SendContext,
        default_vl: Vl,
        is_directed: bool,
        bth: Bth,
        rest: &[u8],
    ) -> Result<Packet, Error> {
        const BTH_FOLLOWS: u8 = 0x1b;
        require(self.sl.max(self.vl).is_none_or(|it| it < 16), "an sl or a vl is from 0 to 15")?;
        require(self.sgid.is_none() || self.dgid.is_some(), "sgid needs dgid")?;
        let dlid = match (&self.to, self.dlid) {
            (Some(_), None) if !is_directed => context.destination,
            (None, Some(dlid)) => dlid,
            (None, None) if is_directed => Lid::PERMISSIVE,
            _ => return Err(Error("give one destination: to, dlid, or for an SMP a path".into())),
        };
        let slid = self.slid.unwrap_or(if is_directed { Lid::PERMISSIVE } else { context.lid });

        let padding = rest.len().wrapping_neg() % 4;
        let after_routing = Bth::SIZE + rest.len() + padding;
        let length = Lrh::SIZE + self.dgid.map_or(0, |_| Grh::SIZE) + after_routing;
        require(length <= MAX_BYTES, format!("a packet has at most {MAX_BYTES} bytes before its CRCs, not {length}"))?;
        let to_u16 = |number: usize| u16::try_from(number).expect("the length has been checked");
        let grh = self.dgid.map(|dgid| {
            let sgid = self.sgid.map_or(Gid::new(Gid::DEFAULT_PREFIX, context.guid), |sgid| Gid(sgid.0));
            let grh = Grh::default().with_ip_version(6).with_next_header(BTH_FOLLOWS).with_hop_limit(1);
            grh.with_payload_length(to_u16(after_routing + 4)).with_sgid(sgid).with_dgid(Gid(dgid.0))
        });
        let lrh = Lrh::default()
            .with_vl(self.vl.map_or(default_vl, Vl))
            .with_sl(self.sl.unwrap_or(0))
            .with_next_header(if grh.is_some() { NextHeader::GRH } else { NextHeader::BTH })
            .with_dlid(dlid)
            .with_packet_words(to_u16(length / 4 + 1))
            .with_slid(slid);
        let bth = bth.with_pkey(self.pkey.map_or(PKey::DEFAULT, |key| key.0));
        let bth = bth.with_pad_count(u8::try_from(padding).expect("it is below 4"));
        let grh = grh.as_ref().map_or(&[][..], |grh| grh.as_bytes());
        Ok(Packet::new([lrh.as_bytes(), grh, bth.as_bytes(), rest, &[0; 3][..padding]].concat()))
    }
}

/// Refuses a queue pair or a sequence number that does not fit its 24 bits.
pub(super) fn check_24_bits(key: &str, number: u32) -> Result<u32, Error> {
    require(number < 1 << 24, format!("{key} is from 0 to 0xffffff")).map(|()| number)
}
