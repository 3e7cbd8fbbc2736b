//! Nodes and cables, and the files that describe them. Internal to qibemu, with no stable interface.

mod error;
mod generate;
mod lookup;
mod model;
mod rate;
mod reach;
mod read;
mod write;

pub use error::Error;
pub use model::{DEFAULT_GUID_BASE, FULL_RATE, Kind, MAX_LIDS, MAX_PORTS, Node, NodeId, Port, PortId, Topology};
pub use reach::Reach;
