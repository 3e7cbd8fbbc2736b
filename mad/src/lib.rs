//! InfiniBand on the wire: identifiers, link training, packet headers and their CRCs.
//!
//! Nothing here does I/O or reads a clock. Section numbers refer to volume 1 of the InfiniBand
//! Architecture Specification.

#![forbid(unsafe_code)]

#[macro_use]
mod wire;

mod crc;
mod headers;
mod ids;
pub mod link;
mod packet;
pub mod pma;

pub use crc::Crcs;
pub use headers::{Bth, Deth, Grh, Lrh, NextHeader, Opcode};
pub use ids::{Gid, Guid, Lid, PKey, ParseIdError, PortNumber, Qpn, Vl};
pub use packet::Packet;
