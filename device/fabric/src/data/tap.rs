//! Lets a capture or a trace watch the fabric.

use qibemu_agents::FabricDrop;
use qibemu_mad::Packet;
use qibemu_mad::link::{PhysicalState, PortState, Rate};
use qibemu_topology::PortId;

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
