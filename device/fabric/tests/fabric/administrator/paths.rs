//! Path records (15.2.5.16).

use qibemu_kit::fabric::Rig;
use qibemu_kit::fabric::managed::managed;
use qibemu_kit::fabric::packets::data;
use qibemu_mad::link::Mtu;
use qibemu_mad::sa::{PathRecord, RateCode, Selector};
use qibemu_mad::{Gid, Guid, Lid, Method, PKey};
use qibemu_manager::Request;

use super::{INVALID, NO_RECORDS};

const GIDS: u64 = 3 << 2;
const LIDS: u64 = 3 << 4;
const PKEY: u64 = 1 << 13;

fn between(source: u16, destination: u16) -> PathRecord {
    PathRecord::default().with_slid(Lid(source)).with_dlid(Lid(destination))
}

fn get(rig: &mut Rig, template: PathRecord, mask: u64) -> Result<PathRecord, u16> {
    rig.record("a", Method::GET, &template, mask)
}

#[test]
fn the_query_of_rdma_cm_gets_a_path_that_carries_a_packet_of_its_mtu() {
    let mut rig = managed();
    let asked = PathRecord::default().with_service_id(0x0106_1234).with_sgid(rig.gid("a")).with_dgid(rig.gid("c"));
    let asked = asked.with_pkey(PKey(0xffff)).with_reversible(true).with_path_count(1);
    // Service ID, both GIDs, Reversible, NumbPath, P_Key and QoS class.
    let path = get(&mut rig, asked, 0x780f).unwrap();
    assert_eq!(path.as_bytes()[..40], asked.as_bytes()[..40]);
    // LIDs 3 and 1; reversible; the key; SL 0; exactly 4096 bytes, 20 Gb/s and a lifetime of 18.
    assert_eq!(path.as_bytes()[40..58], [0, 3, 0, 1, 0, 0, 0, 0, 0, 0x80, 0xff, 0xff, 0, 0, 0x85, 0x86, 0x92, 0]);
    assert_eq!(rig.receivers("a", data(3, 0xffff, 4096)), ["c"]);
}

#[test]
fn a_path_has_the_lowest_mtu_and_rate_on_its_way() {
    let mut rig = managed();
    rig.apply(Request::SetMtu { port: Some(Guid(0xb0)), mtu: Mtu::B1024 });
    let mut quality = |from, to| get(&mut rig, between(from, to), LIDS).map(|path| (path.mtu().0, path.rate().0));
    assert_eq!(
        [quality(1, 4), quality(1, 2), quality(3, 2), quality(1, 1), quality(1, 11)],
        [(5, 7), (3, 7), (3, 6), (5, 7), (5, 7)].map(Ok)
    );
}

#[test]
fn selectors_choose_the_best_value_that_they_allow() {
    let mut rig = managed();
    // Greater than, less than, exactly and best available, on a path of 4096 bytes and 20 Gb/s.
    for (selector, mtu, expected) in
        [(0, 4, Ok(5)), (0, 5, Err(NO_RECORDS)), (1, 4, Ok(3)), (2, 2, Ok(2)), (3, 0, Ok(5)), (2, 6, Err(INVALID))]
    {
        let asked = between(1, 3).with_mtu_selector(Selector(selector)).with_mtu(Mtu(mtu));
        assert_eq!(get(&mut rig, asked, LIDS | 3 << 16).map(|path| path.mtu().0), expected, "{selector}, {mtu}");
    }
    // Code 3 is 10 Gb/s, 4 is 30, 5 is 5, and 6 is 20.
    for (selector, rate, expected) in [
        (0, 3, Ok(6)),
        (0, 4, Err(NO_RECORDS)),
        (1, 3, Ok(5)),
        (1, 4, Ok(6)),
        (2, 7, Err(NO_RECORDS)),
        (1, 23, Ok(6)),
        (1, 24, Ok(6)),
        (2, 1, Err(INVALID)),
        (1, 25, Err(INVALID)),
    ] {
        let asked = between(1, 3).with_rate_selector(Selector(selector)).with_rate(RateCode(rate));
        assert_eq!(get(&mut rig, asked, LIDS | 3 << 18).map(|path| path.rate().0), expected, "{selector}, {rate}");
    }
}

#[test]
fn an_end_that_is_left_open_is_every_port() {
    let mut rig = managed();
    let paths = rig.table("a", &between(1, 0), 1 << 5).unwrap();
    assert_eq!(paths.iter().map(|path| path.dlid().0).collect::<Vec<_>>(), [1, 2, 3, 4, 10, 11]);
    assert_eq!(rig.table("a", &between(0, 0), 0).unwrap().len(), 36);
}

#[test]
fn an_end_that_does_not_exist_has_no_path() {
    let mut rig = managed();
    assert_eq!(get(&mut rig, between(1, 99), LIDS), Err(NO_RECORDS));
    let from_a = between(1, 2).with_sgid(rig.gid("a"));
    for gid in [Gid::new(0xfe80 << 48, Guid(0x99)), Gid::new(0xfec0 << 48, Guid(0xb0))] {
        assert_eq!(get(&mut rig, from_a.with_dgid(gid), GIDS), Err(NO_RECORDS));
        assert_eq!(rig.table("a", &from_a.with_dgid(gid), GIDS), Ok(vec![]));
    }
    let two_ports = from_a.with_dgid(rig.gid("c"));
    assert_eq!(get(&mut rig, two_ports, GIDS | LIDS), Err(INVALID));
}

#[test]
fn the_raw_path_that_srp_daemon_asks_for_gives_a_ports_lid() {
    let mut rig = managed();
    let asked = PathRecord::default().with_sgid(rig.gid("c")).with_dgid(rig.gid("c")).with_raw(true).with_path_count(1);
    let path = get(&mut rig, asked, 0x124c).unwrap();
    assert_eq!((path.dlid().0, path.pkey().0, path.lifetime()), (3, 0, 0));
}

#[test]
fn a_gid_may_have_the_new_prefix_or_the_link_local_one_and_an_alias() {
    let mut rig = managed();
    rig.apply(Request::SetPrefix { prefix: 0xfec0 << 48, reregister: true });
    rig.apply(Request::SetGuids { port: Guid(0xb0), aliases: vec![Guid(0xb7)], reregister: false });
    assert_eq!(get(&mut rig, between(1, 2), LIDS).unwrap().dgid().to_string(), "fec0::b0");
    for gid in [Gid(0xfec0 << 112 | 0xb0), Gid(0xfe80 << 112 | 0xb0), Gid(0xfec0 << 112 | 0xb7)] {
        let path = get(&mut rig, between(1, 0).with_dgid(gid), 1 << 5 | 1 << 2).unwrap();
        assert_eq!((path.dgid(), path.dlid()), (gid, Lid(2)));
    }
}

#[test]
fn a_path_needs_a_partition_in_which_one_end_is_a_full_member() {
    let mut rig = managed();
    for (name, keys) in [("a", &[0x8001, 0x0002][..]), ("b", &[0x8002, 0x0001]), ("c", &[0x0002])] {
        rig.partition(name, keys);
    }
    let mut key =
        |to, wanted, mask| get(&mut rig, between(1, to).with_pkey(PKey(wanted)), mask).map(|path| path.pkey().0);
    assert_eq!([key(2, 0, LIDS), key(2, 0x8002, LIDS | PKEY), key(4, 0, LIDS)], [0x8001, 0x8002, 0x7fff].map(Ok));
    assert_eq!([key(3, 0, LIDS), key(2, 0xffff, LIDS | PKEY), key(2, 0x8003, LIDS | PKEY)], [Err(NO_RECORDS); 3]);
}

#[test]
fn with_an_lmc_each_pair_of_lids_is_a_path_and_the_best_share_none() {
    let mut rig = managed();
    rig.apply(Request::SetLmc { port: None, lmc: 1 });
    let asked = PathRecord::default().with_sgid(rig.gid("a")).with_dgid(rig.gid("c")).with_path_count(2);
    let all = rig.table("a", &asked, GIDS).unwrap();
    let low_bits: Vec<_> = all.iter().map(|path| (path.slid().0 % 2, path.dlid().0 % 2, path.preference())).collect();
    assert_eq!(low_bits, [(0, 0, 0), (1, 1, 0), (0, 1, 1), (1, 0, 1)]);
    assert_eq!(rig.table("a", &asked, GIDS | 1 << 12).unwrap(), all[..2]);
    assert!(all.iter().all(|path| rig.receivers("a", data(path.dlid().0, 0xffff, 0)) == ["c"]));
}

#[test]
fn a_members_path_to_its_group_has_the_groups_values() {
    let mut rig = managed();
    let asked = between(1, 0).with_dgid(super::broadcast::broadcast_gid(0xffff));
    assert_eq!(get(&mut rig, asked, 1 << 5 | 1 << 2), Err(NO_RECORDS));
    let member = super::groups::member(&rig, "a", asked.dgid(), 4);
    rig.record("a", Method::SET, &member, super::groups::JOIN).unwrap();
    let path = get(&mut rig, asked, 1 << 5 | 1 << 2).unwrap();
    assert_eq!((path.dlid().0, path.mtu().0, path.rate().0, path.pkey().0), (0xc000, 4, 3, 0xffff));
}
