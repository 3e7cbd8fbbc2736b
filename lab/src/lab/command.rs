//! The guest's side of the user's command: its start, each step of it, and what its end means.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::attend::{Ending, POLL_INTERVAL, Progress, Step, attend};
use super::input::Input;
use super::output::OutputLog;
use super::{Lab, MAX_FINAL_CHECK, MIN_FINAL_CHECK};
use crate::error::{Error, Result};
use crate::guest::channel::WaitError;
use crate::guest::streaming::{Launch, Mode, StreamingJob};
use crate::guest::{COMMAND_TIMEOUT, Node};
use crate::host::process::in_parallel;
use crate::judge::{Failure, Judge, Verdict};

/// Takes a program's name, and answers if it can be run. A script needs its interpreter, which `env` may look for.
const CAN_START: &str = r#"
    file=$(command -v -- "$1") && [ -f "$file" ] && [ -x "$file" ] || exit
    set -f -- $(sed -n '1s/^#!//p; q' "$file")
    case $1:$2 in :) ;; */env:[!-]*) command -v "$2" >/dev/null ;; *) [ -x "$1" ] ;; esac && echo yes"#;

/// A command that the user has asked for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invocation {
    /// The index of its node.
    pub node: usize,
    /// With none, it is a shell.
    pub words: Vec<OsString>,
    /// `NAME=VALUE`, on top of the plan's.
    pub variables: Vec<OsString>,
    /// The host's folder to run in, if that lies in the shared one.
    pub folder: Option<OsString>,
    pub timeout: Option<Duration>,
    pub has_terminal: bool,
}

impl Invocation {
    /// A shell gets a terminal if our standard input is one.
    pub fn new(node: usize, words: Vec<OsString>, timeout: Option<Duration>) -> Self {
        let has_terminal = words.is_empty() && io::stdin().is_terminal();
        Self { node, words, variables: Vec::new(), folder: None, timeout, has_terminal }
    }
}

/// An [`Invocation`] that has started. Dropping it kills the command, if that still runs.
pub struct RunningCommand {
    job: Arc<StreamingJob>,
    node: usize,
    log: OutputLog,
    /// It searches the output.
    judge: Judge,
}

impl RunningCommand {
    /// The command's standard input, which ends when this is dropped.
    pub fn input(&self) -> impl Write + Send + use<> {
        CommandInput(Arc::clone(&self.job))
    }

    /// `lab` is the one that started it.
    pub fn step(&self, lab: &Lab, step: Step) -> Result<Progress> {
        match step {
            Step::Take => match self.job.take(POLL_INTERVAL) {
                Ok(got) => {
                    let progress = Progress { stdout: got.stdout, stderr: got.stderr, code: got.code };
                    return self.log.add(&progress, &self.judge).map(|()| progress);
                }
                Err(WaitError::Closed) => return Err(lab.node(self.node)?.exit_error()),
                Err(WaitError::TimedOut) => {}
            },
            Step::Check => {
                // The end of its own node shows once its last output has been taken.
                let mut others = lab.nodes.iter().enumerate().filter(|(index, _)| *index != self.node);
                others.try_for_each(|(_, node)| node.check_alive())?;
                lab.servers.iter().try_for_each(|server| server.check())?;
            }
            Step::CloseOutput(output) => self.job.close_output(output),
            Step::Resize(size) => self.job.resize(&size),
        }
        Ok(Progress::default())
    }
}

impl Drop for RunningCommand {
    /// Its input may be open for much longer.
    fn drop(&mut self) {
        self.job.kill();
    }
}

struct CommandInput(Arc<StreamingJob>);

impl Write for CommandInput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for CommandInput {
    fn drop(&mut self) {
        self.0.close_input();
    }
}

impl Lab {
    /// Runs a command on our own standard files.
    pub fn run_command(&self, invocation: &Invocation, input: &Input) -> Result<Ending, Failure> {
        let failure = |error| Failure::of(&error, Verdict::Bad);
        let log = OutputLog::create(&self.log_dir).map_err(failure)?;
        let command = self.start_command(invocation, log, self.judge.clone()).map_err(failure)?;
        let mut deadline = None;
        let step = |step| command.step(self, step).map_err(failure);
        let ending = attend(invocation, input, command.input(), step, &mut deadline);
        *self.deadline.lock() = deadline;
        ending
    }

    /// Starts a command for [`attend`], which may be in another process.
    pub fn start_command(&self, invocation: &Invocation, log: OutputLog, judge: Judge) -> Result<RunningCommand> {
        let mode = if invocation.has_terminal { Mode::Terminal } else { Mode::Pipes };
        let job = self.node(invocation.node)?.open(&self.launch_of(invocation, &invocation.words), mode)?;
        Ok(RunningCommand { job: job.into(), node: invocation.node, log, judge })
    }

    /// What counts against the run, in the way that a command has ended.
    pub fn failure_of(&self, invocation: &Invocation, ending: Result<Ending, Failure>) -> Option<Failure> {
        let name = invocation.words.first().map_or("the shell".into(), |program| format!("`{}`", program.display()));
        let (verdict, reason) = match ending {
            Err(failure) => return Some(failure),
            Ok(Ending::Exited(0)) => return None,
            // A person's last command says nothing of the kernel.
            Ok(Ending::Exited(_)) if invocation.has_terminal => return None,
            Ok(Ending::Exited(code)) => match (code, invocation.words.first()) {
                (126 | 127, Some(program)) => match self.can_start(invocation, program) {
                    Ok(true) => (Verdict::Bad, format!("{name} exited with {code}")),
                    // A typing mistake would otherwise make every commit of a bisect bad.
                    Ok(false) => {
                        let (node, or) =
                            (invocation.node + 1, "or it is not executable, or its interpreter is missing");
                        (Verdict::RigBroken, format!("node{node} has no program {name}, {or}"))
                    }
                    Err(error) => return Some(Failure::of(&error, Verdict::Bad)),
                },
                _ => (Verdict::Bad, format!("{name} exited with {code}")),
            },
            Ok(Ending::OutputLost(cause)) => (Verdict::RigBroken, format!("{name} was cut short: {cause}")),
            Ok(Ending::TimedOut) => {
                let limit = invocation.timeout.unwrap_or_default();
                (Verdict::Bad, format!("{name} did not end within {limit:?}; --timeout gives it longer"))
            }
        };
        Some(Failure { verdict, reason })
    }

    /// As the final check, for a lab that stays up. `left` is what is left of the command's time.
    pub fn check_after_command(&self, left: Duration) -> Vec<Failure> {
        let timeout = self.plan.scale(left.clamp(MIN_FINAL_CHECK, MAX_FINAL_CHECK));
        let check = |_, node: &Node| Ok::<_, Error>(node.sync_log(left.is_zero(), timeout).err());
        let mut errors = in_parallel(&self.nodes, check).unwrap_or_default();
        self.nodes.iter().for_each(Node::read_console_if_dead);
        errors.extend(self.servers.iter().map(|server| server.report_incidents(&self.judge, timeout).err()));
        errors.iter().flatten().map(|error| Failure::of(error, Verdict::Bad)).collect()
    }

    /// Ends the guests ahead of a restore, so that the judge has all that they caused, with their last messages.
    pub fn stop_guests(&mut self) -> Result<()> {
        self.relay = None;
        self.nodes.clear();
        self.servers.iter().try_for_each(|server| server.report_incidents(&self.judge, MIN_FINAL_CHECK))
    }

    /// Whether this word names a program that can be started, as the command would look for it.
    fn can_start(&self, invocation: &Invocation, program: &OsString) -> Result<bool> {
        let words = ["sh".into(), "-c".into(), CAN_START.into(), "sh".into(), program.clone()];
        let node = self.node(invocation.node)?;
        let job = node.open(&self.launch_of(invocation, &words), Mode::Pipes)?;
        let answer = io::read_to_string(job.reader(COMMAND_TIMEOUT));
        Ok(!answer.map_err(|_| node.exit_error())?.is_empty())
    }

    fn node(&self, index: usize) -> Result<&Node> {
        self.nodes.get(index).ok_or(Error::NotRunning(index + 1))
    }

    /// `words`, with the folder and the variables of `invocation`.
    fn launch_of(&self, invocation: &Invocation, words: &[OsString]) -> Launch {
        let mut launch = self.launch(words);
        launch.variables.extend_from_slice(&invocation.variables);
        if let (Some(folder), Some(shared)) = (&invocation.folder, &self.plan.folder)
            && let Ok(within) = PathBuf::from(folder).strip_prefix(shared)
        {
            launch.folder = PathBuf::from(launch.folder).join(within).into();
        }
        launch
    }
}
