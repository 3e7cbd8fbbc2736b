//! The client's side of the control socket.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use qibemu_trace::Incidents;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::Error;
use crate::guests::GuestEvent;
use crate::reply::{Activity, Done, FaultList, Readings, RecordingStatus, Reply, ScenarioStatus, Sent, Status};
use crate::request::{CaptureRequest, FaultRequest, LinkRequest, Request, ScenarioRequest, SmRequest, TraceRequest};
use crate::send::SendRequest;

/// How long a manager may take over one request. It gives up on a silent port much sooner.
pub(crate) const MANAGER_TIMEOUT: Duration = Duration::from_secs(120);
/// For a request that does not wait for the subnet.
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
/// Above the status of the largest subnet.
const MAX_REPLY_BYTES: u64 = 1 << 30;

/// A client of one server, with a method for each [`Request`] that returns its type of reply. Each call makes its own
/// connection.
#[derive(Clone, Debug)]
pub struct Client {
    path: PathBuf,
    timeout: Option<Duration>,
}

impl Client {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), timeout: None }
    }

    /// Gives up on a server that is silent for this long, whatever the request.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// The state of one node, or of all.
    pub fn status(&self, node: Option<&str>) -> Result<Status, Error> {
        self.ask(&Request::Status { node: node.map(Into::into) })
    }

    /// The values of an adapter's registers, by name or by offset.
    pub fn read(&self, node: &str, registers: &[impl AsRef<str>]) -> Result<Readings, Error> {
        let registers = registers.iter().map(|name| name.as_ref().into()).collect();
        self.ask(&Request::Read { node: node.into(), registers })
    }

    pub fn activity(&self) -> Result<Activity, Error> {
        self.ask(&Request::Activity {})
    }

    /// The counts of incidents, and the latest whose number is above `after`.
    pub fn incidents(&self, after: Option<u64>) -> Result<Incidents, Error> {
        self.ask(&Request::Incidents { after })
    }

    pub fn capture(&self, request: CaptureRequest) -> Result<RecordingStatus, Error> {
        self.ask(&Request::Capture(request))
    }

    pub fn trace(&self, request: TraceRequest) -> Result<RecordingStatus, Error> {
        self.ask(&Request::Trace(request))
    }

    pub fn link(&self, request: LinkRequest) -> Result<(), Error> {
        self.ask(&Request::Link(request)).map(|Done {}| ())
    }

    /// Returns once the subnet has acknowledged the manager's change.
    pub fn sm(&self, request: SmRequest) -> Result<(), Error> {
        self.ask(&Request::Sm(request)).map(|Done {}| ())
    }

    /// Returns the faults that the request added, found or cleared.
    pub fn fault(&self, request: FaultRequest) -> Result<FaultList, Error> {
        self.ask(&Request::Fault(request))
    }

    /// Sends a packet, and waits for any reply.
    pub fn send(&self, request: Box<SendRequest>) -> Result<Sent, Error> {
        self.ask(&Request::Send(request))
    }

    pub fn scenario(&self, request: ScenarioRequest) -> Result<ScenarioStatus, Error> {
        self.ask(&Request::Scenario(request))
    }

    /// Returns once the server's clock and tasks stand still. Until [`Self::resume`] it signals no interrupt, but still
    /// serves its clients' accesses.
    pub fn pause(&self) -> Result<(), Error> {
        self.ask(&Request::Pause {}).map(|Done {}| ())
    }

    pub fn resume(&self) -> Result<(), Error> {
        self.ask(&Request::Resume {}).map(|Done {}| ())
    }

    /// Has a paused server write its state to a file.
    pub fn save(&self, path: &Path) -> Result<(), Error> {
        self.ask(&Request::Save { path: absolute(path)? }).map(|Done {}| ())
    }

    /// Has a paused server take the state in a file.
    pub fn restore(&self, path: &Path) -> Result<(), Error> {
        self.ask(&Request::Restore { path: absolute(path)? }).map(|Done {}| ())
    }

    /// Puts what has happened in guests on the server's timeline.
    pub fn tell(&self, events: Vec<GuestEvent>) -> Result<(), Error> {
        self.ask(&Request::Tell { events }).map(|Done {}| ())
    }

    /// While any guest boots, a trace holds its records back.
    pub fn booting(&self, any: bool) -> Result<(), Error> {
        self.ask(&Request::Booting { any }).map(|Done {}| ())
    }

    fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T, Error> {
        let work = if matches!(request, Request::Sm(_) | Request::Send(_)) { MANAGER_TIMEOUT } else { Duration::ZERO };
        let path = || self.path.clone();
        let stream = UnixStream::connect(&self.path).map_err(|cause| Error::NoServer { path: path(), cause })?;
        let reply = exchange(&stream, request, self.timeout.unwrap_or(REPLY_TIMEOUT + work)).map_err(|cause| {
            let cause = if cause.kind() == ErrorKind::WouldBlock { ErrorKind::TimedOut.into() } else { cause };
            Error::NoAnswer { path: path(), cause }
        })?;
        reply.result.filter(|_| reply.ok).ok_or_else(|| Error::Refused(reply.error.unwrap_or_default()))
    }
}

/// The server has its own working directory.
fn absolute(path: &Path) -> Result<PathBuf, Error> {
    path::absolute(path).map_err(|cause| Error::Read { path: path.to_owned(), cause })
}

fn exchange<T: DeserializeOwned>(stream: &UnixStream, request: &Request, timeout: Duration) -> io::Result<Reply<T>> {
    // A socket refuses a timeout of zero.
    let timeout = Some(timeout.max(Duration::from_millis(1)));
    stream.set_read_timeout(timeout)?;
    stream.set_write_timeout(timeout)?;
    // A full server says so and hangs up, maybe before we write. Its reply is the better error.
    let _ = send_line(stream, request);
    let mut reader = BufReader::new(stream.take(MAX_REPLY_BYTES));
    // An adapter's socket answers too, but in binary and with no end of line.
    if !reader.fill_buf()?.starts_with(br#"{"ok""#) {
        return Err(io::Error::other("it has stopped, or does not speak the control protocol"));
    }
    let mut line = Vec::new();
    reader.read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}

/// Writes a request or a reply, as one line of JSON.
pub fn send_line(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    stream.write_all(&line)
}
