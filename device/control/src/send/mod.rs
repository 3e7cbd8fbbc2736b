//! `ctl send`: packets that the user describes, and that a stand-in or a switch sends.

mod fields;
mod headers;
mod mad;
mod transport;

use std::time::Duration;

use clap::Args;
use qibemu_faults::values::{Span, number};
use qibemu_faults::{Error, refuse_unknown_keys, require};
use qibemu_mad::{Class, Crcs, Datagram, Lrh, Method, Packet};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use self::fields::Assignment;
pub(crate) use self::fields::fields_of;
use self::headers::MAX_BYTES;
pub use self::headers::{Addresses, SendContext};
pub use self::mad::MadSpec;
pub use self::transport::TransportSpec;
use crate::values::Bytes;

/// The most copies that one request sends.
const MAX_COUNT: u32 = 1000;
/// The longest wait for a reply.
const MAX_WAIT: Span = Span(Duration::from_secs(60));

/// A packet to send.
#[derive(Clone, Debug, Serialize, Deserialize, Args)]
#[serde(remote = "Self")]
pub struct SendRequest {
    #[command(subcommand)]
    #[serde(flatten)]
    pub content: Content,
    /// A stand-in, a switch, or the port of a switch to leave by [default: where the subnet manager runs]
    #[arg(long, global = true, value_name = "NODE[:PORT]")]
    pub from: Option<String>,
    /// How long to wait for a reply [default: 2s for a MAD that asks for one, else 0]
    #[arg(long, global = true, value_name = "TIME")]
    pub wait: Option<Span>,
    /// Send it this many times, up to 1000
    #[arg(long, global = true, value_name = "N", value_parser = number::<u32>)]
    pub count: Option<u32>,
}

/// The ways to describe a packet.
#[derive(Clone, Debug, Serialize, Deserialize, clap::Subcommand)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum Content {
    /// A management datagram, by its fields
    Mad(Box<MadSpec>),
    /// An RC, UC or UD packet, by its fields
    Packet(Box<TransportSpec>),
    /// Any bytes at all
    Raw {
        /// From the LRH to the padded payload, in hex
        #[arg(value_name = "HEX")]
        hex: Bytes,
        /// The last six bytes are the ICRC and the VCRC, right or wrong
        #[arg(long)]
        #[serde(default, rename = "with-crcs")]
        with_crcs: bool,
    },
}

impl SendRequest {
    /// Its addresses, unless it is raw.
    pub fn addresses(&self) -> Option<&Addresses> {
        match &self.content {
            Content::Mad(spec) => Some(&spec.addresses),
            Content::Packet(spec) => Some(&spec.addresses),
            Content::Raw { .. } => None,
        }
    }

    /// Makes the packet. Whether that fails does not depend on the context.
    pub fn packet(&self, context: SendContext) -> Result<Packet, Error> {
        require(self.count.is_none_or(|it| (1..=MAX_COUNT).contains(&it)), format!("count is 1 to {MAX_COUNT}"))?;
        require(self.wait.is_none_or(|wait| wait <= MAX_WAIT), format!("wait is at most {MAX_WAIT}"))?;
        match &self.content {
            Content::Mad(spec) => spec.packet(context, None),
            Content::Packet(spec) => spec.packet(context),
            Content::Raw { hex: Bytes(bytes), with_crcs } => {
                let length = bytes.len().saturating_sub(if *with_crcs { Crcs::SIZE } else { 0 });
                let limits = format!("a packet has {} to {MAX_BYTES} bytes before its CRCs, not {length}", Lrh::SIZE);
                require((Lrh::SIZE..=MAX_BYTES).contains(&length), limits)?;
                Ok(Packet::from_wire(bytes).filter(|_| *with_crcs).unwrap_or_else(|| Packet::new(bytes.clone())))
            }
        }
    }

    /// How long to wait for a reply to its packet.
    pub fn reply_timeout(&self, packet: &Packet) -> Duration {
        let expects_reply = |Datagram { mad, .. }| {
            !mad.method().is_response() && (mad.method() != Method::SEND || mad.class() == Class::CONNECTION)
        };
        let default = Duration::from_secs(if Datagram::in_packet(packet).is_some_and(expects_reply) { 2 } else { 0 });
        self.wait.map_or(default, |wait| wait.0)
    }
}

impl Serialize for SendRequest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for SendRequest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let given = serde_json::Map::deserialize(deserializer)?;
        let request = Self::deserialize(&given).map_err(D::Error::custom)?;
        refuse_unknown_keys(&given, &serde_json::json!(request)).map_err(D::Error::custom)?;
        Ok(request)
    }
}
