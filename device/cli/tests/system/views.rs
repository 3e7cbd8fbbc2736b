//! The views of a real bring-up, read by other people's programs where there are any.

use std::fs;
use std::process::Command;

use qibemu_lab::Cache;
use qibemu_suite::{Group, Outcome, TestEnv, assert_contains, tests};
use serde_json::Value;

use crate::command::{call, finish};

/// Two screens of a terminal that is 40 lines high.
const MAX_STORY_LINES: usize = 80;

pub fn group() -> Group {
    Group::Separate { name: "views", tests: tests![a_probe_becomes_a_story_a_timeline_and_waves_that_sigrok_reads] }
}

fn a_probe_becomes_a_story_a_timeline_and_waves_that_sigrok_reads(env: &mut TestEnv) -> Outcome {
    let qibemu = |words| call(env, words).map(|ended| ended.assert(0, &[]).stdout.clone());
    let guid = qibemu("run --slow-start --trace probe.jsonl -- cat /sys/class/infiniband/qib0/node_guid")?;
    let guid: Vec<_> =
        guid.trim().replace(':', "").as_bytes().chunks(2).map(String::from_utf8_lossy).map(String::from).collect();

    let story = qibemu("trace probe.jsonl --story")?;
    assert!(story.lines().count() <= MAX_STORY_LINES, "{story}");
    let mut rest = story.as_str();
    for told in ["Configure PCI", "EEPROM: read 128 bytes at 0", &guid.join(" "), "Tune the SerDes", "Set PortInfo"] {
        rest = rest.split_once(told).ok_or_else(|| format!("{told:?} is missing, or out of order, in:\n{story}"))?.1;
    }
    ["cable module: read", "port 1 is Active at 4X QDR"].iter().for_each(|told| assert_contains(&story, told));

    let timeline: Value = serde_json::from_str(&qibemu("trace probe.jsonl --perfetto")?)?;
    let events = timeline["traceEvents"].as_array().ok_or("no events")?;
    let span = events.iter().find(|it| it["ph"] == "X" && it["name"] == "Tune the SerDes").ok_or("no span")?;
    let (start, length) = (span["ts"].as_f64().unwrap_or(0.0), span["dur"].as_f64().unwrap_or(0.0));
    let access = events.iter().find(|it| it["name"] == "write ahb_transaction_reg").ok_or("no access")?;
    assert!(access["tid"] == span["tid"] && (start..=start + length).contains(&access["ts"].as_f64().unwrap_or(0.0)));

    let waves = qibemu("trace probe.jsonl --vcd")?;
    assert_contains(&waves, "node1_MSIX0");
    fs::write(env.log_dir.join("probe.vcd"), waves)?;
    let words = "-I vcd:compress=100 -i probe.vcd -P i2c:scl=node1_SCL:sda=node1_SDA -A i2c=address-read:data-read";
    let mut sigrok = Command::new(Cache::from_env()?.sigrok()?);
    let decoded = finish(sigrok.args(words.split(' ')).current_dir(&env.log_dir))?.assert(0, &[]).stdout.to_lowercase();
    let eeprom = decoded.split_once("address read: 51").ok_or_else(|| format!("no EEPROM in:\n{decoded}"))?.1;
    let bytes: Vec<_> = eeprom.lines().filter_map(|line| Some(line.split_once("data read: ")?.1)).collect();
    assert_eq!(bytes[3..11], guid);
    Ok(())
}
