//! `ctl read`, what `top` asks for, and `top` itself on a terminal.

use std::fs::{self, File};
use std::io::Write;

use nix::pty::{Winsize, openpty};
use serde_json::{Value, json};

use crate::{new_folder, start_pair};
use qibemu_kit::server::Folder;
use qibemu_kit::server::guest::*;
use qibemu_kit::wait::wait_until;

fn activity(folder: &Folder) -> Value {
    folder.control().ask(&json!({ "command": "activity" }))["result"].take()
}

#[test]
fn live_registers_are_read_and_the_chip_does_not_notice() {
    let (folder, _server, [mut first, _second]) = start_pair();
    first.bus.write(SCRATCH, 0xfeed_f00d_1234_5678);
    first.bus.read(SCRATCH);
    folder.output("ctl trace start run.jsonl --kind access,unmodelled");
    let read: Value = folder.json("ctl read node1 scratch,0x1540 IBCStatusB --json");
    assert!(folder.output("ctl read node1 IBCStatusA_0").contains("LinkState=0x3"));
    folder.output("ctl trace stop");

    assert_eq!(read["registers"][0], json!({ "register": "Scratch", "offset": "0x20", "value": "0xfeedf00d12345678" }));
    assert_eq!(read["registers"][1]["value"], format!("{:#x}", first.bus.read(IBC_STATUS_A)));
    assert_eq!(
        [&read["registers"][2]["register"], &read["registers"][3]["register"]],
        ["IBCStatusB_0", "IBCStatusB_1"]
    );
    assert!(folder.output("trace run.jsonl").contains("0 records written"));
    assert!(folder.complaint("ctl read node1 Scrach").contains("Scratch"));
    assert!(folder.complaint("ctl read node1 RcvEgrArray RcvEgrArray").contains("at most 32768 words"));
}

#[test]
fn activity_shows_rings_drops_and_events() {
    let (folder, _server, [mut first, _second]) = start_pair();
    folder.output("ctl fault add drop --node node2 --first 2");
    (0..5).for_each(|_| first.queue(&[7; 64]));
    first.ring_doorbell();
    first.bus.write(REVISION, 0);
    wait_until("three packets wait", || activity(&folder)["adapters"][1]["rings"][1]["tail"] == 3);
    wait_until("the mistake is listed", || activity(&folder)["events"].to_string().contains("write to Revision"));

    let activity = activity(&folder);
    let rings = &activity["adapters"][1]["rings"];
    assert_eq!(rings[1], json!({ "name": "headers 0", "head": 0, "tail": 3, "size": Rings::USUAL.entries }));
    assert_eq!(rings[2], json!({ "name": "eager 0", "head": 0, "tail": 3, "size": 2048 }));
    let sending = &activity["adapters"][0]["rings"][0];
    assert!(sending["head"] == sending["tail"] && sending["head"] != 0 && sending["size"] == 256, "{sending}");
    assert_eq!([&activity["drops"][0]["reason"], &activity["drops"][0]["packets"]], [&json!("injected"), &json!(2)]);
}

#[test]
fn top_draws_on_a_terminal_and_restores_it() {
    let folder = new_folder();
    assert!(folder.complaint("top").contains("cannot reach a server"));
    let _server = folder.serve("--socket a");
    let pty = openpty(&Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
    let mut command = std::process::Command::new("setsid");
    command.args(["--ctty", "--wait", crate::QIBEMU, "top", "--control"]).arg(folder.path("qibemu/control"));
    let mut top = command.stdin(pty.slave.try_clone().unwrap()).stdout(pty.slave).spawn().unwrap();
    drop(command);
    let (mut keyboard, mut record) = (File::from(pty.master), File::create(folder.path("screen")).unwrap());
    let mut screen = keyboard.try_clone().unwrap();
    std::thread::spawn(move || std::io::copy(&mut screen, &mut record));
    let shows = |text| String::from_utf8_lossy(&fs::read(folder.path("screen")).unwrap()).contains(text);
    wait_until("it shows the port", || shows("node1:1") && shows("Polling"));
    keyboard.write_all(b"q").unwrap();
    assert!(top.wait().unwrap().success());
    wait_until("it leaves the alternate screen", || shows("\x1b[?1049l"));
}
