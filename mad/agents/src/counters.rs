//! A port's counters. They only rise, unless a fault sets one: to reset a counter, an agent remembers its value.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use qibemu_mad::{MalformedMad, Packet, PortNumber};
use serde::{Deserialize, Serialize};

use crate::drop::FabricDrop;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Counter {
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

/// An error counter of PortCounters (16.1.3.5).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ErrorCounter {
    /// Its name, as `perfquery` prints it.
    pub name: &'static str,
    pub counter: Counter,
}

impl ErrorCounter {
    /// Damaged symbols on the lanes.
    pub const SYMBOL_ERRORS: Self = Self::new("SymbolErrorCounter", Counter::SymbolErrors);
    /// The times that the link retrained without going down.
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

/// One port's counters, which any thread may add to.
#[derive(Default, Serialize, Deserialize)]
pub struct CounterSet {
    counts: [AtomicU64; Counter::STORED],
    /// This end port has a trap about a wrong key under way.
    key_trap_pending: AtomicBool,
}

impl CounterSet {
    #[inline]
    pub fn add(&self, counter: Counter, amount: u64) {
        self.counts[counter as usize].fetch_add(amount, Relaxed);
    }

    pub fn set(&self, counter: Counter, value: u64) {
        self.counts[counter as usize].store(value, Relaxed);
    }

    /// A counter's value, whatever resets the PMA has had.
    pub fn get(&self, counter: Counter) -> u64 {
        match counter {
            Counter::TransmitPackets => self.get(Counter::TransmitUnicast) + self.get(Counter::TransmitMulticast),
            Counter::ReceivePackets => self.get(Counter::ReceiveUnicast) + self.get(Counter::ReceiveMulticast),
            _ => self.counts[counter as usize].load(Relaxed),
        }
    }

    #[inline]
    pub fn sent(&self, packet: &Packet) {
        self.add(Counter::TransmitWords, packet.words() as u64);
        self.add(if packet.is_multicast() { Counter::TransmitMulticast } else { Counter::TransmitUnicast }, 1);
    }

    #[inline]
    pub fn received(&self, packet: &Packet) {
        self.add(Counter::ReceiveWords, packet.words() as u64);
        self.add(if packet.is_multicast() { Counter::ReceiveMulticast } else { Counter::ReceiveUnicast }, 1);
    }

    /// Whether a packet with a wrong key should raise a trap. Of a flood of them, only the first does.
    pub fn begin_key_trap(&self) -> bool {
        !self.key_trap_pending.swap(true, Relaxed)
    }

    /// Lets the next packet with a wrong key raise a trap.
    pub fn end_key_trap(&self) {
        self.key_trap_pending.store(false, Relaxed);
    }

    /// Takes the values of another set.
    pub fn copy_from(&self, other: &Self) {
        self.counts.iter().zip(&other.counts).for_each(|(count, other)| count.store(other.load(Relaxed), Relaxed));
        self.key_trap_pending.store(other.key_trap_pending.load(Relaxed), Relaxed);
    }
}

/// PortCountersExtended is reset apart from the rest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum View {
    Basic,
    Extended,
}

/// The value that each counter of a node had at its last reset. Agents show the count from there.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Resets(BTreeMap<(PortNumber, View, Counter), u64>);

impl Resets {
    pub fn read(&self, counters: &[CounterSet], port: PortNumber, view: View, counter: Counter) -> u64 {
        match counters[usize::from(port.0)].get(counter) {
            0 => 0,
            count => count - self.0.get(&(port, view, counter)).unwrap_or(&0),
        }
    }

    pub fn forget(&mut self, port: PortNumber, counter: Counter) {
        self.0.remove(&(port, View::Basic, counter));
    }

    pub fn reset(&mut self, counters: &[CounterSet], port: PortNumber, view: View, counter: Counter) {
        if let count @ 1.. = counters[usize::from(port.0)].get(counter) {
            self.0.insert((port, view, counter), count);
        }
    }
}

/// A count in a field whose greatest value is `greatest`.
pub(crate) fn saturated<T: TryFrom<u64>>(count: u64, greatest: T) -> T {
    count.try_into().unwrap_or(greatest)
}
