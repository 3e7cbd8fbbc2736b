//! Whole screens, against the files beside this one. `UPDATE_SNAPSHOTS=1` rewrites them.

use std::path::Path;

use ratatui::Terminal;
use ratatui::backend::TestBackend;
use serde_json::{Value, json};

use super::*;

fn port(state: &str, why: Option<&str>, megabytes: u64) -> Value {
    let (packets, bytes) = (megabytes * 250, megabytes * 1_000_000);
    let traffic = json!({
        "pio_packets": 0, "pio_bytes": 0, "sdma_packets": packets, "sdma_bytes": bytes,
        "received_packets": packets / 16, "received_bytes": packets, "dropped_packets": 3,
    });
    let rate = why.is_none().then_some("4X QDR");
    json!({
        "port": 1, "guid": "0x11", "state": state, "physical": "Polling", "rate": rate, "lid": 7, "why": why,
        "traps": {}, "traffic": traffic,
    })
}

/// node1 sends 100 MB and takes 900 interrupts each second.
fn activity(seconds: u64, idle_adapters: usize) -> Activity {
    let ring = |name, head, tail, size| json!({ "name": name, "head": head, "tail": tail, "size": size });
    let rings =
        [ring("send DMA 1", 200, 40, 256), ring("headers 0", 4096, 4096, 8192), ring("eager 0", 512, 511, 2048)];
    let busy = json!({ "name": "node1", "ports": [port("Active", None, 100 * seconds)], "interrupts": 900 * seconds, "rings": rings });
    let idle = |number| {
        let ports = [port("Down", Some("no QEMU is attached"), 0)];
        json!({ "name": format!("node{}", number + 2), "ports": ports, "interrupts": 0, "rings": [] })
    };
    let drops = [("node1", "wrong-pkey", 3), ("switch1", "injected", 12_345)];
    let events =
        [(6.5, "port 1 is Active at 4X QDR"), (9.0, "guest mistake: write to Revision, which is read-only\x1b[2J")];
    serde_json::from_value(json!({
        "seconds": seconds,
        "adapters": Vec::from_iter([busy].into_iter().chain((0..idle_adapters).map(idle))),
        "drops": drops.map(|(node, reason, packets)| json!({ "node": node, "stage": "", "reason": reason, "packets": packets })),
        "events": events.map(|(seconds, text)| json!({ "seconds": seconds, "node": "node1", "text": text })),
    }))
    .unwrap()
}

fn drawn(screen: &Screen, width: u16, height: u16) -> String {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| screen.draw(frame)).unwrap();
    let row = |y| String::from_iter((0..width).map(|x| terminal.backend().buffer()[(x, y)].symbol()));
    (0..height).map(|y| row(y).trim_end().to_owned() + "\n").collect()
}

#[track_caller]
fn assert_looks_like(screen: &Screen, name: &str) {
    let (path, text) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src/top/screen").join(name), drawn(screen, 80, 24));
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == text, "{name} has changed to:\n{text}");
}

#[test]
fn a_busy_adapter_shows_its_rates_and_rings() {
    let mut screen = Screen::new(activity(10, 1));
    screen.update(Some(activity(12, 1)));
    assert_looks_like(&screen, "busy.txt");
    let text = drawn(&screen, 80, 24);
    let row = text.lines().nth(2).unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(row, "> node1:1 Active 4X QDR 7 100M 25.0k 25.0k 1.6k 900 3");
    assert!(text.contains("96/256") && text.contains("2047/2048") && !text.contains('\x1b'));
}

#[test]
fn the_table_scrolls_to_a_port_that_is_down_and_says_why() {
    let mut screen = Screen::new(activity(10, 63));
    screen.select(1000);
    screen.update(None);
    assert_looks_like(&screen, "many.txt");
}

#[test]
fn any_size_and_an_empty_server_can_be_drawn() {
    let mut screen = Screen::new(activity(10, 3));
    screen.select(3);
    for next in [activity(0, 0), Activity::default()] {
        screen.update(Some(next));
        for (width, height) in [(0, 0), (1, 1), (20, 5), (45, 3), (300, 100)] {
            assert_eq!(drawn(&screen, width, height).lines().count(), usize::from(height));
        }
    }
}
