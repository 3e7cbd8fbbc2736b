//! Nodes and cables, and the files that describe them. Internal to qibemu, with no stable interface.

mod generate;
mod hosts;
mod lookup;
mod model;
mod rate;
mod reach;
mod read;
mod write;

pub use model::{
    DEFAULT_GUID_BASE, Error, FULL_RATE, Kind, MAX_LIDS, MAX_PORTS, Node, NodeId, Port, PortId, Topology, USUAL_RATE,
};
pub use reach::Reach;
