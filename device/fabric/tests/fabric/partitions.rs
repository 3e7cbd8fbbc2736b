//! Partition enforcement, by switches (18.2.4) and by end ports (10.9.3).

use qibemu_fabric::FabricDrop::{InboundPartition, OutboundPartition, WrongPKey};
use qibemu_kit::fabric::manual::{IDLE, LEFT, RIGHT, active};
use qibemu_kit::fabric::packets::{data, performance, routed};
use qibemu_kit::fabric::ring::{EAST, ring};
use qibemu_kit::fabric::{Rig, at};
use qibemu_mad::pma::PortCounters;
use qibemu_mad::smp::{NodeInfo, PortInfo, Smp};
use qibemu_mad::{Attribute, Method, PKey};
use qibemu_manager::{Enforcement, Request};

/// `b` is a full member of partition 1 and a limited member of partition 2.
fn enforcing(inbound: bool, outbound: bool) -> Rig {
    let mut rig = active();
    rig.set_pkeys(LEFT, 2, &[0x8001, 0, 0x0002]);
    rig.change_port(LEFT, 2, |info| info.with_enforce_inbound(inbound).with_enforce_outbound(outbound)).unwrap();
    rig
}

#[test]
fn a_switch_checks_only_in_the_directions_that_it_is_told() {
    let keys = [0x8001, 0x0001, 0x8002, 0x0002, 0x8003, 0xffff, 0x0000, 0x8000];
    let may_send = [true, true, false, true, false, false, false, false];
    let may_hear = [true, true, true, false, false, false, false, false];
    for (inbound, outbound) in [(false, false), (true, false), (false, true), (true, true)] {
        let mut rig = enforcing(inbound, outbound);
        let mut passes = |from, lid| keys.map(|key| rig.receivers(from, data(lid, key, 0)).len() == 1);
        assert_eq!(passes("b", 3), if inbound { may_send } else { [true; 8] });
        assert_eq!(passes("c", 2), if outbound { may_hear } else { [true; 8] });
    }
}

#[test]
fn a_switch_reports_the_key_and_its_port_in_trap_259() {
    for (from, lid, reason) in [("b", 3, InboundPartition), ("c", 2, OutboundPartition)] {
        let mut rig = enforcing(true, true);
        assert_eq!(rig.lose(from, data(lid, 0x8003, 0)), at("left:2", reason));
        let notice = rig.notice();
        assert_eq!((notice.trap().0, notice.switch_pkey(), notice.destination_lid().0), (259, 0x8003, lid));
        assert_eq!((notice.enforcing_lid().0, notice.enforcing_port().0), (10, 2));
    }
}

#[test]
fn smps_belong_to_no_partition() {
    let request = routed(2, Smp::lid_routed(Method::GET, NodeInfo::ID, 0));
    assert_eq!(enforcing(true, true).receivers("c", request.to_packet()), ["b"]);
}

#[test]
fn each_copy_of_a_multicast_packet_is_checked() {
    let mut rig = enforcing(true, true);
    rig.group(LEFT, &[2, 7]);
    rig.group(RIGHT, &[17]);
    assert_eq!(rig.receivers("a", data(0xc000, 0x8001, 0)), ["b", "c"]);
    assert_eq!(rig.receivers("a", data(0xc000, 0x8003, 0)), ["c"]);
}

#[test]
fn an_agent_answers_those_that_it_may_talk_to_with_its_own_membership() {
    let mut rig = active();
    rig.set_pkeys(IDLE, 0, &[0x7fff, 0x8001]);
    let mut request = routed(4, performance(Method::GET, &PortCounters::default()));
    for (key, answered_with) in [(0xffff, 0x7fff), (0x0001, 0x8001)] {
        request.pkey = PKey(key);
        assert_eq!(rig.ask("a", request).unwrap().pkey, PKey(answered_with));
    }
    request.pkey = PKey(0x7fff);
    assert_eq!(rig.lose("a", request.to_packet()), at("idle:1", WrongPKey));
}

#[test]
fn the_manager_has_switches_check_adapters_both_ways_until_it_is_told_otherwise() {
    let mut rig = ring(&["north:0"]);
    let checks = |rig: &mut Rig, port| {
        let info: PortInfo = rig.get(EAST, port).unwrap();
        Enforcement { inbound: info.enforce_inbound(), outbound: info.enforce_outbound() }
    };
    assert_eq!([1, 4].map(|port| checks(&mut rig, port)), [Enforcement::BOTH, Enforcement::OFF], "4 faces a switch");
    rig.request_north(Request::SetPKeys { port: rig.guid("two"), keys: vec![PKey(0x8123)] }).unwrap();
    let (packet, port) = (data(rig.lid_of("one"), 0x8123, 32), Some(rig.guid("one")));
    assert_eq!(rig.lose("two", packet.clone()), at("east:1", OutboundPartition));
    for inbound in [true, false] {
        let enforcement = Enforcement { inbound, outbound: false };
        rig.request_north(Request::SetEnforcement { port, enforcement }).unwrap();
        assert_eq!(checks(&mut rig, 1), enforcement);
        assert_eq!(rig.lose("two", packet.clone()), at("one:1", WrongPKey));
    }
}
