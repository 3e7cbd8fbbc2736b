//! Serves one client: reads its messages, many to a system call, and answers those that ask for it.

use std::io::Write;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::commands::{self, Device};
use super::connection::Connection;
use super::error::{CLIENT_TIMEOUT, ProtocolError};

/// A device that works in rounds: all the requests that have arrived, and then what follows from them.
pub(crate) trait Rounds: Device {
    /// Called before any request but a posted store. Closing its descriptors, freeing its memory or writing its reply
    /// may take as long as the client likes.
    fn may_block(&mut self);

    /// Called once the requests that had arrived are done. It gives the pause before the next look at the socket, or
    /// `None` to sleep until something comes.
    fn end_round(&mut self) -> Option<Duration>;

    /// Lets about so much time pass, in which another thread may borrow the connection.
    fn pause(&mut self, connection: Connection, pause: Duration) -> Connection;
}

/// Serves a client until it leaves.
pub(crate) fn serve(connection: &mut Connection, device: &mut impl Rounds) -> Result<(), ProtocolError> {
    panic::catch_unwind(AssertUnwindSafe(|| exchange(connection, device))).unwrap_or(Err(ProtocolError::Unhandled))
}

fn exchange(connection: &mut Connection, device: &mut impl Rounds) -> Result<(), ProtocolError> {
    let client = Arc::clone(&connection.stream);
    let mut stream = &*client;
    stream.set_read_timeout(Some(CLIENT_TIMEOUT))?;
    stream.set_write_timeout(Some(CLIENT_TIMEOUT))?;
    let deadline = Instant::now() + CLIENT_TIMEOUT;
    let (mut body, mut reply, mut has_agreed, mut pause) = (Vec::new(), Vec::new(), false, None);
    while connection.fill(pause.is_none()).map_err(|error| error.or_on_timeout(ProtocolError::HandshakeTimeout))? {
        while let Some(message) = connection.inbox.take()? {
            let header = message.header;
            if !commands::is_posted_store(header, message.fds.len()) {
                device.may_block();
            }
            body.clear();
            let outcome = if has_agreed {
                commands::run(device, message, &mut body)
            } else {
                commands::agree_on_version(&message, &mut body).ok_or(ProtocolError::NoVersion)?;
                has_agreed = true;
                Ok(stream.set_read_timeout(None)?)
            };
            if header.wants_reply() {
                reply.clear();
                header.append_reply(outcome.map(|()| &body[..]), &mut reply);
                let written = stream.write_all(&reply);
                written.map_err(|error| ProtocolError::Io(error).or_on_timeout(ProtocolError::WriteTimeout))?;
            }
        }
        if !has_agreed {
            let left = Some(deadline.saturating_duration_since(Instant::now())).filter(|left| !left.is_zero());
            stream.set_read_timeout(Some(left.ok_or(ProtocolError::HandshakeTimeout)?))?;
        }
        pause = device.end_round();
        if let Some(pause) = pause {
            *connection = device.pause(connection.take(), pause);
        }
    }
    Ok(())
}
