//! The user's command, on the user's own standard files.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::Cluster;
use crate::channel::Silence;
use crate::error::{IoContext, Result};
use crate::node::{Node, PATIENCE};
use crate::process::side_by_side;
use crate::stream::Mode;
use crate::terminal::RawTerminal;

/// How much of a command's output is kept with the logs.
const MAX_LOGGED_OUTPUT: usize = 64 << 20;

impl Cluster<'_> {
    /// Whether this word names an executable file on node1, as [`Self::attend`] would look for it.
    pub fn can_start(&self, program: &OsString) -> Result<bool> {
        let script = r#"if [ -x "$(command -v -- "$1")" ]; then echo yes; fi"#;
        let words = ["sh".into(), "-c".into(), script.into(), "sh".into(), program.clone()];
        let look = self.open(&self.nodes[0], &words, Mode::Pipes)?;
        let answer = io::read_to_string(look.reader(PATIENCE));
        Ok(!answer.map_err(|_| self.nodes[0].cause_of_death())?.is_empty())
    }

    /// Runs a command, or with no `words` a shell, on our own standard files. Returns its exit code, or `None` if it
    /// has not ended by the `deadline`. Only a shell reads from a terminal, so that a run can go into the background.
    pub fn attend(&self, node: &Node, words: &[OsString], deadline: Option<Duration>) -> Result<Option<i32>> {
        let terminal = words.is_empty().then(RawTerminal::enter).flatten();
        let command =
            Arc::new(self.open(node, words, if terminal.is_some() { Mode::Terminal } else { Mode::Pipes })?);
        let (input, reads) = (Arc::clone(&command), terminal.is_some() || !io::stdin().is_terminal());
        thread::spawn(move || {
            if reads {
                io::copy(&mut io::stdin(), &mut &*input).ok();
            }
            input.close_input();
        });
        let log_path = self.logs.join("command.log");
        let (mut log, mut room) = (File::create(&log_path).at("create", &log_path)?, MAX_LOGGED_OUTPUT);
        let (start, mut size) = (Instant::now(), None);
        loop {
            if let Some(new) = terminal.as_ref().map(RawTerminal::size).filter(|&new| size.replace(new) != Some(new)) {
                command.resize(&new);
            }
            match command.take(Duration::from_millis(200)) {
                Ok(got) => {
                    // A reader that has left, such as `head`, does not change the verdict.
                    io::stdout().write_all(&got.stdout).and_then(|()| io::stdout().flush()).ok();
                    io::stderr().write_all(&got.stderr).ok();
                    for bytes in [got.stdout, got.stderr] {
                        log.write_all(&bytes[..bytes.len().min(room)]).at("write", &log_path)?;
                        room = room.saturating_sub(bytes.len());
                    }
                    if got.code.is_some() {
                        return Ok(got.code);
                    }
                }
                Err(Silence::Closed) => return Err(node.cause_of_death()),
                Err(Silence::TimedOut) => {}
            }
            self.nodes.iter().filter(|other| other.name() != node.name()).try_for_each(Node::check_alive)?;
            self.server.check()?;
            if deadline.is_some_and(|deadline| start.elapsed() > deadline) {
                // The stacks of blocked tasks are what the kernel's log should show of a hang.
                side_by_side(&self.nodes, |_, node| node.run("echo w >/proc/sysrq-trigger", Duration::from_secs(10)))
                    .ok();
                command.kill();
                return Ok(None);
            }
        }
    }
}
