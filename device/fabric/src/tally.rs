//! What a port counts. The counts only rise, unless a fault sets one; an agent resets one by remembering where it stood.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use qibemu_mad::{MalformedMad, Packet};
use qibemu_trace::FabricDrop;

use crate::Counters;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Counter {
    TransmitWords,
    TransmitUnicast,
    TransmitMulticast,
    ReceiveWords,
    ReceiveUnicast,
    ReceiveMulticast,
    LinkDowned,
    ReceiveErrors,
    RelayErrors,
    TransmitDiscards,
    TransmitConstraintErrors,
    ReceiveConstraintErrors,
    Vl15Dropped,
    Qp1Dropped,
    MalformedMads,
    MKeyViolations,
    PKeyViolations,
    QKeyViolations,
    Unclaimed,
    Injected,
    // Only faults move these six.
    SymbolErrors,
    Recoveries,
    RemotePhysicalErrors,
    IntegrityErrors,
    BufferOverruns,
    TransmitWait,
    // The last two are sums, which saves the data path an atomic addition at each port.
    TransmitPackets,
    ReceivePackets,
}

impl Counter {
    const STORED: usize = Self::TransmitPackets as usize;

    /// The one counter that a dropped packet goes in (16.1.3.5).
    pub fn of_drop(reason: FabricDrop, packet: &Packet) -> Self {
        use FabricDrop::*;
        match reason {
            BadLrh | BadVcrc | BadIcrc | UnsupportedVl | WrongDlid => Self::ReceiveErrors,
            NoRoute | TurnsBack | Loop | NoLane => Self::RelayErrors,
            LinkDown | NotActive | TooLong | NoCredit => Self::TransmitDiscards,
            OutboundPartition | OutboundRaw => Self::TransmitConstraintErrors,
            InboundPartition | InboundRaw => Self::ReceiveConstraintErrors,
            AgentsBusy if packet.is_management() => Self::Vl15Dropped,
            AgentsBusy => Self::Qp1Dropped,
            WrongMKey => Self::MKeyViolations,
            WrongPKey => Self::PKeyViolations,
            MalformedMad(self::MalformedMad::QKey(_)) => Self::QKeyViolations,
            MalformedMad(_) | BadDirectedRoute => Self::MalformedMads,
            PortNotReady | NoOtherMember | NoQueuePair | Unexpected => Self::Unclaimed,
            Injected | TooManyHeld => Self::Injected,
        }
    }
}

/// One port's counts, which any thread may add to.
#[derive(Default)]
pub(crate) struct Tally {
    counts: [AtomicU64; Counter::STORED],
    /// A trap about a wrong key is under way from this end port, so a flood of such packets makes one errand.
    pub complaining: AtomicBool,
}

impl Tally {
    pub fn add(&self, counter: Counter, amount: u64) {
        self.counts[counter as usize].fetch_add(amount, Relaxed);
    }

    pub fn set(&self, counter: Counter, value: u64) {
        self.counts[counter as usize].store(value, Relaxed);
    }

    pub fn get(&self, counter: Counter) -> u64 {
        match counter {
            Counter::TransmitPackets => self.get(Counter::TransmitUnicast) + self.get(Counter::TransmitMulticast),
            Counter::ReceivePackets => self.get(Counter::ReceiveUnicast) + self.get(Counter::ReceiveMulticast),
            _ => self.counts[counter as usize].load(Relaxed),
        }
    }

    pub fn sent(&self, packet: &Packet) {
        self.add(Counter::TransmitWords, packet.words() as u64);
        self.add(if is_multicast(packet) { Counter::TransmitMulticast } else { Counter::TransmitUnicast }, 1);
    }

    pub fn received(&self, packet: &Packet) {
        self.add(Counter::ReceiveWords, packet.words() as u64);
        self.add(if is_multicast(packet) { Counter::ReceiveMulticast } else { Counter::ReceiveUnicast }, 1);
    }

    pub fn sent_unicast(&self, packets: u64, words: u64) {
        self.add(Counter::TransmitWords, words);
        self.add(Counter::TransmitUnicast, packets);
    }

    pub fn received_unicast(&self, packets: u64, words: u64) {
        self.add(Counter::ReceiveWords, words);
        self.add(Counter::ReceiveUnicast, packets);
    }

    pub fn report(&self) -> Counters {
        use Counter::*;
        Counters {
            transmit_packets: self.get(TransmitPackets),
            transmit_bytes: self.get(TransmitWords) * 4,
            receive_packets: self.get(ReceivePackets),
            receive_bytes: self.get(ReceiveWords) * 4,
            link_downed: self.get(LinkDowned),
            receive_errors: self.get(ReceiveErrors),
            relay_errors: self.get(RelayErrors),
            transmit_discards: self.get(TransmitDiscards),
            transmit_constraint_errors: self.get(TransmitConstraintErrors),
            receive_constraint_errors: self.get(ReceiveConstraintErrors),
            mads_dropped: self.get(Vl15Dropped) + self.get(Qp1Dropped),
            malformed_mads: self.get(MalformedMads),
            key_violations: self.get(MKeyViolations) + self.get(PKeyViolations) + self.get(QKeyViolations),
            unclaimed: self.get(Unclaimed),
            injected_drops: self.get(Injected),
        }
    }
}

#[inline]
pub(crate) fn is_multicast(packet: &Packet) -> bool {
    packet.lrh().is_some_and(|lrh| lrh.dlid().is_multicast())
}
