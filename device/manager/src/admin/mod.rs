//! The subnet administrator: it answers queries about the subnet, and keeps its multicast groups.

use std::time::Instant;

use qibemu_mad::{Datagram, Guid, Lid};

use crate::view::View;

/// The manager makes a new one each time that it becomes master, and calls it only while it is.
#[derive(Debug, Default)]
pub struct Administrator {}

impl Administrator {
    /// Takes a MAD of class SubnAdm.
    pub fn receive(&mut self, _now: Instant, _view: &View, _datagram: Datagram) {}

    /// The manager asks only when the switches have every multicast change that it has polled, so the answer to a
    /// join never overtakes the tables.
    pub fn poll_transmit(&mut self, _now: Instant) -> Option<Datagram> {
        None
    }

    pub fn advance(&mut self, _now: Instant, _view: &View) {}

    pub fn deadline(&self) -> Option<Instant> {
        None
    }

    /// Ports came or went, or their LIDs, P_Keys, MTUs or GUIDs changed, or the prefix did. It is called once for a
    /// batch of changes, and before any port of the batch is made Active or told to register again.
    pub fn subnet_changed(&mut self, _now: Instant, _view: &View) {}

    /// The end port with this GUID left the subnet or fell back to Init, so what it had registered is void.
    pub fn port_lost(&mut self, _port: Guid) {}

    /// A multicast LID whose members have changed since it was last returned.
    pub fn poll_changed_group(&mut self) -> Option<Lid> {
        None
    }

    /// The port GUID of each member, and whether it receives (a send-only member does not). Empty if the group is gone.
    pub fn members(&self, _group: Lid) -> Vec<(Guid, bool)> {
        Vec::new()
    }
}
