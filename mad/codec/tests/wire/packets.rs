//! Headers, CRCs and link rules, against the InfiniBand specification's own examples and codes.

use qibemu_mad::link::{Offer, PortState, Speeds, Widths};
use qibemu_mad::{Bth, Deth, Gid, Grh, Guid, Lid, Lrh, NextHeader, Opcode, PKey, Packet, Qpn, Vl};

use crate::hex;

/// The BTH, RETH, payload and pad that both sample packets of 7.8.4 carry.
const TRANSPORT: &str = "0a202487 0087b1b3 000dec2a  01710a1c 015d4002 38f27a05 0000000e
                         bb884d85 fd5cfba4 728bc069 0ed40000";
const GRH: &str = "60000000 00300010  00000000 00000125 00000000 00000026  00000000 00000117 00000000 00000096";

fn local_sample() -> Vec<u8> {
    hex(&format!("7012375c 000e17d2 {TRANSPORT} 9625b75a 45fa"))
}

fn global_sample() -> Vec<u8> {
    hex(&format!("7013375c 001817d2 {GRH} {TRANSPORT} b67d1ed1 b148"))
}

#[test]
fn the_sample_packets_get_the_specifications_crcs() {
    for (wire, words, payload_offset) in [(local_sample(), 14, 36), (global_sample(), 24, 76)] {
        assert_eq!(Packet::new(wire[..wire.len() - 6].to_vec()).to_wire(), wire);
        let received = Packet::from_wire(&wire).unwrap();
        assert!(received.icrc_is_valid() && received.vcrc_is_valid());
        assert_eq!((received.words(), received.payload_offset()), (words, Some(payload_offset)));
    }
}

#[test]
fn the_vcrc_covers_every_bit_and_the_icrc_all_but_the_variant_ones() {
    // The VL and the BTH's reserved byte. With a GRH, also the rest of the LRH, traffic class, flow label and hop limit.
    let local = "f0000000 00000000  00000000 ff";
    let global = format!("fffcffff ffffffff  0fffffff 000000ff {}  00000000 ff", "00".repeat(32));
    for (wire, variant) in [(local_sample(), hex(local)), (global_sample(), hex(&global))] {
        for (byte, bit) in (0..wire.len()).flat_map(|byte| (0..8).map(move |bit| (byte, 1 << bit))) {
            let mut damaged = wire.clone();
            damaged[byte] ^= bit;
            let packet = Packet::from_wire(&damaged).unwrap();
            let may_change = byte >= wire.len() - 2 || variant.get(byte).is_some_and(|mask| mask & bit != 0);
            assert_eq!((packet.icrc_is_valid(), packet.vcrc_is_valid()), (may_change, false), "{byte}, {bit:#x}");
        }
    }
}

#[test]
fn the_sample_headers_are_read() {
    let packet = Packet::from_wire(&global_sample()).unwrap();
    let (lrh, grh, bth) = (packet.lrh().unwrap(), packet.grh().unwrap(), packet.bth().unwrap());
    assert_eq!((lrh.vl(), lrh.version(), lrh.sl(), lrh.next_header()), (Vl(7), 0, 1, NextHeader::GRH));
    assert_eq!((lrh.dlid(), lrh.packet_words(), lrh.slid()), (Lid(0x375c), 24, Lid(0x17d2)));
    assert_eq!((grh.ip_version(), grh.payload_length(), grh.hop_limit()), (6, 48, 16));
    assert_eq!([grh.sgid(), grh.dgid()].map(|gid| gid.to_string()), ["::125:0:0:0:26", "::117:0:0:0:96"]);
    assert_eq!((bth.opcode(), bth.pad_count(), bth.pkey()), (Opcode::RC_WRITE_ONLY, 2, PKey(0x2487)));
    assert_eq!((bth.destination_qp(), bth.ack_request(), bth.psn()), (Qpn(0x87_b1b3), false, 0x0d_ec2a));
}

#[test]
fn each_field_is_written_in_its_place_and_no_wider() {
    let lrh = Lrh::default().with_vl(Vl(1)).with_version(2).with_sl(3).with_next_header(NextHeader::BTH);
    let lrh = lrh.with_dlid(Lid(0x4567)).with_packet_words(0xffff).with_slid(Lid(0x89ab));
    assert_eq!(lrh.as_bytes()[..], hex("12324567 07ff89ab"));

    let grh = Grh::default().with_ip_version(6).with_traffic_class(0x12).with_flow_label(0x3_4567);
    let grh = grh.with_payload_length(0x89ab).with_next_header(0x1b).with_hop_limit(0xcd);
    let grh = grh.with_sgid(Gid(0xfe80 << 112 | 1)).with_dgid(Gid(0xff12 << 112 | 2));
    let expected = "61234567 89ab1bcd  fe800000 00000000 00000000 00000001  ff120000 00000000 00000000 00000002";
    assert_eq!(grh.as_bytes()[..], hex(expected));

    let bth = Bth::default().with_opcode(Opcode::UD_SEND_ONLY).with_solicited(true).with_pad_count(1).with_version(2);
    let bth = bth.with_pkey(PKey(0x8001)).with_destination_qp(Qpn(0xff12_3456)).with_psn(0xff78_9abc);
    assert_eq!(bth.as_bytes()[..], hex("64928001 00123456 00789abc"));
    assert_eq!(bth.with_migrated(true).with_ack_request(true).as_bytes()[..], hex("64d28001 00123456 80789abc"));

    let deth = Deth::default().with_qkey(0x8001_0000).with_source_qp(Qpn::GSI);
    assert_eq!(deth.as_bytes()[..], hex("80010000 00000001"));
}

#[test]
fn a_packet_that_is_cut_short_has_only_its_whole_headers() {
    for length in 0..90 {
        let packet = Packet::new(global_sample()[..length].to_vec());
        let found =
            [packet.lrh().is_some(), packet.grh().is_some(), packet.bth().is_some(), packet.payload_offset().is_some()];
        assert_eq!(found, [8, 48, 60, 76].map(|end| length >= end), "{packet}");
        assert!(Packet::from_wire(&packet.to_wire()).unwrap().icrc_is_valid());
    }
    assert_eq!(Packet::from_wire(&[0; 5]), None);
}

#[test]
fn links_agree_on_the_widest_and_fastest_that_both_offer() {
    for (ours, theirs, rate) in [
        ((3, 7), (3, 7), Some("4X QDR")),
        ((11, 3), (15, 7), Some("12X DDR")),
        ((1, 5), (3, 3), Some("1X SDR")),
        ((1, 7), (2, 7), None),
        ((2, 4), (2, 3), None),
    ] {
        let [ours, theirs] =
            [ours, theirs].map(|(widths, speeds)| Offer { widths: Widths(widths), speeds: Speeds(speeds) });
        assert_eq!(ours.agree(theirs).map(|rate| rate.to_string()).as_deref(), rate);
        assert_eq!(ours.agree(theirs), theirs.agree(ours));
    }
}

#[test]
fn each_port_state_passes_more_than_the_last() {
    let passes =
        |state: PortState| [state.receives(true), state.sends(true), state.receives(false), state.sends(false)];
    let expected = [[false; 4], [true, true, false, false], [true, true, true, false], [true; 4]];
    assert_eq!([1, 2, 3, 4].map(PortState).map(passes), expected);
}

#[test]
fn identifiers_follow_their_ranges() {
    let kinds = [0, 1, 0xbfff, 0xc000, 0xfffe, 0xffff].map(|lid| (Lid(lid).is_unicast(), Lid(lid).is_multicast()));
    assert_eq!(kinds, [(false, false), (true, false), (true, false), (false, true), (false, true), (false, false)]);
    let pairs = [(0x8001, 0x8001), (0x8001, 1), (1, 1), (0x8001, 0x8002), (0x8000, 0x8000)];
    assert_eq!(pairs.map(|(a, b)| PKey(a).matches(PKey(b))), [true, true, false, false, false]);
    for text in ["0011:7500:00AB:cdef", " 0X11750000abcdef\r\n"] {
        assert_eq!(text.parse(), Ok(Guid(0x0011_7500_00ab_cdef)));
    }
    assert!(["", "0x", "xyz", "10000000000000000"].iter().all(|text| text.parse::<Guid>().is_err()));
}
