//! Where the packets that the control path sends end up.

use std::collections::VecDeque;

use qibemu_agents::FabricDrop;
use qibemu_mad::Packet;
use qibemu_mad::link::Change;
use qibemu_topology::{NodeId, PortId};

use crate::data::{ControlWork, Sink};

/// What the subnet has for its caller.
#[derive(Debug)]
pub enum Output {
    /// A packet has reached this external port.
    Packet { port: PortId, packet: Packet },
    /// The link of this external port has changed. Tell the port, and then always call `Subnet::set_end`.
    Link { port: PortId, change: Change },
    /// A packet was dropped at this port, which has counted it.
    Dropped { port: PortId, reason: FabricDrop, packet: Packet },
    /// A line of the log of the manager on this node.
    Log { node: NodeId, level: log::Level, text: String },
}

#[derive(Default)]
pub(super) struct Queues {
    /// It stays short: nothing new is taken on until it is empty, and a response draws no further response.
    pub work: VecDeque<ControlWork>,
    pub outputs: VecDeque<Output>,
}

impl Sink for Queues {
    fn deliver(&mut self, port: PortId, packet: Packet) {
        self.outputs.push_back(Output::Packet { port, packet });
    }

    fn defer(&mut self, work: ControlWork) {
        self.work.push_back(work);
    }

    fn dropped(&mut self, port: PortId, reason: FabricDrop, packet: &Packet) {
        self.outputs.push_back(Output::Dropped { port, reason, packet: packet.clone() });
    }
}
