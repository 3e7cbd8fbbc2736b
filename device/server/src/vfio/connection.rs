//! A client's socket, and what has been read from it.

use std::mem;
use std::os::unix::net::UnixStream;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use super::commands::{self, Device};
use super::error::ProtocolError;
use super::inbox::Inbox;

/// Only its own thread may wait on it or answer it. Any thread that borrows it may carry out its posted stores.
///
/// It may hold the client's descriptors, so dropping it can block.
pub(crate) struct Connection {
    pub(super) stream: Arc<UnixStream>,
    pub(super) inbox: Inbox,
    /// How a borrower's read ended, if that has left something to the connection's own thread.
    left: Option<Result<bool, ProtocolError>>,
}

impl Connection {
    pub fn new(stream: Arc<UnixStream>) -> Self {
        Self { stream, inbox: Inbox::new(), left: None }
    }

    /// Moves out all that it holds.
    pub(super) fn take(&mut self) -> Self {
        Self { stream: Arc::clone(&self.stream), inbox: mem::take(&mut self.inbox), left: self.left.take() }
    }

    /// Takes in more, unless a borrower has. False if the client has left.
    pub(super) fn fill(&mut self, may_wait: bool) -> Result<bool, ProtocolError> {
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
        fn region_size(&self, _: u32) -> u64 {
            8
        }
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
