//! The user's command, on the user's own standard files.

use std::ffi::OsString;
use std::io;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::output::Outputs;
use super::{Cluster, Input};
use crate::channel::Silence;
use crate::error::Result;
use crate::node::{Node, PATIENCE};
use crate::standard::Standard;
use crate::stream::Mode;
use crate::terminal::RawTerminal;
use crate::verdict::{Failure, Verdict};
use crate::{interrupt, pauses};

/// How long a wait for the command or for a reader keeps us from looking at all else.
const SLICE: Duration = Duration::from_millis(200);

/// Takes a program's name, and answers if it can be run. A script needs its interpreter, which `env` may look for.
const CAN_START: &str = r#"
    file=$(command -v -- "$1") && [ -f "$file" ] && [ -x "$file" ] || exit
    set -f -- $(sed -n '1s/^#!//p; q' "$file")
    case $1:$2 in :) ;; */env:[!-]*) command -v "$2" >/dev/null ;; *) [ -x "$1" ] ;; esac && echo yes"#;

/// How a command ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// By itself, with this exit code.
    Exited(i32),
    /// Its time ran out.
    TimedOut,
    /// It did not succeed, for a reason of the host's: its output had nowhere to go.
    Unheard(String),
}

impl Cluster<'_> {
    /// Whether this word names a program that can be started on node1, as [`Self::attend`] would look for it.
    pub fn can_start(&self, program: &OsString) -> Result<bool> {
        let words = ["sh".into(), "-c".into(), CAN_START.into(), "sh".into(), program.clone()];
        let look = self.open(&self.nodes[0], &words, Mode::Pipes)?;
        let answer = io::read_to_string(look.reader(PATIENCE));
        Ok(!answer.map_err(|_| self.nodes[0].cause_of_death())?.is_empty())
    }

    /// Runs a command, or with no `words` a shell, on our own standard files.
    pub fn attend(&self, node: &Node, words: &[OsString], input: &Input, timeout: Option<Duration>) -> Result<Ending> {
        let terminal = words.is_empty().then(RawTerminal::enter).flatten();
        let mut outputs = Outputs::new(self.logs.join("command.log"), self.judge.clone())?;
        let command =
            Arc::new(self.open(node, words, if terminal.is_some() { Mode::Terminal } else { Mode::Pipes })?);
        let (fed, mut input) = (Arc::clone(&command), input.reader(terminal.is_some()));
        let judge = self.judge.clone();
        thread::spawn(move || {
            // A broken pipe is a command that has ended.
            if let Some(cause) =
                io::copy(&mut input, &mut &*fed).err().filter(|it| it.kind() != io::ErrorKind::BrokenPipe)
            {
                judge.blame(Failure {
                    verdict: Verdict::RigBroken,
                    reason: format!("cannot read standard input: {cause}"),
                });
            }
            fed.close_input();
        });
        let (start, paused, mut size, mut code) = (Instant::now(), pauses::total(), None, None);
        loop {
            if let Some(new) = terminal.as_ref().map(RawTerminal::size).filter(|&new| size.replace(new) != Some(new)) {
                command.resize(&new);
            }
            if outputs.is_empty() {
                match command.take(SLICE) {
                    Ok(got) => code = outputs.add(got.stdout, got.stderr).map(|()| got.code)?,
                    Err(Silence::Closed) => return Err(node.cause_of_death()),
                    Err(Silence::TimedOut) => {}
                }
            }
            if let Err(loss) = outputs.deliver(SLICE, |unread| command.close_output(unread)) {
                command.kill();
                return Ok(Ending::Unheard(loss.to_string()));
            }
            // Time in which we were stopped was not the command's.
            let limit = timeout.and_then(|timeout| start.checked_add(timeout.saturating_add(pauses::total() - paused)));
            *self.time_limit.lock() = limit;
            match code.filter(|_| outputs.is_empty()) {
                Some(0) => return Ok(Ending::Exited(0)),
                Some(code) => return Ok(outputs.departure().map_or(Ending::Exited(code), Ending::Unheard)),
                None => {}
            }
            interrupt::check()?;
            self.nodes.iter().filter(|other| other.name() != node.name()).try_for_each(Node::check_alive)?;
            self.server.check()?;
            if limit.is_some_and(|limit| Instant::now() > limit) {
                command.kill();
                Standard::stop_waiting();
                let excuse = outputs.departure().or_else(|| outputs.stall(start.elapsed()));
                return Ok(excuse.map_or(Ending::TimedOut, Ending::Unheard));
            }
        }
    }
}
