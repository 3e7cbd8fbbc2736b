//! A command in a guest, from its start to its end.

use std::time::Duration;

use nix::sys::signal::Signal;

use super::{COMMAND_TIMEOUT, KILL_TIMEOUT, Node};
use crate::error::{Error, Result};
use crate::guest::channel::{JobId, WaitError};
use crate::host::excerpt::tail;
use crate::host::process::poll;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    /// The exit code, or 128 plus the number of the signal that ended it.
    pub code: i32,
    /// Of more than 16 MiB, here and in `stderr`, only the end is kept.
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn success(&self) -> bool {
        self.code == 0
    }
}

/// A command that runs in a guest. Dropping it kills the command's process group, if the command still runs.
#[must_use = "dropping a job kills it"]
pub struct Job<'node> {
    pub(super) node: &'node Node,
    pub(super) id: JobId,
    pub(super) command: String,
    pub(super) detached: bool,
}

impl Job<'_> {
    /// Gives it a name for errors, in the place of a script's whole text.
    pub(crate) fn named(mut self, name: &str) -> Self {
        self.command = name.into();
        self
    }

    /// Waits for the end, whatever the exit code. Past `timeout` the command is killed, which is an error.
    pub fn wait(self, timeout: Duration) -> Result<Output> {
        let node = self.node;
        let in_time = self.ends_within(timeout)?;
        if !in_time {
            self.signal(Signal::SIGKILL)?;
            if !self.ends_within(KILL_TIMEOUT)? {
                let what = format!("hangs: `{}` did not end within {timeout:?}, nor when killed", self.command);
                return Err(node.guest_error(what));
            }
        }
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let received = node.channel.received(self.id, Clone::clone);
        let (stdout, stderr) = (text(&received.stdout), text(&received.stderr));
        match received.code {
            Some(code) if in_time => Ok(Output { code, stdout, stderr }),
            _ => Err(node.timeout_error(&self.command, timeout, &(stdout + &stderr))),
        }
    }

    /// Waits for an exit code of 0, and returns the standard output.
    pub fn check(self, timeout: Duration) -> Result<String> {
        let (node, command) = (self.node, self.command.clone());
        let Output { code, stdout, stderr } = self.wait(timeout)?;
        if code == 0 {
            return Ok(stdout);
        }
        let output = tail(&(stdout + &stderr));
        Err(node.root_cause(Error::CommandFailed { node: node.name().into(), command, code, output }))
    }

    /// Kills the command's process group, and returns what it printed.
    pub fn kill(self) -> Result<Output> {
        self.signal(Signal::SIGKILL)?;
        self.wait(COMMAND_TIMEOUT)
    }

    /// Sends a signal to the command's process group.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.node.channel.kill(self.id, signal).map_err(|_| self.node.exit_error())
    }

    pub fn is_running(&self) -> bool {
        self.node.channel.wait_exit(self.id, Duration::ZERO) == Err(WaitError::TimedOut)
    }

    /// Leaves the command running for as long as the guest does, and discards its output.
    pub fn detach(mut self) {
        self.detached = true;
    }

    /// Gives up at once if the guest or the server dies.
    fn ends_within(&self, timeout: Duration) -> Result<bool> {
        let slice = timeout.min(Duration::from_millis(500));
        let look = || match self.node.channel.wait_exit(self.id, slice) {
            Ok(()) => Some(Ok(true)),
            Err(WaitError::Closed) => Some(Err(self.node.exit_error())),
            Err(WaitError::TimedOut) => self.node.check_servers().err().map(Err),
        };
        poll(timeout, Duration::ZERO, look).unwrap_or(Ok(false))
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        if !self.detached && self.is_running() {
            self.node.channel.kill(self.id, Signal::SIGKILL).ok();
        }
        self.node.channel.forget(self.id);
    }
}
