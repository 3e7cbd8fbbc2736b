//! The optional attributes that break a port's counts down: by cause, by service level and by lane (16.1.4).

use crate::{Attribute, PortNumber, wire};

attributes! {
    PortRcvErrorDetails = 0x0015;
    PortXmitDiscardDetails = 0x0016;
    PortVlXmitFlowCtlUpdateErrors = 0x001b;
    PortVlXmitWaitCounters = 0x001c;
    PortExtendedSpeedsCounters = 0x001f;
    PortXmitDataSl = 0x0036;
    PortRcvDataSl = 0x0037;
}

/// An attribute that is a port, a CounterSelect, and counters of one width. Bit N of CounterSelect clears the Nth.
pub trait CounterList: Attribute {
    /// How many counters it has.
    const COUNT: usize;
    /// The width of each.
    const BITS: usize;

    /// Its PortSelect and its CounterSelect.
    fn selection(&self) -> (PortNumber, u16);

    /// Its counters, in order.
    fn counters(&self) -> Vec<u64> {
        (0..Self::COUNT).map(|index| wire::get(self.bytes(), 32 + index * Self::BITS, Self::BITS)).collect()
    }

    /// A copy with these counts, each stopped at the greatest value that fits. Those that are not given are 0.
    #[must_use]
    fn with_counters(&self, counts: impl IntoIterator<Item = u64>) -> Self {
        let mut bytes = self.bytes().to_vec();
        for (index, count) in (0..Self::COUNT).zip(counts.into_iter().chain(std::iter::repeat(0))) {
            wire::set(&mut bytes, 32 + index * Self::BITS, Self::BITS, count.min((1 << Self::BITS) - 1));
        }
        Self::read(&bytes)
    }
}

/// Declares a [`CounterList`] of `COUNT` counters of `BITS` bits. The rest is as for `wire_format!`.
macro_rules! counter_list {
    ($(#[$meta:meta])* pub struct $name:ident[$size:literal]: $count:literal * $bits:literal { $($fields:tt)* } $($also:tt)*) => {
        wire_format! {
            $(#[$meta])*
            pub struct $name[$size] {
                /// The port, or [`ALL_PORTS`](super::ALL_PORTS).
                port_select: PortNumber = 8, 8;
                /// The counters that a Set clears: bit 0 for the first, and so on.
                counter_select: u16 = 16, 16, hex;
                $($fields)*
            } $($also)*
        }

        impl CounterList for $name {
            const COUNT: usize = $count;
            const BITS: usize = $bits;

            fn selection(&self) -> (PortNumber, u16) {
                (self.port_select(), self.counter_select())
            }
        }
    };
}

counter_list! {
    /// Why packets that arrived were dropped. The first three make up PortRcvErrors, and the rest
    /// PortRcvSwitchRelayErrors (16.1.4.1).
    pub struct PortRcvErrorDetails[16]: 6 * 16 {
        /// Packets with a wrong CRC, or with other damage.
        local_physical_errors: u16 = 32, 16;
        /// Packets with a wrong version, length or lane.
        malformed_packet_errors: u16 = 48, 16;
        /// Packets for which the port had no room.
        buffer_overrun_errors: u16 = 64, 16;
        /// Packets whose DLID had no route.
        dlid_mapping_errors: u16 = 80, 16;
        /// Packets whose service level had no lane.
        vl_mapping_errors: u16 = 96, 16;
        /// Packets whose route led back.
        looping_errors: u16 = 112, 16;
    }
}

counter_list! {
    /// Why packets were not sent. Together they make up PortXmitDiscards (16.1.4.2).
    pub struct PortXmitDiscardDetails[12]: 4 * 16 {
        /// The port was not Active.
        inactive_discards: u16 = 32, 16;
        /// They were longer than the neighbour's MTU.
        neighbor_mtu_discards: u16 = 48, 16;
        /// They were in the switch for too long.
        lifetime_discards: u16 = 64, 16;
        /// They were at the head of the queue for too long.
        head_of_queue_discards: u16 = 80, 16;
    }
}

counter_list! {
    /// For each lane, the times that the port sent its credits too late.
    pub struct PortVlXmitFlowCtlUpdateErrors[8]: 16 * 2 {} also counters
}

counter_list! {
    /// For each lane, the ticks in which it had data, but could not send.
    pub struct PortVlXmitWaitCounters[36]: 16 * 16 {} also counters
}

counter_list! {
    /// For each service level, the 4-byte words sent.
    pub struct PortXmitDataSl[68]: 16 * 32 {} also counters
}

counter_list! {
    /// For each service level, the 4-byte words received.
    pub struct PortRcvDataSl[68]: 16 * 32 {} also counters
}

wire_format! {
    /// The errors in the blocks of a link at FDR or faster, up to the counters for each of its lanes.
    pub struct PortExtendedSpeedsCounters[20] {
        /// The port, or [`ALL_PORTS`](super::ALL_PORTS).
        port_select: PortNumber = 8, 8;
        /// The counters that a Set clears: bit 0 for the first, and so on.
        counter_select: u64 = 64, 64, hex;
        /// Blocks with an invalid header.
        sync_header_errors: u16 = 128, 16;
        /// Control blocks of no known type.
        unknown_blocks: u16 = 144, 16;
    }
}
