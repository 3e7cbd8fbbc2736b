//! The user's side of a command: joins it to our own standard files, and keeps its time.

use std::io::{self, Write};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::command::Invocation;
use super::input::{Input, RawTerminal};
use super::output::Outputs;
use crate::host::stdio::StdWriter;
use crate::host::{interrupt, pauses};
use crate::judge::{Failure, Verdict};

/// The longest wait for the command or for a reader, between checks of the signals, the guests and the time.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// What is asked of a running command.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Step {
    /// Wait a moment for its output or its end.
    Take,
    /// Fail if another guest or a server has ended.
    Check,
    /// Break the pipe of this output.
    CloseOutput(StdWriter),
    /// Rows, then columns, each in two bytes from the lowest.
    Resize([u8; 4]),
}

/// The answer to a [`Step`].
#[derive(Default)]
pub struct Progress {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub code: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Exited(i32),
    TimedOut,
    /// It did not succeed, for a reason of the host's: its output had nowhere to go.
    OutputLost(String),
}

/// Copies `input` to the command and its output to ours, until it ends or must be killed, which is left to the caller.
/// `deadline` becomes the moment at which its time runs out.
pub fn attend(
    invocation: &Invocation,
    input: &Input,
    mut to_command: impl Write + Send + 'static,
    step: impl FnMut(Step) -> Result<Progress, Failure>,
    deadline: &mut Option<Instant>,
) -> Result<Ending, Failure> {
    let terminal = invocation.has_terminal.then(RawTerminal::enter).flatten();
    let unreadable = Arc::new(OnceLock::new());
    let (mut input, cause) = (input.reader(terminal.is_some()), Arc::clone(&unreadable));
    thread::spawn(move || {
        // A broken pipe is a command that has ended.
        if let Err(error) = io::copy(&mut input, &mut to_command)
            && error.kind() != io::ErrorKind::BrokenPipe
        {
            cause.get_or_init(|| error);
        }
    });
    let ending = follow(terminal.as_ref(), invocation.timeout, step, deadline);
    unreadable.get().map_or(ending, |cause| {
        Err(Failure { verdict: Verdict::RigBroken, reason: format!("cannot read standard input: {cause}") })
    })
}

fn follow(
    terminal: Option<&RawTerminal>,
    timeout: Option<Duration>,
    mut step: impl FnMut(Step) -> Result<Progress, Failure>,
    deadline: &mut Option<Instant>,
) -> Result<Ending, Failure> {
    let mut outputs = Outputs::new();
    let (start, paused, mut size, mut code) = (Instant::now(), pauses::total(), None, None);
    loop {
        if let Some(new) = terminal.map(RawTerminal::size).filter(|&new| size.replace(new) != Some(new)) {
            step(Step::Resize(new))?;
        }
        if outputs.is_empty() {
            let got = step(Step::Take)?;
            outputs.add(got.stdout, got.stderr);
            code = got.code;
        }
        // If that step fails, so does the next.
        if let Err(loss) = outputs.deliver(POLL_INTERVAL, |unread| _ = step(Step::CloseOutput(unread))) {
            return Ok(Ending::OutputLost(loss.to_string()));
        }
        // Time in which we were stopped was not the command's.
        *deadline = timeout.and_then(|timeout| start.checked_add(timeout.saturating_add(pauses::total() - paused)));
        match code.filter(|_| outputs.is_empty()) {
            Some(0) => return Ok(Ending::Exited(0)),
            Some(code) => return Ok(outputs.closed_reader().map_or(Ending::Exited(code), Ending::OutputLost)),
            None => {}
        }
        interrupt::check().map_err(|error| Failure::of(&error, Verdict::RigBroken))?;
        let is_late = deadline.is_some_and(|deadline| Instant::now() > deadline);
        step(Step::Check)?;
        if is_late {
            StdWriter::stop_waiting();
            let cause = outputs.closed_reader().or_else(|| outputs.stall(start.elapsed()));
            return Ok(cause.map_or(Ending::TimedOut, Ending::OutputLost));
        }
    }
}
