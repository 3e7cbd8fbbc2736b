//! Multicast through switches (18.2.4.3.4).

use qibemu_fabric::FabricDrop::{Loop, NoOtherMember, NoRoute};
use qibemu_kit::fabric::manual::{LEFT, RIGHT, active};
use qibemu_kit::fabric::packets::{patched, to};
use qibemu_kit::fabric::{Rig, at};
use qibemu_mad::smp::{MulticastForwarding, SwitchInfo};
use qibemu_mad::{Lid, PortNumber};

const GROUP: u16 = 0xc000;

fn tree() -> Rig {
    let mut rig = active();
    rig.group(LEFT, &[1, 2, 7]);
    rig.group(RIGHT, &[7, 17]);
    rig
}

#[test]
fn every_member_but_the_sender_gets_one_copy() {
    let mut rig = tree();
    assert_eq!(["a", "b", "c"].map(|from| rig.receivers(from, to(GROUP))), [["b", "c"], ["a", "c"], ["a", "b"]]);
    assert_eq!(rig.drops, []);
}

#[test]
fn a_sender_need_not_be_a_member() {
    let mut rig = tree();
    rig.group(LEFT, &[2]);
    assert_eq!(rig.receivers("a", to(GROUP)), ["b"]);
    assert_eq!(rig.lose("b", to(GROUP)), at("left:2", NoOtherMember));
}

#[test]
fn a_member_that_cannot_take_its_copy_costs_the_others_nothing() {
    let mut rig = tree();
    rig.group(LEFT, &[0, 2, 3, 4, 7]);
    assert_eq!(rig.receivers("a", to(GROUP)), ["b", "c"]);
    assert_eq!(["left:0", "idle:2", "left:4"].map(|port| rig.counters(port).dropped()), [1; 3]);
}

#[test]
fn the_last_multicast_lid_works_unless_it_is_above_the_top() {
    let mut rig = active();
    rig.set(LEFT, 511, &(0..32).map(|entry| u16::from(entry == 30) << 2).collect::<MulticastForwarding>()).unwrap();
    assert_eq!(rig.receivers("a", to(0xfffe)), ["b"]);
    assert_eq!(rig.lose("a", to(0xfffd)), at("left:1", NoRoute));
    rig.change(LEFT, 0, |info: SwitchInfo| info.with_multicast_top(Lid(0xfffd))).unwrap();
    assert_eq!(rig.lose("a", to(0xfffe)), at("left:1", NoRoute));
}

#[test]
fn a_group_that_is_not_listed_goes_to_the_default_ports() {
    let mut rig = active();
    let defaults = |info: SwitchInfo| {
        info.with_default_multicast_primary_port(PortNumber(2)).with_default_multicast_other_port(PortNumber(1))
    };
    rig.change(LEFT, 0, defaults).unwrap();
    assert_eq!(["a", "b"].map(|from| rig.receivers(from, to(GROUP))), [["b"], ["a"]]);
}

#[test]
fn a_loop_in_the_tree_is_cut_and_counted() {
    let mut rig = active();
    rig.group(LEFT, &[1, 2, 7, 8]);
    rig.group(RIGHT, &[7, 8, 17]);
    assert_eq!(rig.receivers("a", to(GROUP)), ["b", "c"]);
    assert_eq!(rig.drops.iter().map(|(_, reason)| *reason).collect::<Vec<_>>(), [Loop; 2]);
}

#[test]
fn vl15_is_never_copied() {
    assert_eq!(tree().lose("a", patched(&to(GROUP), 0, &[0xf0])), at("left:1", NoRoute));
}
