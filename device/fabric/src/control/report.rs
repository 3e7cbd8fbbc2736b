//! The state and counters of a port of a switch or a stand-in.

use qibemu_agents::{Counter, CounterSet};
use qibemu_mad::Lid;
use qibemu_mad::link::{PhysicalState, PortState, Rate};
use qibemu_mad::smp::Capabilities;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortReport {
    pub state: PortState,
    pub physical: PhysicalState,
    /// The rate of its link, while that is up.
    pub rate: Option<Rate>,
    /// Its base LID, or 0 for none. Every port of a switch gives that of port 0, here and in the next two.
    pub lid: Lid,
    /// It has 2 to this power of LIDs.
    pub lmc: u8,
    pub capability_mask: Capabilities,
    /// What it has counted since the start. A reset through the PMA leaves these as they are.
    pub counters: Counters,
}

/// A port's counters. Each dropped packet is in exactly one of those from `receive_errors` on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    pub transmit_packets: u64,
    /// Bytes count from the LRH to the ICRC, both ways.
    pub transmit_bytes: u64,
    pub receive_packets: u64,
    pub receive_bytes: u64,
    pub link_downed: u64,
    /// Packets that arrived damaged, or for another port.
    pub receive_errors: u64,
    /// Packets that arrived, and that the switch could not forward.
    pub relay_errors: u64,
    /// Packets not sent because the port was not ready, its MTU too small or its receiver stalled.
    pub transmit_discards: u64,
    /// Packets not sent because of their partition, or because they were raw.
    pub transmit_constraint_errors: u64,
    /// Packets refused for the same reasons.
    pub receive_constraint_errors: u64,
    /// MADs dropped for lack of room.
    pub mads_dropped: u64,
    /// Packets for QP0 or QP1 that were not MADs, or had an impossible directed route.
    pub malformed_mads: u64,
    /// Packets with a wrong M_Key, P_Key or Q_Key for this end port.
    pub key_violations: u64,
    /// Valid packets that nothing at the port was ready for.
    pub unclaimed: u64,
    /// Packets that left, and that a fault on the cable lost. The PMA knows nothing of them.
    pub injected_drops: u64,
}

impl Counters {
    pub(super) fn of(set: &CounterSet) -> Self {
        use Counter::*;
        Self {
            transmit_packets: set.get(TransmitPackets),
            transmit_bytes: set.get(TransmitWords) * 4,
            receive_packets: set.get(ReceivePackets),
            receive_bytes: set.get(ReceiveWords) * 4,
            link_downed: set.get(LinkDowned),
            receive_errors: set.get(ReceiveErrors),
            relay_errors: set.get(RelayErrors),
            transmit_discards: set.get(TransmitDiscards),
            transmit_constraint_errors: set.get(TransmitConstraintErrors),
            receive_constraint_errors: set.get(ReceiveConstraintErrors),
            mads_dropped: set.get(Vl15Dropped) + set.get(Qp1Dropped),
            malformed_mads: set.get(MalformedMads),
            key_violations: set.get(MKeyViolations) + set.get(PKeyViolations) + set.get(QKeyViolations),
            unclaimed: set.get(Unclaimed),
            injected_drops: set.get(Injected),
        }
    }

    pub fn dropped(&self) -> u64 {
        let inbound = self.receive_errors + self.relay_errors + self.receive_constraint_errors;
        let outbound = self.transmit_discards + self.transmit_constraint_errors + self.injected_drops;
        inbound + outbound + self.mads_dropped + self.malformed_mads + self.key_violations + self.unclaimed
    }
}
