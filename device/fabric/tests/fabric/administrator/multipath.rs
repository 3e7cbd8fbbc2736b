//! Multipath queries (15.2.5.20).

use qibemu_kit::fabric::Rig;
use qibemu_kit::fabric::managed::{ack, managed, request};
use qibemu_mad::rmpp::{Header, Kind};
use qibemu_mad::sa::{MultiPathRecord, PathRecord};
use qibemu_mad::{Attribute, Method};
use qibemu_manager::Request;

use super::{INSUFFICIENT_COMPONENTS, INVALID, INVALID_GID};

const COUNTS: u64 = 3 << 19;
const PATH_COUNT: u64 = 1 << 6;

/// From `a` and `b` to `c` and `idle`.
fn two_by_two(rig: &Rig) -> MultiPathRecord {
    let gids = ["a", "b", "c", "idle"].map(|name| rig.gid(name));
    MultiPathRecord::default().with_gids(gids).with_source_count(2).with_destination_count(2)
}

/// Sends the request by RMPP, as Linux does. The answer must fit one segment.
fn ask(rig: &mut Rig, asked: MultiPathRecord, mask: u64) -> Result<Vec<PathRecord>, u16> {
    let header = Header::new(Kind::DATA).with_first(true).with_last(true).with_segment(1).with_payload_length(220);
    let request = request(Method::GET_MULTI, &asked, mask).with_rmpp(header).with_transaction(rig.new_transaction());
    let [taken, answer] = rig.tell("a", request)[..] else { panic!("there is not an ACK and an answer") };
    assert_eq!((taken.rmpp().kind(), answer.method().0, answer.attribute_id().0), (Kind::ACK, 0x94, 0x35));
    if answer.status().0 != 0 {
        return Err(answer.status().0);
    }
    // The requester first turns the transfer round.
    assert_eq!([rig.tell("a", ack(&answer, 0, 1)), rig.tell("a", ack(&answer, 1, 1))], [[], []]);
    Ok(answer.data()[..answer.rmpp().payload_length() as usize - 20].chunks(64).map(PathRecord::read).collect())
}

#[test]
fn the_first_paths_have_no_end_in_common() {
    let mut rig = managed();
    rig.apply(Request::SetLmc { port: None, lmc: 1 });
    let asked = two_by_two(&rig).with_path_count(3);
    let paths = ask(&mut rig, asked, COUNTS | PATH_COUNT).unwrap();
    let ends: Vec<_> = paths.iter().map(|path| (path.sgid().guid().0, path.dgid().guid().0)).collect();
    assert_eq!(ends, [(0xa0, 0xc0), (0xb0, 0xd0), (0xa0, 0xd0)]);
}

#[test]
fn the_other_components_choose_among_paths() {
    let mut rig = managed();
    let mut asked = two_by_two(&rig);
    // SL 3; an MTU of exactly 1024; more than 20 Gb/s, which the link of `c` lacks; and a service ID.
    asked.as_bytes_mut()[9..14].copy_from_slice(&[3, 0x83, 0x06, 0, 0x11]);
    asked.as_bytes_mut()[23] = 0x22;
    let paths = ask(&mut rig, asked, COUNTS | 0x1f << 9 | 1 << 16 | 1 << 21).unwrap();
    let found: Vec<_> = paths.iter().map(|it| (it.dlid().0, it.sl(), it.mtu().0, it.service_id())).collect();
    assert_eq!(found, [(4, 3, 3, 0x1100_0000_0000_0022); 2]);
}

#[test]
fn a_query_needs_ports_at_both_ends() {
    let mut rig = managed();
    let sound = two_by_two(&rig);
    for (asked, mask, status) in [
        (sound, 1 << 19, INSUFFICIENT_COMPONENTS),
        (sound.with_source_count(0), COUNTS, INVALID),
        (sound.with_destination_count(10), COUNTS, INVALID),
        (sound.with_destination_count(3), COUNTS, INVALID_GID),
    ] {
        assert_eq!(ask(&mut rig, asked, mask), Err(status), "{asked:?}");
    }
}
