//! Wire faults, on the cables of the manual subnet.

use std::task::Waker;
use std::time::Duration;

use qibemu_fabric::FabricDrop;
use qibemu_faults::Table;
use qibemu_mad::smp::{NodeInfo, Smp};
use qibemu_mad::{Attribute, Method, Packet};
use serde_json::{Value, json};

use qibemu_kit::fabric::manual::{LEFT, RIGHT, active};
use qibemu_kit::fabric::packets::{patched, smp, to};
use qibemu_kit::fabric::{Rig, at};

const MILLISECOND: Duration = Duration::from_millis(1);

fn set(rig: &mut Rig, seed: u64, faults: &[Value]) -> Table {
    let mut table = Table::new(seed, Waker::noop().clone());
    for fault in faults {
        table.add(serde_json::from_value(fault.clone()).unwrap(), &rig.topology).unwrap();
    }
    rig.subnet.set_faults(rig.now, table.wire_faults());
    rig.settle();
    table
}

fn with(faults: &[Value]) -> Rig {
    let mut rig = active();
    set(&mut rig, 0, faults);
    rig.inbox.clear();
    rig
}

/// The PSNs that have arrived since the last call.
fn arrived(rig: &mut Rig) -> Vec<u32> {
    rig.inbox.drain(..).map(|(_, packet)| packet.bth().unwrap().psn()).collect()
}

/// Sends PSNs from 1 up, from `a` to `c`, which is three cables away.
fn stream(rig: &mut Rig, count: u32) -> Vec<u32> {
    (1..=count).for_each(|psn| rig.send("a", patched(&to(3), 16, &psn.to_be_bytes())));
    arrived(rig)
}

fn altered(faults: &[Value]) -> Packet {
    with(faults).carry("a", to(3)).delivered.pop().unwrap().1
}

#[test]
fn skip_every_and_first_choose_in_that_order() {
    let mut rig = active();
    let table = set(&mut rig, 0, &[json!({"kind": "drop", "skip": 1, "every": 3, "first": 2})]);
    assert_eq!(stream(&mut rig, 11), [1, 2, 3, 5, 6, 8, 9, 10, 11]);
    assert_eq!([table.faults()[0].matched(), table.faults()[0].hits()], [11, 2]);
}

#[test]
fn a_rate_holds_and_the_seed_alone_decides_the_choices() {
    let loss = json!({"kind": "drop", "rate": 0.02});
    let run = |seed, faults: &[Value]| {
        let mut rig = active();
        set(&mut rig, seed, faults);
        stream(&mut rig, 20_000)
    };
    let first = run(1, std::slice::from_ref(&loss));
    // 400 are expected, with a standard deviation of 20.
    assert!((320..480).contains(&(20_000 - first.len())), "{}", first.len());
    assert!(first == run(1, &[json!({"kind": "count", "rate": 0.5}), loss.clone()]));
    assert!(first != run(2, &[loss]));
}

#[test]
fn a_drop_works_on_any_cable_and_in_one_direction() {
    for (node, direction, sender) in [("a", "out", "a:1"), ("right:7", "in", "left:7"), ("c", "both", "right:17")] {
        let mut rig = with(&[json!({"kind": "drop", "node": node, "direction": direction})]);
        assert_eq!(rig.lose("a", to(3)), at(sender, FabricDrop::Injected));
        assert_eq!(rig.receivers("c", to(1)).is_empty(), direction == "both");
    }
}

#[test]
fn each_part_of_a_match_must_hold() {
    let parts =
        [("opcode", json!("UD_SEND_ONLY"), json!("rc")), ("qp", json!(0x22), json!(0x11)), ("vl", json!(0), json!(15))];
    for (key, right, wrong) in parts {
        assert_eq!(stream(&mut with(&[json!({"kind": "drop", key: right})]), 1), [0; 0], "{key}");
        assert_eq!(stream(&mut with(&[json!({"kind": "drop", key: wrong})]), 1), [1], "{key}");
    }
    for (key, right, wrong) in [("class", "sm", "sa"), ("method", "GetResp", "Set"), ("attribute", "nodeinfo", "0x15")]
    {
        let ask = |value| with(&[json!({"kind": "drop", key: value})]).ask_directed(node_info()).is_some();
        assert_eq!([ask(right), ask(wrong)], [false, true], "{key}");
    }
}

fn node_info() -> Smp {
    smp(Method::GET, NodeInfo::ID, 0, RIGHT)
}

#[test]
fn a_failing_reply_keeps_its_direction_and_has_the_status() {
    let reply = with(&[json!({"kind": "fail", "status": "invalid-value"})]).ask_directed(node_info()).unwrap();
    assert_eq!(reply.as_bytes()[4..6], [0x80, 0x1c]);
}

#[test]
fn a_copy_follows_its_original() {
    assert_eq!(stream(&mut with(&[json!({"kind": "duplicate", "every": 2})]), 4), [1, 2, 2, 3, 4, 4]);
}

#[test]
fn delayed_packets_keep_their_order_and_come_at_their_time() {
    let mut rig = with(&[json!({"kind": "delay", "time": "20ms", "node": "left", "first": 2})]);
    assert_eq!(stream(&mut rig, 3), [3]);
    rig.wait(19 * MILLISECOND);
    assert_eq!(arrived(&mut rig), [0; 0]);
    rig.wait(MILLISECOND);
    assert_eq!(arrived(&mut rig), [1, 2]);
}

#[test]
fn a_reordered_packet_waits_for_its_overtakers_or_its_time() {
    let mut rig = with(&[json!({"kind": "reorder", "by": 2})]);
    assert_eq!(stream(&mut rig, 8), [2, 3, 1, 5, 6, 4, 8]);
    rig.wait(10 * MILLISECOND);
    assert_eq!(arrived(&mut rig), [7]);
}

#[test]
fn few_packets_are_held_and_clearing_lets_them_go() {
    let mut rig = with(&[json!({"kind": "delay", "time": "1h"})]);
    assert_eq!(stream(&mut rig, 4096), [0; 0]);
    assert_eq!(rig.lose("a", to(3)), at("a:1", FabricDrop::TooManyHeld));
    set(&mut rig, 0, &[]);
    assert!(arrived(&mut rig).into_iter().eq(1..=4096));
}

#[test]
fn copies_end_in_a_forwarding_loop() {
    let mut rig = active();
    rig.route(RIGHT, 3, 8);
    set(&mut rig, 0, &[json!({"kind": "duplicate", "node": "left:7"})]);
    let drops = rig.carry("a", to(3)).drops;
    assert!((2..=256).contains(&drops.len()) && drops.iter().all(|drop| drop.1 == FabricDrop::Loop), "{drops:?}");
}

#[test]
fn a_wrong_icrc_reaches_the_receiver_and_a_wrong_vcrc_ends_at_the_next_port() {
    let packet = altered(&[json!({"kind": "corrupt"})]);
    let sent = to(3);
    let flipped = packet.bytes().iter().zip(sent.bytes()).map(|(got, sent)| (got ^ sent).count_ones());
    assert_eq!((flipped.sum::<u32>(), packet.icrc_is_valid(), packet.vcrc_is_valid()), (1, false, true));
    assert_eq!(with(&[json!({"kind": "corrupt", "crc": "vcrc"})]).lose("a", to(3)), at("left:1", FabricDrop::BadVcrc));
    assert!(!altered(&[json!({"kind": "corrupt"}), json!({"kind": "wrong-pkey", "node": "c"})]).icrc_is_valid());
}

#[test]
fn rewritten_packets_differ_in_one_field_and_have_sound_crcs() {
    let cases: [(_, _, &[u8]); 4] = [
        (json!({"kind": "wrong-pkey", "to": "8001"}), 10, &[0x80, 1]),
        (json!({"kind": "wrong-qkey"}), 20, &[0, 0, 0, 1]),
        (json!({"kind": "wrong-lid", "to": 2}), 2, &[0, 2]),
        (json!({"kind": "wrong-lid", "source": true}), 6, &[0xbf, 0xff]),
    ];
    for (fault, offset, bytes) in cases {
        assert_eq!(altered(&[fault]).to_wire(), patched(&to(3), offset, bytes).to_wire());
    }
}

#[test]
fn a_short_packet_passes_a_switch_only_with_a_fitting_lrh() {
    assert_eq!(with(&[json!({"kind": "truncate"})]).lose("a", to(3)), at("left:1", FabricDrop::BadLrh));
    assert_eq!(altered(&[json!({"kind": "truncate", "bytes": 8, "fix-length": true})]).bytes().len(), 52);
}

#[test]
fn a_new_dlid_can_turn_multicast_into_unicast_and_back() {
    for (sent, new) in [(0xc000, 2), (3, 0xc000)] {
        let mut rig = active();
        rig.group(LEFT, &[1, 2]);
        set(&mut rig, 0, &[json!({"kind": "wrong-lid", "to": new})]);
        let ports: Vec<_> = rig.carry("a", to(sent)).delivered.into_iter().map(|(port, _)| port).collect();
        assert_eq!(ports, [rig.port("b")]);
    }
}
