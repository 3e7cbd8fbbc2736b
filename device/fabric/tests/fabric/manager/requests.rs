//! Requests, read back from the ports by the test's own SMPs.

use qibemu_fabric::FabricDrop;
use qibemu_kit::fabric::packets::{data, smp};
use qibemu_kit::fabric::ring::{EAST, ONE, SECOND, ring};
use qibemu_kit::fabric::{Rig, at};
use qibemu_mad::link::{Mtu, PortState};
use qibemu_mad::smp::{GuidInfo, PKeyTable, PortInfo, SlToVl};
use qibemu_mad::{Attribute, Guid, Lid, Method, PKey, Vl};
use qibemu_manager::Request;

#[test]
fn a_lid_moves_with_its_routes_and_outlasts_a_flap() {
    let mut rig = ring(&["north:0"]);
    rig.request_north(Request::SetLid { port: rig.guid("one"), lid: Lid(0x1234) }).unwrap();
    assert_eq!((rig.lid_of("one"), rig.destination("two", 2)), (0x1234, None));
    rig.set_cable("one", false);
    rig.set_cable("one", true);
    rig.wait(SECOND);
    assert_eq!(rig.destination("two", 0x1234).as_deref(), Some("one:1"));
}

#[test]
fn every_port_hears_of_the_managers_new_lid() {
    let mut rig = ring(&["north:0"]);
    rig.request_north(Request::SetLid { port: rig.guid("north:0"), lid: Lid(300) }).unwrap();
    assert_eq!([ONE, EAST].map(|path| rig.get::<PortInfo>(path, 0).unwrap().sm_lid()), [Lid(300); 2]);
}

#[test]
fn an_lmc_gives_aligned_ranges_whose_lids_take_different_ways() {
    let mut rig = ring(&["north:0"]);
    rig.request_north(Request::SetLmc { port: None, lmc: 2 }).unwrap();
    assert_eq!(["one", "two", "east:0"].map(|port| rig.report(port).lmc), [2, 2, 0]);
    let base = rig.lid_of("two");
    assert_eq!((base % 4, rig.lid_of("one") % 4), (0, 0));
    assert!((base..base + 4).all(|lid| rig.destination("one", lid).as_deref() == Some("two:1")));
    let north: qibemu_mad::smp::LinearForwarding = rig.get(&[1], 0).unwrap();
    let exits = &north.entries()[base.into()..][..2];
    assert_ne!(exits[0], exits[1]);
}

#[test]
fn a_switch_stops_a_key_that_its_adapter_was_not_given() {
    let mut rig = ring(&["north:0"]);
    for port in ["one", "two"] {
        rig.request_north(Request::SetPKeys { port: rig.guid(port), keys: vec![PKey(0x8123)] }).unwrap();
    }
    assert_eq!(rig.get::<PKeyTable>(ONE, 0).unwrap().entries()[..3], [0x8123, 0x7fff, 0].map(PKey));
    assert_eq!(rig.lose("one", data(3, 0x8123, 32)), at("two:1", FabricDrop::NoQueuePair));
    assert_eq!(rig.lose("one", data(3, 0xffff, 32)), at("east:1", FabricDrop::InboundPartition));
}

#[test]
fn an_mtu_holds_at_both_ends_of_the_link() {
    let mut rig = ring(&["north:0"]);
    rig.request_north(Request::SetMtu { port: Some(rig.guid("one")), mtu: Mtu::B1024 }).unwrap();
    let mtus =
        [(ONE, 1), (EAST, 1), (EAST, 4)].map(|(path, port)| rig.get::<PortInfo>(path, port).unwrap().neighbor_mtu());
    assert_eq!(mtus, [Mtu::B1024, Mtu::B1024, Mtu::B4096]);
}

#[test]
fn aliases_and_a_prefix_reach_the_port() {
    let mut rig = ring(&["north:0"]);
    let port = rig.guid("one");
    rig.request_north(Request::SetGuids { port, aliases: vec![Guid(0xa1), Guid(0xa2)], reregister: true }).unwrap();
    rig.request_north(Request::SetPrefix { prefix: 0xfec0 << 48, reregister: true }).unwrap();
    assert_eq!(rig.get::<GuidInfo>(ONE, 0).unwrap().entries()[..4], [port, Guid(0xa1), Guid(0xa2), Guid(0)]);
    assert_eq!(rig.get::<PortInfo>(ONE, 0).unwrap().prefix(), 0xfec0 << 48);
}

#[test]
fn a_service_level_a_timeout_and_a_limit_reach_the_ports_that_are_named() {
    let mut rig = ring(&["north:0"]);
    let port = rig.guid("one");
    let read = |rig: &mut Rig| {
        let infos = [ONE, EAST].map(|path| rig.get::<PortInfo>(path, 0).unwrap());
        infos.map(|info| [info.sm_sl(), info.subnet_timeout(), info.vl_high_limit()])
    };
    assert_eq!(read(&mut rig), [[0, 18, 0]; 2]);
    rig.request_north(Request::SetSmSl { port: None, sl: 5 }).unwrap();
    rig.request_north(Request::SetSubnetTimeout { port: Some(port), exponent: 20 }).unwrap();
    rig.request_north(Request::SetVlHighLimit { port, limit: 200 }).unwrap();
    assert_eq!(read(&mut rig), [[5, 20, 200], [5, 18, 0]]);
}

#[test]
fn an_sl_to_vl_table_is_replaced_whole_and_waits_for_a_port_that_is_away() {
    let mut rig = ring(&["north:0"]);
    let port = rig.guid("one");
    rig.request_north(Request::SetSlToVl { port, lanes: vec![Vl(0), Vl(1), Vl(7)] }).unwrap();
    assert_eq!(rig.get::<SlToVl>(ONE, 0).unwrap().as_bytes(), &[0x01, 0x70, 0, 0, 0, 0, 0, 0]);
    rig.set_cable("one", false);
    rig.request_north(Request::SetSlToVl { port, lanes: vec![Vl(2)] }).unwrap();
    rig.set_cable("one", true);
    rig.wait(SECOND);
    assert_eq!(rig.get::<SlToVl>(ONE, 0).unwrap().as_bytes(), &[0x20, 0, 0, 0, 0, 0, 0, 0]);
}

#[test]
fn a_link_is_held_in_each_state_and_says_so() {
    let mut rig = ring(&["north:0"]);
    let port = rig.guid("one");
    for state in [PortState::ARMED, PortState::INIT, PortState::ARMED, PortState::ACTIVE] {
        rig.request_north(Request::SetState { port, state }).unwrap();
        assert_eq!(["one", "east:1"].map(|end| rig.report(end).state), [state; 2]);
        rig.wait(20 * SECOND);
        assert_eq!(rig.report("one").state, state);
        let why = rig.subnet.managers().next().unwrap().1.port(port).unwrap().why;
        assert_eq!(why.is_some_and(|why| why.contains("set-state")), state != PortState::ACTIVE);
    }
}

#[test]
fn the_manager_finds_protected_ports_again_whatever_keys_they_have() {
    let mut rig = ring(&["north:0"]);
    let protect = |port, key| Request::SetMKey { port, key, protection: 2, lease_seconds: 0 };
    rig.request_north(protect(None, 0x11)).unwrap();
    rig.request_north(protect(Some(rig.guid("one")), 0x22)).unwrap();
    let get = smp(Method::GET, PortInfo::ID, 0, ONE);
    assert_eq!([0, 0x11, 0x22].map(|key| rig.ask_directed(get.with_mkey(key)).is_some()), [false, false, true]);

    // The key changes while the port is away.
    rig.set_cable("one", false);
    rig.request_north(protect(None, 0x33)).unwrap();
    rig.set_cable("one", true);
    rig.wait(SECOND);
    rig.assert_all_talk(&["one:1", "two:1"]);
    assert!(rig.ask_directed(get.with_mkey(0x33)).is_some());
    rig.request_north(protect(None, 0)).unwrap();
    assert!(rig.ask_directed(get).is_some());
}

#[test]
fn a_request_fails_by_name_when_its_port_does_not_answer() {
    let mut rig = ring(&["north:0"]);
    rig.change_port(ONE, 0, |info| info.with_mkey(0xbad).with_mkey_protection(2)).unwrap();
    let error =
        rig.request_north(Request::SetPrefix { prefix: 0xfec0 << 48, reregister: false }).unwrap_err().to_string();
    assert!(error.contains(&rig.guid("one").to_string()) && error.contains("no answer"), "{error}");
    assert_eq!(rig.get::<PortInfo>(EAST, 0).unwrap().prefix(), 0xfec0 << 48);
}

#[test]
fn a_request_that_cannot_be_met_is_refused_with_its_cause() {
    let mut rig = ring(&["north:0"]);
    let [one, two, north, silent] = ["one", "two", "north:0", "a"].map(|port| rig.guid(port));
    rig.request_north(Request::SetLmc { port: Some(two), lmc: 3 }).unwrap();
    for (command, cause) in [
        (Request::SetLid { port: one, lid: Lid(4) }, "LID 4 belongs to port"),
        (Request::SetLid { port: one, lid: Lid(0) }, "1 to 49151"),
        (Request::SetLid { port: two, lid: Lid(100) }, "a multiple of 8"),
        (Request::SetLmc { port: Some(north), lmc: 1 }, "is a switch"),
        (Request::SetPKeys { port: one, keys: vec![PKey(1); 32] }, "room for 32"),
        (Request::SetPKeys { port: north, keys: vec![PKey(0x7fff)] }, "must keep the key 0xffff"),
        (Request::SetGuids { port: one, aliases: vec![two], reregister: true }, "already the GUID"),
        (Request::SetGuids { port: one, aliases: (1..=8).map(Guid).collect(), reregister: true }, "room for 7"),
        (Request::SetPrefix { prefix: 0xff12 << 48, reregister: true }, "multicast"),
        (Request::SetMKey { port: None, key: 1, protection: 4, lease_seconds: 0 }, "0 to 3"),
        (Request::SetSmSl { port: None, sl: 16 }, "0 to 15"),
        (Request::SetSubnetTimeout { port: None, exponent: 32 }, "0 to 31"),
        (Request::SetSlToVl { port: one, lanes: vec![Vl(0); 17] }, "room for 16"),
        (Request::SetSlToVl { port: one, lanes: vec![Vl(16)] }, "0 to 15"),
        (Request::SetSlToVl { port: north, lanes: Vec::new() }, "is a switch"),
        (Request::SetVlHighLimit { port: north, limit: 1 }, "is a switch"),
        (Request::Reregister { port: Some(silent) }, "not in the subnet"),
    ] {
        let error = rig.request_north(command).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    rig.assert_all_talk(&["one:1", "two:1"]);
}
