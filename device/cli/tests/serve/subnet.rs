//! Topologies, `ctl link` and `ctl sm`, with stand-ins in place of guests.

use qibemu_kit::agent::Agent;
use qibemu_mad::Guid;
use serde_json::{Value, json};

use crate::{assert_refused, new_folder, start};
use qibemu_kit::server::client::Client;
use qibemu_kit::server::guest::*;
use qibemu_kit::server::{Folder, Process};
use qibemu_kit::wait::wait_until;

/// `far` lies behind a second switch. Only `guest` gets a socket.
const CHAIN: &str = r#"
    adapters = [{ name = "guest" }, { name = "near" }, { name = "far" }]
    switches = [{ name = "first", ports = 4 }, { name = "second", ports = 4 }]
    cables = [
      { from = "guest:1", to = "first:1" }, { from = "near:1", to = "first:2" },
      { from = "first:3", to = "second:3" }, { from = "far:1", to = "second:1" },
    ]"#;

const TWO_RAILS: &str = r#"
    adapters = [{ name = "guest" }, { name = "both", ports = 2 }]
    switches = [{ name = "rail1", manager = true }, { name = "rail2", manager = true }]
    cables = [{ from = "guest:1", to = "rail1:2" }, { from = "both:1", to = "rail1:1" }, { from = "both:2", to = "rail2:1" }]"#;

#[track_caller]
fn await_active(folder: &Folder, port: &str) {
    wait_until(&format!("{port} is Active"), || folder.port(port).state == "Active");
}

#[track_caller]
fn await_why(folder: &Folder, port: &str, text: &str) {
    wait_until(&format!("{port} says {text:?}"), || folder.port(port).why.is_some_and(|why| why.contains(text)));
}

fn chain() -> (Folder, Process) {
    let folder = new_folder();
    let server = folder.serve_topology(CHAIN, "--socket a");
    ["near:1", "far:1"].iter().for_each(|port| await_active(&folder, port));
    (folder, server)
}

#[test]
fn stand_ins_become_active_with_lids_in_their_order() {
    let (folder, server) = chain();
    assert_eq!(["near:1", "far:1"].map(|port| folder.port(port).lid.0), [2, 3]);
    let status: Value = folder.json("ctl status --json");
    let kinds: Vec<_> = status["nodes"].as_array().unwrap().iter().map(|node| &node["kind"]).collect();
    assert_eq!(kinds, ["adapter", "stand-in", "stand-in", "switch", "switch"]);
    let manager = &status["managers"][0];
    let shown = ["port", "state", "lid", "priority", "prefix"].map(|field| &manager[field]);
    assert_eq!(json!(shown), json!(["first:0", "master", 4, 0, "0xfe80000000000000"]));
    assert!(!server.log().contains("WARN"), "{}", server.log());

    assert!(!folder.output("ctl status").contains("far:1"));
    assert!(folder.output("ctl status --all").lines().any(|row| row.starts_with("far:1") && row.contains("stand-in")));
}

#[test]
fn a_socket_takes_the_adapter_that_it_names_or_the_next_free_one() {
    let folder = new_folder();
    let _server = folder.serve_topology(CHAIN, "--socket a --socket GUEST=b --socket c");
    let status = folder.status();
    assert_eq!([0, 1, 2].map(|nth| &status.nodes[nth].name), ["near", "guest", "far"]);
    for (words, message) in [
        ("--socket first=x", "first is a switch"),
        ("--socket far=x --socket far=y", "far has two sockets"),
        ("--socket fra=x", "the nearest names are far"),
        ("--socket w --socket x --socket y --socket z", "no adapter left for the socket \"z\""),
    ] {
        assert_refused(&folder, &format!("serve --topology subnet.toml {words}"), message);
    }
}

#[test]
fn a_board_that_lacks_a_cabled_port_gets_a_warning() {
    let folder = new_folder();
    let server = folder.serve_topology(TWO_RAILS, "--board qle7340 --socket both=a");
    server.wait_for_log("both:2 has a cable, but a QLE7340 has no such port");
    assert_eq!(folder.port("rail2:1").why.unwrap_or_default(), "the board of both has no port 2");
}

#[test]
fn a_guid_base_moves_every_guid() {
    let (folder, _server) = start("--guid-base 0x0011750001000000 --socket a");
    let status = folder.status();
    assert_eq!([0, 1].map(|nth| status.nodes[nth].guid.0), [0x0011_7500_0100_0010, 0x0011_7500_0180_0001]);
}

#[test]
fn a_pulled_cable_is_down_at_once_and_returns_with_the_same_lid() {
    let (folder, _server) = chain();
    folder.output("ctl link down second:1");
    let port = folder.port("far:1");
    assert_eq!((&*port.state, port.counters.unwrap().link_downed), ("Down", 1));
    assert!(folder.output("ctl status far").contains("far:1 is Down: its cable is pulled; `qibemu ctl link up far:1`"));
    folder.output("ctl link up far");
    await_active(&folder, "far:1");
    assert_eq!((folder.port("far:1").lid.0, folder.port("far:1").why), (3, None));
}

#[test]
fn status_follows_a_port_from_no_client_to_no_answer() {
    let (folder, _server) = chain();
    assert_eq!(folder.port("first:4").why.unwrap_or_default(), "it has no cable");
    assert_eq!(folder.port("first:1").why.unwrap_or_default(), "no QEMU is attached to guest");
    let mut client = Client::attach(&folder.path("a"));
    client.reset();
    await_why(&folder, "guest:1", "no driver has started the link of guest:1");
    drop(client);
    let mut driver = Guest::attach(&folder.path("a"));
    driver.wait_for_link(PortState::INIT);
    await_why(&folder, "guest:1", "no answer");
    folder.output("ctl link down guest");
    assert_eq!(driver.link_state(), PortState::DOWN);
}

#[test]
fn the_manager_brings_up_guests_that_answer_it_and_their_packets_cross_the_switch() {
    let (folder, _server) = start("--socket a --socket b");
    let mut pair = [("a", 0x10), ("b", 0x20)].map(|(socket, guid)| {
        let mut guest = Guest::attach(&folder.path(socket));
        guest.agent = Some(Agent::new(Guid(0x0011_7500_0000_0000 + guid), socket));
        guest
    });
    wait_until("all ports are Active", || {
        pair.iter_mut().for_each(|guest| assert_eq!(guest.try_receive(), None));
        pair.each_mut().map(Guest::link_state) == [PortState::ACTIVE; 2]
            && ["switch1:1", "switch1:2"].iter().all(|port| folder.port(port).state == "Active")
    });
    let [mut a, mut b] = pair;
    assert_ne!(a.lid, b.lid);
    a.dlid = b.lid;
    a.send_by_pio(b"data");
    assert_eq!(b.receive(), b"data");
}

#[test]
fn with_no_manager_ports_stop_at_init_and_say_so() {
    let folder = new_folder();
    let _server = folder.serve_topology(CHAIN, "--sm none --socket a");
    await_why(&folder, "far:1", "no built-in subnet manager runs here");
    assert_eq!((&*folder.port("far:1").state, folder.status().managers.len()), ("Init", 0));
    assert!(folder.complaint("ctl sm sweep").contains("--sm none"));
}

#[test]
fn a_request_has_taken_effect_when_ctl_returns() {
    let (folder, _server) = chain();
    folder.output("ctl sm set-lid far 0x40");
    assert_eq!(folder.port("far:1").lid.0, 64);
    folder.output("ctl sm set-state far:1 ARMED");
    assert_eq!(folder.port("far:1").state, "Armed");
    folder.output("ctl sm set-state far active");
    assert_eq!(folder.port("far:1").state, "Active");
    folder.output("ctl sm set-prefix fec0:0:0:1::");
    folder.output("ctl sm set-priority 7");
    let manager = &folder.status().managers[0];
    assert_eq!((manager.prefix.0, manager.priority), (0xfec0_0000_0000_0001, 7));
}

#[test]
fn each_rail_has_its_own_manager() {
    let folder = new_folder();
    let _server = folder.serve_topology(TWO_RAILS, "--socket a");
    ["both:1", "both:2"].iter().for_each(|port| await_active(&folder, port));
    folder.output("ctl sm set-lid both:2 77");
    assert_eq!(["both:1", "both:2"].map(|port| folder.port(port).lid.0), [2, 77]);
    folder.output("ctl sm set-prefix 0xfec0000000000000");
    let status = folder.status();
    assert_eq!([0, 1].map(|nth| status.managers[nth].prefix.0), [0xfec0 << 48; 2]);
}

#[test]
fn a_bad_request_is_refused_with_its_cause_and_changes_nothing() {
    let (folder, _server) = chain();
    for (words, message) in [
        ("link down first", "first is a switch: name one of its ports"),
        ("link down first:4", "first:4 has no cable"),
        ("link down far:2", "far has no port 2"),
        ("status fra", "there is no node \"fra\""),
        ("sm set-lid fra 9", "there is no node \"fra\""),
        ("sm set-lid first:2 9", "a switch is managed as a whole"),
        ("sm set-lid far 2", "LID 2 belongs to port 0x0011750000000020 (near:1)"),
        ("sm set-lid far 0xc000", "49151"),
        ("sm set-lid far nine", "a LID is a number"),
        ("sm set-lmc 8", "7"),
        ("sm set-pkeys far 0x18001", "up to 4 hex digits"),
        ("sm set-mtu 1500", "256, 512, 1024, 2048 or 4096"),
        ("sm set-prefix fe80::1", "a prefix has 64 bits"),
        ("sm set-priority 16", "15"),
    ] {
        assert_refused(&folder, &format!("ctl {words}"), message);
    }
    assert_eq!((&*folder.port("far:1").state, folder.port("far:1").lid.0), ("Active", 3));
}

#[test]
fn a_packet_on_vl15_that_is_no_mad_is_dropped_and_counted() {
    let (folder, _server) = chain();
    let mut driver = Guest::attach(&folder.path("a"));
    driver.wait_for_link(PortState::INIT);
    driver.send_to_neighbour(&[0xa5; 64]);
    let malformed = || {
        let status = folder.status();
        let ports = status.nodes.iter().flat_map(|node| &node.ports);
        ports.filter_map(|port| Some(port.counters?.malformed_mads)).sum::<u64>()
    };
    wait_until("it is counted", || malformed() == 1);
}

#[test]
fn a_request_is_refused_for_a_port_that_is_down_as_for_one_that_is_up() {
    let (folder, _server) = chain();
    let [far, guest] = ["far:1", "guest:1"].map(|port| folder.port(port).guid);
    let refusals = [
        ("set-pkeys guest ffff 1 2 3 4".into(), "room for 4 P_Keys"),
        ("set-pkeys guest 1 2 3 4".into(), "room for 4 P_Keys"),
        ("set-guids guest 0x1 0x2 0x3 0x4 0x5".into(), "room for 4 alias"),
        (format!("set-guids near {guest}"), "already the GUID"),
        (format!("set-guids near {far}"), "already the GUID"),
        ("set-guids far 0x1 0x2 0x3 0x4 0x5 0x6 0x7 0x8".into(), "room for 7 alias"),
        ("set-guids second 0x1".into(), "is a switch"),
        ("set-lmc --port second 1".into(), "is a switch"),
        ("set-state second init".into(), "is a switch"),
        ("set-sl2vl second 1".into(), "is a switch"),
        ("set-vl-high-limit second 1".into(), "is a switch"),
    ];
    for link in ["up", "down"] {
        folder.output(&format!("ctl link {link} first:3"));
        folder.output("ctl sm sweep");
        for (request, cause) in &refusals {
            let complaint = folder.complaint(&format!("ctl sm {request}"));
            assert!(complaint.contains(cause), "{request}, with the link {link}: {complaint}");
        }
    }
    for request in ["set-pkeys guest ffff 1 2 3", "set-guids guest 0x1 0x2 0x3 0x4", "set-pkeys far ffff 1 2 3 4"] {
        folder.output(&format!("ctl sm {request}"));
    }
}
