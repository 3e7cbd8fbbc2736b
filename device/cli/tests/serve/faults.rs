//! `ctl fault` and `ctl send`.

use serde_json::{Value, json};

use crate::{assert_refused, new_folder, start_pair};
use qibemu_kit::server::{Folder, Process};
use qibemu_kit::wait::wait_until;

/// `near` and `far` are stand-ins, with LIDs 3 and 4. The switch has LID 5.
pub fn subnet(options: &str) -> (Folder, Process) {
    let topology = r#"adapters = [{ name = "node1" }, { name = "node2" }, { name = "near" }, { name = "far" }]
        switches = [{ name = "hub" }]
        cables = [{ from = "node1", to = "hub" }, { from = "node2", to = "hub" }, { from = "near", to = "hub" }, { from = "far", to = "hub" }]"#;
    let folder = new_folder();
    let server = folder.serve_topology(topology, &format!("{options}--socket a --socket b"));
    wait_until("the stand-ins are Active", || ["near:1", "far:1"].iter().all(|it| folder.port(it).state == "Active"));
    (folder, server)
}

fn send(folder: &Folder, words: &str) -> Value {
    folder.json(&format!("ctl send {words} --json"))
}

#[test]
fn faults_are_added_listed_and_cleared() {
    let (folder, _server) = subnet("");
    assert_eq!(folder.output("ctl fault add drop --node node1 --rate 0.02"), "1\n");
    assert_eq!(folder.output("ctl fault add wrong-pkey --to 8001 --name key --opcode RC"), "2\n");
    assert!(folder.output("ctl fault list").contains("wrong-pkey --name key --opcode rc --to 0x8001\n"));
    folder.output("ctl fault clear key");
    let first = json!({"id": 1, "matched": 0, "hits": 0, "fault": {"kind": "drop", "node": "node1", "rate": 0.02}});
    assert_eq!(folder.json::<Value>("ctl fault list --json")["faults"], json!([first]));
    folder.output("ctl fault clear");
    assert_eq!(folder.output("ctl fault list"), "No fault is set.\n");
}

#[test]
fn bad_faults_and_packets_are_refused_with_the_choices() {
    let (folder, _server) = subnet("");
    for (words, complaint) in [
        ("fault add drop --node nod1", "no node \"nod1\"; the nearest names are node1,"),
        ("fault add drop --rate 1.5", "a rate is from 0 to 1"),
        ("fault add drop --rate NaN", "a rate is from 0 to 1"),
        ("fault add drop --every 0", "every is 1 or more"),
        ("fault add drop --node hub:9", "hub:9 has no cable"),
        ("fault add drop --direction in", "needs a node"),
        ("fault add drop --class sa --attribute PortInfo", "PortInfoRecord"),
        ("fault add delay --time 20", "a time has a unit"),
        ("fault clear 1", "there is no fault"),
        ("send mad --attribute PortInfo --to far --from node1", "such as near, far, hub"),
        ("send mad --attribute PortInfo --to far --field lmx=1", "mkey_protection, lmc"),
        ("send mad --attribute PortInfo --to far --field lmc=8", "the 3 bits of lmc"),
        ("send mad --attribute PortInfo", "give one destination"),
        ("send packet --to far --qp 2 --rkey 1", "UD Send Only has no rkey"),
        ("send raw 123", "two hex digits"),
    ] {
        assert_refused(&folder, &format!("ctl {words}"), complaint);
    }
    assert!(folder.faults().is_empty());
}

#[test]
fn json_has_the_keys_of_the_command_line() {
    let (folder, _server) = subnet("");
    let mut control = folder.control();
    let mut ask = |mut request: Value, key: &str, value: Value| -> Value {
        request[key] = value;
        control.ask(&request)
    };
    let add = json!({"command": "fault", "action": "add", "kind": "wrong-pkey", "node": "node1"});
    assert_eq!(ask(add.clone(), "to", json!(32769))["result"]["faults"][0]["fault"]["to"], "0x8001");
    let error = ask(add.clone(), "rat", json!(0.5))["error"].to_string();
    assert!(error.contains("rat\\\"; the choices are ") && error.contains(" rate, replies, skip, to,"), "{error}");
    assert!(ask(add, "rate", json!(20))["error"].to_string().contains("from 0 to 1"));
    let get = json!({"command": "send", "action": "mad", "to": "far", "wait": "60s"});
    assert_eq!(ask(get, "attribute", json!("PortInfo"))["result"]["reply"]["fields"]["lid"], 4);
}

#[test]
fn faults_hit_packets_between_two_adapters() {
    let (folder, _server, [mut a, mut b]) = start_pair();
    folder.output("ctl fault add drop --node node1 --first 1");
    folder.output("ctl fault add delay --time 10ms --node node2:1 --direction in");
    (1..=2).for_each(|number| a.send_by_pio(&[number; 8]));
    assert_eq!(b.receive(), [2; 8]);
}

#[test]
fn the_same_seed_makes_the_same_choices() {
    let hits = |options| {
        let (folder, _server) = subnet(options);
        folder.output("ctl fault add drop --qp 9 --rate 0.5");
        let burst = |_| {
            folder.output("ctl send packet --to far --qp 9 --count 300");
            folder.faults()[0].hits
        };
        [(); 4].map(burst)
    };
    assert_eq!(hits("--seed 5 "), hits("--seed 5 "));
    assert_ne!(hits("--seed 5 "), hits("--seed 6 "));
}

#[test]
fn hand_made_mads_are_answered() {
    let (folder, _server) = subnet("");
    let reply = |words: &str| send(&folder, &format!("mad --wait 60s {words}"))["reply"].take();
    assert_eq!(reply("--from near --path 0,1,4 --attribute PortInfo")["fields"]["lid"], 4);
    let changed = reply("--to far --attribute PortInfo --modify --field vl_high_limit=7");
    assert_eq!(
        json!([changed["status"], changed["fields"]["vl_high_limit"], changed["fields"]["lid"]]),
        json!([0, 7, 4])
    );

    let path = "--from near --to hub --attribute PathRecord --field dlid=4 --field slid=3 --mask 0x30";
    assert_eq!(reply(path)["status"], 0);
    folder.output("ctl fault add fail --class sa --status no-resources");
    assert_eq!(reply(path)["status"], 0x100);
    folder.output("ctl fault add drop --class sa --replies");
    assert!(folder.output(&format!("ctl send mad {path} --wait 20ms")).ends_with("No reply came.\n"));
}

#[test]
fn hand_made_packets_have_the_bytes_of_the_specification() {
    let (folder, _server) = subnet("");
    let words = "packet --from near --to far --opcode rc-rdma-write-only --qp 0x12 --psn 0x345 --ack-request --sl 2 \
                 --address 0x1000 --rkey 7 --data aabbcc";
    let hex = ["00220004000b0003", "0a50ffff0000001280000345", "00000000000010000000000700000003", "aabbcc00"].concat();
    assert_eq!(send(&folder, words)["packet"]["hex"], hex);
    assert_eq!(folder.port("far:1").counters.unwrap().unclaimed, 1);
    send(&folder, &format!("raw {hex}000000000000 --with-crcs --from hub:4"));
    assert_eq!(folder.port("far:1").counters.unwrap().receive_errors, 1);
    // A switch's packet to itself comes back, as any packet for a queue pair that it lacks would.
    assert_eq!(send(&folder, "packet --to hub --qp 9 --data 01020304 --wait 60s")["reply"]["data"], "01020304");
}
