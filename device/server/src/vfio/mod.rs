//! The server's side of vfio-user, for one connection.
//!
//! The `vfio_user` crate gives the interface to the device. Its own loop is not used: that makes three system calls
//! for each posted write, allocates whatever length a client names, and waits for a client for ever.

mod commands;
mod inbox;
mod line;

use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};

use vfio_user::ServerBackend;

use self::commands::MAX_ACCESS_BYTES;
use self::inbox::{Header, MAX_FDS, MAX_MESSAGE_BYTES};
pub(crate) use self::line::Line;
use crate::pace::Rest;

/// How long a client may take over its VERSION, or leave a reply unread. QEMU gives us as long.
const PATIENCE: Duration = Duration::from_secs(5);

/// What a client is served.
pub(crate) trait Device: ServerBackend {
    /// The size of the region with this index, which is 0 for one that the device lacks.
    fn region_size(&self, index: u32) -> u64;

    /// Takes note of a request that was refused before it reached the device.
    fn refused(&mut self, command: u16, why: &str);

    /// Called before any request but a posted store. Closing its descriptors, freeing its memory or writing its reply
    /// may take as long as the client likes.
    fn may_be_held_up(&mut self);

    /// Called once the requests that had arrived, if any, are done.
    fn caught_up(&mut self) -> Rest;

    /// Lets about so much time pass, in which another thread may borrow the line.
    fn pause(&mut self, line: Line, pause: Duration) -> Line;
}

/// Why a client was dropped.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Breach {
    #[error("it announced a message of {0} bytes, and one has from {min} to {MAX_MESSAGE_BYTES}", min = Header::SIZE)]
    BadSize(u32),
    #[error("it sent more than {MAX_FDS} descriptors with one message, or this process may open no more")]
    TooManyFds,
    #[error("it did not begin with a well-formed VERSION of major version 0; is it a vfio-user client?")]
    NoVersion,
    #[error("it had sent no whole VERSION {PATIENCE:?} after it connected")]
    Silent,
    #[error("it left a reply unread for {PATIENCE:?}")]
    Deaf,
    #[error("its last message could not be handled")]
    Unhandled,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Breach {
    fn or_on_timeout(self, breach: Self) -> Self {
        if matches!(&self, Self::Io(error) if error.kind() == io::ErrorKind::WouldBlock) { breach } else { self }
    }
}

/// Serves a client until it leaves.
pub(crate) fn serve(line: &mut Line, device: &mut impl Device) -> Result<(), Breach> {
    panic::catch_unwind(AssertUnwindSafe(|| converse(line, device))).unwrap_or(Err(Breach::Unhandled))
}

fn converse(line: &mut Line, device: &mut impl Device) -> Result<(), Breach> {
    let client = Arc::clone(&line.stream);
    let mut stream = &*client;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    let deadline = Instant::now() + PATIENCE;
    let (mut reply, mut has_agreed, mut rest) = (Vec::new(), false, Rest::UntilWoken);
    while line.fill(rest == Rest::UntilWoken).map_err(|breach| breach.or_on_timeout(Breach::Silent))? {
        while let Some(message) = line.inbox.take()? {
            let header = message.header;
            if !commands::is_posted_store(header, message.fds.len()) {
                device.may_be_held_up();
            }
            reply.clear();
            reply.resize(Header::SIZE, 0);
            let outcome = if has_agreed {
                commands::run(device, message, &mut reply)
            } else {
                commands::agree_on_version(&message, &mut reply).ok_or(Breach::NoVersion)?;
                has_agreed = true;
                Ok(stream.set_read_timeout(None)?)
            };
            if header.wants_reply() {
                header.answer(outcome, &mut reply);
                stream.write_all(&reply).map_err(|error| Breach::Io(error).or_on_timeout(Breach::Deaf))?;
            }
        }
        if !has_agreed {
            let left = Some(deadline.saturating_duration_since(Instant::now())).filter(|left| !left.is_zero());
            stream.set_read_timeout(Some(left.ok_or(Breach::Silent)?))?;
        }
        rest = device.caught_up();
        if let Rest::For(pause) = rest {
            *line = device.pause(line.take(), pause);
        }
    }
    Ok(())
}
