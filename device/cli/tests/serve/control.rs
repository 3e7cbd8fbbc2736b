//! The control socket and `qibemu ctl`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::thread;

use nix::sys::signal::Signal;
use qibemu_control::Client;
use qibemu_topology::{DEFAULT_GUID_BASE, Topology};
use serde_json::{Value, json};

use crate::{new_folder, start};
use qibemu_kit::server::{Control, Folder};
use qibemu_kit::wait::wait_until;

fn connect(folder: &Folder) -> Control {
    Control::connect(&folder.path("c"))
}

#[test]
fn status_has_the_documented_shape() {
    let (folder, _server) = start("--board QLE7342 --socket left=a --socket ./x=y --socket b");
    let status: Value = folder.json("ctl status --json");
    let port = |port: u8, guid: &str| {
        json!({
            "port": port, "guid": guid, "state": "Down", "physical": status["nodes"][0]["ports"][0]["physical"],
            "rate": null, "lid": 0, "peer": format!("switch1:{port}"), "subnet": 1,
            "why": "no QEMU is attached to left", "capability_mask": null, "traps": {},
            "leds": {"green": false, "yellow": false},
            "traffic": {
                "pio_packets": 0, "pio_bytes": 0, "sdma_packets": 0, "sdma_bytes": 0,
                "received_packets": 0, "received_bytes": 0, "dropped_packets": 0,
                "kdeth": {
                    "pio_packets": 0, "sdma_packets": 0, "eager_packets": 0, "expected_packets": 0,
                    "suppressed_headers": 0,
                },
            },
        })
    };
    let left = json!({
        "name": "left", "kind": "adapter", "board": "QLE7342", "guid": "0x0011750000000010",
        "socket": folder.path("a").canonicalize().unwrap(), "attached": false,
        "ports": [port(1, "0x0011750000000010"), port(2, "0x0011750000000011")],
    });
    assert_eq!(status["nodes"][0], left);
    assert!(status["nodes"][1]["socket"].as_str().unwrap().ends_with("/x=y"));
    let switch = &status["nodes"][3];
    assert_eq!(json!([switch["name"], switch["kind"], switch["ports"][6]["peer"]]), json!(["switch1", "switch", null]));

    let table = folder.output("ctl status");
    let rows: Vec<Vec<_>> =
        table.lines().take_while(|row| !row.is_empty()).map(|row| row.split_whitespace().take(2).collect()).collect();
    assert_eq!(
        (rows.len(), &rows[0][..], &rows[4][..]),
        (7, &["PORT", "GUID"][..], &["node2:2", "0x0011750000000021"][..])
    );
}

#[test]
fn the_other_parts_of_a_status_have_the_documented_keys() {
    let (folder, _server) = start("--capture c --trace t --cable-listen wire --socket a");
    folder.output("ctl trace stop");
    let status: Value = folder.json("ctl status --json");
    for (part, keys) in [
        ("/managers/0", "port state guid lid priority master prefix sweeps idle"),
        ("/cables/0", "port role path connected peer why sent_packets received_packets dropped_packets"),
        ("/capture", "path state written lost error"),
        ("/trace", "path state written lost error"),
        ("/nodes/1/ports/0/counters", "receive_packets receive_errors relay_errors transmit_discards"),
        ("/nodes/1/ports/0/counters", "link_downed malformed_mads unclaimed"),
    ] {
        keys.split(' ').for_each(|key| assert!(status.pointer(&format!("{part}/{key}")).is_some(), "{part}/{key}"));
    }
    assert_eq!([&status["capture"]["state"], &status["trace"]["state"]], ["running", "stopped"]);
}

#[test]
fn bad_requests_get_an_error_and_the_connection_lives() {
    let (folder, _server) = start("--control c --socket a");
    let mut connection = connect(&folder);
    for (request, cause) in [
        (&b"status\n"[..], "A request looks like"),
        (b"\xff\n", "A request looks like"),
        (b"{\"command\":\"stats\"}\n", "expected one of `status`"),
        (b"{\"command\":\"status\",\"nod\":1}\n", "unknown field `nod`"),
    ] {
        let reply = connection.ask_raw(request);
        assert!(reply["ok"] == false && reply["error"].as_str().unwrap().contains(cause), "{reply}");
    }
    let reply = connection.ask_raw("\n { \"command\":\t\"status\" }\r\n".as_bytes());
    assert_eq!((&reply["ok"], &reply["result"]["nodes"][0]["name"]), (&json!(true), &json!("node1")));
    assert!(connection.ask_raw(&vec![b' '; 1_048_577])["error"].as_str().unwrap().contains("at most 1048576 bytes"));
}

#[test]
fn requests_have_the_documented_shape() {
    let (folder, _server) = start("--control c --socket a");
    let mut connection = connect(&folder);
    wait_until("the manager is master", || folder.output("ctl --control c status").contains("is master"));
    for request in [
        json!({"command": "link", "action": "down", "port": "node1"}),
        json!({"command": "link", "action": "up", "port": "switch1:1"}),
        json!({"command": "sm", "action": "set-lid", "port": "node1:1", "lid": 64}),
        json!({"command": "sm", "action": "set-lmc", "lmc": 1}),
        json!({"command": "sm", "action": "set-pkeys", "port": "node1", "keys": [0xffff, 0x8001]}),
        json!({"command": "sm", "action": "set-mtu", "port": "node1", "bytes": 2048}),
        json!({"command": "sm", "action": "set-guids", "port": "node1", "guids": ["0x1"], "no_reregister": true}),
        json!({"command": "sm", "action": "set-state", "port": "node1", "state": "armed"}),
        json!({"command": "sm", "action": "set-prefix", "prefix": "0xfec0000000000001"}),
        json!({"command": "sm", "action": "set-mkey", "key": "0x12", "protection": 2, "lease": 60}),
        json!({"command": "sm", "action": "reregister"}),
        json!({"command": "sm", "action": "set-priority", "priority": 3}),
        json!({"command": "sm", "action": "sweep"}),
    ] {
        assert_eq!(connection.ask(&request), json!({"ok": true, "result": {}}), "{request}");
    }
    let misspelt = connection.ask_raw(b"{\"command\":\"sm\",\"action\":\"sweep\",\"prot\":1}\n");
    assert!(misspelt["error"].as_str().unwrap().contains("unknown field `prot`"), "{misspelt}");
}

#[test]
fn clients_past_the_limit_are_told_so() {
    let (folder, _server) = start("--control c --socket a");
    let silent: Vec<_> = (0..32).map(|_| connect(&folder)).collect();
    assert!(folder.complaint("ctl --control c status").contains("32 control clients are connected already"));
    drop(silent);
    wait_until("there is room", || folder.command("ctl status --control c").output().unwrap().status.success());
}

#[test]
fn with_two_servers_on_the_default_control_socket_a_client_asks_which() {
    let (folder, mut first) = start("--socket first=a");
    let mut second = folder.serve("--socket second=b");
    for words in ["ctl link down switch1:1", "ctl status", "top"] {
        assert!(folder.complaint(words).contains("Which one is meant?"), "{words}");
    }
    let question = folder.complaint("ctl status");
    for name in ["first", "second"] {
        let choice = question.lines().find(|line| line.contains(&format!("serve --socket {name}="))).unwrap();
        let status = folder.output(&format!("ctl status --control {}", choice.split('"').nth(1).unwrap()));
        assert!(status.contains(&format!("no QEMU is attached to {name}")), "{status}");
    }
    second.wait_for_log("give --control ");
    assert!(folder.complaint("serve --control qibemu/control --socket d").contains("is in use"));

    first.stop(Signal::SIGKILL);
    assert_eq!(folder.status().nodes[0].name, "second");
    let _third = folder.serve("--socket third=c");
    assert!(folder.complaint("ctl status").contains("Which one is meant?"));
    second.stop(Signal::SIGKILL);
    assert_eq!(folder.status().nodes[0].name, "third");
}

#[test]
fn a_status_shows_one_moment_of_a_large_subnet() {
    let folder = new_folder();
    fs::write(folder.path("tree.toml"), Topology::fat_tree(1400, DEFAULT_GUID_BASE).unwrap().to_toml()).unwrap();
    let _server = folder.serve("--topology tree.toml --control c");
    let status = || Client::new(folder.path("c")).status(None).unwrap();
    wait_until("the manager is idle", || {
        let status = status();
        let ports = status.nodes.iter().flat_map(|node| &node.ports);
        let waiting = ports.filter(|port| port.state == "Init" || port.state == "Armed").count();
        let is_idle = status.managers[0].idle;
        assert!(!is_idle || waiting == 0, "the manager is idle beside {waiting} ports that wait for it");
        is_idle
    });

    // A bring-up ends only once. A cable whose ends lie far apart in the reply can change during each one.
    thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            for status in (0..8).map(|_| status()) {
                let node = |name: &str| status.nodes.iter().find(|node| node.name == name).unwrap();
                let near = &node("node1").ports[0];
                let (switch, number) = near.peer.as_ref().unwrap().split_once(':').unwrap();
                assert_eq!(near.physical, node(switch).ports[number.parse::<usize>().unwrap() - 1].physical);
            }
        });
        let mut connection = connect(&folder);
        for action in ["down", "up"].iter().cycle().take_while(|_| !watcher.is_finished()) {
            let request = json!({"command": "link", "action": action, "port": "node1"});
            assert_eq!(connection.ask(&request)["ok"], true);
        }
    });
}

#[test]
fn a_default_folder_that_others_can_write_to_is_not_used() {
    let folder = new_folder();
    fs::create_dir(folder.path("qibemu")).unwrap();
    fs::set_permissions(folder.path("qibemu"), Permissions::from_mode(0o777)).unwrap();
    let server = folder.serve("--socket a");
    server.wait_for_log("only you can write to");
    assert!(folder.complaint("ctl status").contains("only you can write to"));
    assert_eq!(folder.list("qibemu"), [""; 0]);
}

#[test]
fn ctl_says_when_it_finds_no_server() {
    let folder = new_folder();
    assert!(folder.complaint("ctl status").contains("Start `qibemu serve`"));
    let _server = folder.serve("--socket a");
    assert!(folder.complaint("ctl --control a status").contains("does not speak the control protocol"));
}
