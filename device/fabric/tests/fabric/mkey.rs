//! The M_Key (14.2.4).

use std::time::Duration;

use qibemu_fabric::FabricDrop::WrongMKey;
use qibemu_kit::fabric::manual::{IDLE, IDLE_2, LEFT, active, repress, unchanged};
use qibemu_kit::fabric::packets::{directed, routed, smp};
use qibemu_kit::fabric::{Rig, at};
use qibemu_mad::smp::{PortInfo, Smp};
use qibemu_mad::{Attribute, Lid, Method};

const KEY: u64 = 0x1234_5678_9abc_def0;

fn protected(path: &[u8], level: u8, lease_seconds: u16) -> Rig {
    let mut rig = active();
    let protect =
        |info: PortInfo| info.with_mkey(KEY).with_mkey_protection(level).with_mkey_lease_seconds(lease_seconds);
    rig.change_port(path, 0, protect).unwrap();
    rig
}

fn read(rig: &mut Rig, path: &[u8], port: u32, key: u64) -> Option<PortInfo> {
    rig.ask_directed(smp(Method::GET, PortInfo::ID, port, path).with_mkey(key)).map(|answer| answer.attribute())
}

fn write(path: &[u8], port: u32, key: u64, info: PortInfo) -> Smp {
    smp(Method::SET, PortInfo::ID, port, path).with_mkey(key).with_attribute(&unchanged(info))
}

#[test]
fn each_level_shows_less_to_a_wrong_key_and_none_lets_it_write() {
    for (path, port) in [(IDLE, "idle:1"), (LEFT, "left:0")] {
        for (level, shown, violations) in [(0, Some(KEY), 1), (1, Some(0), 1), (2, None, 2), (3, None, 2)] {
            let mut rig = protected(path, level, 0);
            assert_eq!(read(&mut rig, path, 0, 7).map(|info| info.mkey()), shown, "level {level}");
            let before = read(&mut rig, path, 0, KEY).unwrap();
            let theft = directed(write(path, 0, 7, before.with_mkey(7)));
            assert_eq!(rig.lose("a", theft.to_packet()), at(port, WrongMKey));
            assert_eq!(read(&mut rig, path, 0, KEY), Some(before.with_mkey_violations(violations)));

            let cleared = rig.exchange::<PortInfo>(write(path, 0, KEY, before.with_mkey_violations(0)));
            assert_eq!(cleared.map(|info| info.mkey_violations()), Ok(0));
        }
    }
}

#[test]
fn a_switchs_key_covers_its_other_ports_but_not_what_passes_through() {
    let mut rig = protected(LEFT, 2, 0);
    assert_eq!(read(&mut rig, LEFT, 2, 0), None);
    assert_eq!(read(&mut rig, LEFT, 2, KEY).unwrap().state().0, 4);
    assert_eq!(read(&mut rig, IDLE, 0, 0).unwrap().lid(), Lid(4));
}

#[test]
fn an_adapters_other_port_is_no_way_round_the_key() {
    let mut rig = protected(IDLE, 2, 0);
    let seen = read(&mut rig, IDLE_2, 1, 0).unwrap();
    assert_eq!((seen.lid(), seen.mkey()), (Lid(4), 0));
    assert_eq!(rig.exchange::<PortInfo>(write(IDLE_2, 1, 0, seen)), Err(0x1c));
    assert_eq!(read(&mut rig, IDLE, 0, KEY).unwrap().mkey(), KEY);
    assert_eq!(rig.exchange::<PortInfo>(write(IDLE_2, 1, KEY, seen)).unwrap().mkey(), 0);
}

#[test]
fn protection_ends_a_lease_after_a_wrong_key_unless_the_right_one_comes() {
    let mut rig = protected(IDLE, 2, 60);
    let mut after = |seconds, key| {
        rig.wait(Duration::from_secs(seconds));
        read(&mut rig, IDLE, 0, key).map(|info| (info.mkey(), info.mkey_protection()))
    };
    assert_eq!([after(100, 0), after(59, KEY)], [None, Some((KEY, 2))]);
    assert_eq!([after(2, 0), after(59, 0), after(1, 0)], [None, None, Some((KEY, 0))]);
}

#[test]
fn a_lease_of_zero_never_ends() {
    let mut rig = protected(IDLE, 2, 0);
    assert_eq!(read(&mut rig, IDLE, 0, 0), None);
    rig.wait(Duration::from_secs(70_000));
    assert_eq!(read(&mut rig, IDLE, 0, 0), None);
}

#[test]
fn a_wrong_key_raises_trap_256_which_only_the_right_key_represses() {
    let mut rig = protected(IDLE, 2, 0);
    assert_eq!(rig.ask("a", routed(4, Smp::lid_routed(Method::GET, PortInfo::ID, 1).with_mkey(0x77))), None);
    let trap = rig.traps()[0];
    #[rustfmt::skip]
    assert_eq!(trap.mad.data()[..32], [
        0x82, 0, 0, 1,  1, 0,  0, 4,  0, 0, // Generic and about security, from an adapter; 256; its LID.
        0, 0,  0, 1,  0, 0,  0x01, 0,  0, 0x15,  0, 0, 0, 1,  0, 0, 0, 0, 0, 0, 0, 0x77,
    ]);
    for (key, repeats) in [(0, 1), (KEY, 0)] {
        rig.send("a", repress(&trap, key).to_packet());
        rig.wait(Duration::from_millis(1500));
        assert_eq!(rig.traps().len(), repeats);
    }
}
