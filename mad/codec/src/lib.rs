//! InfiniBand on the wire: identifiers, link training, packet headers, CRCs and management datagrams.
//!
//! Nothing here does I/O or reads a clock. Section numbers refer to volume 1 of the InfiniBand
//! Architecture Specification.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

#[macro_use]
mod wire;

#[macro_use]
mod mad;

pub mod cm;
mod crc;
mod datagram;
mod headers;
mod ids;
pub mod link;
mod packet;
pub mod pma;
mod print;
pub mod rmpp;
pub mod sa;
pub mod smp;
mod text;
mod time;

pub use crc::Crcs;
pub use datagram::{Datagram, MalformedMad};
pub use headers::{Bth, Deth, Grh, Ieth, Lrh, NextHeader, Opcode, Reth};
pub use ids::{AttributeId, Gid, Guid, Lid, PKey, ParseIdError, PortNumber, Qpn, Vl};
pub use mad::{Attribute, Class, Mad, Method, Status};
pub use packet::{Packet, PacketBuffer};
pub use text::{is_plain, parse_hex, parse_number, split_port};
pub use time::Time;
pub use wire::Field;
