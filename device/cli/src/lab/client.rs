//! A connection to a holder. It waits for as long as the holder works, and never for one that is dead or stopped.

use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use nix::sys::signal::Signal;
use qibemu_lab::{Verdict, interrupt};
use serde::Serialize;

use super::protocol::{self, Reply, Request};
use super::registry::{Details, Entry, this_build};
use crate::run_logs::Conclusion;

/// How often a wait looks for a signal, and at the holder.
const CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// A holder reads a request at once, and exits soon after it has closed its connections.
const PROMPT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Client<'lab> {
    pub details: Details,
    reader: BufReader<Watched<'lab>>,
}

struct Watched<'lab> {
    stream: UnixStream,
    lab: &'lab Entry,
}

impl Read for Watched<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.stream.read(into) {
                Err(error) if error.kind() == ErrorKind::WouldBlock && !self.lab.is_stopped() => {
                    interrupt::check().map_err(io::Error::other)?;
                }
                read => return read,
            }
        }
    }
}

impl<'lab> Client<'lab> {
    pub fn connect(lab: &'lab Entry) -> anyhow::Result<Self> {
        let (name, details) = (&lab.name, lab.details()?);
        ensure!(
            details.build == this_build()?,
            "another build of qibemu holds the lab {name}; use that build, or run `qibemu lab down --name {name}`"
        );
        Self::open(lab, details).map_err(|cause| explain(lab, &cause))
    }

    fn open(lab: &'lab Entry, details: Details) -> io::Result<Self> {
        let stream = UnixStream::connect(&details.socket)?;
        stream.set_read_timeout(Some(CHECK_INTERVAL))?;
        stream.set_write_timeout(Some(PROMPT_TIMEOUT))?;
        Ok(Self { details, reader: BufReader::new(Watched { stream, lab }) })
    }

    fn exchange(&mut self, request: &impl Serialize) -> io::Result<Reply> {
        protocol::send(&self.reader.get_ref().stream, request).and_then(|()| protocol::receive(&mut self.reader))
    }

    pub fn ask(&mut self, request: &impl Serialize) -> anyhow::Result<Reply> {
        self.exchange(request).map_err(|cause| explain(self.reader.get_ref().lab, &cause))
    }

    /// Makes a request whose reply is a verdict.
    pub fn conclude(&mut self, request: &impl Serialize) -> anyhow::Result<Conclusion> {
        let Reply::Concluded(conclusion) = self.ask(request)? else { bail!("the lab gave no verdict") };
        Ok(conclusion)
    }

    /// The bytes that follow a reply.
    pub fn read(&mut self, length: u64) -> anyhow::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match self.reader.by_ref().take(length).read_to_end(&mut bytes) {
            Ok(read) if read as u64 == length => Ok(bytes),
            read => Err(explain(self.reader.get_ref().lab, &read.err().unwrap_or(ErrorKind::UnexpectedEof.into()))),
        }
    }

    /// Another connection, which has made this request.
    pub fn connect_again(&self, request: &Request) -> anyhow::Result<UnixStream> {
        let opened = UnixStream::connect(&self.details.socket);
        let asked = opened.and_then(|stream| protocol::send(&stream, request).map(|()| stream));
        asked.map_err(|cause| explain(self.reader.get_ref().lab, &cause))
    }
}

/// Why a connection has failed. A dead lab is cleared.
fn explain(lab: &Entry, cause: &io::Error) -> anyhow::Error {
    if let Err(interruption) = interrupt::check() {
        return interruption.into();
    }
    if cause.kind() != ErrorKind::WouldBlock {
        lab.await_end(PROMPT_TIMEOUT);
    }
    let name = &lab.name;
    let silent = || anyhow!("the lab {name} does not answer ({cause}); `qibemu lab down --name {name}` stops it");
    lab.details().err().unwrap_or_else(silent)
}

/// Stops a lab of any build, and returns when nothing of it is left.
pub fn take_down(lab: &Entry) -> anyhow::Result<Conclusion> {
    if let Some(report) = lab.clear_if_dead()? {
        bail!(report);
    }
    let ask = |details| Client::open(lab, details)?.exchange(&Request::Down);
    let has_debugger = lab.published().is_some_and(|details| details.has_debugger);
    match lab.published().map(ask) {
        // Its final check has no time limit, and the debugger may have halted a guest.
        Some(Ok(_)) if has_debugger && !lab.await_end(PROMPT_TIMEOUT) => {
            lab.end_holder(&[Signal::SIGTERM, Signal::SIGKILL])?
        }
        Some(Ok(_)) => while !lab.await_end(CHECK_INTERVAL) && !lab.is_stopped() {},
        Some(Err(_)) if lab.is_stopped() => {}
        Some(Err(_)) => lab.end_holder(&[Signal::SIGTERM, Signal::SIGKILL])?,
        None => {
            lab.end_holder(&[Signal::SIGTERM, Signal::SIGKILL])?;
            lab.remove()?;
            return Ok(Conclusion::new(Verdict::Passed).and(&format!("the lab {} had not come up yet", lab.name)));
        }
    }
    let report = lab.clear_if_dead()?.unwrap_or_else(|| format!("the lab {} has not stopped", lab.name));
    lab.end().filter(|end| end.was_asked).map(|end| end.conclusion).ok_or_else(|| anyhow!(report))
}
