//! The attributes of performance management (16.1.3), and the ClassPortInfo that every general service shares.

mod optional;

pub use self::optional::*;
use crate::{Gid, Lid, PKey, PortNumber, Qpn};

attributes! {
    ClassPortInfo = 0x0001;
    PortSamplesControl = 0x0010;
    PortSamplesResult = 0x0011;
    PortCounters = 0x0012;
    PortCountersExtended = 0x001d;
    PortSamplesResultExtended = 0x001e;
}

/// The port number that selects the sum over all ports of a node.
pub const ALL_PORTS: PortNumber = PortNumber(0xff);

wire_format! {
    /// What a class's agent or manager can do, and where to redirect requests and send traps (13.4.8.1).
    pub struct ClassPortInfo[72] {
        /// The newest MAD format that it knows.
        base_version: u8 = 0, 8;
        /// The newest version of the class that it knows.
        class_version: u8 = 8, 8;
        /// Optional features. Each class defines the upper byte.
        capability_mask: u16 = 16, 16, hex;
        /// More optional features.
        capability_mask2: u32 = 32, 27, hex;
        /// A reply takes at most 4.096 us times 2 to this power.
        response_time: u8 = 59, 5;
        /// The GID to redirect to, or 0 within the subnet.
        redirect_gid: Gid = 64, 128;
        /// The traffic class of redirected requests.
        redirect_traffic_class: u8 = 192, 8;
        /// The service level of redirected requests.
        redirect_sl: u8 = 200, 4;
        /// The flow label of redirected requests.
        redirect_flow_label: u32 = 204, 20;
        /// The LID to redirect to.
        redirect_lid: Lid = 224, 16;
        /// The partition of redirected requests.
        redirect_pkey: PKey = 240, 16;
        /// The queue pair to redirect to.
        redirect_qp: Qpn = 264, 24;
        /// That queue pair's key.
        redirect_qkey: u32 = 288, 32, hex;
        /// The GID that traps go to, or 0 within the subnet.
        trap_gid: Gid = 320, 128;
        /// The traffic class of traps.
        trap_traffic_class: u8 = 448, 8;
        /// The service level of traps.
        trap_sl: u8 = 456, 4;
        /// The flow label of traps.
        trap_flow_label: u32 = 460, 20;
        /// The LID that traps go to.
        trap_lid: Lid = 480, 16;
        /// The partition of traps.
        trap_pkey: PKey = 496, 16;
        /// The hop limit of traps.
        trap_hop_limit: u8 = 512, 8;
        /// The queue pair that traps go to.
        trap_qp: Qpn = 520, 24;
        /// That queue pair's key.
        trap_qkey: u32 = 544, 32, hex;
    }
}

/// The capability of a PMA that accepts [`ALL_PORTS`].
pub const ALL_PORT_SELECT: u16 = 1 << 8;
/// The capability of a PMA that has all of [`PortCountersExtended`].
pub const EXTENDED_WIDTH: u16 = 1 << 9;
/// The capability of a PMA that counts [`PortCounters::transmit_wait`].
pub const TRANSMIT_WAIT: u16 = 1 << 12;

wire_format! {
    /// A port's error and traffic counters, each of which stops at its greatest value (16.1.3.5).
    pub struct PortCounters[44] {
        /// The port, or [`ALL_PORTS`].
        port_select: PortNumber = 8, 8;
        /// The counters that a Set clears: bit 0 for the first, and so on, leaving out QP1 drops.
        counter_select: u16 = 16, 16, hex;
        /// Minor errors on the lanes.
        symbol_errors: u16 = 32, 16;
        /// The times that the link recovered from errors.
        link_error_recoveries: u8 = 48, 8;
        /// The times that the link fell.
        link_downed: u8 = 56, 8;
        /// Packets that arrived damaged or malformed.
        receive_errors: u16 = 64, 16;
        /// Packets that arrived marked as bad.
        receive_remote_physical_errors: u16 = 80, 16;
        /// Packets that arrived, but that the switch could not forward.
        receive_switch_relay_errors: u16 = 96, 16;
        /// Packets not sent because the port was down or congested.
        transmit_discards: u16 = 112, 16;
        /// Packets not sent because of their partition, or because they were raw.
        transmit_constraint_errors: u8 = 128, 8;
        /// Packets refused because of their partition, or because they were raw.
        receive_constraint_errors: u8 = 136, 8;
        /// More counters that a Set clears: bit 0 for the transmit wait, bit 1 for QP1 drops.
        counter_select2: u8 = 144, 8, hex;
        /// The times that physical errors passed their threshold.
        local_link_integrity_errors: u8 = 152, 4;
        /// The times that buffer overruns passed their threshold.
        excessive_buffer_overruns: u8 = 156, 4;
        /// MADs for QP1 dropped for lack of room.
        qp1_dropped: u16 = 160, 16;
        /// VL15 packets dropped for lack of room.
        vl15_dropped: u16 = 176, 16;
        /// The 4-byte words sent.
        transmit_data: u32 = 192, 32;
        /// The 4-byte words received.
        receive_data: u32 = 224, 32;
        /// The packets sent.
        transmit_packets: u32 = 256, 32;
        /// The packets received.
        receive_packets: u32 = 288, 32;
        /// The ticks in which the port had data, but could not send.
        transmit_wait: u32 = 320, 32;
    }
}

wire_format! {
    /// A port's traffic counters, in 64 bits (16.1.4.11).
    pub struct PortCountersExtended[72] {
        /// The port, or [`ALL_PORTS`].
        port_select: PortNumber = 8, 8;
        /// The counters that a Set clears: bit 0 for the first, and so on.
        counter_select: u16 = 16, 16, hex;
        /// The 4-byte words sent.
        transmit_data: u64 = 64, 64;
        /// The 4-byte words received.
        receive_data: u64 = 128, 64;
        /// The packets sent.
        transmit_packets: u64 = 192, 64;
        /// The packets received.
        receive_packets: u64 = 256, 64;
        /// The unicast packets sent.
        unicast_transmit_packets: u64 = 320, 64;
        /// The unicast packets received.
        unicast_receive_packets: u64 = 384, 64;
        /// The multicast packets sent.
        multicast_transmit_packets: u64 = 448, 64;
        /// The multicast packets received.
        multicast_receive_packets: u64 = 512, 64;
    }
}

wire_format! {
    /// The settings of a timed sample, up to the fifth of its 15 counters (16.1.3.2).
    pub struct PortSamplesControl[48] {
        /// The packets that the optional counters are for.
        opcode: u8 = 0, 8, hex;
        /// The port.
        port_select: PortNumber = 8, 8;
        /// A tick lasts this plus 1, times 10 transfers on a lane.
        tick: u8 = 16, 8;
        /// The counters have 16 bits, and 4 more for each step of this.
        counter_width: u8 = 29, 3;
        /// What each of the first ten counters can count, in 3 bits.
        counter_masks: u32 = 34, 30, hex;
        /// How many samples can run at once, less 1.
        sample_mechanisms: u8 = 80, 8;
        /// 0 done, 1 waiting to start, 2 running.
        sample_status: u8 = 94, 2;
        /// The optional quantities that can be counted.
        option_mask: u64 = 96, 64, hex;
        /// The vendor's own quantities that can be counted.
        vendor_mask: u64 = 160, 64, hex;
        /// The ticks from the Set to the start.
        sample_start: u32 = 224, 32;
        /// The ticks from the start to the end.
        sample_interval: u32 = 256, 32;
        /// Any number, which the result repeats.
        tag: u16 = 288, 16, hex;
        /// What the first counter counts: 1 words sent, 2 received, 3 packets sent, 4 received, 5 ticks of waiting.
        counter_select_0: u16 = 304, 16;
        /// The same for the second.
        counter_select_1: u16 = 320, 16;
        /// The same for the third.
        counter_select_2: u16 = 336, 16;
        /// The same for the fourth.
        counter_select_3: u16 = 352, 16;
        /// The same for the fifth.
        counter_select_4: u16 = 368, 16;
    }
}

wire_format! {
    /// What a timed sample found, up to the fifth of its 15 counters (16.1.3.4).
    pub struct PortSamplesResult[24] {
        /// The tag of the order.
        tag: u16 = 0, 16, hex;
        /// 0 done, 1 waiting to start, 2 running.
        sample_status: u8 = 30, 2;
        /// The first count.
        counter_0: u32 = 32, 32;
        /// The second count.
        counter_1: u32 = 64, 32;
        /// The third count.
        counter_2: u32 = 96, 32;
        /// The fourth count.
        counter_3: u32 = 128, 32;
        /// The fifth count.
        counter_4: u32 = 160, 32;
    }
}

wire_format! {
    /// The same in 64 bits.
    pub struct PortSamplesResultExtended[48] {
        /// The tag of the order.
        tag: u16 = 0, 16, hex;
        /// 0 done, 1 waiting to start, 2 running.
        sample_status: u8 = 30, 2;
        /// The counters have 32 bits (0), 48 (1) or 64 (2).
        extended_width: u8 = 32, 2;
        /// The first count.
        counter_0: u64 = 64, 64;
        /// The second count.
        counter_1: u64 = 128, 64;
        /// The third count.
        counter_2: u64 = 192, 64;
        /// The fourth count.
        counter_3: u64 = 256, 64;
        /// The fifth count.
        counter_4: u64 = 320, 64;
    }
}
