//! The trace format: one JSON object on a line, for each event.
//!
//! The JSON is a stable interface, set out in `docs/reference/tracing.md`. Within a version, kinds, fields and the
//! words that a field may hold are only ever added.

mod convert;
mod filter;
mod hex;
pub mod i2c;
mod read;
mod record;
mod text;

pub use filter::{Filter, FilterError, Kinds, NodePort, Registers};
pub use hex::{Bytes, Hex};
pub use read::{Line, ReadError, Reader};
pub use record::{Access, Adapter, FORMAT, Fields, Kind, MadFacts, PacketFacts, Record, Start, VERSION, What, Word};
pub use text::{printable, printable_lines};
