//! QEMU's monitor, in its JSON protocol (QMP): pauses, resets, hot-plug and migration.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use crate::error::{Error, IoContext, Result};

pub(super) const REPLY_TIMEOUT: Duration = Duration::from_secs(180);

/// A connection to one QEMU's monitor, which accepts one client at a time.
pub struct Monitor {
    connection: BufReader<UnixStream>,
    socket: PathBuf,
}

impl Monitor {
    pub(super) fn connect(socket: &Path) -> Result<Self> {
        let stream = UnixStream::connect(socket).at("connect to", socket)?;
        stream.set_read_timeout(Some(REPLY_TIMEOUT)).at("connect to", socket)?;
        let mut monitor = Self { connection: BufReader::new(stream), socket: socket.into() };
        monitor.next_message()?;
        monitor.execute("qmp_capabilities", json!({}))?;
        Ok(monitor)
    }

    /// Runs a command, and returns its result. Events are passed over.
    pub fn execute(&mut self, command: &str, arguments: Value) -> Result<Value> {
        let request = format!("{}\n", json!({ "execute": command, "arguments": arguments }));
        self.connection.get_mut().write_all(request.as_bytes()).at("write to", &self.socket)?;
        loop {
            let mut message = self.next_message()?;
            if let Some(result) = message.get_mut("return") {
                return Ok(result.take());
            } else if let Some(reason) = message["error"]["desc"].as_str() {
                return Err(Error::QemuRefused { command: command.into(), reason: reason.into() });
            }
        }
    }

    fn next_message(&mut self) -> Result<Value> {
        let mut text = String::new();
        self.connection.read_line(&mut text).and_then(|_| Ok(serde_json::from_str(&text)?)).at("read", &self.socket)
    }
}
