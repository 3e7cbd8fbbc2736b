//! The records of nodes, ports, cables and tables, and who may see them.

use qibemu_kit::fabric::managed::{A_WHILE, managed, request};
use qibemu_kit::fabric::packets::routed;
use qibemu_mad::sa::*;
use qibemu_mad::smp::{Capabilities, NodeDescription, NodeInfo, NodeType, PortInfo};
use qibemu_mad::{AttributeId, Guid, Lid, Mad, Method, PortNumber};
use qibemu_manager::Request;

use super::{INVALID, NO_RECORDS, TOO_MANY_RECORDS};

fn names(records: Result<Vec<NodeRecord>, u16>) -> Vec<String> {
    records.unwrap().iter().map(|record| record.description().text()).collect()
}

#[test]
fn there_is_a_node_record_for_each_port_with_a_lid() {
    let records = managed().table("a", &NodeRecord::default(), 0).unwrap();
    let found = records.iter().map(|record| (record.lid().0, record.info().port_guid().0, record.info().node_type().0));
    let expected = [(1, 0xa0, 1), (2, 0xb0, 1), (3, 0xc0, 1), (4, 0xd0, 1), (10, 0x1000, 2), (11, 0x1100, 2)];
    assert_eq!(found.collect::<Vec<_>>(), expected);
}

#[test]
fn nodes_are_found_by_any_component() {
    let mut rig = managed();
    let info = NodeInfo::default().with_node_type(NodeType::SWITCH).with_port_guid(Guid(0xc0));
    let template = NodeRecord::default().with_lid(Lid(2)).with_info(&info);
    let template = template.with_description(&NodeDescription::new("an idle host"));
    for (mask, expected) in [
        (1, &["b"][..]),
        (1 << 4, &["left", "right"]),
        (1 << 8, &["c"]),
        (1 << 14, &["an idle host"]),
        (1 | 1 << 4, &[]),
    ] {
        assert_eq!(names(rig.table("a", &template, mask)), expected, "{mask:#x}");
    }
    let mut get = |mask| rig.record("a", Method::GET, &template, mask).map(|record| record.lid().0);
    assert_eq!([get(1 << 8), get(1 << 4), get(1 | 1 << 4)], [Ok(3), Err(TOO_MANY_RECORDS), Err(NO_RECORDS)]);
}

#[test]
fn records_follow_the_cables() {
    let mut rig = managed();
    for (plugged, count) in [(false, 3), (true, 6)] {
        rig.set_cable("left:8", plugged);
        rig.wait(A_WHILE);
        assert_eq!(rig.table("a", &NodeRecord::default(), 0).unwrap().len(), count);
    }
}

#[test]
fn port_records_show_each_port_of_a_switch_and_find_the_manager() {
    let mut rig = managed();
    let of_right = rig.table("a", &PortInfoRecord::default().with_lid(Lid(11)), 1).unwrap();
    let states: Vec<_> = of_right.iter().map(|record| (record.port().0, record.info().state().0)).collect();
    assert_eq!(states, [(0, 4), (1, 4), (2, 4), (3, 1), (4, 1), (5, 1), (6, 1), (7, 1), (8, 4)]);

    let is_sm = PortInfoRecord::default().with_info(&PortInfo::default().with_capabilities(Capabilities(2)));
    let by_bits = request(Method::GET_TABLE, &is_sm, 1 << 7).with_modifier(1 << 31);
    let managers: Vec<PortInfoRecord> = rig.receive_table("a", by_bits).unwrap();
    assert_eq!(managers.iter().map(|record| (record.lid().0, record.port().0)).collect::<Vec<_>>(), [(10, 0)]);
    assert_eq!(rig.table("a", &is_sm, 1 << 7), Ok(vec![]), "without that modifier, the whole mask must be equal");

    let manager = rig.record("a", Method::GET, &SmInfoRecord::default(), 0).unwrap();
    assert_eq!((manager.lid().0, manager.info().guid().0, manager.info().state().0), (10, 0x1000, 3));
}

#[test]
fn an_mkey_is_neither_shown_nor_searched_for() {
    let mut rig = managed();
    rig.apply(Request::SetMKey { port: Some(Guid(0xd0)), key: 0x55, protection: 0, lease_seconds: 0 });
    let template = PortInfoRecord::default().with_lid(Lid(4)).with_info(&PortInfo::default().with_mkey(0x55));
    assert_eq!(rig.record("a", Method::GET, &template, 1).unwrap().info().mkey(), 0);
    assert_eq!(rig.record("a", Method::GET, &template, 1 | 1 << 3), Err(NO_RECORDS));
}

#[test]
fn each_cable_has_a_link_record_each_way() {
    let mut rig = managed();
    let template = LinkRecord::default().with_from_lid(Lid(11)).with_to_lid(Lid(10));
    let mut links = |mask| {
        let ends = |link: &LinkRecord| (link.from_lid().0, link.from_port().0, link.to_lid().0, link.to_port().0);
        rig.table("a", &template, mask).unwrap().iter().map(ends).collect::<Vec<_>>()
    };
    assert_eq!(links(0).len(), 10);
    assert_eq!(links(1), [(11, 1, 3, 1), (11, 2, 4, 1), (11, 8, 10, 8)]);
    assert_eq!(links(8), [(1, 1, 10, 1), (2, 1, 10, 2), (11, 8, 10, 8)]);
}

#[test]
fn the_tables_of_ports_and_switches_are_records_too() {
    let mut rig = managed();
    rig.partition("idle", &[0xffff, 0x8001]);
    rig.apply(Request::SetGuids { port: Guid(0xd0), aliases: vec![Guid(0xd7)], reregister: false });
    let (idle, right) = (Lid(4), Lid(11));
    let keys = request(Method::GET, &PKeyTableRecord::default().with_lid(idle), 1);
    assert_eq!(rig.begin("a", keys), Err(INVALID));
    let keys: PKeyTableRecord = rig.begin("a", keys.with_sm_key(1)).unwrap().attribute();
    assert_eq!(keys.table().as_bytes()[..6], [0xff, 0xff, 0x80, 0x01, 0, 0]);
    let guids = rig.record("a", Method::GET, &GuidInfoRecord::default().with_lid(idle), 1).unwrap();
    assert_eq!(guids.table().entries()[..3], [0xd0, 0xd7, 0].map(Guid));
    let routes = rig.record("a", Method::GET, &LinearForwardingRecord::default().with_lid(right), 3).unwrap();
    assert_eq!(routes.table().as_bytes()[..13], [255, 8, 8, 1, 2, 255, 255, 255, 255, 255, 8, 0, 255]);
    let switch = rig.record("a", Method::GET, &SwitchInfoRecord::default().with_lid(right), 1).unwrap();
    assert_eq!(switch.info().linear_top(), right);
    let lanes = rig.table("a", &SlToVlRecord::default().with_lid(right).with_output(PortNumber(2)), 5).unwrap();
    assert_eq!(lanes.iter().map(|record| record.input().0).collect::<Vec<_>>(), [0, 1, 2, 3, 4, 5, 6, 7, 8]);
    let of_adapter = SlToVlRecord::default().with_lid(idle).with_output(PortNumber(1));
    assert_eq!(rig.record("a", Method::GET, &of_adapter, 7).unwrap().output().0, 0, "an adapter's LID names its port");
}

#[test]
fn a_port_sees_only_those_that_it_can_talk_to_unless_it_has_the_sm_key() {
    let mut rig = managed();
    for (name, keys) in [("a", &[0x8001][..]), ("b", &[0x0001]), ("c", &[0x8002]), ("idle", &[0x0001])] {
        rig.partition(name, keys);
    }
    let all = request(Method::GET_TABLE, &NodeRecord::default(), 0);
    assert_eq!(names(rig.receive_table("a", all)), ["a", "b", "an idle host", "left", "right"]);
    assert_eq!(names(rig.receive_table("b", all)), ["a", "b", "left", "right"]);
    assert_eq!(names(rig.receive_table("b", all.with_sm_key(1))).len(), 6);
    assert_eq!(rig.tell("b", all.with_sm_key(2)), []);
}

#[test]
fn it_says_what_it_has_and_refuses_the_rest() {
    let mut rig = managed();
    let get = request(Method::GET, &ClassPortInfo::default(), 0);
    // Multicast, multipath and the matching of capability bits; the multicast top, newer rates, send-only full members.
    assert_eq!(rig.begin("a", get).unwrap().data()[..7], [1, 2, 0x26, 0x00, 0x00, 0x16, 0x11]);
    for (request, status) in [
        (Mad::from(get).with_class_version(1).into(), 0x04),
        (get.with_method(Method::GET_TRACE_TABLE), 0x08),
        (get.with_attribute_id(AttributeId(0x39)), 0x0c),
        (request(Method::SET, &NodeRecord::default(), 0), 0x0c),
        (request(Method::DELETE, &PathRecord::default(), 0), 0x0c),
    ] {
        assert_eq!(rig.begin("a", request), Err(status), "{request:?}");
    }
    assert_eq!(rig.tell("a", get.with_method(Method::GET_RESPONSE)), []);
}

#[test]
fn an_answer_goes_to_the_queue_pair_that_asked() {
    let mut question = routed(10, request(Method::GET, &ClassPortInfo::default(), 0));
    question.source_qp.0 = 0x77;
    let answer = managed().ask("a", question).unwrap();
    assert_eq!((answer.slid.0, answer.dlid.0, answer.source_qp.0, answer.destination_qp.0), (10, 1, 1, 0x77));
}
