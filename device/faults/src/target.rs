//! Where a fault acts.

use qibemu_mad::PortNumber;
use qibemu_topology::{NodeId, PortId};

/// The node or the port that a fault acts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// The node.
    pub node: NodeId,
    /// `None` for all its ports.
    pub port: Option<PortNumber>,
}

impl Target {
    /// Whether it includes this port.
    pub fn includes(self, port: PortId) -> bool {
        self.node == port.node && self.port.is_none_or(|number| number == port.number)
    }
}
