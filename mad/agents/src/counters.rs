//! A port's counters. They only rise, unless a fault sets one: to reset a counter, an agent remembers its value.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use qibemu_mad::{MalformedMad, Packet, PortNumber};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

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
    PhysicalErrors,
    MalformedPackets,
    DlidMappingErrors,
    VlMappingErrors,
    LoopingErrors,
    InactiveDiscards,
    MtuDiscards,
    HeadOfQueueDiscards,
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
    // The rest are sums of their parts. So they always add up, and the data path saves an atomic addition.
    TransmitPackets,
    ReceivePackets,
    ReceiveErrors,
    RelayErrors,
    TransmitDiscards,
}

impl Counter {
    const STORED: usize = Self::TransmitPackets as usize;

    /// The stored counters that make it up. What is given to a sum goes in the first.
    #[inline]
    fn parts(&self) -> &[Self] {
        match self {
            Self::TransmitPackets => &[Self::TransmitUnicast, Self::TransmitMulticast],
            Self::ReceivePackets => &[Self::ReceiveUnicast, Self::ReceiveMulticast],
            Self::ReceiveErrors => &[Self::PhysicalErrors, Self::MalformedPackets],
            Self::RelayErrors => &[Self::DlidMappingErrors, Self::VlMappingErrors, Self::LoopingErrors],
            Self::TransmitDiscards => &[Self::InactiveDiscards, Self::MtuDiscards, Self::HeadOfQueueDiscards],
            stored => std::slice::from_ref(stored),
        }
    }

    /// The one counter that a dropped packet goes in (16.1.3.5, 16.1.4.1 and 16.1.4.2).
    pub fn of_drop(reason: FabricDrop, packet: &Packet) -> Self {
        use FabricDrop::*;
        match reason {
            BadVcrc | BadIcrc => Self::PhysicalErrors,
            BadLrh | UnsupportedVl | WrongDlid => Self::MalformedPackets,
            NoRoute => Self::DlidMappingErrors,
            NoLane => Self::VlMappingErrors,
            TurnsBack | Loop => Self::LoopingErrors,
            LinkDown | NotActive => Self::InactiveDiscards,
            TooLong => Self::MtuDiscards,
            NoCredit => Self::HeadOfQueueDiscards,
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
    /// Its two counts of words are those of service level 0.
    counts: [AtomicU64; Counter::STORED],
    higher_levels: HigherLevels,
    /// This end port has a trap about a wrong key under way.
    key_trap_pending: AtomicBool,
}

impl CounterSet {
    #[inline]
    pub fn add(&self, counter: Counter, amount: u64) {
        self.counts[counter.parts()[0] as usize].fetch_add(amount, Relaxed);
    }

    pub fn set(&self, counter: Counter, value: u64) {
        let values = std::iter::once(value).chain(std::iter::repeat(0));
        counter.parts().iter().zip(values).for_each(|(&part, value)| self.counts[part as usize].store(value, Relaxed));
    }

    /// A counter's value, whatever resets the PMA has had.
    pub fn get(&self, counter: Counter) -> u64 {
        let higher = self.higher_levels.of(counter).iter();
        counter.parts().iter().map(|&part| &self.counts[part as usize]).chain(higher).map(|it| it.load(Relaxed)).sum()
    }

    fn get_in(&self, view: View, counter: Counter) -> u64 {
        match view {
            View::ServiceLevel(0) => self.counts[counter as usize].load(Relaxed),
            View::ServiceLevel(sl) => {
                self.higher_levels.of(counter).get(usize::from(sl - 1)).map_or(0, |words| words.load(Relaxed))
            }
            View::Basic | View::Extended | View::Lanes => self.get(counter),
        }
    }

    #[inline]
    pub fn sent(&self, packet: &Packet) {
        self.add_words(Counter::TransmitWords, packet);
        self.add(if packet.is_multicast() { Counter::TransmitMulticast } else { Counter::TransmitUnicast }, 1);
    }

    #[inline]
    pub fn received(&self, packet: &Packet) {
        self.add_words(Counter::ReceiveWords, packet);
        self.add(if packet.is_multicast() { Counter::ReceiveMulticast } else { Counter::ReceiveUnicast }, 1);
    }

    #[inline]
    fn add_words(&self, counter: Counter, packet: &Packet) {
        let count = match packet.lrh().map_or(0, |lrh| lrh.sl()) {
            0 => &self.counts[counter as usize],
            sl => &self.higher_levels.allocated().of(counter)[usize::from(sl - 1)],
        };
        count.fetch_add(packet.words() as u64, Relaxed);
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
        copy(&self.counts, &other.counts);
        if other.higher_levels.0.get().is_some() {
            self.higher_levels.allocated();
        }
        for words in [Counter::TransmitWords, Counter::ReceiveWords] {
            copy(self.higher_levels.of(words), other.higher_levels.of(words));
        }
        self.key_trap_pending.store(other.key_trap_pending.load(Relaxed), Relaxed);
    }
}

/// What `from` lacks becomes 0.
fn copy(to: &[AtomicU64], from: &[AtomicU64]) {
    let values = from.iter().map(|count| count.load(Relaxed)).chain(std::iter::repeat(0));
    to.iter().zip(values).for_each(|(count, value)| count.store(value, Relaxed));
}

/// The words sent and received on service levels 1 to 15. Few ports see any, so the rest spend no memory on them.
#[derive(Default)]
struct HigherLevels(OnceLock<Box<[[AtomicU64; 15]; 2]>>);

impl HigherLevels {
    fn allocated(&self) -> &Self {
        self.0.get_or_init(Box::default);
        self
    }

    /// From service level 1 on. It is empty for any counter but those of words.
    fn of(&self, counter: Counter) -> &[AtomicU64] {
        match (counter, self.0.get().map(|words| &**words)) {
            (Counter::TransmitWords, Some([sent, _])) => sent,
            (Counter::ReceiveWords, Some([_, received])) => received,
            _ => &[],
        }
    }
}

impl Serialize for HigherLevels {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.get().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for HigherLevels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Option::<Box<_>>::deserialize(deserializer)?.map(OnceLock::from).unwrap_or_default()))
    }
}

/// Attributes that show the same counter are reset apart from one another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum View {
    Basic,
    Extended,
    Lanes,
    /// Only this level's share of a count of words.
    ServiceLevel(u8),
}

/// The value that each counter of a node had at its last reset. Agents show the count from there.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Resets(BTreeMap<(PortNumber, View, Counter), u64>);

impl Resets {
    pub fn read(&self, counters: &[CounterSet], port: PortNumber, view: View, counter: Counter) -> u64 {
        match counters[usize::from(port.0)].get_in(view, counter) {
            0 => 0,
            count => count - self.0.get(&(port, view, counter)).unwrap_or(&0),
        }
    }

    pub fn forget(&mut self, port: PortNumber, counter: Counter) {
        self.0.retain(|(at, _, reset), _| *at != port || *reset != counter && !counter.parts().contains(reset));
    }

    pub fn reset(&mut self, counters: &[CounterSet], port: PortNumber, view: View, counter: Counter) {
        if let count @ 1.. = counters[usize::from(port.0)].get_in(view, counter) {
            self.0.insert((port, view, counter), count);
        }
    }
}

/// A count in a field whose greatest value is `greatest`.
pub(crate) fn saturated<T: TryFrom<u64>>(count: u64, greatest: T) -> T {
    count.try_into().unwrap_or(greatest)
}
