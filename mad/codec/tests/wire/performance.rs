//! The attributes of performance management.

use qibemu_mad::pma::{
    ClassPortInfo, PortCounters, PortCountersExtended, PortSamplesControl, PortSamplesResult, PortSamplesResultExtended,
};
use qibemu_mad::{Attribute, Lid, PKey, PortNumber, Qpn};

use crate::{GID_0, GID_1, GIDS};

#[test]
fn attributes_have_the_specifications_numbers() {
    assert_eq!([ClassPortInfo::ID, PortCounters::ID, PortCountersExtended::ID].map(|id| id.0), [0x01, 0x12, 0x1d]);
    assert_eq!(
        [PortSamplesControl::ID, PortSamplesResult::ID, PortSamplesResultExtended::ID].map(|id| id.0),
        [0x10, 0x11, 0x1e]
    );
}

#[test]
fn class_port_info() {
    layout! {
        ClassPortInfo,
        format!("01028300 00020032 {GID_0} 11234567 21222324 00313233 41424344 {GID_1} 5167789a 61626364 71727374 81828384"),
        base_version: 1, class_version: 2, capability_mask: 0x8300, capability_mask2: 0x1001, response_time: 18,
        redirect_gid: GIDS[0], redirect_traffic_class: 0x11, redirect_sl: 2, redirect_flow_label: 0x3_4567,
        redirect_lid: Lid(0x2122), redirect_pkey: PKey(0x2324), redirect_qp: Qpn(0x31_3233), redirect_qkey: 0x4142_4344,
        trap_gid: GIDS[1], trap_traffic_class: 0x51, trap_sl: 6, trap_flow_label: 0x7_789a, trap_lid: Lid(0x6162),
        trap_pkey: PKey(0x6364), trap_hop_limit: 0x71, trap_qp: Qpn(0x72_7374), trap_qkey: 0x8182_8384,
    }
}

#[test]
fn port_counters() {
    layout! {
        PortCounters,
        "00010203 04050607 08090a0b 0c0d0e0f 10111234 14151617 21222324 31323334 41424344 51525354 61626364",
        port_select: PortNumber(1), counter_select: 0x0203, symbol_errors: 0x0405, link_error_recoveries: 6,
        link_downed: 7, receive_errors: 0x0809, receive_remote_physical_errors: 0x0a0b,
        receive_switch_relay_errors: 0x0c0d, transmit_discards: 0x0e0f, transmit_constraint_errors: 0x10,
        receive_constraint_errors: 0x11, counter_select2: 0x12, local_link_integrity_errors: 3,
        excessive_buffer_overruns: 4, qp1_dropped: 0x1415, vl15_dropped: 0x1617, transmit_data: 0x2122_2324,
        receive_data: 0x3132_3334, transmit_packets: 0x4142_4344, receive_packets: 0x5152_5354,
        transmit_wait: 0x6162_6364,
    }
}

#[test]
fn port_counters_extended() {
    let wide = |nibble: u64| nibble << 60 | nibble;
    layout! {
        PortCountersExtended,
        "00ff0081 00000000 10000000 00000001 20000000 00000002 30000000 00000003 40000000 00000004
                           50000000 00000005 60000000 00000006 70000000 00000007 80000000 00000008",
        port_select: PortNumber(255), counter_select: 0x81, transmit_data: wide(1), receive_data: wide(2),
        transmit_packets: wide(3), receive_packets: wide(4), unicast_transmit_packets: wide(5),
        unicast_receive_packets: wide(6), multicast_transmit_packets: wide(7), multicast_receive_packets: wide(8),
    }
}

#[test]
fn port_samples() {
    layout! {
        PortSamplesControl,
        "ff020304 09248000 00000102 10000000 00000001 20000000 00000002 31323334 41424344 73220001 00020003 00040005",
        opcode: 0xff, port_select: PortNumber(2), tick: 3, counter_width: 4, counter_masks: 0x0924_8000,
        sample_mechanisms: 1, sample_status: 2, option_mask: 1 << 60 | 1, vendor_mask: 2 << 60 | 2,
        sample_start: 0x3132_3334, sample_interval: 0x4142_4344, tag: 0x7322, counter_select_0: 1, counter_select_1: 2,
        counter_select_2: 3, counter_select_3: 4, counter_select_4: 5,
    }
    layout! {
        PortSamplesResult,
        "73220002 00000001 00000002 00000003 00000004 50000005",
        tag: 0x7322, sample_status: 2, counter_0: 1, counter_1: 2, counter_2: 3, counter_3: 4, counter_4: 0x5000_0005,
    }
    layout! {
        PortSamplesResultExtended,
        "73220001 80000000 00000000 00000001 00000000 00000002 00000000 00000003 00000000 00000004 50000000 00000005",
        tag: 0x7322, sample_status: 1, extended_width: 2, counter_0: 1, counter_1: 2, counter_2: 3, counter_3: 4,
        counter_4: 5 << 60 | 5,
    }
}
