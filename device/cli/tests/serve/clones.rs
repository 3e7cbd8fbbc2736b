//! Which node of a cloned fabric a socket takes, what it is then called, and what it keeps.

use std::fs;

use qibemu_control::{NodeStatus, Status};
use qibemu_kit::agent::Agent;
use qibemu_kit::samples::CLONES;
use qibemu_kit::server::Folder;
use qibemu_kit::server::guest::Guest;
use qibemu_kit::wait::wait_until;
use qibemu_mad::PortNumber;
use qibemu_trace::Incidents;

use crate::{assert_refused, new_folder};

const SHUFFLED: &str = r#"
    adapters = [{ name = "loose" }, { name = "node3" }, { name = "node2" }, { name = "node1" }]
    switches = [{ name = "sw" }]
    cables = [{ from = "node1", to = "sw:1" }, { from = "node2", to = "sw:2" }, { from = "node3", to = "sw:3" }]"#;

fn with_clones() -> Folder {
    let folder = new_folder();
    CLONES.iter().for_each(|(name, text)| fs::write(folder.path(name), text).unwrap());
    folder
}

fn node(folder: &Folder, name: &str) -> NodeStatus {
    folder.json::<Status>(&format!("ctl status --json {name}")).nodes.remove(0)
}

/// The names of the nodes that have a socket, in the order of the sockets.
fn taken(folder: &Folder) -> Vec<String> {
    folder.status().nodes.into_iter().filter(|node| node.socket.is_some()).map(|node| node.name).collect()
}

#[test]
fn a_socket_takes_a_host_unless_it_names_something_else() {
    let folder = with_clones();
    for (words, wanted) in [
        ("aggregation.txt --socket a", "ash01"),
        ("aggregation.txt --socket Mellanox=b", "Mellanox"),
        ("modern.txt --socket c --socket d --socket e", "ash01 ash02 a"),
        ("modern.txt --socket router=f", "router"),
        ("modern.txt --socket node2=g --socket h", "ash02 ash01"),
    ] {
        let _server = folder.serve(&format!("--topology {words}"));
        assert_eq!(taken(&folder).join(" "), wanted);
    }
    let four = "--socket w --socket x --socket y --socket z";
    assert_refused(&folder, &format!("serve --topology modern.txt {four}"), "taken only by name");
}

#[test]
fn both_names_of_an_adapter_lead_to_its_cabled_port() {
    let folder = with_clones();
    fs::write(folder.path("s.toml"), "version = 1\n[[step]]\ndo = 'link down node2'\n").unwrap();
    let _server = folder.serve("--topology port2.txt --scenario s.toml --socket a --socket b");
    let is_pulled = |port| folder.port(port).why.is_some_and(|why| why.contains("pulled"));
    wait_until("the scenario pulls the second adapter's cable", || is_pulled("ash02:1"));
    for name in ["node1", "NODE1:2", "ash01", "ash01:2"] {
        folder.output(&format!("ctl link down {name}"));
        assert!(is_pulled("edge-1:1"), "{name}");
        folder.output("ctl link up edge-1:1");
    }
    assert_eq!(node(&folder, "ash01").alias.as_deref(), Some("node1"));
}

#[test]
fn a_files_own_numbers_stand_unless_a_lab_needs_them() {
    // The adapters that are taken, and the switch's port that `node1`, `node2` and `node3` then face.
    for (words, wanted, ports) in [
        ("", "node3 node2", [1, 2, 3]),
        ("--numbered ", "node1 node2", [1, 2, 3]),
        ("--numbered --adapter node3 ", "node3 node2", [3, 2, 3]),
        ("--numbered --adapter node2,node1 ", "file-node2 file-node1", [2, 1, 3]),
    ] {
        let folder = new_folder();
        let _server = folder.serve_topology(SHUFFLED, &format!("{words}--socket a --socket b"));
        assert_eq!(taken(&folder).join(" "), wanted);
        let peers = ["node1:1", "node2:1", "node3:1"].map(|port| folder.port(port).peer.unwrap());
        assert_eq!(peers, ports.map(|port| format!("sw:{port}")), "{words}");
        let is_said = folder.status().warnings.iter().any(|it| it.ends_with("the file's node1 is now file-node1"));
        assert_eq!(is_said, words.contains("--adapter"));
    }
}

#[test]
fn a_card_keeps_the_guid_of_its_first_cabled_port_and_says_what_it_cannot_keep() {
    let folder = with_clones();
    let server = folder.serve("--topology port2.txt --socket a");
    assert_eq!(folder.port("ash01:2").guid.0, 0xaa_0000_0000_0112);
    drop(server);

    let server = folder.serve("--topology modern.txt --socket ash02=b");
    assert_eq!(["ash02:1", "ash02:2"].map(|port| folder.port(port).guid.0), [0xaa_0000_0000_0120, 0xaa_0000_0000_0121]);
    server.wait_for_log("so the GUID of port 2 is 0x00aa000000000121, not 0x00aa000000000128");
    server.wait_for_log("ash02:1 runs at 4X QDR, since the card has no 4X FDR");
    assert_eq!(folder.json::<Incidents>("ctl incidents --json").total(), 0, "these say nothing of a guest");
}

#[test]
fn a_card_takes_no_guid_of_another_node_and_keeps_its_lid() {
    let folder = new_folder();
    let crowded = r#"
        adapters = [{ name = "a", ports = 2, guid = 0x10, port_guid = [0x10, 0x18], lid = [7, 8] }, { name = "b", guid = 0x11 },
                    { name = "c", guid = 0x17 }]
        switches = [{ name = "sw" }]
        cables = [{ from = "a", to = "sw" }, { from = "a", to = "sw" }, { from = "b", to = "sw" }, { from = "c", to = "sw" }]"#;
    let _server = folder.serve_topology(crowded, "--socket a");
    let guid = folder.port("a:1").guid;
    assert!(![0x10, 0x11, 0x16, 0x17].contains(&guid.0), "{guid}");
    let mut guest = Guest::attach(&folder.path("a"));
    guest.agent = Some(Agent::new(guid, "a"));
    wait_until("the port has its LID", || guest.try_receive().is_none() && folder.port("a:1").lid.0 == 7);
}

#[test]
fn status_says_which_ports_can_never_become_active() {
    let mixed = r#"
        adapters = [{ name = "a", ports = 4 }, { name = "b", ports = 2 }, { name = "c", ports = 2 }]
        switches = [{ name = "managed" }, { name = "island" }]
        cables = [
          { from = "a:1", to = "managed", width = "1X" }, { from = "a:2", to = "managed" }, { from = "a:3", to = "b:1" },
          { from = "b:2", to = "island" }, { from = "c:1", to = "managed", width = "2X" }, { from = "c:2", to = "island" },
        ]"#;
    let folder = new_folder();
    let server = folder.serve_topology(mixed, "--socket a --socket b --socket c");
    let obstacles = |name| Vec::from_iter(node(&folder, name).obstacles.into_values());
    let missing = "a QLE7342 has no port for the cable of a:3";
    assert_eq!(obstacles("a"), ["a:1 has a 1X cable, and ib_qib enables only 4X", missing]);
    assert_eq!(obstacles("b"), [missing, "no built-in subnet manager reaches b:2"]);
    let subnets = || ["a:1", "a:2", "b:2", "c:1", "c:2"].map(|port| folder.port(port).subnet);
    assert_eq!(subnets(), [None, Some(1), None, Some(1), None]);
    drop(server);

    let _server = folder.serve_topology(mixed, "--sm none --socket d --socket e --socket f");
    assert_eq!(Vec::from_iter(node(&folder, "b").obstacles.into_keys()), [PortNumber(1)]);
    assert_eq!(subnets(), [None, Some(1), Some(2), Some(1), Some(2)]);
}

#[test]
fn a_cable_to_another_server_takes_port_1_of_the_adapter_that_it_names() {
    let folder = with_clones();
    let _server = folder.serve("--topology port2.txt --cable-listen node1=wire --socket a");
    assert_eq!(folder.port("ash01:1").peer.as_deref(), Some("another server"));
}
