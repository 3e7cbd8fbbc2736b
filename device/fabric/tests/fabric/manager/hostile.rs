//! A guest that answers with anything, while cables come and go. The rest of the subnet must still come up.

use std::cell::Cell;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use qibemu_kit::fabric::Rig;
use qibemu_kit::fabric::packets::directed;
use qibemu_kit::fabric::ring::{SECOND, ring};
use qibemu_mad::link::{Mtu, PortState};
use qibemu_mad::smp::{Capabilities, NodeInfo, NodeType, Notice, PortInfo, SmInfo, SmState, Smp, Trap};
use qibemu_mad::{Attribute, AttributeId, Datagram, Guid, Lid, Mad, Method, PortNumber, Status};
use qibemu_manager::Request;

const CABLES: [&str; 7] = ["a", "one", "two", "north:3", "north:4", "south:3", "south:4"];

#[derive(Clone, Debug)]
enum Action {
    /// Answers each request that has come, for some rounds: as this kind of node, with these bytes and this status.
    Answer {
        kind: u8,
        guid: u8,
        bytes: Vec<u8>,
        status: u16,
    },
    Cable(&'static str, bool),
    Order(u8, u8),
    Wait(u64),
}

fn actions() -> impl Strategy<Value = Action> {
    let status = prop_oneof![8 => Just(0), 1 => 0..0x20_u16];
    let bytes = prop_oneof![vec(any::<u8>(), 64), vec(0..5_u8, 64)];
    prop_oneof![
        4 => (1..3_u8, 0..6_u8, bytes, status).prop_map(|(kind, guid, bytes, status)| Action::Answer { kind, guid, bytes, status }),
        3 => (select(&CABLES[..]), any::<bool>()).prop_map(|(cable, plugged)| Action::Cable(cable, plugged)),
        2 => (0..4_u8, 0..8_u8).prop_map(|(kind, value)| Action::Order(kind, value)),
        2 => (0..4000_u64).prop_map(Action::Wait),
    ]
}

/// Answers for the end of whatever route the request has, so `a` can pose as a whole subnet.
fn answer(rig: &mut Rig, reply: impl Fn(Smp) -> Smp) {
    answer_only(rig, |_| true, reply);
}

fn answer_only(rig: &mut Rig, is_meant: impl Fn(AttributeId) -> bool, reply: impl Fn(Smp) -> Smp) {
    let is_request = |mad: &Mad| matches!(mad.method(), Method::GET | Method::SET) && is_meant(mad.attribute_id());
    for request in rig.take_mads("a", |it| is_request(&it.mad)) {
        let mut response = reply(request.mad.into());
        response.return_path_mut()[1] = 1;
        rig.send("a", directed(response.with_hop_pointer(1)).to_packet());
    }
}

fn node_info(kind: u8, guid: Guid, ports: u8) -> NodeInfo {
    let info = NodeInfo::default().with_node_type(NodeType(kind)).with_node_guid(guid).with_port_guid(guid);
    info.with_port_count(ports).with_local_port(PortNumber(1))
}

fn port_at(state: PortState) -> PortInfo {
    PortInfo::default().with_state(state).with_mtu_capacity(Mtu::B4096)
}

/// The answer of a node with this NodeInfo and this PortInfo, which accepts every other request.
fn pose(request: Smp, node: NodeInfo, port: PortInfo) -> Smp {
    let ok = request.response(Status::OK);
    match request.attribute_id() {
        NodeInfo::ID => ok.with_attribute(&node),
        PortInfo::ID => ok.with_attribute(&port),
        _ => ok,
    }
}

fn act(rig: &mut Rig, action: &Action) {
    match *action {
        Action::Answer { kind, guid, ref bytes, status } => (0..6).for_each(|_| {
            let guid = if guid == 0 { rig.guid("east:0") } else { Guid(guid.into()) };
            answer(rig, |request| match request.attribute_id() {
                NodeInfo::ID => request.response(Status(status)).with_attribute(&node_info(kind, guid, 4)),
                id => request.response(Status(status)).with_attribute(&PortInfo::read(bytes)).with_attribute_id(id),
            });
        }),
        Action::Cable(cable, plugged) => rig.set_cable(cable, plugged),
        Action::Order(kind, value) => {
            let command = match kind {
                0 => Request::SetLmc { port: None, lmc: value },
                1 => Request::SetLid { port: rig.guid("two"), lid: Lid(u16::from(value) << 7) },
                2 => Request::SetMtu { port: None, mtu: Mtu(value % 5 + 1) },
                _ => Request::Sweep,
            };
            let manager = rig.port("north:0");
            rig.subnet.manager_mut(manager).unwrap().request(rig.now, command).ok();
            rig.settle();
        }
        Action::Wait(millis) => rig.wait(Duration::from_millis(millis)),
    }
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(7322), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_subnet_heals_once_the_guest_is_gone(actions in vec(actions(), 1..25)) {
        let mut rig = ring(&["north:0"]);
        actions.iter().for_each(|action| act(&mut rig, action));
        CABLES.iter().for_each(|&cable| rig.set_cable(cable, cable != "a"));
        rig.wait(30 * SECOND);
        rig.assert_all_talk(&["one:1", "two:1"]);
        prop_assert_eq!(rig.manager_status("north:0").nodes, 6);
    }
}

#[test]
fn a_port_that_claims_anothers_guid_is_left_out() {
    let mut rig = ring(&["north:0"]);
    let stolen = node_info(1, rig.guid("one"), 1);
    answer(&mut rig, |request| request.response(Status::OK).with_attribute(&stolen));
    rig.wait(SECOND);
    assert_eq!((rig.report("north:1").state, rig.manager_status("north:0").nodes), (PortState::INIT, 6));
    rig.assert_all_talk(&["one:1", "two:1"]);
}

#[test]
fn a_port_that_never_changes_is_not_asked_without_end() {
    let mut rig = ring(&["north:0"]);
    for _ in 0..30 {
        answer(&mut rig, |request| pose(request, node_info(1, Guid(9), 1), port_at(PortState::INIT)));
    }
    assert_eq!(rig.inbox, []);
    let why = rig.subnet.managers().next().unwrap().1.port(Guid(9)).unwrap().why.unwrap();
    assert!(why.contains("does not change"), "{why}");
}

/// As iPXE's agent does.
#[test]
fn a_port_with_no_subnet_timeout_and_no_sl_to_vl_table_goes_active() {
    let (mut rig, port) = (ring(&["north:0"]), Cell::new(port_at(PortState::INIT)));
    for _ in 0..30 {
        answer(&mut rig, |request| {
            assert_ne!(request.attribute_id(), qibemu_mad::smp::SlToVl::ID);
            if (request.method(), request.attribute_id()) == (Method::SET, PortInfo::ID) {
                let set: PortInfo = request.attribute();
                port.set(set.with_state(set.state().max(port.get().state())).with_subnet_timeout(0));
            }
            pose(request, node_info(1, Guid(9), 1), port.get())
        });
    }
    assert_eq!(port.get().state(), PortState::ACTIVE);
}

/// Plugs `one` in again, which must come up while `a` answers every request at once with `reply`.
fn assert_others_come_up(seconds: u32, reply: impl Fn(Smp, u16) -> Smp) -> Rig {
    let mut rig = ring(&["north:0"]);
    rig.set_cable("one", false);
    for round in 0..u16::try_from(100 * seconds).unwrap() {
        answer(&mut rig, |request| reply(request, round));
        rig.set_cable("one", round > 20);
        rig.wait(SECOND / 100);
    }
    rig.assert_all_talk(&["one:1", "two:1"]);
    rig
}

#[test]
fn a_port_that_never_settles_holds_up_nobody() {
    assert_others_come_up(2, |request, round| {
        // It takes its settings, and loses them each time that it is armed.
        let is_armed = request.attribute::<PortInfo>().state() == PortState::ARMED;
        let info =
            if request.method() == Method::SET && !is_armed { request.attribute() } else { port_at(PortState::INIT) };
        pose(request, node_info(1, Guid(9), 1), info.with_state(PortState::INIT).with_pkey_violations(round))
    });
}

#[test]
fn a_switch_that_denies_its_own_link_holds_up_nobody() {
    assert_others_come_up(2, |request, _| pose(request, node_info(2, Guid(9), 2), port_at(PortState::DOWN)));
}

#[test]
fn a_manager_that_answers_but_does_not_lead_loses_the_subnet() {
    for (state, activity_step) in [(SmState::MASTER, 0), (SmState::STANDBY, 1)] {
        let rig = assert_others_come_up(30, |request, round| {
            let port = port_at(PortState::INIT).with_capabilities(Capabilities::IS_SM);
            let ok = pose(request, node_info(1, Guid(9), 1), port);
            let info = SmInfo::default().with_priority(15).with_state(state);
            let info = info.with_activity(u32::from(round) * activity_step);
            if request.attribute_id() == SmInfo::ID { ok.with_attribute(&info) } else { ok }
        });
        assert_eq!(rig.manager_status("north:0").state, SmState::MASTER, "{state}");
    }
}

/// Just short of the time after which a sweep goes on without an answer.
const SLOW: Duration = Duration::from_millis(240);

/// Lets `a` play its `turn` at that pace, and says how many more turns `one` then takes to come up.
fn turns_lost_to(turn: impl Fn(&mut Rig)) -> u32 {
    let mut rig = ring(&["north:0"]);
    let guest = rig.port("a").node;
    rig.subnet.expect_adapter(guest);
    rig.set_cable("one", false);
    let mut is_up_after_a_turn = |round| {
        rig.set_cable("one", round >= 20);
        rig.wait(SLOW);
        turn(&mut rig);
        rig.report("one:1").state == PortState::ACTIVE
    };
    (0..120).find(|&round| is_up_after_a_turn(round)).expect("`one` comes up") - 20
}

#[test]
fn a_guest_cannot_pose_as_an_endless_slow_subnet() {
    let last_guid = Cell::new(0);
    let lost = turns_lost_to(|rig| {
        answer(rig, |request| {
            last_guid.set(last_guid.get() + u64::from(request.attribute_id() == NodeInfo::ID));
            pose(request, node_info(2, Guid(last_guid.get()), 8), port_at(PortState::INIT))
        });
    });
    assert!(lost <= 1 && last_guid.get() > 0, "{lost}");
}

#[test]
fn a_slow_manager_that_comes_and_goes_holds_a_sweep_up_only_so_long() {
    let (info, polls) = (Cell::new(port_at(PortState::INIT)), Cell::new(0));
    let reply = |request: Smp| {
        let ok = request.response(Status::OK);
        match (request.attribute_id(), request.method()) {
            (NodeInfo::ID, _) => ok.with_attribute(&node_info(1, Guid(9), 1)),
            (PortInfo::ID, Method::SET) => {
                let new: PortInfo = request.attribute();
                info.set(new.with_state(new.state().max(info.get().state())));
                ok.with_attribute(&info.get())
            }
            (PortInfo::ID, _) => ok.with_attribute(&info.get()),
            // One that ran would win the election by its GUID, as is its right.
            (SmInfo::ID, _) => {
                polls.set(polls.get() + 1);
                ok.with_attribute(&SmInfo::default().with_state(SmState::NOT_ACTIVE))
            }
            _ => ok,
        }
    };
    let lost = turns_lost_to(|rig| {
        answer(rig, reply);
        // Twice, so that it is asked again before it has answered.
        for capabilities in [Capabilities(0), Capabilities::IS_SM].repeat(2) {
            let port = info.get().with_capabilities(capabilities);
            info.set(port);
            if port.state() == PortState::ACTIVE {
                let notice = Notice::default().with_generic(true).with_trap(Trap::LOCAL_CHANGE);
                let trap = Smp::lid_routed(Method::TRAP, Notice::ID, 0).with_attribute(&notice);
                rig.send("a", Datagram::new(port.lid(), port.sm_lid(), trap.into()).to_packet());
                answer_only(rig, |id| id != SmInfo::ID, reply);
            }
        }
    });
    assert!(lost <= 24 && polls.get() > 10, "{lost} {polls:?}");
}
