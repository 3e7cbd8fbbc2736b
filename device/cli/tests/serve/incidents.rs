//! What goes wrong is counted, whatever the log shows.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{new_folder, start};
use qibemu_kit::server::client::Client;
use qibemu_kit::server::guest::*;
use qibemu_kit::server::{Folder, Process};
use qibemu_kit::wait::wait_until;

fn incidents(folder: &Folder, after: u64) -> Value {
    folder.json(&format!("ctl incidents --json --after {after}"))
}

fn texts(folder: &Folder, kind: &str) -> Vec<String> {
    let incidents = incidents(folder, 0);
    let of_kind = incidents["latest"].as_array().unwrap().iter().filter(|incident| incident["kind"] == kind);
    of_kind.map(|incident| incident["text"].as_str().unwrap().to_owned()).collect()
}

fn serve_silently(folder: &Folder, words: &str) -> Process {
    let server = Process::start(folder.command_after("export RUST_LOG=off", &format!("serve {words} --socket b")));
    wait_until("the socket appears", || folder.path("b").exists());
    server
}

#[test]
fn a_silent_log_hides_no_incident_and_a_flood_pushes_out_no_other_kind() {
    let folder = new_folder();
    let pair = "version = 1\nadapters = [{ name = 'a' }, { name = 'b' }]\ncables = [{ from = 'a', to = 'b' }]";
    fs::write(folder.path("pair.toml"), pair).unwrap();
    let server = serve_silently(&folder, "--topology pair.toml --sm none --socket a");
    let [mut a, _b] = active_pair([&folder.path("a"), &folder.path("b")]);
    let before = incidents(&folder, 0);
    assert_eq!(before, json!({"counts": {}, "latest": []}));

    a.queue_descriptor(RAM + RAM_SIZE, 16);
    a.ring_doorbell();
    wait_until("the engine halts", || texts(&folder, "mistake").len() == 1);
    (0..1500).for_each(|_| a.bus.write(REVISION, 0));
    a.bus.read(SCRATCH);
    Client::connect(&folder.path("a")).expect_hangup();

    assert_eq!(incidents(&folder, 0)["counts"], json!({"stray-dma": 1, "mistake": 1501, "warning": 1}));
    assert!(texts(&folder, "stray-dma")[0].starts_with("a: guest mistake: DMA read of "));
    assert_eq!(texts(&folder, "mistake").len(), 1000);
    let newest = &incidents(&folder, 1502)["latest"];
    assert_eq!(json!([newest[0]["number"], newest[0]["kind"], newest[1]]), json!([1503, "warning", null]));
    assert!(folder.output("ctl incidents").contains("1 stray-dma, 1501 mistake, 1 warning"));
    assert_eq!(server.log(), "");
}

#[test]
fn an_incident_has_the_words_of_its_line_in_the_log() {
    let (folder, mut server) = start("--socket a");
    let mut client = Client::attach(&folder.path("a"));
    client.write(REVISION, 0);
    client.read(SCRATCH);
    let texts = texts(&folder, "mistake");
    server.stop(Signal::SIGTERM);
    assert!(texts.len() == 1 && server.log().contains(&format!("] {}\n", texts[0])), "{texts:?}");
}

#[test]
fn a_recording_or_a_scenario_that_fails_is_a_failure() {
    let folder = new_folder();
    let _server = serve_silently(&folder, "--sm none --capture /dev/full --trace /dev/full");
    wait_until("both recordings fail", || texts(&folder, "failure").len() == 2);
    assert!(texts(&folder, "failure").iter().all(|text| text.contains("No space left on device")));

    let folder = new_folder();
    fs::write(folder.path("s.toml"), "version = 1\n[[step]]\ndo = 'sm set-pkeys switch1 7fff'\n").unwrap();
    let _server = serve_silently(&folder, "--scenario s.toml");
    wait_until("the step fails", || texts(&folder, "failure").iter().any(|text| text.contains("the step failed")));
}
