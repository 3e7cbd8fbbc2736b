//! A node's description is whatever its guest or its file says, and its control characters are never printed.

use std::{fs, thread};

use serde_json::Value;

use crate::new_folder;
use qibemu_kit::server::Process;
use qibemu_kit::server::guest::*;
use qibemu_kit::wait::wait_until;

/// A line feed, ESC, CSI in UTF-8 and alone, a right-to-left override, a line separator, markup, and no end.
const DESCRIPTION: &[u8; 64] =
    b"mine\nforged\r\x1b[2J\xc2\x9b\x9b\xe2\x80\xae\xe2\x80\xa8\xef\xbf\xbf\"\\<a>&\xff\xc3............................";

#[track_caller]
fn assert_plain(shown: &str) {
    let is_control =
        |it| matches!(it, '\0'..='\x08' | '\x0b'..='\x1f' | '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{202e}' | '\u{ffff}');
    assert!(!shown.contains(is_control) && !shown.contains("\nforged"), "{shown:?}");
}

#[test]
fn a_guests_description_stays_text_in_replies_traces_and_the_log() {
    let folder = new_folder();
    let mut command = folder.command("serve --sm none --trace trace --socket a");
    command.env("RUST_LOG", "trace");
    let server = Process::start(command);
    wait_until("the socket appears", || folder.path("a").exists());
    let mut guest = Guest::attach(&folder.path("a"));
    guest.wait_for_link(PortState::INIT);

    let replies = ["", " --json"].map(|flag| {
        thread::scope(|scope| {
            let words = format!("ctl send mad --from switch1 --path 0,1 --attribute NodeDescription --wait 60s{flag}");
            let folder = &folder;
            let asker = scope.spawn(move || folder.output(&words));
            // GetResp, on its way back, with the attribute
            let mut smp = guest.receive();
            (smp[3], smp[4]) = (0x81, 0x80);
            smp[64..128].copy_from_slice(DESCRIPTION);
            smp[192 + 1] = 1;
            guest.send_to_neighbour(&smp);
            asker.join().unwrap()
        })
    });
    folder.output("ctl trace stop");
    let in_json = serde_json::from_str::<Value>(&replies[1]).unwrap()["reply"]["text"].take();
    for shown in [&replies[0], in_json.as_str().unwrap(), &folder.output("trace trace --verbose")] {
        assert!(shown.contains(r#""mine\nforged\r\u{1b}[2J\u{9b}"#), "{shown}");
        assert_plain(shown);
    }
    assert_plain(&server.log());
    for words in ["ctl status --all", "trace trace --json", "trace trace --story", "trace trace --perfetto"] {
        assert_plain(&folder.output(words));
    }
}

#[test]
fn a_files_description_stays_text_in_every_format_and_message() {
    let folder = new_folder();
    let one_line: Vec<_> = DESCRIPTION[..36].iter().map(|&it| if b"\r\n".contains(&it) { b'\t' } else { it }).collect();
    let net = [b"Ca 1 \"H-0000000000000010\" # \"", &one_line[..], b"\"\n"].concat();
    let toml = r#"version = 1
        adapters = [{ name = "a", description = "mine\nforged\r\u001b[2J\u009b\u202e\u2028\uffff\"\\<a>&" }]"#;
    for file in [&net, toml.as_bytes()] {
        fs::write(folder.path("file"), file).unwrap();
        for format in ["dot", "toml", "ibnetdiscover"] {
            let written = folder.output(&format!("topology file --to {format}"));
            assert!(written.contains("mine forged  [2J"), "{written}");
            assert_plain(&written);
        }
        assert!(folder.output("topology file --to dot").contains(r#" \"\\<a>&amp;"#));
        assert_plain(&folder.output("topology file"));
    }
    for file in
        [[b"Ca 1 \"", &one_line[4..26], b"\"\n"].concat().repeat(2), toml.replace("a\", description = \"", "").into()]
    {
        fs::write(folder.path("file"), file).unwrap();
        let complaint = folder.complaint("topology file");
        assert!(complaint.contains("forged"), "{complaint}");
        assert_plain(&complaint);
    }
}

#[test]
fn a_traces_text_stays_text_in_its_views_and_in_errors() {
    let (folder, text) = (new_folder(), Value::from(String::from_utf8_lossy(DESCRIPTION)));
    let record = format!(r#"{{"ns":1,"node":{text},"kind":"mistake","rule":"x","text":{text}}}"#);
    fs::write(folder.path("trace"), format!("{record}\n")).unwrap();
    for shown in ["trace trace", "trace trace --story"].map(|words| folder.output(words)) {
        assert!(shown.contains(r"mine\nforged"), "{shown}");
        assert_plain(&shown);
    }
    let timeline: Value = folder.json("trace trace --perfetto");
    assert!(timeline["traceEvents"].as_array().unwrap().iter().any(|event| event["args"]["text"] == text));
    assert_plain(&String::from_utf8(folder.command("trace trace --node other").output().unwrap().stderr).unwrap());
    fs::write(folder.path("trace"), format!("{{\"ns\":{text}}}\n")).unwrap();
    assert_plain(&folder.complaint("trace trace"));
}
