//! Packets for user contexts: steering, the header's checks, expected receives and their flows.
//!
//! The formats are those of PSM's `ips_proto_hdr` and `ipath_tidflow_set_entry`.

use qibemu_chip::{NoRoom, WhenFull};
use qibemu_kit::chip::Action::Write;
use qibemu_kit::chip::*;
use qibemu_mad::Packet;

const EAGER_TID: u32 = 0x7ff;
const URGENT: u16 = 1;
const SUPPRESS: u16 = 2;
const PAYLOAD: usize = 100;

/// Context 2's TID 5, and its flow 3.
const TID: u64 = TID_ARRAY + 2 * 0x1000 + 5 * 8;
const FLOW: u64 = TID_FLOWS + 2 * 0x1_0000 + 3 * 8;
const PAGE: u64 = SEND_DATA;
const VALID: u64 = 1 << 19;
const SUPPRESSING: u64 = VALID | 1 << 20;
const SEQUENCE_MISMATCH: u64 = 1 << 27;
const GENERATION_MISMATCH: u64 = 1 << 28;
const FLOW_DROPS: u64 = 0x1_11e0;

// The RHF's error flags, from its bit 53.
const SEQUENCE_ERROR: u64 = 1;
const GENERATION_ERROR: u64 = 1 << 1;
const TID_ERROR: u64 = 1 << 4;
const HEADER_ERROR: u64 = 1 << 5;
const MTU_ERROR: u64 = 1 << 6;

/// Context 2 is open, with a page of 4 KiB behind TID 5.
fn rig() -> Rig {
    let mut rig = Rig::active();
    rig.write(0x110, 9);
    rig.write(0x1108, 0x65_6b78);
    rig.set(RCV_CTRL, 1 << 43);
    rig.open_context(0, 2, 2048);
    rig.write(TID, 2 << 37 | PAGE >> 11);
    rig
}

fn kdeth(context: u32, tid: u32, word_offset: u32, flags: u16) -> Vec<u8> {
    let bytes = patched(packet(0xc0, 36 + PAYLOAD), 13, &[0x65, 0x6b, 0x78]);
    with_kdeth(bytes, 2 << 28 | context << 24 | tid << 13 | word_offset, flags)
}

fn in_flow(generation: u32, sequence: u32, flags: u16) -> Vec<u8> {
    patched(kdeth(2, 5, 0, flags), 16, &(3 << 19 | generation << 11 | sequence).to_be_bytes())
}

/// The error flags of each entry in context 2's queue.
fn entries(rig: &mut Rig) -> Vec<u64> {
    (0..rig.read(RCV_HDR_TAIL + 0x2_0000) / 32).map(|entry| rig.rhf(2, entry) >> 53).collect()
}

fn payloads(rig: &mut Rig) -> usize {
    rig.host.take().into_iter().filter(|action| *action == Write(PAGE, PAYLOAD)).count()
}

#[test]
fn an_eager_packet_goes_to_the_context_that_it_names() {
    let mut rig = rig();
    let quiet = kdeth(2, EAGER_TID, 0, SUPPRESS);
    rig.arrive(&quiet);
    assert_eq!(rig.rhf(2, 0), 16 << 36 | 1 << 32 | 1 << 31 | 1 << 11 | 40);
    assert_eq!(rig.host.bytes(EAGER, PAYLOAD), &quiet[56..]);
    assert_eq!(rig.read(INT_STATUS) >> 32, 0);
    rig.arrive(&kdeth(2, EAGER_TID, 0, URGENT));
    assert_eq!(rig.read(INT_STATUS) >> 32, 1 << 2, "RcvUrg2");

    // A closed context, context 18, and too few bytes for the header.
    let short = patched(packet(0xc0, 32), 13, &[0x65, 0x6b, 0x78]);
    [kdeth(3, EAGER_TID, 0, 0), patched(quiet, 15, &[0x79]), short].iter().for_each(|it| rig.arrive(it));
    assert_eq!((rig.read(RCV_HDR_TAIL), entries(&mut rig)), (0, vec![0, 0]));
}

#[test]
fn a_wrong_checksum_or_version_loses_the_payload() {
    let mut rig = rig();
    let sound = kdeth(2, 5, 0, 0);
    // The offset, the checksum itself, and the flags.
    for at in [20, 24, 27] {
        rig.arrive(&patched(sound.clone(), at, &[sound[at] ^ 4]));
    }
    rig.arrive(&with_kdeth(sound, 3 << 28 | 2 << 24 | 5 << 13, 0));
    assert_eq!((entries(&mut rig), payloads(&mut rig)), (vec![HEADER_ERROR; 4], 0));
    assert_eq!(rig.errors(), (0, 1 << 16), "RcvHdrErr");
}

#[test]
fn an_expected_payload_lands_at_its_offset_before_its_entry_appears() {
    let mut rig = rig();
    let last_that_fits = kdeth(2, 5, 999, SUPPRESS);
    rig.arrive(&last_that_fits);
    let entry = queue_of(2);
    assert_eq!(rig.host.take(), [Write(PAGE + 3996, PAYLOAD), Write(entry + 64, 56), Write(entry + 120, 8)]);
    assert_eq!(rig.host.bytes(PAGE + 3996, PAYLOAD), &last_that_fits[56..]);
    assert_eq!((rig.rhf(2, 0), rig.read(RCV_HDR_TAIL + 0x2_0010)), (16 << 36 | 1 << 32 | 40, 0), "no eager buffer");
}

#[test]
fn an_expected_payload_never_leaves_the_buffers_of_its_context() {
    let mut rig = rig();
    // TID 517 would be context 3's TID 5.
    rig.write(TID + 0x1000, 2 << 37 | PAGE >> 11);
    [kdeth(2, 5, 1000, 0), kdeth(2, 6, 0, 0), kdeth(2, 517, 0, 0)].iter().for_each(|it| rig.arrive(it));
    assert_eq!(entries(&mut rig), [MTU_ERROR, TID_ERROR, TID_ERROR]);
    assert!(rig.host.take().iter().all(|action| matches!(action, Write(_, 56 | 8))));
    assert_eq!((rig.errors(), rig.read(0x1_10d8)), ((0, 1 << 14), 2), "RcvBadTidErr and RxTIDValidErrCnt");
}

#[test]
fn a_flow_counts_round_and_suppresses_the_headers_that_ask() {
    let mut rig = rig();
    rig.write(FLOW, SUPPRESSING | 7 << 11 | 0x7fe);
    [in_flow(7, 0x7fe, SUPPRESS), in_flow(7, 0x7ff, SUPPRESS), in_flow(7, 0, 0)].iter().for_each(|it| rig.arrive(it));
    assert_eq!((payloads(&mut rig), entries(&mut rig), rig.read(FLOW)), (3, vec![0], SUPPRESSING | 7 << 11 | 1));

    rig.write(FLOW, VALID | 7 << 11 | 1);
    rig.arrive(&in_flow(7, 1, SUPPRESS));
    assert_eq!(entries(&mut rig), [0, 0]);
    let counts = rig.chip.port_status(Port::One).traffic.kdeth;
    assert_eq!([counts.eager_packets, counts.expected_packets, counts.suppressed_headers], [0, 4, 2]);
}

#[test]
fn a_gap_stops_a_flow_until_it_starts_a_new_generation() {
    let mut rig = rig();
    rig.write(FLOW, SUPPRESSING | 7 << 11 | 10);
    [11, 12, 10].into_iter().for_each(|sequence| rig.arrive(&in_flow(7, sequence, SUPPRESS)));
    assert_eq!((payloads(&mut rig), entries(&mut rig)), (0, vec![SEQUENCE_ERROR]));
    assert_eq!(rig.read(FLOW), SEQUENCE_MISMATCH | SUPPRESSING | 7 << 11 | 10);

    // PSM stores 32 bits.
    rig.store(FLOW, &((SEQUENCE_MISMATCH | GENERATION_MISMATCH | SUPPRESSING | 8 << 11 | 10) as u32).to_le_bytes());
    [in_flow(7, 10, SUPPRESS), in_flow(7, 14, 0), in_flow(8, 10, 0)].iter().for_each(|it| rig.arrive(it));
    assert_eq!((payloads(&mut rig), entries(&mut rig)), (1, vec![SEQUENCE_ERROR, GENERATION_ERROR, 0]));
    assert_eq!((rig.read(FLOW), rig.read(FLOW_DROPS)), (GENERATION_MISMATCH | SUPPRESSING | 8 << 11 | 11, 5));
    rig.write(FLOW, 0);
    assert_eq!(rig.read(FLOW), GENERATION_MISMATCH, "only a 1 clears it");
}

#[test]
fn the_keep_bits_give_every_mismatch_an_entry() {
    let mut rig = rig();
    rig.write(FLOW, 3 << 21 | VALID | 7 << 11);
    [(7, 1), (7, 2), (6, 0), (6, 1)].into_iter().for_each(|(generation, it)| rig.arrive(&in_flow(generation, it, 0)));
    assert_eq!(entries(&mut rig), [SEQUENCE_ERROR, SEQUENCE_ERROR, GENERATION_ERROR, GENERATION_ERROR]);
    assert_eq!(payloads(&mut rig), 0);
}

#[test]
fn a_packet_that_does_not_land_leaves_its_flow_waiting_for_it() {
    let mut rig = rig();
    rig.write(FLOW, SUPPRESSING);
    let mut wire = Packet::new(in_flow(0, 0, SUPPRESS)).to_wire();
    wire[100] ^= 1;
    rig.offer(Port::One, &Packet::from_wire(&wire).unwrap(), WhenFull::Wait).unwrap();
    rig.write(TID, 0);
    rig.arrive(&in_flow(0, 0, SUPPRESS));
    assert_eq!((payloads(&mut rig), entries(&mut rig), rig.read(FLOW)), (0, vec![1 << 9, TID_ERROR], SUPPRESSING));
}

#[test]
fn without_tid_flow_enable_no_flow_is_checked() {
    let mut rig = rig();
    rig.write(FLOW, SUPPRESSING | 7 << 11);
    rig.clear(RCV_CTRL, 1 << 43);
    rig.arrive(&in_flow(1, 1, SUPPRESS));
    assert_eq!((payloads(&mut rig), entries(&mut rig), rig.read(FLOW)), (1, vec![0], SUPPRESSING | 7 << 11));
}

#[test]
fn a_full_user_context_holds_the_link_only_if_it_may() {
    let mut rig = rig();
    let packet = Packet::new(kdeth(2, 5, 0, 0));
    (0..QUEUE_ENTRIES).for_each(|_| rig.offer(Port::One, &packet, WhenFull::Wait).unwrap());
    assert_eq!((payloads(&mut rig), rig.read(0x1_10e8 + 2 * 8)), (31, 1), "RxP2HdrEgrOvflCnt");
    rig.set(RCV_CTRL, 1 << 2);
    assert_eq!(rig.offer(Port::One, &packet, WhenFull::Wait), Err(NoRoom));
}
