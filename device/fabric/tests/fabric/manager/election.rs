//! Two managers on one subnet (14.4.1). Of two switches, the earlier in the file has the lower GUID.

use qibemu_kit::fabric::Rig;
use qibemu_kit::fabric::packets::smp;
use qibemu_kit::fabric::ring::{EAST, ONE, SECOND, ring};
use qibemu_mad::smp::{PortInfo, SmControl, SmInfo, SmState};
use qibemu_mad::{Attribute, Guid, Lid, Method};
use qibemu_manager::{Request, RequestError};

const BOTH: [&str; 2] = ["north:0", "south:0"];
const SOUTH: &[u8] = &[1, 3, 4];

#[track_caller]
fn assert_master(rig: &mut Rig, master: &str) {
    rig.wait(5 * SECOND);
    for port in BOTH {
        let status = rig.manager_status(port);
        assert_eq!(status.state, if port == master { SmState::MASTER } else { SmState::STANDBY }, "{port}");
        assert_eq!(status.master, Some(rig.guid(master)));
    }
    let lid = Lid(rig.lid_of(master));
    assert_eq!([ONE, EAST, SOUTH].map(|path| rig.get::<PortInfo>(path, 0).unwrap().sm_lid()), [lid; 3]);
    rig.assert_all_talk(&["one:1", "two:1"]);
}

#[test]
fn the_lower_guid_wins_and_a_standby_takes_no_requests() {
    let mut rig = ring(&BOTH);
    assert_master(&mut rig, "north:0");
    assert_eq!(rig.request_at("south:0", Request::Sweep), Err(RequestError::NotMaster));
    let info: SmInfo = rig.get(SOUTH, 0).unwrap();
    assert_eq!((info.guid(), info.state().0, info.priority()), (rig.guid("south:0"), 2, 0));
}

#[test]
fn priority_hands_over_both_ways_and_ports_keep_their_lids() {
    let mut rig = ring(&BOTH);
    assert_master(&mut rig, "north:0");
    rig.request_north(Request::SetLid { port: rig.guid("one"), lid: Lid(77) }).unwrap();
    for (priority, master) in [(5, "south:0"), (0, "north:0")] {
        rig.request_at("south:0", Request::SetPriority { priority }).unwrap();
        assert_master(&mut rig, master);
        assert_eq!([rig.lid_of("one"), rig.lid_of("two")], [77, 3]);
    }
}

#[test]
fn each_half_of_a_split_subnet_has_a_master_until_they_join() {
    for cut in [["south:3", "south:4"], ["north:3", "north:4"], ["east:4", "north:4"]] {
        let mut rig = ring(&BOTH);
        assert_master(&mut rig, "north:0");
        cut.iter().for_each(|port| rig.set_cable(port, false));
        rig.wait(15 * SECOND);
        assert_eq!(BOTH.map(|port| rig.manager_status(port).state), [SmState::MASTER; 2], "{cut:?}");
        // Each side now has a port with LID 4.
        rig.request_at("south:0", Request::SetLid { port: rig.guid("two"), lid: Lid(4) }).unwrap();
        cut.iter().for_each(|port| rig.set_cable(port, true));
        assert_master(&mut rig, "north:0");
        assert_eq!([rig.lid_of("north:0"), rig.lid_of("two")], [4, 3]);
    }
}

#[test]
fn a_standby_obeys_only_the_controls_of_its_state() {
    let mut rig = ring(&BOTH);
    assert_master(&mut rig, "north:0");
    let sender = SmInfo::default().with_guid(rig.guid("north:0"));
    let mut control = |control: SmControl| rig.set(SOUTH, control.0, &sender).map(|info| info.state().0);
    assert_eq!(control(SmControl::STANDBY), Err(0x1c));
    assert_eq!(control(SmControl::DISABLE), Ok(0));
    assert_eq!(control(SmControl::HANDOVER), Err(0x1c));
    assert_eq!(control(SmControl::STANDBY), Ok(2));
    assert_eq!(control(SmControl(9)), Err(0x1c));
    assert_eq!(control(SmControl::DISCOVER), Ok(1));
    assert_master(&mut rig, "north:0");
}

#[test]
fn a_handover_that_nobody_made_is_put_right() {
    let mut rig = ring(&BOTH);
    assert_master(&mut rig, "north:0");
    assert_eq!(rig.set(SOUTH, 1, &SmInfo::default().with_guid(Guid(1))).map(|info| info.state().0), Ok(3));
    assert_master(&mut rig, "north:0");
}

#[test]
fn a_standby_that_takes_over_keeps_the_settings_of_the_master() {
    let mut rig = ring(&BOTH);
    assert_master(&mut rig, "north:0");
    rig.request_north(Request::SetPrefix { prefix: 0xfec0 << 48, reregister: true }).unwrap();
    rig.request_north(Request::SetMKey { port: None, key: 5, protection: 2, lease_seconds: 0 }).unwrap();
    rig.request_at("south:0", Request::SetPriority { priority: 1 }).unwrap();
    rig.wait(5 * SECOND);
    let info: PortInfo = rig.exchange(smp(Method::GET, PortInfo::ID, 0, ONE).with_mkey(5)).unwrap();
    assert_eq!((info.sm_lid().0, info.prefix(), info.mkey()), (rig.lid_of("south:0"), 0xfec0 << 48, 5));
}
