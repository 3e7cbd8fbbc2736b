//! The answer to `send`.

use std::collections::BTreeMap;

use qibemu_mad::smp::Smp;
use qibemu_mad::{Class, Datagram, Mad, Packet, Status};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::send::fields_of;
use crate::values::Bytes;

/// A hand-made packet has been sent.
#[derive(Serialize, Deserialize)]
pub struct Sent {
    /// The `NODE:PORT` that sent it.
    pub from: String,
    pub packet: PacketView,
    /// Whether the server waited for a reply.
    pub waited: bool,
    /// The first reply.
    pub reply: Option<PacketView>,
}

/// A packet, for people and for programs.
#[derive(Serialize, Deserialize)]
pub struct PacketView {
    /// A line that sums it up, and then every field.
    pub text: String,
    /// From the LRH to the padded payload.
    pub hex: Bytes,
    /// A MAD's status.
    pub status: Option<u16>,
    /// A MAD's attribute, or else the payload.
    pub data: Bytes,
    /// The fields of a MAD's attribute: numbers, or hex text for those of more than 32 bits.
    pub fields: BTreeMap<String, Value>,
}

impl PacketView {
    pub(crate) fn of(packet: &Packet) -> Self {
        let mad = Datagram::in_packet(packet).map(|datagram| datagram.mad);
        let payload = &packet.bytes()[packet.payload_offset().unwrap_or(packet.bytes().len())..];
        let data = mad.as_ref().map_or(payload, Mad::data);
        let fields = mad.iter().flat_map(fields_of).map(|field| {
            let value = field.get(data);
            let number = u32::try_from(value).ok().filter(|_| field.length <= 32);
            (field.name.to_owned(), number.map_or_else(|| format!("{value:#x}").into(), Value::from))
        });
        Self {
            text: format!("{packet:#}"),
            hex: Bytes(packet.bytes().to_vec()),
            status: mad.as_ref().map(|mad| Self::status_of(mad).0),
            data: Bytes(data.to_vec()),
            fields: fields.collect(),
        }
    }

    /// A MAD's status, without the direction bit of a directed route.
    pub(crate) fn status_of(mad: &Mad) -> Status {
        if mad.class() == Class::SUBNET_DIRECTED { Smp::from(*mad).status() } else { mad.status() }
    }
}
