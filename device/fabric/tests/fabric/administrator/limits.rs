//! No port can use up the administrator.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use qibemu_kit::fabric::Rig;
use qibemu_kit::fabric::managed::{A_WHILE, managed, request};
use qibemu_mad::sa::{
    Components, InformInfo, LinearForwardingRecord, NodeRecord, PathRecord, PortInfoRecord, SaMad, ServiceRecord,
    SlToVlRecord, VlArbitrationRecord,
};
use qibemu_mad::smp::Trap;
use qibemu_mad::{AttributeId, Gid, Lid, Method, PortNumber};
use qibemu_topology::{DEFAULT_GUID_BASE, Topology};

use super::groups::{CREATE, GROUP, JOIN, creation};
use super::{BUSY, NO_RESOURCES};

/// 300 adapters, 17 leaves and 9 spines.
fn large() -> Rig {
    let topology = Topology::fat_tree(300, DEFAULT_GUID_BASE).unwrap().to_toml();
    let mut rig = Rig::new(&topology, &["node1"], &["leaf1:0"]);
    rig.wait(A_WHILE);
    rig
}

#[test]
fn a_large_table_arrives_whole_and_paths_between_all_are_refused_at_once() {
    let mut rig = large();
    assert_eq!(rig.table("node1", &PortInfoRecord::default(), 0).unwrap().len(), 300 + 26 * 37);
    assert_eq!(rig.table("node1", &PathRecord::default(), 0), Err(NO_RESOURCES));
    assert_eq!(rig.table("node1", &PathRecord::default().with_slid(Lid(1)), 1 << 5).unwrap().len(), 326);
}

#[test]
fn a_table_has_at_most_8_mib() {
    // Under the highest LID each switch has 768 records of 72 bytes, so those of 151 fit.
    for (leaves, outcome) in [(150, None), (151, Some(NO_RESOURCES))] {
        let leaf = |n| format!("[[switches]]\nname = 's{n}'\nports = 1\n[[cables]]\nfrom = 's{n}'\nto = 'hub'\n");
        let hub = "version = 1\n[[adapters]]\nname = 'a'\nlid = 49151\n[[switches]]\nname = 'hub'\nports = 254\n\
            [[cables]]\nfrom = 'a'\nto = 'hub'\n";
        let mut rig = Rig::new(&(hub.to_owned() + &(0..leaves).map(leaf).collect::<String>()), &["a"], &["hub:0"]);
        rig.wait(A_WHILE);
        assert_eq!(rig.begin("a", request(Method::GET_TABLE, &LinearForwardingRecord::default(), 0)).err(), outcome);
    }
}

#[test]
fn a_flood_of_searches_is_told_to_wait_while_paths_are_still_served() {
    let mut rig = large();
    let search = |rig: &mut Rig| rig.table("node1", &NodeRecord::default(), 1 << 7);
    assert_eq!((0..1000).find_map(|_| search(&mut rig).err()), Some(BUSY));
    let path = PathRecord::default().with_slid(Lid(1)).with_dlid(Lid(300));
    assert_eq!(rig.record("node1", Method::GET, &path, 3 << 4).map(|path| path.dlid()), Ok(Lid(300)));
    rig.wait(Duration::from_secs(1));
    assert_eq!(search(&mut rig), Ok(vec![]));
}

#[test]
fn the_records_of_a_large_switch_can_be_asked_for_one_by_one_as_osmtest_does() {
    let topology = "version = 1\nadapters = [{ name = 'a', lid = 49151 }]\nswitches = [{ name = 'hub', ports = 254, lid = 1 }]\n\
        cables = [{ from = 'a', to = 'hub' }]";
    let mut rig = Rig::new(topology, &["a"], &["hub:0"]);
    rig.wait(A_WHILE);
    for number in (0..=254).cycle().take(1100) {
        let (lid, port) = (Lid(1), PortNumber(number));
        for request in [
            request(Method::GET, &SlToVlRecord::default().with_lid(lid).with_input(port).with_output(port), 7),
            request(Method::GET, &VlArbitrationRecord::default().with_lid(lid).with_output(port).with_block(1), 7),
            request(Method::GET, &LinearForwardingRecord::default().with_lid(lid).with_block(number.into()), 3),
        ] {
            assert_eq!(rig.begin("a", request).err(), None, "{request:?}");
        }
    }
}

#[test]
fn a_port_has_at_most_16_tables_under_way() {
    let mut rig = managed();
    let all_nodes = request(Method::GET_TABLE, &NodeRecord::default(), 0);
    assert!((0..16).all(|_| rig.begin("a", all_nodes).is_ok()));
    assert_eq!(["a", "b"].map(|from| rig.begin(from, all_nodes).err()), [Some(NO_RESOURCES), None]);
    rig.wait(2 * A_WHILE);
    rig.heard("a");
    assert_eq!(rig.begin("a", all_nodes).err(), None);
}

#[test]
fn a_port_is_in_at_most_512_groups() {
    let mut rig = managed();
    let mut ask = |method, name, nth: u128, mask| {
        let asked = creation(&rig, name, Gid(GROUP.0 + nth));
        rig.record(name, method, &asked, mask).map(|group| group.mlid().0)
    };
    assert!((1..=512).all(|nth| ask(Method::SET, "a", nth.into(), CREATE) == Ok(0xc000 + nth)));
    assert_eq!(
        [ask(Method::SET, "a", 513, CREATE), ask(Method::SET, "b", 514, CREATE)],
        [Err(NO_RESOURCES), Ok(0xc201)]
    );
    assert_eq!([ask(Method::DELETE, "a", 7, JOIN), ask(Method::SET, "a", 513, CREATE)], [Ok(0xc007); 2]);
}

#[test]
fn all_ports_together_have_at_most_1024_subscriptions_and_4096_services() {
    let names: Vec<_> = (1..=17).map(|number| format!("node{number}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let mut rig = Rig::new(&Topology::fat_tree(40, DEFAULT_GUID_BASE).unwrap().to_toml(), &names, &["leaf1:0"]);
    rig.wait(A_WHILE);
    let subscribe = |rig: &mut Rig, from, trap| {
        rig.record(from, Method::SET, &InformInfo::everything().with_trap(Trap(trap)), 0).err()
    };
    let register = |rig: &mut Rig, from, id| {
        // Each request examines every service, and so would use up the budget.
        rig.wait(Duration::from_millis(20));
        let service = ServiceRecord::default().with_service_id(id).with_gid(rig.gid(from));
        rig.record(from, Method::SET, &service, 3).err()
    };
    for from in &names[..16] {
        assert!((0..64).all(|trap| subscribe(&mut rig, from, trap).is_none()));
    }
    for from in &names[..16] {
        assert!((0..256).all(|id| register(&mut rig, from, id).is_none()));
    }
    assert_eq!([subscribe(&mut rig, "node17", 0), register(&mut rig, "node17", 0)], [Some(NO_RESOURCES); 2]);
}

/// Valid requests to create a group, with any method, attribute and mask, and a few bytes of the record changed.
fn requests() -> impl Strategy<Value = SaMad> {
    let sound = request(Method::SET, &creation(&managed(), "a", GROUP), CREATE);
    let ids = prop_oneof![3 => Just(0x38), 2 => Just(0x35), 3 => 0x11..0x21_u16, 2 => 0x30..0x3c_u16, 1 => Just(0xf3)];
    let masks =
        prop_oneof![Just(CREATE), any::<u64>(), (0..64_u8, 0..24_u8).prop_map(|(a, b)| 1_u64 << a | 1_u64 << b)];
    let damage = vec((56..120_usize, any::<u8>()), 0..4);
    (select(vec![0x01, 0x02, 0x12, 0x14, 0x15]), ids, masks, damage).prop_map(move |(method, id, mask, damage)| {
        let mut request = sound.with_method(Method(method)).with_attribute_id(AttributeId(id));
        damage.into_iter().for_each(|(at, byte)| request.as_bytes_mut()[at] = byte);
        request.with_components(Components(mask))
    })
}

proptest! {
    #![proptest_config(Config { cases: 40, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_request_gets_one_answer(requests in vec(requests(), 100)) {
        let mut rig = managed();
        for request in requests {
            let request = request.with_transaction(rig.new_transaction());
            let answers: Vec<_> = rig.tell("a", request).iter().map(SaMad::transaction).collect();
            prop_assert_eq!(answers, [request.transaction()]);
        }
    }
}
