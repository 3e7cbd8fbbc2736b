//! PortInfo, and the links that it drives.

use qibemu_kit::fabric::Rig;
use qibemu_kit::fabric::manual::{IDLE, IDLE_2, LEFT, RIGHT, active, fresh};
use qibemu_mad::Lid;
use qibemu_mad::link::{Mtu, PhysicalState, PortState, Speeds, Widths};
use qibemu_mad::smp::{PortInfo, VlCount};

fn link(rig: &Rig, port: &str) -> String {
    let report = rig.report(port);
    format!("{} {}", report.state, report.rate.map_or(report.physical.to_string(), |rate| rate.to_string()))
}

#[test]
fn links_train_at_power_on_to_what_their_cables_allow() {
    let mut rig = fresh();
    // Width, state, physical state and speed, as codes.
    for (path, port, expected) in
        [(LEFT, 0, [2, 4, 5, 4]), (LEFT, 7, [2, 2, 5, 4]), (LEFT, 3, [1, 2, 5, 2]), (IDLE, 2, [1, 2, 5, 2])]
    {
        let info: PortInfo = rig.get(path, port).unwrap();
        assert_eq!([info.width().0, info.state().0, info.physical_state().0, info.speed().0], expected);
        assert_eq!((info.local_port().0, info.lid().0), (1, 0));
    }
    let uncabled: PortInfo = rig.get(LEFT, 4).unwrap();
    assert_eq!((uncabled.state().0, uncabled.physical_state().0), (1, 2));
}

#[test]
fn the_modifier_names_the_port() {
    let mut rig = active();
    let mut lid = |path, modifier| rig.get::<PortInfo>(path, modifier).map(|info| info.lid().0);
    assert_eq!(
        [lid(IDLE, 0), lid(IDLE_2, 0), lid(IDLE_2, 1), lid(LEFT, 0), lid(LEFT, 1 << 31)],
        [4, 5, 4, 10, 10].map(Ok)
    );
    assert_eq!([lid(IDLE, 3), lid(LEFT, 9), lid(LEFT, 0x101)], [Err(0x1c); 3]);
}

#[test]
fn a_set_changes_the_writable_fields_only() {
    let mut rig = fresh();
    let edit = |info: PortInfo| {
        let info = info.with_lid(Lid(0x40)).with_lmc(2).with_sm_lid(Lid(9)).with_sm_sl(3).with_prefix(0xfec0 << 48);
        info.with_neighbor_mtu(Mtu::B1024).with_operational_vls(VlCount::TWO).with_subnet_timeout(12)
    };
    let wanted = edit(rig.get(IDLE, 0).unwrap());
    let meddling = |info| edit(info).with_guid_capacity(99).with_mtu_capacity(Mtu::B256).with_width(Widths::X12);
    assert_eq!(rig.change_port(IDLE, 0, meddling), Ok(wanted));
    assert_eq!(rig.get(IDLE, 0), Ok(wanted));
}

#[test]
fn client_reregister_shows_in_the_answer_to_its_set_alone() {
    let mut rig = fresh();
    assert!(rig.change_port(IDLE, 0, |info| info.with_client_reregister(true)).unwrap().client_reregister());
    assert!(!rig.get::<PortInfo>(IDLE, 0).unwrap().client_reregister());
}

#[test]
fn a_set_with_one_wrong_value_changes_nothing() {
    let mut rig = active();
    let before: PortInfo = rig.get(IDLE, 0).unwrap();
    let mistakes: [fn(PortInfo) -> PortInfo; 12] = [
        |info| info.with_lid(Lid(0)),
        |info| info.with_lid(Lid(0xc000)),
        |info| info.with_sm_lid(Lid(0xffff)),
        |info| info.with_neighbor_mtu(Mtu(0)),
        |info| info.with_neighbor_mtu(Mtu(6)),
        |info| info.with_operational_vls(VlCount::FIFTEEN),
        |info| info.with_widths_enabled(Widths::X12),
        |info| info.with_speeds_enabled(Speeds(8)),
        |info| info.with_link_down_state(PhysicalState::DISABLED),
        |info| info.with_physical_state(PhysicalState::LINK_UP),
        |info| info.with_state(PortState::INIT),
        |info| info.with_state(PortState::ARMED),
    ];
    for (index, mistake) in mistakes.into_iter().enumerate() {
        assert_eq!(rig.change_port(IDLE, 0, |info| mistake(info.with_sm_sl(7))), Err(0x1c), "mistake {index}");
        assert_eq!(rig.get(IDLE, 0), Ok(before), "mistake {index}");
    }
}

#[test]
fn a_port_rises_one_state_at_a_time_and_only_with_a_link() {
    let mut rig = fresh();
    let mut go =
        |port, state| rig.change_port(LEFT, port, |info| info.with_state(PortState(state))).map(|i| i.state().0);
    assert_eq!([go(2, 4), go(2, 3), go(2, 3), go(2, 4), go(2, 4)], [Err(0x1c), Ok(3), Ok(3), Ok(4), Ok(4)]);
    assert_eq!(go(4, 3), Err(0x1c));
}

#[test]
fn a_port_that_is_set_down_answers_first_and_then_trains_again() {
    let mut rig = active();
    let answer = rig.change_port(IDLE, 0, |info| info.with_state(PortState::DOWN)).unwrap();
    assert_eq!(answer.state(), PortState::DOWN);
    for port in ["idle:1", "right:2"] {
        assert_eq!((link(&rig, port).as_str(), rig.counters(port).link_downed), ("Init 4X QDR", 1));
    }
    assert_eq!((rig.report("idle:1").lid, link(&rig, "idle:2").as_str()), (Lid(4), "Active 1X DDR"));
}

#[test]
fn a_disabled_port_stays_down_until_it_is_told_to_poll() {
    let mut rig = active();
    rig.change_port(LEFT, 8, |info| info.with_physical_state(PhysicalState::DISABLED)).unwrap();
    rig.set_cable("left:8", false);
    rig.set_cable("left:8", true);
    assert_eq!([link(&rig, "left:8"), link(&rig, "right:8")], ["Down Disabled", "Down Polling"]);
    rig.change_port(LEFT, 8, |info| info.with_physical_state(PhysicalState::POLLING)).unwrap();
    assert_eq!([link(&rig, "left:8"), link(&rig, "right:8")], ["Init 4X QDR"; 2]);
}

#[test]
fn two_sleeping_ports_wait_for_one_to_poll() {
    let mut rig = active();
    rig.change_port(RIGHT, 8, |info| info.with_link_down_state(PhysicalState::SLEEP)).unwrap();
    rig.change_port(LEFT, 8, |info| info.with_physical_state(PhysicalState::SLEEP)).unwrap();
    assert_eq!([link(&rig, "left:8"), link(&rig, "right:8")], ["Down Sleep"; 2]);
    rig.change_port(LEFT, 8, |info| info.with_physical_state(PhysicalState::POLLING)).unwrap();
    assert_eq!(link(&rig, "right:8"), "Init 4X QDR");
}

#[test]
fn enabled_widths_and_speeds_count_from_the_next_training() {
    let mut rig = active();
    for (widths, speeds, before, after) in
        [(1, 1, "Active 4X QDR", "Init 1X SDR"), (0xff, 0xf, "Init 1X SDR", "Init 4X QDR")]
    {
        let enable = |info: PortInfo| info.with_widths_enabled(Widths(widths)).with_speeds_enabled(Speeds(speeds));
        rig.change_port(LEFT, 8, enable).unwrap();
        assert_eq!(link(&rig, "right:8"), before);
        rig.change_port(LEFT, 8, |info| info.with_state(PortState::DOWN)).unwrap();
        assert_eq!(link(&rig, "right:8"), after);
    }
}

#[test]
fn a_pulled_cable_is_down_at_both_ends() {
    let mut rig = active();
    rig.set_cable("idle:1", false);
    assert_eq!([link(&rig, "idle:1"), link(&rig, "right:2")], ["Down Polling"; 2]);
    rig.set_cable("right:2", true);
    assert_eq!([link(&rig, "idle:1"), link(&rig, "right:2")], ["Init 4X QDR"; 2]);
}
