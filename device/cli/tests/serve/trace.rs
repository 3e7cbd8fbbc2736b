//! `--trace` and `ctl trace`: what a server writes.

use std::fs::{self, File};
use std::io::read_to_string;

use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use serde_json::{Value, json};

use crate::{enabled_client, new_folder, start, start_pair};
use qibemu_kit::server::Folder;
use qibemu_kit::server::client::BAR0;
use qibemu_kit::server::guest::*;
use qibemu_kit::wait::wait_until;

/// One write of a page to the eager array, which is 512 records.
const PAGE: (u64, [u8; 4096]) = (0x1_4000, [0; 4096]);

/// The records, whose times must never go back, without those times.
fn records(text: &str) -> Vec<Value> {
    let mut records: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let time = |record: &mut Value| record.as_object_mut().unwrap().remove("ns").unwrap().as_u64().unwrap();
    assert!(records.iter_mut().map(time).collect::<Vec<_>>().is_sorted());
    records
}

fn stop(folder: &Folder) -> Vec<Value> {
    folder.output("ctl trace stop");
    records(&fs::read_to_string(folder.path("out")).unwrap())
}

#[track_caller]
fn assert_in_order(records: &[Value], expected: &[Value]) {
    let mut rest = records.iter();
    for wanted in expected {
        let fits = |record: &Value| wanted.as_object().unwrap().iter().all(|(key, value)| record[key] == *value);
        assert!(rest.any(fits), "no {wanted} in its turn in {:#}", json!(records));
    }
}

#[test]
fn accesses_and_mistakes_have_names_and_a_signal_ends_the_file() {
    let (folder, mut server) = start("--trace out --trace-kind access,config,mistake --socket a");
    let mut client = enabled_client(&folder, "a");
    client.write(SCRATCH, u64::MAX);
    client.write_region(BAR0, IBC_CTRL_A + 4, &(1u32 << 29).to_le_bytes());
    client.write(REVISION, 0);
    client.read_region(BAR0, SCRATCH + 4, 2).unwrap();
    assert!(server.stop(Signal::SIGINT).success());

    let records = records(&fs::read_to_string(folder.path("out")).unwrap());
    let adapters = json!([{"name": "node1", "board": "QLE7340", "guid": "0x0011750000000010"}]);
    assert_in_order(
        &records[..1],
        &[json!({"kind": "start", "format": "qibemu-trace", "version": 1, "adapters": adapters})],
    );
    let text = records[5]["text"].as_str().unwrap();
    assert!(text.starts_with("write to Revision, which is read-only"), "{text}");
    let expected = json!([
        {"node": "node1", "kind": "config", "direction": "write", "offset": "0x4", "data": "0600"},
        {"node": "node1", "kind": "write", "register": "Scratch", "offset": "0x20", "size": 8, "value": "0xffffffffffffffff"},
        {"node": "node1", "port": 1, "kind": "write", "register": "IBCCtrlA_0", "offset": "0x1564", "size": 4,
            "value": "0x20000000", "fields": {"IBLinkEn": 1}},
        {"node": "node1", "kind": "write", "register": "Revision", "offset": "0x0", "size": 8, "value": "0x0"},
        {"node": "node1", "kind": "mistake", "rule": "read-only", "text": text},
        {"node": "node1", "kind": "read", "register": "Scratch", "offset": "0x24", "size": 2, "value": "0xffff"},
        {"kind": "end", "written": 6, "lost": 0},
    ]);
    assert_eq!(json!(records[1..]), expected);
}

#[test]
fn a_packet_is_followed_from_its_doorbell_to_its_interrupt() {
    let (folder, _server, [mut a, mut b]) = start_pair();
    enable_msix(&mut b.bus.client);
    b.bus.write(INT_REDIRECT_0, 6);
    b.bus.write(INT_MASK, 1);
    b.bus.read(SCRATCH);
    folder.output("ctl trace start out");
    a.queue(&[7; 64]);
    a.ring_doorbell();
    wait_until("the interrupt is traced", || fs::read_to_string(folder.path("out")).unwrap().contains("msix"));
    let packet = json!({
        "length": 98, "slid": 1, "dlid": 1, "vl": 0, "opcode": 0x64, "pkey": 0xffff, "qp": 2, "psn": 0,
        "text": "LID 1 to 1, VL0, UD Send Only to QP 0x2, PSN 0, 98 bytes",
        "head": "00020001001800016400ffff00000002000000000000000000000002",
    });
    let expected = [
        json!({"node": "node1", "kind": "write", "register": "SendDmaTail_0", "value": "0x1"}),
        json!({"kind": "dma", "direction": "read", "purpose": "descriptor", "address": "0x1200001000", "length": 16}),
        json!({"kind": "dma", "direction": "read", "purpose": "send-data", "address": "0x1200100000", "length": 100}),
        json!({"node": "node1", "port": 1, "kind": "send", "path": "sdma", "packet": packet}),
        json!({"node": "node2", "kind": "dma", "direction": "write", "purpose": "eager-buffer"}),
        json!({"node": "node2", "port": 1, "kind": "receive", "context": 0, "packet": packet}),
        json!({"node": "node2", "kind": "msix", "vector": 6}),
    ];
    assert_in_order(&stop(&folder), &expected);
}

#[test]
fn links_and_drops_of_chips_and_switches_are_there_for_the_chosen_nodes() {
    let folder = new_folder();
    let _server =
        folder.serve("--sm none --trace out --trace-node node1,switch1 --trace-kind link,drop --socket a --socket b");
    let [mut a, _b] = ["a", "b"].map(|socket| Guest::attach(&folder.path(socket)));
    a.wait_for_link(PortState::INIT);
    a.send_by_pio(&[1; 64]);
    a.send_on_vl15(&[1; 256]);
    wait_until("the switch drops", || folder.port("switch1:1").counters.unwrap().relay_errors == 1);
    folder.output("ctl link down node1");
    let records = stop(&folder);
    let chip = [
        json!({"node": "node1", "port": 1, "kind": "link", "state": "Init", "physical": "LinkUp", "rate": "4X QDR"}),
        json!({"node": "node1", "port": 1, "kind": "drop", "stage": "send", "reason": "not-active"}),
        json!({"node": "node1", "port": 1, "kind": "link", "state": "Down", "rate": null}),
    ];
    let switch = [
        json!({"node": "switch1", "port": 1, "kind": "link", "state": "Init", "rate": "4X QDR"}),
        json!({"node": "switch1", "port": 1, "kind": "drop", "stage": "fabric", "reason": "no-route"}),
        json!({"node": "switch1", "port": 1, "kind": "link", "state": "Down"}),
    ];
    assert_in_order(&records, &chip);
    assert_in_order(&records, &switch);
    assert!(records.iter().all(|record| record["node"] != "node2" && record["kind"] != "write"));
}

#[test]
fn the_next_client_of_an_adapter_is_traced_too() {
    let (folder, _server) = start("--trace out --socket a");
    for value in [1, 2] {
        let mut client = enabled_client(&folder, "a");
        client.write(SCRATCH, value);
        client.read(SCRATCH);
    }
    assert_in_order(&stop(&folder), &[json!({"value": "0x1"}), json!({"kind": "reset"}), json!({"value": "0x2"})]);
}

#[test]
fn a_stalled_reader_stalls_no_guest_and_each_record_is_written_or_counted() {
    const PAGES: u64 = 280;
    let folder = new_folder();
    mkfifo(&folder.path("fifo"), Mode::S_IRWXU).unwrap();
    let server = folder.serve("--trace fifo --trace-kind write --socket a");
    let reader = File::open(folder.path("fifo")).unwrap();
    let mut client = enabled_client(&folder, "a");
    (0..PAGES).for_each(|_| client.write_region(BAR0, PAGE.0, &PAGE.1));
    client.read(SCRATCH);
    server.wait_for_log("records so far: it is read too slowly");

    let reading = std::thread::spawn(move || read_to_string(reader).unwrap());
    let counts = || folder.status().trace.map(|trace| [trace.written, trace.lost]).unwrap();
    wait_until("the reader has caught up", || counts().iter().sum::<u64>() == PAGES * 512);
    folder.output("ctl trace stop");
    let (text, [written, lost]) = (reading.join().unwrap(), counts());
    let (writes, others): (Vec<_>, Vec<_>) = text.lines().partition(|line| line.contains(r#""kind":"write""#));
    let others = records(&others.join("\n"));
    assert_eq!(writes.len() as u64, written);
    assert_eq!(others.iter().filter_map(|record| record["count"].as_u64()).sum::<u64>(), lost);
    assert_eq!(others.last(), Some(&json!({"kind": "end", "written": written, "lost": lost})));
}

#[test]
fn a_reader_that_never_reads_does_not_keep_the_server_from_ending() {
    let folder = new_folder();
    mkfifo(&folder.path("fifo"), Mode::S_IRWXU).unwrap();
    let mut server = folder.serve("--trace fifo --trace-kind write --socket a");
    let reader = File::open(folder.path("fifo")).unwrap();
    let mut client = enabled_client(&folder, "a");
    (0..40).for_each(|_| client.write_region(BAR0, PAGE.0, &PAGE.1));
    client.read(SCRATCH);
    assert_eq!(server.stop(Signal::SIGTERM).code(), Some(200));
    let written = read_to_string(reader).unwrap().matches('\n').count() - 1;
    let counts = format!("has failed (its reader has stalled): {written} written, {} lost", 40 * 512 - written);
    assert!(server.log().contains(&counts), "{counts}");
}
