//! Where a recording goes: a file, or a FIFO whose readers come and go.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// How long any one wait lasts, and so how late an item can be.
pub(super) const TICK_MILLIS: u8 = 10;

pub(super) struct Outlet {
    file: File,
    /// Whether it keeps what is written, and so has no reader to wait for.
    pub is_file: bool,
}

impl Outlet {
    /// Empties or creates a file. `None` for a FIFO that nobody reads.
    pub fn open(path: &Path) -> io::Result<Option<Self>> {
        let is_fifo = fs::metadata(path).is_ok_and(|found| found.file_type().is_fifo());
        // It holds guests' data and keys.
        Self::open_with(OpenOptions::new().create(!is_fifo).mode(0o600), path, is_fifo)
    }

    /// Looks for a FIFO's next reader.
    pub fn reopen(path: &Path) -> io::Result<Option<Self>> {
        Self::open_with(&mut OpenOptions::new(), path, true)
    }

    fn open_with(options: &mut OpenOptions, path: &Path, is_fifo: bool) -> io::Result<Option<Self>> {
        let file = match options.write(true).custom_flags((OFlag::O_NONBLOCK | OFlag::O_NOCTTY).bits()).open(path) {
            Err(error) if is_fifo && error.raw_os_error() == Some(Errno::ENXIO as i32) => return Ok(None),
            opened => opened?,
        };
        let is_file = file.metadata()?.is_file();
        // A file system with no locks is no reason to refuse.
        if (is_file || is_fifo) && matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            return Err(io::Error::other("another capture or trace is going there"));
        }
        if is_file {
            file.set_len(0)?;
        }
        // A pipe with no name opens even when its reader has gone.
        let outlet = Self { file, is_file };
        Ok(outlet.poll(PollFlags::empty(), PollTimeout::ZERO).is_ok().then_some(outlet))
    }

    /// Writes what fits. If nothing does, it waits a tick at most, and returns 0.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.file.write(bytes) {
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                self.poll(PollFlags::POLLOUT, TICK_MILLIS.into()).map(|()| 0)
            }
            written => written,
        }
    }

    /// Waits a tick. A reader that leaves ends the wait, so that the next does not start in the middle of our stream.
    pub fn rest(&self) -> io::Result<()> {
        self.poll(PollFlags::empty(), TICK_MILLIS.into())
    }

    /// Takes back the last bytes of a file, so that it ends with a whole item. A FIFO cannot.
    pub fn take_back(&mut self, bytes: usize) -> io::Result<()> {
        let end = self.file.stream_position()?;
        self.file.set_len(end.saturating_sub(bytes as u64))
    }

    fn poll(&self, events: PollFlags, timeout: PollTimeout) -> io::Result<()> {
        let mut fds = [PollFd::new(self.file.as_fd(), events)];
        let has_left = |events: PollFlags| events.intersects(PollFlags::POLLERR | PollFlags::POLLHUP);
        if poll(&mut fds, timeout).is_ok() && fds[0].revents().is_some_and(has_left) {
            return Err(ErrorKind::BrokenPipe.into());
        }
        Ok(())
    }
}
