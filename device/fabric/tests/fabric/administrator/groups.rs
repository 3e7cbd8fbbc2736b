//! Creating, joining and leaving multicast groups (15.2.5.17).

use qibemu_kit::fabric::Rig;
use qibemu_kit::fabric::managed::{A_WHILE, managed, request};
use qibemu_kit::fabric::packets::to;
use qibemu_mad::link::Mtu;
use qibemu_mad::sa::{JoinState, McMemberRecord, MulticastForwardingRecord, RateCode, Selector};
use qibemu_mad::{Gid, Guid, Lid, Method, PKey};

use super::{INSUFFICIENT_COMPONENTS, INVALID, INVALID_GID, NO_RECORDS};

/// MGID, PortGID and JoinState.
pub const JOIN: u64 = 0x1_0003;
/// Also Q_Key, TClass, P_Key, SL and FlowLabel.
pub const CREATE: u64 = JOIN | 0x30c4;
pub const GROUP: Gid = Gid(0xff12_0001 << 96 | 7);
/// The LID after that of the broadcast group.
const MLID: u16 = 0xc001;

pub fn member(rig: &Rig, name: &str, group: Gid, state: u8) -> McMemberRecord {
    McMemberRecord::default().with_mgid(group).with_port_gid(rig.gid(name)).with_join_state(JoinState(state))
}

pub fn creation(rig: &Rig, name: &str, group: Gid) -> McMemberRecord {
    member(rig, name, group, 1).with_qkey(0x1234).with_pkey(PKey(0xffff)).with_traffic_class(5)
}

/// `a` has created [`GROUP`].
fn with_group() -> Rig {
    let mut rig = managed();
    let asked = creation(&rig, "a", GROUP);
    let group = rig.record("a", Method::SET, &asked, CREATE).unwrap();
    assert_eq!((group.mlid().0, group.qkey(), group.traffic_class(), group.scope()), (MLID, 0x1234, 5, 2));
    rig
}

/// `from` joins or leaves for `name`. Gives the JoinState of the answer.
fn change(rig: &mut Rig, method: Method, from: &str, name: &str, state: u8) -> Result<u8, u16> {
    let asked = member(rig, name, GROUP, state);
    rig.record(from, method, &asked, JOIN).map(|record| record.join_state().0)
}

fn join(rig: &mut Rig, name: &str, state: u8) -> Result<u8, u16> {
    change(rig, Method::SET, name, name, state)
}

fn leave(rig: &mut Rig, name: &str, state: u8) -> Result<u8, u16> {
    change(rig, Method::DELETE, name, name, state)
}

fn find(rig: &mut Rig) -> Result<McMemberRecord, u16> {
    rig.record("b", Method::GET, &McMemberRecord::default().with_mgid(GROUP), 1)
}

#[test]
fn traffic_follows_a_join_or_a_leave_as_soon_as_it_is_answered() {
    let mut rig = with_group();
    assert_eq!(join(&mut rig, "c", 1), Ok(1));
    assert_eq!([rig.receivers("a", to(MLID)), rig.receivers("c", to(MLID))], [["c"], ["a"]]);
    assert_eq!(join(&mut rig, "b", 2), Ok(2));
    assert_eq!(rig.receivers("a", to(MLID)), ["b", "c"]);
    let table = rig.record("a", Method::GET, &MulticastForwardingRecord::default().with_lid(Lid(10)), 1).unwrap();
    assert_eq!(table.table().entries()[..3], [0, 0x106, 0]);
    leave(&mut rig, "c", 1).unwrap();
    assert_eq!(rig.receivers("a", to(MLID)), ["b"]);
}

#[test]
fn a_send_only_member_reaches_the_group_and_hears_nothing() {
    for state in [4, 8] {
        let mut rig = with_group();
        assert_eq!(join(&mut rig, "c", state), Ok(state));
        assert_eq!([rig.receivers("c", to(MLID)), rig.receivers("a", to(MLID))], [&["a"][..], &[]]);
    }
}

#[test]
fn ways_of_belonging_add_up_and_are_given_up_one_by_one() {
    let mut rig = with_group();
    assert_eq!([join(&mut rig, "c", 4), join(&mut rig, "c", 1), join(&mut rig, "c", 1)], [4, 5, 5].map(Ok));
    assert_eq!(
        [leave(&mut rig, "c", 2), leave(&mut rig, "c", 1), leave(&mut rig, "c", 1)],
        [Err(INVALID), Ok(4), Err(INVALID)]
    );
    assert_eq!([rig.receivers("c", to(MLID)), rig.receivers("a", to(MLID))], [&["a"][..], &[]]);
}

#[test]
fn a_leave_with_a_bit_that_is_not_held_changes_nothing() {
    for held in 1..16 {
        let mut rig = with_group();
        join(&mut rig, "c", held).unwrap();
        for leaving in (0..16).filter(|leaving| *leaving == 0 || leaving & !held != 0) {
            assert_eq!(leave(&mut rig, "c", leaving), Err(INVALID), "{leaving} of {held}");
        }
        assert_eq!(leave(&mut rig, "c", held), Ok(0));
    }
}

#[test]
fn a_group_ends_with_its_last_full_member() {
    let mut rig = with_group();
    join(&mut rig, "b", 2).unwrap();
    join(&mut rig, "c", 8).unwrap();
    leave(&mut rig, "a", 1).unwrap();
    assert_eq!(rig.receivers("c", to(MLID)), ["b"]);
    leave(&mut rig, "c", 8).unwrap();
    assert_eq!((find(&mut rig), rig.receivers("c", to(MLID)).len()), (Err(NO_RECORDS), 0));
}

#[test]
fn a_port_whose_link_went_down_is_no_longer_a_member() {
    let mut rig = with_group();
    join(&mut rig, "c", 1).unwrap();
    rig.set_cable("c", false);
    rig.set_cable("c", true);
    rig.wait(A_WHILE);
    assert_eq!([rig.receivers("a", to(3)), rig.receivers("a", to(MLID))], [&["c"][..], &[]]);
    assert_eq!(leave(&mut rig, "c", 1), Err(INVALID));
}

#[test]
fn an_mgid_of_zero_has_one_chosen() {
    let mut rig = managed();
    let asked = creation(&rig, "a", Gid(0));
    let [first, second] = [(); 2].map(|()| rig.record("a", Method::SET, &asked, CREATE).unwrap().mgid());
    assert_ne!(first, second);
    assert_eq!([first, second].map(|mgid| mgid.prefix()), [0xff12_a01b_fe80_0000; 2]);
}

#[test]
fn a_new_group_suits_its_whole_partition_unless_its_creator_asks_for_more() {
    let mut rig = with_group();
    assert_eq!(find(&mut rig).map(|group| (group.mtu().0, group.rate().0)), Ok((5, 6)));
    let fast = Gid(GROUP.0 + 1);
    let asked = creation(&rig, "a", fast).with_rate_selector(Selector::EXACTLY).with_rate(RateCode(7));
    assert_eq!(rig.record("a", Method::SET, &asked, CREATE | 3 << 8).unwrap().rate().0, 7);
    let mut joins = |name| {
        let asked = member(&rig, name, fast, 1);
        rig.record(name, Method::SET, &asked, JOIN).err()
    };
    assert_eq!([joins("b"), joins("c")], [None, Some(INVALID)]);
}

#[test]
fn a_creation_that_is_refused_leaves_no_group() {
    let mut rig = managed();
    let sound = creation(&rig, "a", GROUP);
    for bit in [0, 1, 2, 6, 7, 12, 13, 16] {
        assert_eq!(rig.record("a", Method::SET, &sound, CREATE & !(1 << bit)), Err(INSUFFICIENT_COMPONENTS), "{bit}");
    }
    for (asked, status) in [
        (sound.with_join_state(JoinState(0)), INVALID),
        (sound.with_join_state(JoinState(4)), INVALID),
        (sound.with_pkey(PKey(0x8005)), INVALID),
        (sound.with_mgid(Gid(0xfe80 << 112 | 7)), INVALID),
        (sound.with_mgid(Gid(0xff22 << 112 | 7)), INVALID),
        (sound.with_mgid(Gid(0xff12_a01b << 96 | 7)), INVALID),
        (sound.with_port_gid(Gid::new(0xfe80 << 48, Guid(0x99))), INVALID),
        (sound.with_port_gid(Gid::new(0xfec0 << 48, Guid(0xa0))), INVALID_GID),
        (sound.with_mgid(Gid(0xff12_401b_ffff << 80 | 7)), INVALID),
    ] {
        assert_eq!(rig.record("a", Method::SET, &asked, CREATE), Err(status), "{asked:?}");
    }
    assert_eq!(rig.table("a", &McMemberRecord::default(), 0).unwrap().len(), 1);
}

#[test]
fn the_group_that_perftest_asks_for_can_be_created() {
    let (mut rig, mgid) = (with_group(), Gid(0xff01_0000_0002_c985 << 64));
    let asked = creation(&rig, "a", mgid);
    assert_eq!(rig.record("a", Method::SET, &asked, CREATE).unwrap().mgid(), mgid);
}

#[test]
fn a_join_must_agree_with_the_group() {
    let mut rig = with_group();
    let asked = creation(&rig, "b", GROUP).with_mtu_selector(Selector::EXACTLY).with_mtu(Mtu::B4096);
    for wrong in [asked.with_qkey(1), asked.with_sl(1), asked.with_pkey(PKey(0x8001)), asked.with_mtu(Mtu::B2048)] {
        assert_eq!(rig.record("b", Method::SET, &wrong, CREATE | 3 << 4), Err(INVALID), "{wrong:?}");
    }
    assert_eq!(rig.record("b", Method::SET, &asked, CREATE | 3 << 4).unwrap().mlid().0, MLID);
}

#[test]
fn a_port_may_undo_a_proxy_join_but_not_change_anothers_own() {
    let mut rig = with_group();
    assert_eq!(change(&mut rig, Method::SET, "b", "c", 1), Ok(1));
    assert_eq!(rig.receivers("a", to(MLID)), ["c"]);
    assert_eq!(["a", "c"].map(|name| change(&mut rig, Method::DELETE, "b", name, 1)), [Err(INVALID), Ok(0)]);
    assert_eq!(change(&mut rig, Method::SET, "b", "a", 2), Err(INVALID));
}

#[test]
fn only_the_sm_key_shows_who_the_members_are() {
    let mut rig = with_group();
    join(&mut rig, "c", 2).unwrap();
    let query = request(Method::GET_TABLE, &McMemberRecord::default().with_mgid(GROUP), 1);
    let mut members = |key| {
        let records: Vec<McMemberRecord> = rig.receive_table("b", query.with_sm_key(key)).unwrap();
        records.iter().map(|record| (record.port_gid().guid().0, record.join_state().0)).collect::<Vec<_>>()
    };
    assert_eq!([members(0), members(1)], [&[(0, 0)][..], &[(0xa0, 1), (0xc0, 2)]]);
}
