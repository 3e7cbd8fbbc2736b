//! Unicast through switches (18.2.4).

use qibemu_fabric::FabricDrop::*;
use qibemu_kit::fabric::at;
use qibemu_kit::fabric::manual::{IDLE, LEFT, RIGHT, active};
use qibemu_kit::fabric::packets::{data, patched, routed, to};
use qibemu_mad::link::{Mtu, PortState};
use qibemu_mad::smp::{NodeInfo, SlToVl, Smp, SwitchInfo, VlCount};
use qibemu_mad::{Attribute, Lid, Method, Packet, Vl};

#[test]
fn packets_follow_the_linear_tables() {
    let mut rig = active();
    assert_eq!(
        [rig.receivers("a", to(2)), rig.receivers("a", to(3)), rig.receivers("c", to(1))],
        [["b"], ["c"], ["a"]]
    );
    assert_eq!(rig.receivers("a", to(1)), ["a"]);
    assert_eq!(rig.counters("right:8").receive_packets, 0);
    rig.route(LEFT, 3, 8);
    assert_eq!(rig.receivers("a", to(3)), ["c"]);
    assert_eq!(rig.counters("right:8").receive_packets, 1);
}

#[test]
fn a_packet_with_no_way_on_is_dropped_where_that_shows() {
    let mut rig = active();
    for (lid, port) in [(20, 9), (21, 4), (22, 0), (23, 3), (24, 1), (64, 2)] {
        rig.route(LEFT, lid, port);
    }
    for (lid, expected) in [
        (19, at("left:1", NoRoute)),
        (20, at("left:1", NoRoute)),
        (21, at("left:4", LinkDown)),
        (22, at("left:1", WrongDlid)),
        (23, at("idle:2", WrongDlid)),
        (64, at("left:1", NoRoute)),
        (24, at("left:1", TurnsBack)),
        (4, at("idle:1", NoQueuePair)),
        (0xffff, at("left:1", WrongDlid)),
    ] {
        assert_eq!(rig.lose("a", to(lid)), expected, "LID {lid}");
    }
    rig.change(LEFT, 0, |info: SwitchInfo| info.with_linear_top(Lid(64))).unwrap();
    assert_eq!(rig.receivers("a", to(64)), ["b"]);
}

#[test]
fn a_forwarding_loop_ends_in_one_counted_drop() {
    let mut rig = active();
    rig.route(RIGHT, 3, 8);
    assert_eq!(rig.lose("a", to(3)), at("left:8", Loop));
    assert_eq!(rig.counters("left:8").relay_errors, 1);
    assert_eq!(rig.lose("a", routed(3, Smp::lid_routed(Method::GET, NodeInfo::ID, 0)).to_packet()).1, Loop);
    assert_eq!(rig.receivers("c", to(2)), ["b"]);
}

#[test]
fn data_enters_from_armed_and_leaves_from_active_while_smps_pass_at_init() {
    let mut rig = active();
    rig.change_port(LEFT, 2, |info| info.with_state(PortState::DOWN)).unwrap();
    assert_eq!([rig.lose("b", to(1)), rig.lose("a", to(2))], [at("left:2", PortNotReady), at("left:2", NotActive)]);
    assert_eq!(rig.receivers("a", routed(2, Smp::lid_routed(Method::GET, NodeInfo::ID, 0)).to_packet()), ["b"]);
    rig.change_port(LEFT, 2, |info| info.with_state(PortState::ARMED)).unwrap();
    assert_eq!(rig.lose("a", to(2)), at("left:2", NotActive));
    assert_eq!(rig.receivers("b", to(1)), ["a"]);
}

#[test]
fn a_port_sends_a_full_payload_of_its_mtu_and_not_one_of_the_next() {
    let mut rig = active();
    assert_eq!(rig.receivers("a", data(3, 0xffff, 4096)), ["c"]);
    rig.change_port(RIGHT, 17, |info| info.with_neighbor_mtu(Mtu::B1024)).unwrap();
    assert_eq!(rig.receivers("a", data(3, 0xffff, 1024)), ["c"]);
    assert_eq!(rig.lose("a", data(3, 0xffff, 2048)), at("right:17", TooLong));
}

#[test]
fn the_service_level_chooses_the_lane_of_each_link() {
    let mut rig = active();
    rig.set(LEFT, 0x0102, &SlToVl::from_iter([0, 5, 15].map(Vl))).unwrap();
    let on_level = |sl: u8| Packet::from_wire(&patched(&to(2), 1, &[sl << 4 | 2]).to_wire()).unwrap();
    let (_, arrived) = rig.carry("a", on_level(1)).delivered.remove(0);
    assert_eq!(arrived.to_wire(), patched(&on_level(1), 0, &[0x50]).to_wire());
    assert_eq!(rig.lose("a", on_level(2)), at("left:1", NoLane));

    rig.change_port(LEFT, 2, |info| info.with_operational_vls(VlCount::FOUR)).unwrap();
    assert_eq!(rig.lose("a", on_level(1)), at("left:1", NoLane));
    assert_eq!(rig.lose("b", patched(&to(1), 0, &[0x40])), at("left:2", UnsupportedVl));
}

#[test]
fn a_port_answers_from_whichever_of_its_lids_was_asked() {
    let mut rig = active();
    rig.change_port(IDLE, 0, |info| info.with_lid(Lid(32)).with_lmc(2)).unwrap();
    let mut answerer = |lid| {
        rig.route(LEFT, lid, 7);
        rig.route(RIGHT, lid, 2);
        rig.ask("a", routed(lid, Smp::lid_routed(Method::GET, NodeInfo::ID, 0))).map(|answer| answer.slid.0)
    };
    assert_eq!([31, 32, 35, 36].map(&mut answerer), [None, Some(32), Some(35), None]);
}

#[test]
fn raw_packets_pass_unless_a_port_filters_them() {
    let mut rig = active();
    let raw = |lid| patched(&to(lid), 1, &[0]);
    assert_eq!(rig.receivers("a", raw(2)), ["b"]);
    rig.change_port(LEFT, 2, |info| info.with_filter_raw_inbound(true).with_filter_raw_outbound(true)).unwrap();
    assert_eq!([rig.lose("a", raw(2)), rig.lose("b", raw(1))], [at("left:2", OutboundRaw), at("left:2", InboundRaw)]);
}
