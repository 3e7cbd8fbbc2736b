//! MADs and packets as text.

use qibemu_mad::rmpp::{Header, Kind};
use qibemu_mad::sa::{Components, LinkRecord, SaMad};
use qibemu_mad::{Datagram, Lid, Mad, Method, Packet};

use crate::{hex, padded, zeros};

/// A MAD of this first word and status, attribute and modifier, and whatever follows the common header.
fn mad(start: &str, attribute: &str, rest: &str) -> Mad {
    Mad::parse(&padded(&format!("{start} 00000000 00000abc {attribute} {rest}"), 256)).unwrap()
}

#[test]
fn one_line_says_what_a_mad_is_and_keeps_unknown_values() {
    let path = zeros(104) + "000107";
    for (mad, text) in [
        (mad("01010101 00000000", "00110000 00000000", ""), "Subn Get NodeInfo"),
        (
            mad("01810181 801c0102", "00150000 00000003", &path),
            "SubnDirected GetResp PortInfo, modifier 0x3, status invalid value, path 0,1,7 returning at hop 1",
        ),
        (mad("01030281 03000000", "00350000 00000000", ""), "SubnAdm GetResp PathRecord, status no records"),
        (
            mad("01030292 00000000", "00110000 00000000", "0101fd00 00000003"),
            "SubnAdm GetTableResp NodeRecord, RMPP DATA 3 (last)",
        ),
        (
            mad("01030212 00000000", "00110000 00000000", "0102f900 00000003 00000040"),
            "SubnAdm GetTable NodeRecord, RMPP ACK 3, window to 64",
        ),
        (
            mad("01030212 00000000", "00110000 00000000", "0104f97e"),
            "SubnAdm GetTable NodeRecord, RMPP ABORT: too many retries",
        ),
        (mad("01040102 00000000", "001d0000 00000000", ""), "Perf Set PortCountersExtended"),
        (mad("01070203 00000000", "00100000 00000000", ""), "ComMgt Send REQ"),
        (mad("01550144 12340000", "abcd0000 00000000", ""), "0x55 0x44 0xabcd, status 0x1234"),
    ] {
        assert_eq!(mad.to_string(), text);
    }
}

#[track_caller]
fn assert_shows(text: String, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in {text}"));
}

#[test]
fn the_long_form_names_fields_and_values() {
    let port_info = mad("01010181 00000000", "00150000 00000000", &(zeros(40 + 32) + "74f2"));
    assert_shows(format!("{port_info:#}"), &["transaction 0xabc", "state: Active", "physical_state: 0xf"]);
    let reject = mad("01070203 00000000", "00120000 00000000", &format!("{} 0008 {} cafe", zeros(10), zeros(72)));
    assert_shows(format!("{reject:#}"), &["reason: invalid service ID", "0: cafe0000"]);
    let trap =
        mad("01010105 00000000", "00020000 00000000", &(zeros(40) + "82000001 01010004 00000000 00090004 00008005"));
    assert_shows(format!("{trap:#}"), &["trap 257 (bad P_Key) from LID 4: key 0x8005 from LID 9"]);
    let unknown = mad("01090101 00000000", "00100000 00000000", "deadbeef");
    assert_shows(format!("{unknown:#}"), &["\n   0: deadbeef"]);
}

#[test]
fn a_description_cannot_steer_the_terminal() {
    let description = mad("01010181 00000000", "00100000 00000000", &(zeros(40) + "611b5b324a0a"));
    assert_shows(format!("{description:#}"), &[r#""a\u{1b}[2J\n""#]);
}

#[test]
fn a_segment_of_a_table_shows_its_whole_records() {
    // Records are 16 bytes apart, so the second segment starts with the last 8 of one.
    let data = hex(&format!("ffffffff ffffffff  0021 {}  0022 {}  0023", zeros(14), zeros(14)));
    let header = Header::new(Kind::DATA).with_segment(2).with_last(true).with_payload_length(20 + 40);
    let segment = SaMad::request(Method::GET_TABLE_RESPONSE, &LinkRecord::default(), Components(0));
    let text = format!("{:#}", Mad::from(segment.with_rmpp(header).with_record_words(2).with_data(&data)));
    assert_eq!(text.matches("LinkRecord {").count(), 2, "{text}");
    assert_shows(text, &["0: ffffffff ffffffff\n", "from_lid: 33", "from_lid: 34"]);
}

#[test]
fn a_packet_shows_its_addresses_and_its_mad() {
    let packet = Datagram::new(Lid(1), Lid(2), mad("01040101 00000000", "00120000 00000000", "")).to_packet();
    assert_eq!(packet.to_string(), "LID 1 to 2, VL0, UD Send Only to QP 0x1, PSN 0, 290 bytes: Perf Get PortCounters");
    assert_shows(format!("{packet:#}"), &["Lrh {", "pkey: 0xffff", "qkey: 0x80010000"]);
    assert_eq!(Packet::new(vec![1, 2, 3]).to_string(), "9 bytes");
}

#[test]
fn every_attribute_prints_whatever_its_bytes() {
    for class in [0x01, 0x03, 0x04, 0x07, 0x32, 0x81] {
        for (id, filling) in (0..0x40).flat_map(|id| [0x01, 0x07, 0xff].map(|filling| (id, filling))) {
            let mut bytes = [filling; 256];
            (bytes[0], bytes[1], bytes[16], bytes[17], bytes[25]) = (1, class, 0, id, 1);
            let mad = Mad::parse(&bytes).unwrap();
            assert_shows(format!("{:#}", Datagram::new(Lid(1), Lid(2), mad).to_packet()), &[&mad.to_string()]);
        }
    }
}

#[test]
fn a_key_can_be_followed_from_its_use_to_its_invalidation() {
    let packet = |opcode: &str, rest: &str| {
        Packet::new(hex(&format!("00020002 000b0001 {opcode}40ffff 00000012 80000345 {rest}")))
    };
    let read = packet("0c", "ffff8880 01234000 00070105 00001000");
    assert_shows(format!("{read:#}"), &["Read Request", "R_Key 0x70105, ", "0xffff888001234000", "length: 4096"]);
    for (opcode, name) in [("16", "RC Send Last with Invalidate"), ("17", "RC Send Only with Invalidate")] {
        assert_shows(format!("{:#}", packet(opcode, "00070105 aabbccdd")), &[name, "R_Key 0x70105, ", "0: aabbccdd"]);
    }
    // Immediate data is no key, and neither is part of one.
    assert_eq!([packet("05", "00070105").rkey(), packet("17", "0007").rkey()], [None; 2]);
}
