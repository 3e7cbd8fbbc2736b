//! Our own standard input: remembered so that each round of a run can read it from its start, and raw for a shell.

use std::io::{self, ErrorKind, IsTerminal, Read};
use std::os::fd::AsFd;
use std::sync::Arc;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use parking_lot::Mutex;

/// Our standard input. It is read only as a command takes it, since a pipe may never close.
#[derive(Clone, Default)]
pub struct Input(Arc<Mutex<Kept>>);

#[derive(Default)]
struct Kept {
    bytes: Vec<u8>,
    is_too_long: bool,
    has_ended: bool,
}

impl Input {
    /// The most bytes that are remembered.
    pub const LIMIT: usize = 64 << 20;

    /// Whether a command has read past the limit, so that no other can have the same input.
    pub fn is_too_long(&self) -> bool {
        self.0.lock().is_too_long
    }

    /// All of it, if it has been read to its end.
    pub fn whole(&self) -> Option<Vec<u8>> {
        let kept = self.0.lock();
        (kept.has_ended && !kept.is_too_long).then(|| kept.bytes.clone())
    }

    /// Only a shell reads from a terminal, so that a run can go into the background.
    pub(super) fn reader(&self, is_shell: bool) -> impl Read + use<> {
        self.0.lock().has_ended |= !is_shell && io::stdin().is_terminal();
        Reader { input: self.clone(), position: 0 }
    }
}

struct Reader {
    input: Input,
    position: usize,
}

impl Reader {
    fn read_kept(&mut self, into: &mut [u8]) -> Option<usize> {
        let kept = self.input.0.lock();
        let length = (&kept.bytes[self.position..]).read(into).ok().filter(|&length| length > 0 || kept.has_ended)?;
        self.position += length;
        Some(length)
    }
}

impl Read for Reader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Some(length) = self.read_kept(into) {
                return Ok(length);
            }
            // The reader of an earlier round may hold this lock, and store more bytes before it releases it.
            let mut stdin = io::stdin().lock();
            if let Some(length) = self.read_kept(into) {
                return Ok(length);
            }
            let length = match stdin.read(into) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    poll(&mut [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE).ok();
                    continue;
                }
                read => read?,
            };
            let mut kept = self.input.0.lock();
            kept.has_ended = length == 0;
            kept.is_too_long |= kept.bytes.len() + length > Input::LIMIT;
            if kept.is_too_long {
                return Ok(length);
            }
            kept.bytes.extend(&into[..length]);
        }
    }
}

/// The user's terminal while a guest has it, which passes every key on as it is typed. Dropping it puts it back.
pub(super) struct RawTerminal(Termios);

impl RawTerminal {
    /// `None` if standard input is no terminal.
    pub fn enter() -> Option<Self> {
        let cooked = tcgetattr(io::stdin()).ok()?;
        let mut raw = cooked.clone();
        cfmakeraw(&mut raw);
        tcsetattr(io::stdin(), SetArg::TCSADRAIN, &raw).ok().map(|()| Self(cooked))
    }

    /// The rows, then the columns, each as 16 bits in little-endian order.
    pub fn size(&self) -> [u8; 4] {
        let (rows, columns) = console::Term::stdout().size();
        (u32::from(rows) | u32::from(columns) << 16).to_le_bytes()
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        tcsetattr(io::stdin(), SetArg::TCSADRAIN, &self.0).ok();
    }
}
