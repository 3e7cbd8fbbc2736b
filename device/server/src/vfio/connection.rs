//! Serves a client's socket: reads its messages, many to a system call, and answers those that ask for it.

use std::io::Write;
use std::mem;
use std::os::unix::net::UnixStream;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::commands::{self, Device};
use super::inbox::Inbox;
use super::message::{CLIENT_TIMEOUT, ProtocolError};

/// Only its own thread may wait on it or answer it. Any thread that borrows it may carry out its posted stores.
///
/// It may hold the client's descriptors, so dropping it can block.
pub(crate) struct Connection {
    stream: Arc<UnixStream>,
    inbox: Inbox,
    /// How a borrower's read ended, if that has left something to the connection's own thread.
    left: Option<Result<bool, ProtocolError>>,
}

impl Connection {
    pub fn new(stream: Arc<UnixStream>) -> Self {
        Self { stream, inbox: Inbox::new(), left: None }
    }

    /// Moves out all that it holds.
    fn take(&mut self) -> Self {
        Self { stream: Arc::clone(&self.stream), inbox: mem::take(&mut self.inbox), left: self.left.take() }
    }

    /// Takes in more, unless a borrower has. False if the client has left.
    fn fill(&mut self, may_wait: bool) -> Result<bool, ProtocolError> {
        self.left.take().unwrap_or_else(|| self.inbox.fill(&self.stream, may_wait))
    }

    /// Carries out the stores that have arrived, and never waits. False if something else has come after them.
    pub fn run_posted_stores(&mut self, device: &mut impl Device) -> bool {
        let run = AssertUnwindSafe(|| {
            let is_there = self.fill(false)?;
            while let Some(message) = self.inbox.take_if(commands::is_posted_store)? {
                // The device logs a refusal, and the client has asked not to hear of it.
                let _ = commands::run(device, message, &mut Vec::new());
            }
            Ok(is_there)
        });
        // A panic must cost the connection of the client that caused it, and not the borrower's.
        let outcome = panic::catch_unwind(run).unwrap_or(Err(ProtocolError::Unhandled));
        let is_done = matches!(outcome, Ok(true)) && self.inbox.is_empty();
        self.left = (!is_done).then_some(outcome);
        is_done
    }
}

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
        while let Some(message) = connection.inbox.take_if(|_, _| true)? {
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

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::{self, Write};

    use vfio_user::{DmaMapFlags, DmaUnmapFlags, ServerBackend};

    use super::*;

    /// It panics at a write.
    struct Panicking;

    impl ServerBackend for Panicking {
        fn region_write(&mut self, _: u32, _: u64, _: &[u8]) -> io::Result<()> {
            panic!("on purpose")
        }
        fn region_read(&mut self, _: u32, _: u64, _: &mut [u8]) -> io::Result<()> {
            Ok(())
        }
        fn dma_map(&mut self, _: DmaMapFlags, _: u64, _: u64, _: u64, _: Option<File>) -> io::Result<()> {
            Ok(())
        }
        fn dma_unmap(&mut self, _: DmaUnmapFlags, _: u64, _: u64) -> io::Result<()> {
            Ok(())
        }
        fn reset(&mut self) -> io::Result<()> {
            Ok(())
        }
        fn set_irqs(&mut self, _: u32, _: u32, _: u32, _: u32, _: Vec<File>) -> io::Result<()> {
            Ok(())
        }
    }

    impl Device for Panicking {
        fn refused(&mut self, _: u16, _: &str) {}
    }

    #[test]
    fn a_panic_in_a_borrowers_hands_is_left_to_the_owner() {
        let (mut client, ours) = UnixStream::pair().unwrap();
        let mut connection = Connection::new(Arc::new(ours));
        assert!(connection.run_posted_stores(&mut Panicking));
        // A posted REGION_WRITE of 4 bytes
        let words: [u32; 9] = [10 << 16, 36, 1 << 4, 0, 0, 0, 0, 4, 7];
        client.write_all(words.map(u32::to_le_bytes).as_flattened()).unwrap();
        assert!(!connection.run_posted_stores(&mut Panicking));
        assert!(matches!(connection.fill(false), Err(ProtocolError::Unhandled)));
    }
}
