//! A command whose input and output flow while it runs. Each direction has flow control, so memory stays bounded.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::channel::{CLOSE, Channel, JobId, MAX_FEED, MAX_PAYLOAD, OPEN, RESIZE, Received, WaitError};
use crate::host::stdio::StdWriter;

/// What a command's standard files are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Pipes = b'p' as isize,
    Terminal = b't' as isize,
}

/// A command, with its folder and its `NAME=VALUE` variables.
#[derive(Clone, Default)]
pub(crate) struct Launch {
    pub folder: OsString,
    pub variables: Vec<OsString>,
    /// With none, it is a shell.
    pub words: Vec<OsString>,
}

impl Launch {
    /// `None` if it is too long.
    pub fn encode(&self, mode: Mode) -> Option<Vec<u8>> {
        let shell = ["sh", "-c", "exec $(command -v bash || echo sh)"].map(OsString::from);
        let words = if self.words.is_empty() { &shell[..] } else { &self.words };
        let end_of_variables = OsString::new();
        let all = [&self.folder].into_iter().chain(&self.variables).chain([&end_of_variables]).chain(words);
        let bytes = all.flat_map(|word| word.as_bytes().iter().copied().chain([0]));
        Some([mode as u8].into_iter().chain(bytes).collect::<Vec<_>>()).filter(|request| request.len() <= MAX_PAYLOAD)
    }
}

/// Dropping it kills the command's process group.
pub(crate) struct StreamingJob {
    channel: Arc<Channel>,
    id: JobId,
}

impl StreamingJob {
    /// `request` comes from [`Launch::encode`].
    pub fn open(channel: &Arc<Channel>, request: &[u8]) -> Result<Self, WaitError> {
        let id = channel.new_job();
        channel.send(id, OPEN, request).map(|()| Self { channel: Arc::clone(channel), id })
    }

    pub fn take(&self, timeout: Duration) -> Result<Received, WaitError> {
        self.channel.take(self.id, timeout)
    }

    pub fn close_input(&self) {
        self.channel.feed(self.id, &[], Duration::MAX).ok();
    }

    /// Breaks the pipe of that output.
    pub fn close_output(&self, output: StdWriter) {
        self.channel.send(self.id, CLOSE, &[u8::from(output == StdWriter::Stderr)]).ok();
    }

    /// Rows, then columns, each in two bytes from the lowest.
    pub fn resize(&self, size: &[u8; 4]) {
        self.channel.send(self.id, RESIZE, size).ok();
    }

    pub fn kill(&self) {
        self.channel.kill(self.id, Signal::SIGKILL).ok();
    }

    /// Its standard output, up to its end.
    pub fn reader(&self, timeout: Duration) -> Reader<'_> {
        Reader { job: self, timeout, unread: io::Cursor::default(), has_ended: false }
    }
}

impl Write for &StreamingJob {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(piece) = bytes.chunks(MAX_FEED).next() else { return Ok(0) };
        self.channel.feed(self.id, piece, Duration::MAX).map(|()| piece.len()).or(Err(io::ErrorKind::BrokenPipe.into()))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for StreamingJob {
    fn drop(&mut self) {
        self.kill();
        self.channel.forget(self.id);
    }
}

pub(crate) struct Reader<'job> {
    job: &'job StreamingJob,
    timeout: Duration,
    unread: io::Cursor<Vec<u8>>,
    has_ended: bool,
}

impl Read for Reader<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.unread.read(into)?;
            if length > 0 || self.has_ended || into.is_empty() {
                return Ok(length);
            }
            let got = self.job.take(self.timeout).or(Err(io::Error::other("the guest has stopped answering")))?;
            (self.unread, self.has_ended) = (io::Cursor::new(got.stdout), got.code.is_some());
        }
    }
}
