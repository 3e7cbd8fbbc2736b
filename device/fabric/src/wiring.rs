//! Which port is at the other end of which.

use qibemu_mad::PortNumber;

/// A node's place in the list of all nodes, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeId(pub usize);

/// One port of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortId {
    /// The node.
    pub node: NodeId,
    /// The port on it.
    pub number: PortNumber,
}

/// The cables of a fabric.
#[derive(Clone, Debug)]
pub struct Wiring {
    nodes: usize,
}

impl Wiring {
    /// Cables like nodes back to back in pairs, in order, each port to the port of the same number.
    pub fn in_pairs(nodes: usize) -> Self {
        Self { nodes }
    }

    /// The port at the far end of this one's cable, if it has a cable.
    pub fn peer(&self, port: PortId) -> Option<PortId> {
        let node = port.node.0 ^ 1;
        (node < self.nodes).then_some(PortId { node: NodeId(node), ..port })
    }
}
