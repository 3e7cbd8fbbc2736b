//! The story, the timeline and the waves of traces that no real driver would make.

use std::fs;

use serde_json::{Value, json};

use crate::new_folder;
use qibemu_kit::server::Folder;

fn folder_with(records: impl IntoIterator<Item = Value>) -> Folder {
    let folder = new_folder();
    fs::write(folder.path("run.jsonl"), records.into_iter().map(|it| format!("{it}\n")).collect::<String>()).unwrap();
    folder
}

/// The pins for a text of `S` (START), `P` (STOP) and bits, all in one nanosecond.
fn bus(text: &str) -> Vec<Value> {
    let levels = text.chars().flat_map(|symbol| match symbol {
        'S' => vec![0b10, 0b11, 0b01, 0b00],
        'P' => vec![0b00, 0b01, 0b11],
        '0' => vec![0b00, 0b01, 0b00],
        '1' => vec![0b10, 0b11, 0b10],
        _ => vec![],
    });
    levels.map(|levels| json!({ "ns": 5, "node": "a b", "kind": "pins", "levels": format!("{levels:#x}") })).collect()
}

#[test]
fn the_story_joins_reads_and_shows_writes_and_missing_answers() {
    let read = |offset, byte| format!("S 10100000 0 {offset} 0 S 10100001 0 {byte} 1 P ");
    let write = "S 10100010 0 00000011 0 11110000 0 P S 01010000 1 P S 01010000 1 P";
    let mut records = bus(&(read("10000000", "00001100") + &read("10000001", "11111111") + write));
    records.push(json!({ "ns": 6, "node": "a b", "kind": "write", "register": "GPIOOut", "offset": "0xe0", "size": 8, "value": "0x0" }));
    records.push(json!({ "ns": 7, "node": "a b", "kind": "mistake", "rule": "x", "text": "\x1b[2J" }));
    records.push(json!({ "ns": 8, "kind": "lost", "count": 9 }));
    let story = folder_with(records).output("trace run.jsonl --story");
    for told in [
        "cable module: read 2 bytes at 128: 0c ff\n",
        "EEPROM: wrote 1 byte at 3: f0\n",
        "address 0x50: no answer, 2 times",
        "lacks 9 records",
    ] {
        assert!(story.contains(told), "{told} is not in:\n{story}");
    }
    assert!(!story.contains('\x1b'));
}

#[test]
fn waves_keep_the_order_of_edges_that_share_a_time() {
    let waves = folder_with(bus("S 1 P")).output("trace run.jsonl --vcd");
    let times: Vec<u64> = waves.lines().filter_map(|line| line.strip_prefix('#')?.parse().ok()).collect();
    assert!(waves.contains(" a_b_SCL ") && times.len() == 12 && times.is_sorted_by(|a, b| a < b), "{waves}");
}

#[test]
fn a_trace_with_nothing_to_show_says_so() {
    let folder = folder_with([
        json!({ "ns": u64::MAX, "node": "a", "kind": "reset" }),
        json!({ "ns": 0, "node": "a", "kind": "reset" }),
    ]);
    assert!(folder.output("trace run.jsonl --story").contains("the chip is reset, 2 times"));
    assert!(folder.output("trace run.jsonl --story --kind link").contains("Nothing happened"));
    assert!(folder.complaint("trace run.jsonl --vcd").contains("no record of the kinds pins"));
    assert!(folder.complaint("trace run.jsonl --vcd --story").contains("cannot be used with"));
    let timeline: Value = folder.json("trace run.jsonl --perfetto");
    assert_eq!(timeline["traceEvents"].as_array().unwrap().iter().filter(|it| it["ph"] == "i").count(), 2);
}

#[test]
fn the_timeline_and_the_waves_mark_lost_records() {
    let folder = folder_with([bus("S 1"), vec![json!({ "ns": 90_000, "kind": "lost", "count": 9 })]].concat());
    let [timeline, waves] = ["perfetto", "vcd"].map(|view| {
        let output = folder.command(&format!("trace run.jsonl --{view}")).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains("lacks 9 records"), "{view}");
        String::from_utf8(output.stdout).unwrap()
    });
    let timeline: Value = serde_json::from_str(&timeline).unwrap();
    let mark = timeline["traceEvents"].as_array().unwrap().iter().find(|it| it["s"] == "g").unwrap();
    assert_eq!(json!([mark["ts"], mark["name"]]), json!([90.0, "9 records are missing here"]));
    let code = waves.lines().find(|line| line.contains(" records_lost $end")).unwrap().split(' ').nth(3).unwrap();
    assert!(waves.contains("lacks 9 records") && waves.contains(&format!("#90\n1{code}\n#91\n0{code}\n")), "{waves}");
}
