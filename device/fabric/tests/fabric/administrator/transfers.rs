//! RMPP (13.6), on the table of six node records: 672 bytes in four segments.

use std::time::Duration;

use qibemu_kit::fabric::Rig;
use qibemu_kit::fabric::managed::{ack, managed, request};
use qibemu_mad::Method;
use qibemu_mad::rmpp::{Header, Kind, Reason};
use qibemu_mad::sa::{NodeRecord, SaMad};

const SECOND: Duration = Duration::from_secs(1);

fn all_nodes() -> SaMad {
    request(Method::GET_TABLE, &NodeRecord::default(), 0)
}

fn begun() -> (Rig, SaMad) {
    let mut rig = managed();
    let first = rig.begin("a", all_nodes()).unwrap();
    (rig, first)
}

fn numbers(segments: Vec<SaMad>) -> Vec<u32> {
    segments.iter().map(|segment| segment.rmpp().segment()).collect()
}

/// The type and status of each packet.
fn kinds(packets: Vec<SaMad>) -> Vec<(u8, u8)> {
    packets.iter().map(|packet| (packet.rmpp().kind().0, packet.rmpp().reason().0)).collect()
}

#[test]
fn segments_wait_for_the_window_and_state_their_lengths() {
    let (mut rig, first) = begun();
    // Version, DATA, flags, status, number, and a length that counts 20 bytes of header in each segment.
    assert_eq!(
        (&first.as_bytes()[24..36], first.record_words()),
        (&[1, 1, 0xfb, 0, 0, 0, 0, 1, 0, 0, 2, 0xf0][..], 14)
    );
    assert_eq!(numbers(rig.tell("a", ack(&first, 1, 3))), [2, 3]);
    assert_eq!(rig.tell("a", ack(&first, 2, 3)), []);
    assert_eq!(rig.tell("a", ack(&first, 3, 9))[0].as_bytes()[24..36], [1, 1, 0xfd, 0, 0, 0, 0, 4, 0, 0, 0, 92]);
    assert_eq!(rig.tell("a", ack(&first, 4, 9)), []);
    rig.wait(60 * SECOND);
    assert_eq!(rig.heard("a"), []);
}

#[test]
fn an_empty_table_is_one_segment_of_header() {
    let first = managed().begin("a", request(Method::GET_TABLE, &NodeRecord::default(), 1)).unwrap();
    assert_eq!(first.as_bytes()[24..36], [1, 1, 0xff, 0, 0, 0, 0, 1, 0, 0, 0, 20]);
}

#[test]
fn what_is_not_acknowledged_goes_again_until_the_sender_gives_up() {
    let (mut rig, first) = begun();
    let sent = rig.tell("a", ack(&first, 1, 4));
    rig.tell("a", ack(&first, 2, 4));
    for _ in 0..4 {
        rig.wait(SECOND);
        assert_eq!(rig.heard("a"), sent[1..]);
    }
    rig.wait(60 * SECOND);
    assert_eq!(kinds(rig.heard("a")), [(4, 126)]);
}

#[test]
fn a_shut_window_is_probed() {
    let (mut rig, first) = begun();
    assert_eq!(rig.tell("a", ack(&first, 1, 1)), []);
    rig.wait(SECOND);
    assert_eq!(rig.heard("a"), [first]);
}

#[test]
fn a_repeated_request_or_an_old_ack_starts_nothing() {
    let (mut rig, first) = begun();
    assert_eq!(rig.tell("a", all_nodes().with_transaction(first.transaction())), []);
    assert_eq!(numbers(rig.tell("a", ack(&first, 1, 3))), [2, 3]);
    assert_eq!([rig.tell("a", ack(&first, 1, 2)), rig.tell("b", ack(&first, 3, 4))], [[], []]);
    assert_eq!(numbers(rig.tell("a", ack(&first, 3, 4))), [4]);
}

#[test]
fn a_wrong_packet_aborts_the_transfer_with_its_reason() {
    let sound = Header::new(Kind::ACK).with_segment(1).with_window_last(4);
    for (header, expected) in [
        (sound.with_window_last(0), &[(4, 122)][..]),
        (sound.with_segment(2), &[(4, 123)]),
        (sound.with_kind(Kind(9)), &[(4, 121)]),
        (sound.with_reason(Reason(1)), &[(4, 124)]),
        (sound.with_version(2), &[(4, 125)]),
        (sound.with_kind(Kind::DATA), &[(4, 120)]),
        (sound.with_kind(Kind::STOP), &[]),
        (sound.with_kind(Kind::ABORT), &[]),
    ] {
        let (mut rig, first) = begun();
        assert_eq!(kinds(rig.tell("a", ack(&first, 0, 0).with_rmpp(header))), expected, "{header:?}");
        assert_eq!(rig.tell("a", ack(&first, 1, 4)), []);
    }
}

#[test]
fn a_request_may_be_one_segment_but_no_more() {
    let mut rig = managed();
    let header = Header::new(Kind::DATA).with_first(true).with_segment(1);
    assert_eq!(kinds(rig.tell("a", all_nodes().with_rmpp(header))), [(3, 1)]);
    assert_eq!(kinds(rig.tell("a", all_nodes().with_rmpp(header.with_last(true)))), [(2, 0), (1, 0)]);
}
