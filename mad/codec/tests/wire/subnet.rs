//! SMPs and their attributes.

use qibemu_mad::link::{Mtu, PhysicalState, PortState, Speeds, Widths};
use qibemu_mad::smp::*;
use qibemu_mad::{AttributeId, Class, Guid, Lid, Method, PKey, PortNumber, Qpn, Status, Vl};

use crate::{GID_0, GID_1, GIDS, hex, padded, zeros};

#[test]
fn attributes_have_the_specifications_numbers() {
    let nodes = [Notice::ID, NodeDescription::ID, NodeInfo::ID, SwitchInfo::ID, GuidInfo::ID, PortInfo::ID, SmInfo::ID];
    assert_eq!(nodes.map(|id| id.0), [0x02, 0x10, 0x11, 0x12, 0x14, 0x15, 0x20]);
    let tables = [PKeyTable::ID, SlToVl::ID, VlArbitration::ID, LinearForwarding::ID, MulticastForwarding::ID];
    assert_eq!(tables.map(|id| id.0), [0x16, 0x17, 0x18, 0x19, 0x1b]);
}

#[test]
fn the_header_of_a_directed_smp() {
    layout! {
        Smp, "00810081 801c0203 01020304 05060708 00150000 80000009 11121314 15161718 0021ffff",
        class: Class::SUBNET_DIRECTED, method: Method::GET_RESPONSE, returning: true, status: Status::INVALID_VALUE,
        hop_pointer: 2, hop_count: 3, transaction: 0x0102_0304_0506_0708, attribute_id: PortInfo::ID,
        modifier: 0x8000_0009, mkey: 0x1112_1314_1516_1718, directed_slid: Lid(0x21), directed_dlid: Lid::PERMISSIVE,
    }
}

#[test]
fn a_directed_smp_has_its_data_at_64_and_its_paths_at_128_and_192() {
    let smp = Smp::directed(Method::SET, AttributeId(0), 7, &[1, 36].map(PortNumber)).unwrap();
    let mut smp = smp.with_attribute(&PKeyTable::from_iter([PKey(0x8001)]));
    smp.return_path_mut()[1] = 9;
    let header = "01810102 00000002 00000000 00000000 00160000 00000007 00000000 00000000 ffffffff";
    let expected = format!("{header} {} 8001 {} 000124 {} 0009", zeros(28), zeros(62), zeros(61));
    assert_eq!(smp.as_bytes()[..], padded(&expected, 256));
    assert_eq!(smp.response(Status::UNSUPPORTED_ATTRIBUTE).as_bytes()[..8], hex("01810181 800c0002"));
    assert_eq!(
        [63, 64].map(|hops| Smp::directed(Method::GET, NodeInfo::ID, 0, &vec![PortNumber(1); hops]).is_some()),
        [true, false]
    );
}

#[test]
fn port_info() {
    layout! {
        PortInfo,
        "01020304 05060708 fe800000 00000009 0a0b0c0d 07610868 0e0f1011 12031f02
         74528547 5c461314 1535b32a 16171819 1a1b1cd2 139a1d1e 2d212223 2425131e",
        mkey: 0x0102_0304_0506_0708, prefix: 0xfe80_0000_0000_0009, lid: Lid(0x0a0b), sm_lid: Lid(0x0c0d),
        capabilities: Capabilities(0x0761_0868), diagnostic_code: 0x0e0f, mkey_lease_seconds: 0x1011,
        local_port: PortNumber(0x12), widths_enabled: Widths::X1_OR_X4, widths_supported: Widths(0x1f), width: Widths::X4,
        speeds_supported: Speeds::UP_TO_QDR, state: PortState::ACTIVE, physical_state: PhysicalState::LINK_UP,
        link_down_state: PhysicalState::POLLING, mkey_protection: 2, lmc: 5, speed: Speeds::QDR,
        speeds_enabled: Speeds(7), neighbor_mtu: Mtu::B4096, sm_sl: 12, vl_capacity: VlCount::EIGHT, init_type: 6,
        vl_high_limit: 0x13, high_arbitration_capacity: 0x14, low_arbitration_capacity: 0x15, init_type_reply: 3,
        mtu_capacity: Mtu(5), vl_stall_count: 5, head_of_queue_life: 0x13, operational_vls: VlCount::TWO,
        enforce_inbound: true, enforce_outbound: false, filter_raw_inbound: true, filter_raw_outbound: false,
        mkey_violations: 0x1617, pkey_violations: 0x1819, qkey_violations: 0x1a1b, guid_capacity: 0x1c,
        client_reregister: true, suppress_multicast_pkey_trap: 2, subnet_timeout: 0x12, response_time: 0x13,
        physical_error_limit: 9, overrun_limit: 10, max_credit_hint: 0x1d1e, extended_speed_2: 1,
        extended_speeds_supported_2: 1, extended_speeds_enabled_2: 5, round_trip: 0x21_2223,
        capabilities_2: 0x2425, extended_speed: 1, extended_speeds_supported: 3, extended_speeds_enabled: 0x1e,
    }
    layout!(PortInfo, zeros(43) + "06", enforce_outbound: true, filter_raw_inbound: true);
    layout!(PortInfo, zeros(43) + "01", filter_raw_outbound: true);
    assert_eq!([0, 1, 2, 3, 4, 5, 6].map(|code| VlCount(code).lanes().unwrap_or(0)), [0, 1, 2, 4, 8, 15, 0]);
    assert_eq!([0, 1, 3, 5, 6].map(|code| Mtu(code).bytes().unwrap_or(0)), [0, 256, 1024, 4096, 0]);
}

#[test]
fn the_attributes_of_a_whole_node() {
    layout! {
        NodeInfo, "01030224 11121314 15161718 21222324 25262728 31323334 35363738 00407322 000000a2 05001175",
        base_version: 1, class_version: 3, node_type: NodeType::SWITCH, port_count: 36,
        system_guid: Guid(0x1112_1314_1516_1718), node_guid: Guid(0x2122_2324_2526_2728),
        port_guid: Guid(0x3132_3334_3536_3738), partition_capacity: 64, device_id: 0x7322, revision: 0xa2,
        local_port: PortNumber(5), vendor_id: 0x1175,
    }
    layout! {
        SwitchInfo, "c0000102 03040506 07080995 0a0b0c0d a800c123",
        linear_capacity: 0xc000, random_capacity: 0x102, multicast_capacity: 0x304, linear_top: Lid(0x506),
        default_port: PortNumber(7), default_multicast_primary_port: PortNumber(8),
        default_multicast_other_port: PortNumber(9), life_time: 18, port_state_changed: true, optimized_sl_to_vl: 1,
        lids_per_port: 0xa0b, enforcement_capacity: 0xc0d, enforces_inbound: true, filters_raw_inbound: true,
        enhanced_port_0: true, multicast_top: Lid(0xc123),
    }
    layout!(SwitchInfo, zeros(16) + "40", enforces_outbound: true);
    layout!(SwitchInfo, zeros(16) + "10", filters_raw_outbound: true);
    layout! {
        SmInfo, "11121314 15161718 21222324 25262728 31323334 e3",
        guid: Guid(0x1112_1314_1516_1718), key: 0x2122_2324_2526_2728, activity: 0x3132_3334, priority: 14,
        state: SmState::MASTER,
    }
}

#[test]
fn a_description_is_cut_between_characters_and_ends_at_a_nul() {
    assert_eq!(NodeDescription::new("né").bytes(), padded("6ec3a9", 64));
    assert_eq!(NodeDescription::new(&format!("{}é", "x".repeat(63))).text(), "x".repeat(63));
    assert_eq!(NodeDescription::read(b"a\xff\0b").text(), "a\u{fffd}");
}

#[test]
fn tables() {
    macro_rules! table {
        ($type:ident, $size:literal, $hex:literal, $entries:expr) => {
            let bytes = padded($hex, $size);
            assert_eq!($type::from_iter($entries).as_bytes()[..], bytes);
            assert_eq!($type::parse(&bytes).unwrap().entries()[..$entries.len()], $entries);
        };
    }
    table!(GuidInfo, 64, "00117500 00000001 00000000 00000002", [Guid(0x0011_7500_0000_0001), Guid(2)]);
    table!(PKeyTable, 64, "ffff0001", [PKey(0xffff), PKey(1)]);
    table!(SlToVl, 8, "12f0", [1, 2, 15].map(Vl));
    table!(VlArbitration, 64, "01400eff", [(1, 64), (14, 255)].map(|(vl, weight)| VlWeight { vl: Vl(vl), weight }));
    table!(LinearForwarding, 64, "ff0024", [255, 0, 36].map(PortNumber));
    table!(MulticastForwarding, 64, "80010102", [0x8001, 0x0102]);
}

#[test]
fn each_trap_has_its_details_in_its_own_places() {
    layout! {
        Notice, "81000002 00800021 00000022",
        generic: true, severity: 1, producer: NodeType::SWITCH, trap: Trap::LINK_CHANGED, issuer: Lid(0x21),
        switch_lid: Lid(0x22),
    }
    layout! {
        Notice, "00000000 00900000 00000000 00230001 0761086a 0001",
        trap: Trap::LOCAL_CHANGE, lid: Lid(0x23), other_changes: true, capabilities: Capabilities(0x0761_086a),
        description_changed: true,
    }
    layout! {
        Notice, "00000000 01000000 00000000 00230000 02000015 31323334 41424344 45464748",
        trap: Trap::BAD_MKEY, lid: Lid(0x23), method: Method::SET, attribute_id: PortInfo::ID, modifier: 0x3132_3334,
        mkey: 0x4142_4344_4546_4748,
    }
    layout! {
        Notice, format!("00000000 01020000 00000000 00230024 80010002 50313233 00414243 {GID_0} {GID_1}"),
        trap: Trap::BAD_QKEY, lid: Lid(0x23), destination_lid: Lid(0x24), key: 0x8001_0002, sl: 5,
        source_qp: Qpn(0x31_3233), destination_qp: Qpn(0x41_4243), source_gid: GIDS[0], destination_gid: GIDS[1],
    }
    layout! {
        Notice, format!("00000000 01030000 0000e000 00230024 8005 {} 002507", zeros(40)),
        trap: Trap::SWITCH_BAD_PKEY, switch_valid: 0xe000, lid: Lid(0x23), destination_lid: Lid(0x24),
        switch_pkey: 0x8005, enforcing_lid: Lid(0x25), enforcing_port: PortNumber(7),
    }
}
