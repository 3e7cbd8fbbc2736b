//! What comes out of the data path.

use qibemu_agents::FabricDrop;
use qibemu_mad::smp::Notice;
use qibemu_mad::{Datagram, Packet};
use qibemu_topology::PortId;

/// Takes the results of carrying a packet. No lock of the fabric is held while it is called.
pub trait Sink {
    /// The packet has reached this external port.
    fn deliver(&mut self, port: PortId, packet: Packet);
    /// There is work for the control path. Give it to `Subnet::receive`, or else to `Fabric::refuse`.
    fn defer(&mut self, work: ControlWork);
    /// The packet was dropped at this port, which has counted it.
    fn dropped(&mut self, port: PortId, reason: FabricDrop, packet: &Packet);
}

/// Work that the data path leaves to the control path.
#[derive(Debug)]
pub struct ControlWork {
    pub(crate) port: PortId,
    pub(crate) task: Task,
}

#[derive(Debug)]
pub(crate) enum Task {
    /// A MAD has come in by the port.
    Mad(Box<Datagram>),
    /// The end port has seen a wrong key, and should tell its manager.
    Trap(Box<Notice>),
    /// A fault has held a packet back, which needs a timer.
    StartTimers,
    /// A packet for a queue pair that the node lacks. It may be the reply to one that a user sent.
    Unclaimed(Packet),
}
