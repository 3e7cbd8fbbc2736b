//! A command in a guest, from its start to its end.

use std::time::Duration;

use nix::sys::signal::Signal;

use super::{KILL_DEADLINE, Node, PATIENCE};
use crate::channel::{JobId, Silence};
use crate::error::{Error, Result, tail};
use crate::process::poll;

/// What a command in a guest printed, and how it ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    /// The exit code, or 128 plus the number of the signal that ended it.
    pub code: i32,
    /// Standard output. Of more than 16 MiB, only the end is kept.
    pub stdout: String,
    /// Standard error, likewise.
    pub stderr: String,
}

impl Output {
    /// Whether the exit code is 0.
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
    /// Waits for the end, whatever the exit code. Past `deadline` the command is killed, which is an error.
    pub fn wait(self, deadline: Duration) -> Result<Output> {
        self.finish(deadline)
    }

    /// Waits for an exit code of 0, and returns the standard output.
    pub fn check(self, deadline: Duration) -> Result<String> {
        let Output { code, stdout, stderr } = self.finish(deadline)?;
        if code == 0 {
            return Ok(stdout);
        }
        let (node, command) = (self.node.name().into(), self.command.clone());
        Err(self.node.blame(Error::CommandFailed { node, command, code, output: tail(&(stdout + &stderr)) }))
    }

    /// Kills the command's process group, and returns what it printed.
    pub fn kill(self) -> Result<Output> {
        self.signal(Signal::SIGKILL)?;
        self.finish(PATIENCE)
    }

    /// Sends a signal to the command's process group.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.node.channel.kill(self.id, signal as i32).map_err(|_| self.node.cause_of_death())
    }

    /// Whether the command has yet to end.
    pub fn is_running(&self) -> bool {
        self.node.channel.wait_exit(self.id, Duration::ZERO) == Err(Silence::TimedOut)
    }

    /// Leaves the command running for as long as the guest does, and discards its output.
    pub fn detach(mut self) {
        self.detached = true;
    }

    fn finish(&self, deadline: Duration) -> Result<Output> {
        let node = self.node;
        let in_time = self.ends_within(deadline)?;
        if !in_time {
            self.signal(Signal::SIGKILL)?;
            if !self.ends_within(KILL_DEADLINE)? {
                let what = format!("hangs: `{}` did not end within {deadline:?}, nor when killed", self.command);
                return Err(node.guest_error(what));
            }
        }
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let received = node.channel.received(self.id, Clone::clone);
        let (stdout, stderr) = (text(&received.stdout), text(&received.stderr));
        match received.code {
            Some(code) if in_time => Ok(Output { code, stdout, stderr }),
            _ => Err(node.timeout(&self.command, deadline, &(stdout + &stderr))),
        }
    }

    /// Gives up at once if the guest or the server dies.
    fn ends_within(&self, deadline: Duration) -> Result<bool> {
        let slice = deadline.min(Duration::from_millis(500));
        let look = || match self.node.channel.wait_exit(self.id, slice) {
            Ok(()) => Some(Ok(true)),
            Err(Silence::Closed) => Some(Err(self.node.cause_of_death())),
            Err(Silence::TimedOut) => self.node.check_server().err().map(Err),
        };
        poll(deadline, Duration::ZERO, look).unwrap_or(Ok(false))
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        if !self.detached && self.is_running() {
            self.node.channel.kill(self.id, Signal::SIGKILL as i32).ok();
        }
        self.node.channel.forget(self.id);
    }
}
