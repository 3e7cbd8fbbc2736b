//! The network, as an adapter or a remote cable sees it.

use std::sync::Arc;
use std::vec::Drain;

use qibemu_mad::{Packet, Time};
use qibemu_topology::{NodeId, PortId};

use crate::back_pressure::Credit;

/// What a [`Network`](crate::Network) does for its external ports. They call it with their own lock released.
pub trait Uplink {
    /// Takes the packets that a port has sent to where they go. Gives the last other node that got one.
    fn carry(&self, now: Time, from: PortId, credit: &Arc<Credit>, packets: Drain<'_, Packet>) -> Option<NodeId>;

    /// What the port shows to its cable may have changed.
    fn end_changed(&self, port: PortId);

    /// The port was too slow to take so many packets.
    fn discarded(&self, port: PortId, packets: u64);
}
