//! Runs a command that nobody watches: it has no input, and its output is not ours.

use std::time::Instant;

use super::{Ending, Invocation, Lab, OutputLog, Progress, Step};
use crate::error::Result;
use crate::host::{interrupt, pauses};

impl Lab {
    /// As [`Self::run_command`], but the output goes only to the log, to the judge and to `read`.
    pub fn run_unattended(&self, invocation: &Invocation, mut read: impl FnMut(&[u8])) -> Result<Ending> {
        let command = self.start_command(invocation, OutputLog::create(&self.log_dir)?, self.judge.clone())?;
        drop(command.input());
        let (start, paused) = (Instant::now(), pauses::total());
        loop {
            let Progress { stdout, stderr, code } = command.step(self, Step::Take)?;
            [stdout, stderr].iter().for_each(|bytes| read(bytes));
            // Time in which we were stopped was not the command's.
            let deadline = invocation.timeout.map(|timeout| start + timeout + (pauses::total() - paused));
            *self.deadline.lock() = deadline;
            if let Some(code) = code {
                return Ok(Ending::Exited(code));
            }
            interrupt::check()?;
            command.step(self, Step::Check)?;
            if deadline.is_some_and(|deadline| Instant::now() > deadline) {
                return Ok(Ending::TimedOut);
            }
        }
    }
}
