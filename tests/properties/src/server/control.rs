//! A control client that sends anything at all.

use std::{env, fs};

use serde_json::{Value, json};

use super::{ControlClient, TestServer};
use crate::Target;

const MAX_LINES: usize = 12;

/// Lines for the control socket. Each gets one well-formed reply, and afterwards its changes can be undone.
///
/// Requests name files to write, so it moves the whole process into a folder of its own.
pub struct Control {
    client: ControlClient,
    server: TestServer,
}

impl Default for Control {
    fn default() -> Self {
        let server = TestServer::start(0);
        fs::create_dir(server.path("files")).unwrap();
        env::set_current_dir(server.path("files")).unwrap();
        Self { client: server.control(), server }
    }
}

impl Target for Control {
    fn run(&mut self, bytes: &[u8]) {
        let is_blank = |line: &[u8]| line.trim_ascii().is_empty();
        let lines = bytes.split(|&byte| byte == b'\n').filter(|line| !is_blank(line) && !may_name_a_folder(line));
        let mut has_succeeded = false;
        for line in lines.take(MAX_LINES) {
            has_succeeded |= self.client.ask(&with_short_wait(line)).is_ok();
        }
        if has_succeeded {
            self.undo_changes();
        }
    }
}

impl Control {
    fn undo_changes(&mut self) {
        let mut ask = |request: Value| self.client.request(&request);
        ask(json!({"command": "resume"})).unwrap();
        ask(json!({"command": "scenario", "action": "stop"})).unwrap();
        ask(json!({"command": "fault", "action": "clear"})).unwrap();
        for port in ["node1", "node2", "idle"] {
            ask(json!({"command": "link", "action": "up", "port": port})).unwrap();
        }
        for recording in ["capture", "trace"] {
            // It is refused if none runs.
            let _ = ask(json!({"command": recording, "action": "stop"}));
        }
        let status = ask(json!({"command": "status", "node": "node2"})).unwrap();
        assert_eq!(status["nodes"][0]["name"], "node2", "a reply belongs to another request");
        fs::read_dir(self.server.path("files"))
            .unwrap()
            .for_each(|file| fs::remove_file(file.unwrap().path()).unwrap());
    }
}

/// Whether it has a slash, or an escape that JSON or a scenario's TOML could turn into one.
fn may_name_a_folder(line: &[u8]) -> bool {
    let is_harmless = |escape: &[u8]| matches!(escape, [b'n' | b't' | b'"', ..] | [b'u', b'0', b'0', b'0' | b'1', ..]);
    line.contains(&b'/') || !line.split(|&byte| byte == b'\\').skip(1).all(is_harmless)
}

/// A hand-made packet that has no reply would otherwise be waited for, for up to a minute.
fn with_short_wait(line: &[u8]) -> Vec<u8> {
    match serde_json::from_slice::<Value>(line) {
        Ok(mut request) if request["command"] == "send" => {
            request["wait"] = "1ms".into();
            request.to_string().into()
        }
        _ => line.to_vec(),
    }
}
