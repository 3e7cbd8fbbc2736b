//! QEMU's qtest protocol, which reads and writes a guest's physical addresses, its devices included.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use super::monitor::REPLY_TIMEOUT;
use crate::error::{IoContext, Result};

pub(super) struct Qtest {
    connection: BufReader<UnixStream>,
    socket: PathBuf,
}

impl Qtest {
    pub fn connect(socket: &Path) -> Result<Self> {
        let stream = UnixStream::connect(socket).at("connect to", socket)?;
        stream.set_read_timeout(Some(REPLY_TIMEOUT)).at("connect to", socket)?;
        Ok(Self { connection: BufReader::new(stream), socket: socket.into() })
    }

    pub fn read(&mut self, address: u64, length: usize) -> Result<Vec<u8>> {
        let reply = self.request(&format!("read {address:#x} {length}\n"))?;
        let bytes = hex::decode(reply.trim_start_matches("0x")).ok().filter(|bytes| bytes.len() == length);
        bytes.ok_or(io::ErrorKind::InvalidData.into()).at("read", &self.socket)
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.request(&format!("write {address:#x} {} 0x{}\n", bytes.len(), hex::encode(bytes))).map(drop)
    }

    fn request(&mut self, line: &str) -> Result<String> {
        let mut reply = String::new();
        self.connection.get_mut().write_all(line.as_bytes()).at("write to", &self.socket)?;
        self.connection.read_line(&mut reply).at("read", &self.socket)?;
        let result = reply.strip_prefix("OK").map(|result| result.trim().into());
        result.ok_or_else(|| io::Error::other(reply.trim().to_owned())).at("command", &self.socket)
    }
}
