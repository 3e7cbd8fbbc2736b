//! The client's side of the control socket.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Reply, Request};

/// How long a manager may take over one request. It gives up on a silent port much sooner.
pub const MANAGER_TIMEOUT: Duration = Duration::from_secs(120);
const TIMEOUT: Duration = Duration::from_secs(10);
/// Above the status of the largest subnet.
const MAX_REPLY_BYTES: u64 = 1 << 30;

/// Sends one request to the server at `path`, and returns its result.
pub fn ask<T: DeserializeOwned>(path: &Path, request: &Request) -> Result<T, Error> {
    let stream = UnixStream::connect(path).map_err(|cause| Error::NoServer { path: path.to_owned(), cause })?;
    let reply = exchange(&stream, request).map_err(|cause| {
        let cause = if cause.kind() == ErrorKind::WouldBlock { ErrorKind::TimedOut.into() } else { cause };
        Error::NoAnswer { path: path.to_owned(), cause }
    })?;
    reply.result.filter(|_| reply.ok).ok_or_else(|| Error::Refused(reply.error.unwrap_or_default()))
}

fn exchange<T: DeserializeOwned>(stream: &UnixStream, request: &Request) -> io::Result<Reply<T>> {
    let work = if matches!(request, Request::Sm(_) | Request::Send(_)) { MANAGER_TIMEOUT } else { Duration::ZERO };
    stream.set_read_timeout(Some(TIMEOUT + work))?;
    // A full server says so and hangs up, maybe before we write. Its reply is the better error.
    let _ = send_line(stream, request);
    let mut reader = BufReader::new(stream.take(MAX_REPLY_BYTES));
    // An adapter's socket answers too, but in binary and with no end of line.
    if !reader.fill_buf()?.starts_with(br#"{"ok""#) {
        return Err(io::Error::other("it does not speak the control protocol"));
    }
    let mut line = Vec::new();
    reader.read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}

/// Writes a request or a reply.
pub fn send_line(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    stream.write_all(&line)
}
