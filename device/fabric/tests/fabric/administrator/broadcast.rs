//! The IPoIB broadcast group of each partition (RFC 4391).

use qibemu_kit::fabric::Rig;
use qibemu_kit::fabric::managed::{A_WHILE, TOPOLOGY, managed, managed_from, request};
use qibemu_kit::fabric::packets::data;
use qibemu_mad::link::Mtu;
use qibemu_mad::sa::McMemberRecord;
use qibemu_mad::{Gid, Guid, Method, PKey};
use qibemu_manager::Request;

use super::INVALID;
use super::groups::{CREATE, JOIN, creation, member};

pub fn broadcast_gid(key: u16) -> Gid {
    Gid(format!("ff12:401b:{key:x}::ffff:ffff").parse::<std::net::Ipv6Addr>().unwrap().to_bits())
}

/// Joins with the components that IPoIB gives.
fn join(rig: &mut Rig, name: &str, key: u16) -> Result<McMemberRecord, u16> {
    let asked = member(rig, name, broadcast_gid(key), 1).with_pkey(PKey(key));
    rig.record(name, Method::SET, &asked, JOIN | 1 << 7)
}

fn partitions(rig: &mut Rig) -> Vec<u16> {
    let all = request(Method::GET_TABLE, &McMemberRecord::default(), 0).with_sm_key(1);
    let mut keys: Vec<_> =
        rig.receive_table::<McMemberRecord>("a", all).unwrap().iter().map(|group| group.pkey().0).collect();
    keys.dedup();
    keys
}

#[test]
fn the_default_partition_has_its_group_from_the_start() {
    let mut rig = managed();
    let group = join(&mut rig, "a", 0xffff).unwrap();
    // The Q_Key; the LID; exactly 2048 bytes; the key; exactly 10 Gb/s; a lifetime; link-local, and a full member.
    let expected = [0, 0, 0x0b, 0x1b, 0xc0, 0, 0x84, 0, 0xff, 0xff, 0x83, 0x92, 0, 0, 0, 0, 0x21, 0];
    assert_eq!(group.as_bytes()[32..50], expected);
    join(&mut rig, "c", 0xffff).unwrap();
    assert_eq!(rig.receivers("a", data(0xc000, 0xffff, 2048)), ["c"]);
    for name in ["a", "c"] {
        let leaving = member(&rig, name, group.mgid(), 1);
        rig.record(name, Method::DELETE, &leaving, JOIN).unwrap();
    }
    assert_eq!(partitions(&mut rig), [0xffff], "it outlives its members");
}

#[test]
fn a_partition_has_a_group_for_its_members_while_it_has_any() {
    let mut rig = managed();
    rig.partition("a", &[0xffff, 0x8001]);
    rig.partition("c", &[0xffff, 0x0001]);
    let mlid = join(&mut rig, "a", 0x8001).unwrap().mlid();
    assert_eq!(["b", "c"].map(|name| join(&mut rig, name, 0x8001).map(|group| group.mlid())), [Err(INVALID), Ok(mlid)]);
    assert_eq!(rig.receivers("a", data(mlid.0, 0x8001, 0)), ["c"]);
    assert_eq!(rig.table("b", &McMemberRecord::default(), 0).unwrap().len(), 1, "b does not see it");

    rig.partition("c", &[0xffff]);
    assert_eq!((rig.receivers("a", data(mlid.0, 0x8001, 0)).len(), partitions(&mut rig)), (0, vec![0xffff, 0x8001]));
    rig.partition("a", &[0xffff]);
    assert_eq!(partitions(&mut rig), [0xffff]);
}

#[test]
fn no_port_can_create_a_broadcast_group() {
    let mut rig = managed();
    let asked = creation(&rig, "a", broadcast_gid(0x8009));
    assert_eq!(rig.record("a", Method::SET, &asked, CREATE), Err(INVALID));
}

#[test]
fn the_group_fits_its_partitions_weakest_adapter() {
    let mut rig = managed_from(&TOPOLOGY.replace(r#"speed = "DDR""#, r#"width = "1X", speed = "SDR""#));
    assert_eq!(join(&mut rig, "c", 0xffff).map(|group| (group.mtu().0, group.rate().0)), Ok((4, 2)));
    for (mtu, expected) in [(Mtu::B1024, 3), (Mtu::B4096, 4)] {
        rig.apply(Request::SetMtu { port: Some(Guid(0xb0)), mtu });
        assert_eq!(join(&mut rig, "b", 0xffff).map(|group| group.mtu().0), Ok(expected));
    }
}

#[test]
fn members_are_told_to_register_again_when_the_group_changes() {
    let mut rig = managed();
    join(&mut rig, "a", 0xffff).unwrap();
    let before = ["a", "c"].map(|name| rig.reregistrations(name));
    rig.apply(Request::SetMtu { port: Some(Guid(0xb0)), mtu: Mtu::B1024 });
    assert_eq!(["a", "c"].map(|name| rig.reregistrations(name)), [before[0] + 1, before[1]]);
}

#[test]
fn a_port_that_comes_up_is_told_to_register_again_only_if_it_may_know_other_gids() {
    let mut rig = managed();
    let mut count_for = |change: Option<Request>| {
        rig.set_cable("a", false);
        rig.wait(A_WHILE);
        change.into_iter().for_each(|change| rig.apply(change));
        let before = rig.reregistrations("a");
        rig.set_cable("a", true);
        rig.wait(A_WHILE);
        rig.reregistrations("a") - before
    };
    let prefix = |prefix: u64| Some(Request::SetPrefix { prefix: prefix << 48, reregister: true });
    let alias = Some(Request::SetGuids { port: Guid(0xa0), aliases: vec![Guid(0xa7)], reregister: true });
    let no_alias = Some(Request::SetGuids { port: Guid(0xa0), aliases: Vec::new(), reregister: true });
    let changes = [None, prefix(0xfec0), prefix(0xfe80), None, alias, no_alias, None];
    assert_eq!(changes.map(&mut count_for), [0, 1, 1, 0, 1, 1, 0]);
}
