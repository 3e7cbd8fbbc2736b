//! A client's socket, and what has been read from it.

use std::os::unix::net::UnixStream;
use std::sync::Arc;

use super::inbox::Inbox;
use super::{Breach, Device, commands};

/// Only its own thread may wait on it or answer it. Any thread that borrows it may carry out its posted stores.
pub(crate) struct Line {
    stream: Arc<UnixStream>,
    pub(super) inbox: Inbox,
    /// How a borrower's read ended, if that has left something to the line's own thread.
    left: Option<Result<bool, Breach>>,
}

impl Line {
    pub(super) fn new(stream: Arc<UnixStream>) -> Self {
        Self { stream, inbox: Inbox::new(), left: None }
    }

    /// Takes in more, unless a borrower has. False if the client has left.
    pub(super) fn fill(&mut self, may_wait: bool) -> Result<bool, Breach> {
        self.left.take().unwrap_or_else(|| self.inbox.fill(&self.stream, may_wait))
    }

    /// Carries out the stores that have arrived, and never waits. False if something else has come after them.
    pub fn run_posted_stores(&mut self, device: &mut impl Device) -> bool {
        let read = self.fill(false);
        if matches!(read, Ok(true)) {
            while let Ok(Some(message)) = self.inbox.take_if(commands::is_posted_store) {
                // The device logs a refusal, and the client has asked not to hear of it.
                let _ = commands::run(device, message, &mut Vec::new());
            }
            if self.inbox.is_empty() {
                return true;
            }
        }
        self.left = Some(read);
        false
    }
}
