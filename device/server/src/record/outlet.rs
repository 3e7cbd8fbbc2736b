//! Where a recording goes: a file, or a FIFO whose readers come and go.

use std::fs::{self, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::limits::PRIVATE;

/// How long any one wait lasts, and so how late an item can be.
pub(super) const TICK_MILLIS: u8 = 10;

pub(super) const OCCUPIED: &str = "another capture or trace is going there";

pub(super) struct Outlet {
    file: File,
    /// What holds the lock, where `file` is shared with other processes.
    _locked: Option<File>,
    /// Whether it keeps what is written, and so has no reader to wait for.
    pub is_file: bool,
}

/// An outlet whose file still holds what it held. Dropping it removes a file that was made for it.
pub(super) struct Reserved {
    /// `None` for a FIFO that nobody reads.
    pub outlet: Option<Outlet>,
    replaces: bool,
    created: Option<PathBuf>,
}

impl Reserved {
    /// Finds out all that can keep a recording from going to `path`.
    pub fn open(path: &Path) -> io::Result<Self> {
        let is_fifo = fs::metadata(path).is_ok_and(|found| found.file_type().is_fifo());
        // Whoever opened a descriptor for us has chosen its mode, and whether to empty it.
        let is_inherited =
            ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"].iter().any(|name| path.starts_with(name));
        let is_new = OpenOptions::new().write(true).create_new(true).mode(PRIVATE).open(path).is_ok();
        let mut this = Self { outlet: None, replaces: false, created: is_new.then(|| path.to_owned()) };
        let mut options = OpenOptions::new();
        this.outlet = Outlet::open_with(options.create(!is_fifo).append(is_inherited).mode(PRIVATE), path, is_fifo)?;
        let Some(Outlet { file, _locked, is_file: true }) = &mut this.outlet else { return Ok(this) };
        if path == Path::new("/dev/stdout") {
            // With one offset, what the shell writes next comes after the recording.
            *_locked = Some(std::mem::replace(file, io::stdout().as_fd().try_clone_to_owned()?.into()));
        } else if !is_inherited && !is_new {
            this.replaces = true;
            if file.metadata()?.permissions().mode() & 0o7777 != PRIVATE {
                let refusal = |cause| io::Error::other(format!("cannot make it private: {cause}. Remove it first"));
                file.set_permissions(Permissions::from_mode(PRIVATE)).map_err(refusal)?;
            }
        }
        Ok(this)
    }

    /// Empties the file.
    pub fn take_over(mut self) -> io::Result<Option<Outlet>> {
        self.created = None;
        self.outlet.iter().filter(|_| self.replaces).try_for_each(|outlet| outlet.file.set_len(0))?;
        Ok(self.outlet.take())
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        self.created.iter().for_each(|path| _ = fs::remove_file(path));
    }
}

impl Outlet {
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
            return Err(io::Error::other(OCCUPIED));
        }
        // A pipe with no name opens even when its reader has gone.
        let outlet = Self { file, _locked: None, is_file };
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
    pub fn pause(&self) -> io::Result<()> {
        self.poll(PollFlags::empty(), TICK_MILLIS.into())
    }

    /// Takes back the last bytes of a file, so that it ends with a whole item. A FIFO cannot.
    pub fn take_back(&mut self, bytes: usize) -> io::Result<()> {
        let end = self.file.stream_position()?;
        // What others have appended, before or since, is not ours to cut.
        if bytes > 0 && end == self.file.metadata()?.len() {
            let whole = self.file.seek(SeekFrom::Start(end.saturating_sub(bytes as u64)))?;
            self.file.set_len(whole)?;
        }
        Ok(())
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
