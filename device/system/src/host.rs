//! What a system needs from its owner, beside a scheduler.

use std::fmt::Display;

use log::Level;
use qibemu_chip::Host;
use qibemu_fabric::Tap;
use qibemu_faults::Target;
use qibemu_mad::Packet;
use qibemu_topology::{NodeId, PortId};
use qibemu_trace::FabricDrop;
use qibemu_trace::format::What;

/// Which way a packet passes an adapter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Direction {
    #[default]
    Out,
    In,
}

/// The computer that an adapter is plugged into. It lives under the adapter's lock.
///
/// The methods serve a host that handles traffic in rounds, which is faster. Any other host can do without them.
pub trait AdapterHost: Host + Send {
    /// Whether the host will soon end a round. Until then the adapter's timers, doorbells and interrupts wait.
    fn is_polling(&self) -> bool {
        false
    }

    fn count_packet(&mut self, _direction: Direction) {}

    /// Takes note of the node that got the last packet of a batch.
    fn note_receiver(&mut self, _node: NodeId) {}

    /// Delivers the interrupts that the host has held back. The chip has nothing more to write for now.
    fn flush_interrupts(&mut self) {}
}

/// Watches what happens outside the chips, which report to their hosts. It must neither wait nor call the system.
pub trait Observer: Tap {
    /// A packet has ended at this port of the fabric.
    fn dropped(&self, port: PortId, reason: FabricDrop, packet: &Packet);

    /// A built-in manager has something to say.
    fn manager_note(&self, node: NodeId, level: Level, text: &dyn Display);

    /// The fault with this number has hit a chip.
    fn chip_fault(&self, node: NodeId, fault: u64);

    /// A user changes something, here or else everywhere. Its effects come after this call.
    fn change(&self, _place: Option<Target>, _what: What) {}
}
