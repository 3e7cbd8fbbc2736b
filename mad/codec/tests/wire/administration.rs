//! The MADs and records of subnet administration, and RMPP.

use qibemu_mad::link::{Mtu, Rate, Speeds, Widths};
use qibemu_mad::rmpp::{Header, Kind, Reason};
use qibemu_mad::sa::*;
use qibemu_mad::smp::{NodeDescription, Trap};
use qibemu_mad::{Attribute, Lid, Method, PKey, PortNumber, Qpn};

use crate::{GID_0, GID_1, GIDS, padded, zeros};

#[test]
fn the_header_of_a_request_and_of_a_response() {
    let rmpp = Header::new(Kind::DATA).with_first(true).with_segment(1).with_payload_length(220);
    let request = SaMad::request(Method::GET_TABLE, &NodeRecord::default().with_lid(Lid(0x21)), NodeRecord::LID);
    let expected = "01030212 00000000 00000000 00000000 00110000 00000000  0101fb00 00000001 000000dc
                    00000000 00000000 00000000 00000000 00000001  0021";
    assert_eq!(request.with_rmpp(rmpp).as_bytes()[..], padded(expected, 256));
    assert_eq!(SaMad::parse(&padded(expected, 256)).unwrap().rmpp(), rmpp);
    layout! {
        SaMad,
        format!("00000092 03000000 01020304 05060708 00350000 11121314 {} 21222324 25262728 000e0000 31323334 35363738", zeros(12)),
        method: Method::GET_TABLE_RESPONSE, status: status::NO_RECORDS, transaction: 0x0102_0304_0506_0708,
        attribute_id: PathRecord::ID, modifier: 0x1112_1314, sm_key: 0x2122_2324_2526_2728, record_words: 14,
        components: Components(0x3132_3334_3536_3738),
    }
}

#[test]
fn rmpp_headers() {
    layout! {
        Header, "01029500 11121314 21222324",
        version: 1, kind: Kind::ACK, response_time: 18, last: true, active: true, segment: 0x1112_1314,
        window_last: 0x2122_2324,
    }
    layout!(Header, "0004027e", kind: Kind::ABORT, first: true, reason: Reason::TOO_MANY_RETRIES);
}

#[test]
fn path_record() {
    layout! {
        PathRecord, format!("01020304 05060708 {GID_1} {GID_0} 11121314 82345621 22858001 abcd8447 d207"),
        service_id: 0x0102_0304_0506_0708, dgid: GIDS[1], sgid: GIDS[0], dlid: Lid(0x1112), slid: Lid(0x1314), raw: true,
        flow_label: 0x2_3456, hop_limit: 0x21, traffic_class: 0x22, reversible: true, path_count: 5, pkey: PKey(0x8001),
        qos_class: 0xabc, sl: 13, mtu_selector: Selector::EXACTLY, mtu: Mtu::B2048, rate_selector: Selector::LESS,
        rate: RateCode::GBPS_40, lifetime_selector: Selector::BEST, lifetime: 18, preference: 7,
    }
}

#[test]
fn member_record() {
    layout! {
        McMemberRecord, format!("{GID_1} {GID_0} 00000b1b c0018421 800143d2 5abcde22 2980"),
        mgid: GIDS[1], port_gid: GIDS[0], qkey: 0xb1b, mlid: Lid(0xc001), mtu_selector: Selector::EXACTLY,
        mtu: Mtu::B2048, traffic_class: 0x21, pkey: PKey(0x8001), rate_selector: Selector::LESS, rate: RateCode::GBPS_10,
        lifetime_selector: Selector::BEST, lifetime: 18, sl: 5, flow_label: 0xa_bcde, hop_limit: 0x22, scope: 2,
        join_state: JoinState(9), proxy: true,
    }
}

#[test]
fn service_record() {
    layout! {
        ServiceRecord, format!("01020304 05060708 {GID_0} 80010000 11121314 {} 21 {} 31 {} 41 {} 51 {} 61", zeros(15), zeros(79), zeros(15), zeros(15), zeros(15)),
        service_id: 0x0102_0304_0506_0708, gid: GIDS[0], pkey: PKey(0x8001), lease: 0x1112_1314, key: 0x21, data8: 0x31,
        data16: 0x41, data32: 0x51, data64: 0x61,
    }
}

#[test]
fn inform_info() {
    layout! {
        InformInfo, format!("{GID_0} 11121314 00000102 21222324 31323312 00414243"),
        gid: GIDS[0], first_lid: Lid(0x1112), last_lid: Lid(0x1314), generic: 1, subscribe: 2, severity: 0x2122,
        trap: Trap(0x2324), qp: Qpn(0x31_3233), response_time: 18, producer_id: 0x41_4243,
    }
    layout!(InformInfoRecord, format!("{GID_0} 1112"), subscriber: GIDS[0], number: 0x1112);
}

#[test]
fn multipath_record() {
    layout!(MultiPathRecord, "00000000 00050000 00000000 00004002 03", path_count: 5, independence: 1, source_count: 2, destination_count: 3);
    let record = MultiPathRecord::default().with_gids(GIDS);
    assert_eq!(record.as_bytes()[..], padded(&format!("{} {GID_0} {GID_1}", zeros(24)), 200));
    assert!(record.gids().take(2).eq(GIDS));
}

#[test]
fn the_addresses_that_start_the_other_records() {
    let (lid, port) = (Lid(0x1112), PortNumber(0x13));
    layout!(PortInfoRecord, "11121380", lid: lid, port: port, options: 0x80);
    layout!(SlToVlRecord, "11121314", lid: lid, input: port, output: PortNumber(0x14));
    layout!(SwitchInfoRecord, "1112", lid: lid);
    layout!(LinearForwardingRecord, "111202ff", lid: lid, block: 0x2ff);
    layout!(MulticastForwardingRecord, "11129123", lid: lid, position: 9, block: 0x123);
    layout!(SmInfoRecord, "1112", lid: lid);
    layout!(LinkRecord, "11121314 1516", from_lid: lid, from_port: port, to_port: PortNumber(0x14), to_lid: Lid(0x1516));
    layout!(VlArbitrationRecord, "11121304", lid: lid, output: port, block: 4);
    layout!(GuidInfoRecord, "111203", lid: lid, block: 3);
    layout!(PKeyTableRecord, "11120102 13", lid: lid, block: 0x102, port: port);
}

#[test]
fn each_record_has_its_number_and_holds_its_attribute_in_its_place() {
    let ramp: Vec<u8> = (0..200).collect();
    macro_rules! holds {
        ($($record:ident = $id:literal, $part:ident at $range:expr;)*) => {$(
            let part = $record::read(&ramp).$part();
            assert_eq!(($record::ID.0, part.bytes()), ($id, &ramp[$range]));
            let written = pastey::paste! { $record::default().[<with_ $part>](&part) };
            assert_eq!(written.as_bytes()[$range], ramp[$range]);
        )*};
    }
    holds! {
        NodeRecord = 0x11, info at 4..44;
        NodeRecord = 0x11, description at 44..108;
        PortInfoRecord = 0x12, info at 4..68;
        SlToVlRecord = 0x13, table at 8..16;
        SwitchInfoRecord = 0x14, info at 4..24;
        LinearForwardingRecord = 0x15, table at 8..72;
        MulticastForwardingRecord = 0x17, table at 8..72;
        SmInfoRecord = 0x18, info at 4..25;
        GuidInfoRecord = 0x30, table at 8..72;
        PKeyTableRecord = 0x33, table at 8..72;
        VlArbitrationRecord = 0x36, table at 8..72;
        InformInfoRecord = 0xf3, info at 24..60;
        ReportedNotice = 0x02, notice at 0..64;
        ServiceRecord = 0x31, name at 48..112;
    }
    assert_eq!([LinkRecord::ID, PathRecord::ID, McMemberRecord::ID].map(|id| id.0), [0x20, 0x35, 0x38]);
}

/// The bits of the component mask under which this record differs from one of zeros.
fn differing<R: Record>(record: R) -> Vec<u32> {
    (0..64).filter(|bit| !record.matches(&R::default(), Components(1 << bit))).collect()
}

#[test]
fn each_bit_of_the_component_mask_selects_its_field() {
    macro_rules! selects {
        ($record:ident: $($bit:literal at $byte:literal & $mask:literal),*) => {$(
            let mut record = $record::default();
            record.as_bytes_mut()[$byte] = $mask;
            assert_eq!(differing(record), [$bit], "{}, byte {}", stringify!($record), $byte);
        )*};
    }
    selects!(NodeRecord: 0 at 1 & 0xff, 4 at 6 & 0xff, 6 at 15 & 1, 7 at 16 & 0x80, 8 at 31 & 1, 12 at 40 & 0xff, 13 at 43 & 1);
    assert_eq!(differing(NodeRecord::default().with_description(&NodeDescription::new(&"x".repeat(64)))), [14]);
    selects!(NodeRecord: 14 at 107 & 1);
    selects!(PortInfoRecord: 1 at 2 & 0xff, 3 at 4 & 0x80, 5 at 21 & 1, 7 at 27 & 2, 15 at 36 & 0xf, 20 at 38 & 7);
    selects!(PortInfoRecord: 31 at 45 & 0xf, 35 at 47 & 8, 43 at 55 & 0x80, 47 at 56 & 0x1f, 53 at 65 & 1, 57 at 67 & 0x1f);
    selects!(PathRecord: 0 at 0 & 0xff, 1 at 7 & 1, 2 at 8 & 0x80, 3 at 39 & 1, 4 at 41 & 1, 5 at 43 & 1, 6 at 44 & 0x80);
    selects!(PathRecord: 9 at 47 & 0xff, 11 at 49 & 0x80, 13 at 51 & 1, 15 at 53 & 0xf, 17 at 54 & 0x3f, 22 at 57 & 0xff);
    selects!(McMemberRecord: 0 at 15 & 1, 1 at 16 & 0x80, 3 at 37 & 1, 7 at 41 & 1, 12 at 44 & 0xf0, 16 at 48 & 0xf);
    selects!(McMemberRecord: 17 at 49 & 0x80);
    selects!(MulticastForwardingRecord: 1 at 2 & 0xf0, 3 at 2 & 1, 3 at 3 & 0xff);
    selects!(SmInfoRecord: 2 at 11 & 1, 3 at 19 & 1, 5 at 24 & 0xf0, 6 at 24 & 0xf);
    selects!(GuidInfoRecord: 1 at 2 & 0xff, 4 at 8 & 0x80, 11 at 71 & 1);
    selects!(PKeyTableRecord: 1 at 3 & 1, 2 at 4 & 0xff);
    selects!(SlToVlRecord: 1 at 2 & 0xff, 2 at 3 & 0xff);
    selects!(VlArbitrationRecord: 1 at 2 & 0xff, 2 at 3 & 0xff);
    selects!(ServiceRecord: 2 at 25 & 1, 4 at 31 & 1, 5 at 47 & 1, 6 at 111 & 1, 7 at 112 & 1, 23 at 129 & 1, 36 at 175 & 1);
    selects!(InformInfoRecord: 1 at 17 & 1, 3 at 39 & 1, 8 at 47 & 1, 10 at 51 & 1, 11 at 54 & 1, 15 at 59 & 1);
    selects!(MultiPathRecord: 6 at 5 & 1, 16 at 13 & 1, 19 at 15 & 1, 20 at 16 & 1, 21 at 23 & 1);
    selects!(LinkRecord: 1 at 2 & 0xff, 2 at 3 & 0xff, 3 at 5 & 1);
}

#[test]
fn a_links_rate_code_means_its_lanes_times_their_speed() {
    for (width, lanes) in [(1, 1), (2, 4), (4, 8), (8, 12)] {
        for speed in [1, 2, 4] {
            let code = RateCode::of(Rate { width: Widths(width), speed: Speeds(speed) }).unwrap();
            assert_eq!(code.megabits(), Some(lanes * u32::from(speed) * 2500));
        }
    }
    let gigabits =
        [1, 3, 4, 5, 7, 10, 12, 16, 22, 23, 24, 25].map(|code| RateCode(code).megabits().unwrap_or(0) / 1000);
    assert_eq!(gigabits, [0, 10, 30, 5, 40, 120, 56, 100, 600, 800, 1200, 0]);
}
