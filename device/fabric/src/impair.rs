//! Faults of cables, and of the ports of switches and stand-ins.

use qibemu_mad::Time;
use qibemu_mad::link::{End, Offer, Speeds, Widths};
use qibemu_topology::PortId;

use crate::Subnet;
use crate::tally::Counter;

/// The limit of a cable that carries no signal.
pub const NO_SIGNAL: Offer = Offer { widths: Widths(0), speeds: Speeds(0) };

/// An error counter of PortCounters (16.1.3.5).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ErrorCounter {
    /// Its name, as `perfquery` prints it.
    pub name: &'static str,
    counter: Counter,
}

impl ErrorCounter {
    /// Damaged symbols on the lanes.
    pub const SYMBOL_ERRORS: Self = Self::new("SymbolErrorCounter", Counter::SymbolErrors);
    /// The times that the link retrained without falling.
    pub const RECOVERIES: Self = Self::new("LinkErrorRecoveryCounter", Counter::Recoveries);

    /// All of them, in the attribute's order.
    pub const ALL: [Self; 14] = [
        Self::SYMBOL_ERRORS,
        Self::RECOVERIES,
        Self::new("LinkDownedCounter", Counter::LinkDowned),
        Self::new("PortRcvErrors", Counter::ReceiveErrors),
        Self::new("PortRcvRemotePhysicalErrors", Counter::RemotePhysicalErrors),
        Self::new("PortRcvSwitchRelayErrors", Counter::RelayErrors),
        Self::new("PortXmitDiscards", Counter::TransmitDiscards),
        Self::new("PortXmitConstraintErrors", Counter::TransmitConstraintErrors),
        Self::new("PortRcvConstraintErrors", Counter::ReceiveConstraintErrors),
        Self::new("LocalLinkIntegrityErrors", Counter::IntegrityErrors),
        Self::new("ExcessiveBufferOverrunErrors", Counter::BufferOverruns),
        Self::new("QP1Dropped", Counter::Qp1Dropped),
        Self::new("VL15Dropped", Counter::Vl15Dropped),
        Self::new("PortXmitWait", Counter::TransmitWait),
    ];

    const fn new(name: &'static str, counter: Counter) -> Self {
        Self { name, counter }
    }
}

impl Subnet {
    /// Limits what the cable at this port can train to, or lifts the limit. A change makes the link fall and retrain.
    pub fn limit_cable(&mut self, now: Time, port: PortId, limit: Option<Offer>) {
        self.now = now;
        if self.cable_limit(port) == limit {
            return;
        }
        for limit in [Some(NO_SIGNAL), limit] {
            for end in self.fabric.topology.port(port).peer.into_iter().chain([port]) {
                match limit {
                    Some(limit) => self.limits.insert(end, limit),
                    None => self.limits.remove(&end),
                };
            }
            self.train(port);
        }
    }

    /// What faults leave of a port's cable, if any limit it.
    pub fn cable_limit(&self, port: PortId) -> Option<Offer> {
        self.limits.get(&port).copied()
    }

    /// What of a port reaches the far end of its cable.
    pub fn end_through_cable(&self, port: PortId) -> End {
        match (self.end(port), self.cable_limit(port)) {
            _ if !self.is_plugged(port) => End::Silent,
            (_, Some(NO_SIGNAL)) => End::Silent,
            (End::Training(offer), Some(limit)) => End::Training(offer.and(limit)),
            (end, _) => end,
        }
    }

    /// Takes all credit from the data lanes of a switch's or a stand-in's port, or gives it back.
    pub fn starve(&mut self, port: PortId, starved: bool) {
        if let Some(device) = self.fabric.device(port.node) {
            device.write()[port.number].starved = starved;
        }
    }

    /// Makes the performance agent of a switch or a stand-in show this value, and count on from there.
    pub fn set_counter(&mut self, port: PortId, counter: ErrorCounter, value: u32) {
        self.agents.resets.forget(port, counter.counter);
        self.fabric.tally(port).set(counter.counter, value.into());
    }

    /// Adds to a counter of a switch or a stand-in.
    pub fn add_to_counter(&mut self, port: PortId, counter: ErrorCounter, amount: u32) {
        self.fabric.tally(port).add(counter.counter, amount.into());
    }
}
