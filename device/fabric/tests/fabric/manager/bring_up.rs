//! Discovery, LIDs and routes, as cables come and go.

use qibemu_kit::fabric::Rig;
use qibemu_kit::fabric::ring::{EAST, ONE, SECOND, ring};
use qibemu_mad::link::{Mtu, PortState};
use qibemu_mad::smp::{LinearForwarding, PortInfo};
use qibemu_mad::{Lid, PortNumber};
use qibemu_manager::Request;
use qibemu_topology::{DEFAULT_GUID_BASE, Topology};

#[test]
fn ports_become_active_with_lids_in_the_order_of_the_file_while_one_stays_silent() {
    let mut rig = ring(&["north:0"]);
    rig.assert_all_talk(&["one:1", "two:1"]);
    assert_eq!(["one", "two", "north:0", "west:0"].map(|port| rig.lid_of(port)), [2, 3, 4, 7]);
    assert_eq!(rig.report("north:1").state, PortState::INIT);
    let info: PortInfo = rig.get(ONE, 0).unwrap();
    assert_eq!((info.sm_lid(), info.prefix(), info.neighbor_mtu()), (Lid(4), 0xfe80 << 48, Mtu::B4096));
    let status = rig.manager_status("north:0");
    assert_eq!((status.nodes, status.idle, status.lid), (6, true, Lid(4)));
}

#[test]
fn a_quiet_subnet_causes_no_sweeps() {
    let mut rig = ring(&["north:0"]);
    let before = rig.manager_status("north:0").sweeps;
    rig.wait(60 * SECOND);
    assert_eq!(rig.manager_status("north:0").sweeps, before);
}

#[test]
fn routes_go_round_a_pulled_cable_and_come_back() {
    let mut rig = ring(&["north:0"]);
    let packets_by = |rig: &Rig, port: &str| {
        let before = rig.counters(port).transmit_packets;
        rig.assert_all_talk(&["one:1", "two:1"]);
        rig.counters(port).transmit_packets - before
    };
    for (plugged, by_the_long_way) in [(false, 1), (true, 0)] {
        rig.set_cable("east:4", plugged);
        rig.wait(SECOND / 2);
        assert_eq!(packets_by(&rig, "north:4"), by_the_long_way);
    }
}

#[test]
fn a_part_that_was_cut_off_loses_its_routes_and_keeps_its_lids() {
    let mut rig = ring(&["north:0"]);
    ["south:3", "south:4"].iter().for_each(|port| rig.set_cable(port, false));
    rig.wait(SECOND);
    assert_eq!(rig.manager_status("north:0").nodes, 4);
    assert_eq!(rig.get::<LinearForwarding>(EAST, 0).unwrap().entries()[3], PortNumber(0xff));
    rig.set_cable("south:3", true);
    rig.wait(SECOND);
    rig.assert_all_talk(&["one:1", "two:1"]);
    assert_eq!([rig.lid_of("two"), rig.lid_of("south:0")], [3, 6]);
}

#[test]
fn the_periodic_sweep_finds_a_change_whose_trap_went_astray() {
    let mut rig = ring(&["north:0"]);
    rig.change_port(EAST, 0, |info| info.with_sm_lid(Lid(99))).unwrap();
    rig.set_cable("one", false);
    rig.set_cable("one", true);
    assert_eq!(rig.report("one").state, PortState::INIT);
    rig.wait(10 * SECOND);
    rig.assert_all_talk(&["one:1", "two:1"]);
}

#[test]
fn a_sweep_on_request_repairs_what_another_has_changed() {
    let mut rig = ring(&["north:0"]);
    rig.change_port(ONE, 0, |info| info.with_lid(Lid(50))).unwrap();
    rig.route(EAST, 3, 2);
    rig.set_pkeys(ONE, 0, &[0x8001]);
    rig.request_north(Request::Sweep).unwrap();
    assert_eq!(rig.lid_of("one"), 2);
    rig.assert_all_talk(&["one:1", "two:1"]);
}

#[test]
fn a_manager_on_an_adapter_follows_its_own_link() {
    let toml = r#"
        version = 1
        adapters = [{ name = "host" }, { name = "peer" }]
        cables = [{ from = "host", to = "peer" }]"#;
    let mut rig = Rig::new(toml, &[], &["host"]);
    rig.assert_all_talk(&["host:1", "peer:1"]);
    rig.set_cable("peer", false);
    assert_eq!(rig.manager_status("host").nodes, 1);
    rig.set_cable("peer", true);
    rig.assert_all_talk(&["host:1", "peer:1"]);
}

#[test]
fn a_chain_is_managed_as_far_as_a_directed_route_goes() {
    let switches = (0..70).map(|nth| format!("[[switches]]\nname = 's{nth}'\nports = 2\n"));
    let cables = (1..70).map(|nth| format!("[[cables]]\nfrom = 's{}:2'\nto = 's{nth}:1'\n", nth - 1));
    let mut rig = Rig::new(&format!("version = 1\n{}", switches.chain(cables).collect::<String>()), &[], &["s0:0"]);
    rig.wait(20 * SECOND);
    assert_eq!(["s63:1", "s64:1"].map(|port| rig.report(port).state), [PortState::ACTIVE, PortState::INIT]);
}

#[test]
fn all_to_all_traffic_loads_a_fat_tree_of_three_levels_evenly() {
    // Three full pods.
    const ADAPTERS: u16 = 972;
    let tree = Topology::fat_tree(ADAPTERS.into(), DEFAULT_GUID_BASE).unwrap();
    let rig = Rig::new(&tree.to_toml(), &[], &["leaf1:0"]);
    let uplinks = |role: &'static str| (19..=36).map(move |port| format!("{role}:{port}"));
    let sent = |role| uplinks(role).map(|port| rig.counters(&port).transmit_packets).collect::<Vec<_>>();
    let before = ["leaf2", "spine1"].map(sent);
    // A route depends on the source's switch alone, so one source on each leaf of the first pod shows them all.
    for from in (1..=324).step_by(18) {
        for to in (1..=ADAPTERS).filter(|&to| to != from) {
            assert_eq!(rig.destination(&format!("node{from}"), to), Some(format!("node{to}:1")));
        }
    }
    let grown = |role, before: &[u64]| sent(role).iter().zip(before).map(|(now, old)| now - old).collect::<Vec<_>>();
    // A leaf has 954 destinations beyond it. A spine gets an 18th of the 648 in other pods from each of 18 leaves.
    assert_eq!(grown("leaf2", &before[0]), [954 / 18; 18]);
    assert_eq!(grown("spine1", &before[1]), [648 / 18; 18]);
}
