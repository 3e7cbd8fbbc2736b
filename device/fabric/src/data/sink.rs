//! What comes out of the data path: results for its caller, and events for a capture or a trace.

use qibemu_agents::FabricDrop;
use qibemu_mad::link::{PhysicalState, PortState, Rate};
use qibemu_mad::smp::Notice;
use qibemu_mad::{Datagram, Packet};
use qibemu_topology::PortId;
use serde::{Deserialize, Serialize};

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
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ControlWork {
    pub(crate) port: PortId,
    pub(crate) task: Task,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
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

/// Where a packet is. Each unicast packet, and each last copy of a multicast, is `Arrived` or `Dropped` once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TapEvent {
    /// It starts from this port, and switches will copy it.
    Multicast(PortId),
    /// It goes onto this port's cable.
    Left(PortId),
    /// It comes off this port's cable.
    Entered(PortId),
    /// It has reached an external port, or the agents behind this one.
    Arrived(PortId),
    /// It got no further than this port.
    Dropped(PortId, FabricDrop),
}

/// Watches, on whichever thread does the work. It must neither wait nor call the fabric.
pub trait Tap: Send + Sync {
    fn packet(&self, event: TapEvent, packet: &Packet);
    /// The link of an internal port has come up or gone down.
    fn link(&self, port: PortId, physical: PhysicalState, state: PortState, rate: Option<Rate>);
}
