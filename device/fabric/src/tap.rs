//! Lets a capture or a trace watch the fabric.

use std::sync::Arc;

use qibemu_mad::Packet;
use qibemu_mad::link::{PhysicalState, PortState, Rate};
use qibemu_topology::PortId;
use qibemu_trace::FabricDrop;

use crate::Fabric;

/// Where a packet is. Each unicast packet, and each last copy of a multicast, is `Arrived` or `Dropped` once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sighting {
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
    /// If not, it is not told of every packet.
    fn wants_packets(&self) -> bool;
    /// A packet has moved.
    fn packet(&self, sighting: Sighting, packet: &Packet);
    /// The link of one of the fabric's own ports has risen or fallen.
    fn link(&self, port: PortId, physical: PhysicalState, state: PortState, rate: Option<Rate>);
}

impl Fabric {
    /// Attaches the fabric's only tap.
    ///
    /// # Panics
    /// If it has one.
    pub fn attach_tap(&self, tap: Arc<dyn Tap>) {
        assert!(self.tap.set(tap).is_ok());
    }

    pub(crate) fn is_tapped(&self) -> bool {
        self.tap.get().is_some_and(|tap| tap.wants_packets())
    }

    pub(crate) fn show(&self, sighting: Sighting, packet: &Packet) {
        if let Some(tap) = self.tap.get() {
            tap.packet(sighting, packet);
        }
    }
}
