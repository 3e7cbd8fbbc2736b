//! A control client that sends any bytes, for tests of the JSON itself.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use serde_json::Value;

use crate::wait::TIMEOUT;

pub struct Control(BufReader<UnixStream>);

impl Control {
    pub fn connect(socket: &Path) -> Self {
        let stream = UnixStream::connect(socket).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        Self::over(stream)
    }

    pub fn over(stream: UnixStream) -> Self {
        Self(BufReader::new(stream))
    }

    /// Sends one line, and returns the whole reply.
    pub fn ask(&mut self, request: &impl ToString) -> Value {
        self.ask_raw((request.to_string() + "\n").as_bytes())
    }

    /// The same for bytes that have their own line ends, or none.
    pub fn ask_raw(&mut self, bytes: &[u8]) -> Value {
        // The server may refuse a long line before it has all been sent.
        let _ = self.0.get_mut().write_all(bytes);
        let mut reply = String::new();
        self.0.read_line(&mut reply).expect("a reply comes");
        serde_json::from_str(&reply).expect("a reply is JSON")
    }
}
