//! Our own standard output and error. They deliver every byte, or remember why they could not.
//!
//! Those of `std` fail when a non-blocking pipe is full, and leave each caller to handle an error.

use std::fmt;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use nix::errno::Errno;
use nix::libc::PIPE_BUF;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// How long a write waits for its reader after [`StdWriter::stop_waiting`].
const LAST_WAIT: Duration = Duration::from_secs(1);

static LOSS: OnceLock<String> = OnceLock::new();
static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// As `eprintln!`, by way of [`StdWriter::Stderr`].
#[macro_export]
macro_rules! tell {
    ($($text:tt)*) => {
        _ = std::io::Write::write_all(&mut $crate::StdWriter::Stderr, (format!($($text)*) + "\n").as_bytes())
    };
}

/// Standard output or standard error. Writes are not buffered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, serde::Serialize, serde::Deserialize)]
pub enum StdWriter {
    #[strum(to_string = "standard output")]
    Stdout,
    #[strum(to_string = "standard error")]
    Stderr,
}

impl StdWriter {
    /// Why some output was lost, if any was. A reader that has left, such as `head`, did not want the rest.
    pub fn loss() -> Option<&'static str> {
        LOSS.get().map(String::as_str)
    }

    /// From now on, a reader that has stalled cannot keep this process from ending.
    pub fn stop_waiting() {
        IS_EXITING.store(true, Ordering::Relaxed);
    }

    /// Writes what fits within `timeout`, which may be nothing.
    pub(crate) fn write_within(self, bytes: &[u8], timeout: Duration) -> io::Result<usize> {
        // A pipe that has room takes this much without blocking.
        if self.await_writable(timeout) { self.write_once(&bytes[..bytes.len().min(PIPE_BUF)]) } else { Ok(0) }
    }

    fn write_once(self, bytes: &[u8]) -> io::Result<usize> {
        match nix::unistd::write(self.descriptor(), bytes) {
            Ok(length) => Ok(length),
            Err(Errno::EAGAIN | Errno::EINTR) => Ok(0),
            Err(Errno::EPIPE) => Err(ErrorKind::BrokenPipe.into()),
            Err(errno) => Err(self.record_loss(errno.desc())),
        }
    }

    fn await_writable(self, timeout: Duration) -> bool {
        let timeout = PollTimeout::try_from(timeout).unwrap_or(PollTimeout::NONE);
        poll(&mut [PollFd::new(self.descriptor(), PollFlags::POLLOUT)], timeout).is_ok_and(|ready| ready > 0)
    }

    fn record_loss(self, cause: &str) -> io::Error {
        let message = format!("cannot write to {self}: {cause}");
        LOSS.get_or_init(|| message.clone());
        io::Error::other(message)
    }

    fn descriptor(self) -> BorrowedFd<'static> {
        static FILES: LazyLock<(io::Stdout, io::Stderr)> = LazyLock::new(|| (io::stdout(), io::stderr()));
        match self {
            Self::Stdout => FILES.0.as_fd(),
            Self::Stderr => FILES.1.as_fd(),
        }
    }
}

impl Write for StdWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        while !IS_EXITING.load(Ordering::Relaxed) {
            match self.write_once(bytes)? {
                0 if !bytes.is_empty() => _ = self.await_writable(LAST_WAIT),
                length => return Ok(length),
            }
        }
        match self.write_within(bytes, LAST_WAIT)? {
            0 if !bytes.is_empty() => Err(self.record_loss("its reader has stalled")),
            length => Ok(length),
        }
    }

    /// In one piece, so that the lines of two threads do not mix.
    fn write_fmt(&mut self, text: fmt::Arguments<'_>) -> io::Result<()> {
        self.write_all(text.to_string().as_bytes())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
