//! Runs the user's command in a guest, joined to our own standard input, output and error.

use std::ffi::OsString;
use std::io;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::Lab;
use super::input::{Input, RawTerminal};
use super::output::Outputs;
use crate::error::Result;
use crate::guest::channel::WaitError;
use crate::guest::streaming::Mode;
use crate::guest::{COMMAND_TIMEOUT, Node};
use crate::host::stdio::StdWriter;
use crate::host::{interrupt, pauses};
use crate::judge::{Failure, Verdict};
use crate::server::Server;

/// The longest wait for the command or for a reader, between checks of the signals, the guests and the time.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Takes a program's name, and answers if it can be run. A script needs its interpreter, which `env` may look for.
const CAN_START: &str = r#"
    file=$(command -v -- "$1") && [ -f "$file" ] && [ -x "$file" ] || exit
    set -f -- $(sed -n '1s/^#!//p; q' "$file")
    case $1:$2 in :) ;; */env:[!-]*) command -v "$2" >/dev/null ;; *) [ -x "$1" ] ;; esac && echo yes"#;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(i32),
    TimedOut,
    /// It did not succeed, for a reason of the host's: its output had nowhere to go.
    OutputLost(String),
}

impl Lab {
    /// Whether this word names a program that can be started on node1, as [`Self::run_command`] would look for it.
    pub fn can_start(&self, program: &OsString) -> Result<bool> {
        let words = ["sh".into(), "-c".into(), CAN_START.into(), "sh".into(), program.clone()];
        let job = self.nodes[0].open(&self.launch(&words), Mode::Pipes)?;
        let answer = io::read_to_string(job.reader(COMMAND_TIMEOUT));
        Ok(!answer.map_err(|_| self.nodes[0].exit_error())?.is_empty())
    }

    /// Runs a command, or with no `words` a shell, on our own standard files.
    pub fn run_command(
        &self,
        node: &Node,
        words: &[OsString],
        input: &Input,
        timeout: Option<Duration>,
    ) -> Result<Ending> {
        let terminal = words.is_empty().then(RawTerminal::enter).flatten();
        let mut outputs = Outputs::new(self.log_dir.join("command.log"), self.judge.clone())?;
        let command =
            Arc::new(node.open(&self.launch(words), if terminal.is_some() { Mode::Terminal } else { Mode::Pipes })?);
        let (fed, mut input) = (Arc::clone(&command), input.reader(terminal.is_some()));
        let judge = self.judge.clone();
        thread::spawn(move || {
            // A broken pipe is a command that has ended.
            if let Err(cause) = io::copy(&mut input, &mut &*fed)
                && cause.kind() != io::ErrorKind::BrokenPipe
            {
                let reason = format!("cannot read standard input: {cause}");
                judge.add_failure(Failure { verdict: Verdict::RigBroken, reason });
            }
            fed.close_input();
        });
        let (start, paused, mut size, mut code) = (Instant::now(), pauses::total(), None, None);
        loop {
            if let Some(new) = terminal.as_ref().map(RawTerminal::size).filter(|&new| size.replace(new) != Some(new)) {
                command.resize(&new);
            }
            if outputs.is_empty() {
                match command.take(POLL_INTERVAL) {
                    Ok(got) => code = outputs.add(got.stdout, got.stderr).map(|()| got.code)?,
                    Err(WaitError::Closed) => return Err(node.exit_error()),
                    Err(WaitError::TimedOut) => {}
                }
            }
            if let Err(loss) = outputs.deliver(POLL_INTERVAL, |unread| command.close_output(unread)) {
                command.kill();
                return Ok(Ending::OutputLost(loss.to_string()));
            }
            // Time in which we were stopped was not the command's.
            let deadline =
                timeout.and_then(|timeout| start.checked_add(timeout.saturating_add(pauses::total() - paused)));
            *self.deadline.lock() = deadline;
            match code.filter(|_| outputs.is_empty()) {
                Some(0) => return Ok(Ending::Exited(0)),
                Some(code) => return Ok(outputs.closed_reader().map_or(Ending::Exited(code), Ending::OutputLost)),
                None => {}
            }
            interrupt::check()?;
            self.nodes.iter().filter(|other| other.name() != node.name()).try_for_each(Node::check_alive)?;
            self.servers.iter().try_for_each(Server::check)?;
            if deadline.is_some_and(|deadline| Instant::now() > deadline) {
                command.kill();
                StdWriter::stop_waiting();
                let cause = outputs.closed_reader().or_else(|| outputs.stall(start.elapsed()));
                return Ok(cause.map_or(Ending::TimedOut, Ending::OutputLost));
            }
        }
    }
}
