//! The recent past that a server keeps, and what a lab tells it of guests.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use qibemu_control::HostTime;
use qibemu_kit::server::guest::*;
use qibemu_kit::server::{Folder, Process};
use qibemu_kit::wait::wait_until;
use qibemu_server::host_clock;
use serde_json::{Value, json};

use crate::{assert_refused, enabled_client, new_folder, run_on_file, start};

fn start_pair() -> (Folder, Process, [Guest; 2]) {
    let folder = new_folder();
    let pair = r#"adapters = [{ name = "node1" }, { name = "node2" }]
        cables = [{ from = "node1:1", to = "node2:1" }]"#;
    let server = folder.serve_topology(pair, "--keep-recent --sm none --socket a --socket b");
    let pair = active_pair([&folder.path("a"), &folder.path("b")]);
    (folder, server, pair)
}

/// The records of a file, whose times must never go back.
fn records(folder: &Folder, name: &str) -> Vec<Value> {
    let text = fs::read_to_string(folder.path(name)).unwrap();
    let records: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(records.is_sorted_by_key(|record| record["ns"].as_u64().unwrap()));
    records
}

fn saved(folder: &Folder) -> Vec<Value> {
    folder.output("ctl trace save kept");
    records(folder, "kept")
}

/// The one field, of each record that has one of the kinds.
fn fields(records: &[Value], kinds: &[&str], field: &str) -> Value {
    records.iter().filter(|it| kinds.iter().any(|&kind| it["kind"] == kind)).map(|it| it[field].clone()).collect()
}

fn message(adapter: usize, at: HostTime, text: &str) -> Value {
    json!({"adapter": adapter, "at": at, "record": {"kind": "kernel", "level": 6, "uptime_us": 1, "text": text}})
}

fn tell(folder: &Folder, events: impl IntoIterator<Item = Value>) -> Value {
    folder.control().ask(&json!({"command": "tell", "events": Value::from_iter(events)}))
}

#[test]
fn what_is_kept_is_what_a_trace_has() {
    let (folder, _server, [mut a, mut b]) = start_pair();
    folder.output("ctl trace start whole");
    a.queue(&[7; 2000]);
    a.ring_doorbell();
    b.receive();
    b.send_by_pio(&[]);
    a.receive();
    a.send_on_vl15(&[1; 256]);
    b.receive();
    folder.output("ctl fault add drop");
    a.send_by_pio(&[2; 64]);
    wait_until("the fault hits", || folder.faults()[0].hits == 1);
    a.bus.read(SCRATCH);
    folder.output("ctl fault clear");
    folder.output("ctl trace stop");
    let [whole, kept] = [records(&folder, "whole"), saved(&folder)].map(|mut records| {
        records.retain(|it| ["send", "receive", "drop", "fault"].iter().any(|&kind| it["kind"] == kind));
        records.iter_mut().for_each(|it| it["ns"] = 0.into());
        records
    });
    assert_eq!((whole.len(), &whole), (10, &kept));
    assert_eq!(folder.path("kept").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn floods_push_out_only_their_own_sort_and_the_file_counts_what_has_gone() {
    let (folder, _server, [mut a, mut b]) = start_pair();
    folder.output("ctl fault add drop --node node2 --skip 1000000");
    a.send_on_vl15(&[1; 256]);
    b.receive();
    tell(&folder, [message(1, host_clock::now(), "rare")]);
    for _ in 0..5000 / 8 {
        (0..8).for_each(|_| a.queue(&[7; 64]));
        a.ring_doorbell();
        (0..8).for_each(|_| _ = b.receive());
    }
    tell(&folder, (0..3000).map(|number| message(0, host_clock::now(), &number.to_string())));

    let records = saved(&folder);
    let count = |kind| records.iter().filter(|it| it["kind"] == kind).count();
    assert_eq!(["send", "receive", "kernel", "fault"].map(count), [4096 + 1, 4096 + 1, 2048 + 1, 1]);
    assert_ne!(count("link"), 0);
    let messages = fields(&records, &["kernel"], "text");
    assert_eq!([&messages[0], &messages[1], &messages[2048]], ["rare", "952", "2999"]);
    let lost = ["earlier packets of node1", "earlier packets of node2", "earlier kernel records of node1"];
    assert_eq!(fields(&records, &["lost"], "of"), json!(lost));
    assert_eq!(fields(&records, &["lost"], "count"), json!([904, 904, 952]));
    assert_eq!(records.last().unwrap()["lost"], 904 + 904 + 952);
}

#[test]
fn packets_keep_their_place_when_the_models_clock_stands_or_goes_back() {
    let (folder, _server, [mut a, mut b]) = start_pair();
    let ask = |command| assert_eq!(folder.control().ask(&json!({"command": command}))["ok"], true);
    for command in ["save", "restore"] {
        ask("pause");
        assert_eq!(folder.control().ask(&json!({"command": command, "path": folder.path("state")}))["ok"], true);
        tell(&folder, [message(0, host_clock::now(), "paused")]);
        ask("resume");
        // What the guests remember is not restored, so each sends once.
        let (sender, port) = if command == "save" { (&mut a, "node1:1") } else { (&mut b, "node2:1") };
        sender.send_by_pio(&[1; 64]);
        wait_until("it is sent", || folder.traffic(port).pio_packets == 1);
        tell(&folder, [message(0, host_clock::now(), "sent")]);
    }
    let kinds = fields(&saved(&folder), &["kernel", "send", "restore"], "kind");
    assert_eq!(kinds, json!(["kernel", "send", "kernel", "restore", "kernel", "send", "kernel"]));
}

#[test]
fn a_trace_waits_for_what_is_told_late_and_its_time_never_goes_back() {
    let (folder, _server) = start("--socket a");
    let mut client = enabled_client(&folder, "a");
    let mut write = |value| {
        client.write(SCRATCH, value);
        client.read(SCRATCH);
        host_clock::now()
    };
    let booting = |any| folder.control().ask(&json!({"command": "booting", "any": any}));
    let too_early = write(0);
    booting(true);
    folder.output("ctl trace start out --kind write,kernel");
    let [first, _] = [1, 2].map(&mut write);
    tell(&folder, [message(0, too_early, "before the trace"), message(0, first, "in time")]);
    booting(false);
    wait_until("the records are written", || folder.status().trace.unwrap().written == 3);
    tell(&folder, [message(0, first, "too late"), message(0, HostTime(u64::MAX), "from the future")]);
    write(3);
    folder.output("ctl trace stop");
    let texts = fields(&records(&folder, "out"), &["write", "kernel"], "text");
    assert_eq!(texts, json!([null, "in time", null, "too late", "from the future", null]));
}

#[test]
fn wrong_requests_are_refused_and_change_nothing() {
    let (folder, _server) = start("--keep-recent --trace out --socket a");
    let now = host_clock::now();
    for (event, cause) in [
        (message(1, now, ""), "there is no adapter 1"),
        (message(0, now, &"x".repeat(1025)), "at most 1024 bytes"),
        (json!({"adapter": 0, "at": now, "record": {"kind": "reset"}}), "must be a kernel's message"),
    ] {
        let reply = tell(&folder, [message(0, now, "good"), event]);
        assert!(reply["error"].as_str().unwrap().contains(cause), "{reply}");
    }
    assert_eq!(fields(&saved(&folder), &["kernel"], "text"), json!([]));
    assert_refused(&folder, "ctl trace save out", "another capture or trace is going there");
    assert_refused(&folder, "ctl trace save none/kept", "cannot save the trace");
    let (folder, _server) = start("--socket a");
    assert_refused(&folder, "ctl trace save kept", "start it with --keep-recent");
}

/// Users keep such files, so these lines must stay readable.
const SAMPLE: &str = r#"{"ns":1000,"node":"node1","kind":"command","action":"start","id":7,"text":"ping node2"}
{"ns":2000,"node":"node1","port":1,"kind":"fault","action":"pull","text":"the cable to switch1:1"}
{"ns":3000,"kind":"fault","action":"set","id":1,"text":"drop"}
{"ns":4000,"node":"node1","kind":"kernel","level":4,"uptime_us":12000034,"text":"\"\u001b[2J"}
{"ns":5000,"kind":"lost","count":3,"of":"earlier drops"}
{"ns":6000,"node":"node1","kind":"command","action":"end","id":7,"text":"ping node2","code":1}
{"ns":7000,"kind":"restore"}
"#;

#[test]
fn the_new_kinds_are_printed_as_text() {
    let printed = r#"   0.000001 node1     command start 7: ping node2
   0.000002 node1:1   fault   pull the cable to switch1:1
   0.000003 -         fault   set 1: drop
   0.000004 node1     kernel  <4>[   12.000034] "\u{1b}[2J
   0.000005 -         lost    3 earlier drops are missing here
   0.000006 node1     command end 7, exit code 1: ping node2
   0.000007 -         restore the subnet goes back to a saved state
"#;
    assert_eq!(run_on_file("trace", SAMPLE, ""), (0, printed.into(), String::new()));
}

#[test]
fn perfetto_gets_a_track_for_each_kind_and_a_span_for_a_command() {
    let timeline: Value = serde_json::from_str(&run_on_file("trace", SAMPLE, "--perfetto").1).unwrap();
    let (names, events): (Vec<_>, Vec<_>) =
        timeline["traceEvents"].as_array().unwrap().iter().partition(|it| it["ph"] == "M");
    let track = |event: &Value| {
        &names.iter().find(|it| it["pid"] == event["pid"] && it["tid"] == event["tid"]).unwrap()["args"]["name"]
    };
    let expected = json!([
        [1.0, "i", "Commands", "start 7: ping node2"],
        [1.0, "b", "Commands", "ping node2"],
        [2.0, "i", "Faults", "pull the cable to switch1:1"],
        [3.0, "i", "qibemu", "set 1: drop"],
        [4.0, "i", "Kernel messages", "\"\u{1b}[2J"],
        [5.0, "i", "qibemu", "3 earlier drops are missing here"],
        [6.0, "i", "Commands", "end 7, exit code 1: ping node2"],
        [6.0, "e", "Commands", "ping node2"],
        [7.0, "i", "qibemu", "the subnet goes back to a saved state"],
    ]);
    assert_eq!(Value::from_iter(events.iter().map(|it| json!([it["ts"], it["ph"], track(it), it["name"]]))), expected);
    // Chrome's format pairs a span's ends by these.
    for key in ["cat", "id2"] {
        assert!(!events[1][key].is_null() && events[1][key] == events[7][key]);
    }
}
