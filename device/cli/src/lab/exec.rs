//! `qibemu lab exec`: joins a command in a lab to our own standard files, and tells its verdict.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::bail;
use clap::builder::{OsStringValueParser, TypedValueParser};
use qibemu_lab::{Failure, Input, Invocation, Progress, Step, Verdict, attend, interrupt};
use regex::Regex;

use super::Which;
use super::client::Client;
use super::protocol::{ExecRequest, Reply, Request};
use crate::lab_args::variable;
use crate::run::{node_index, pattern, seconds};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

/// Run a command or a shell in a lab, and judge what has happened there since the last
#[derive(clap::Args)]
pub struct Args {
    /// The command and its arguments, after --. With none, it is a shell
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    which: Which,
    /// The node that runs it
    #[arg(long, default_value = "node1")]
    node: String,
    /// The seconds that it may take, or 0 for no limit [default: 600, and no limit for a shell]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// A variable for it. With no value, it has the one that it has here
    #[arg(long = "env", value_name = "NAME[=VALUE]", value_parser = OsStringValueParser::new().try_map(variable))]
    variables: Vec<OsString>,
    /// Call the kernel bad only if its log, the command's output or the failure matches. Other failures give 125
    #[arg(long, value_name = "REGEX", value_parser = pattern)]
    bad_if: Option<Regex>,
    /// Let a kernel's report pass if any of it matches. Repeat it for more
    #[arg(long, value_name = "REGEX", value_parser = pattern)]
    allow_warning: Vec<Regex>,
}

pub fn run(Args { command, which, node, timeout, variables, bad_if, allow_warning }: Args) -> anyhow::Result<Verdict> {
    let lab = which.entry()?;
    let mut client = Client::connect(&lab)?;
    let timeout = timeout.or((!command.is_empty()).then_some(DEFAULT_TIMEOUT));
    let timeout = timeout.filter(|timeout| !timeout.is_zero() && !client.details.has_debugger);
    let invocation = Invocation {
        variables,
        folder: std::env::current_dir().ok().map(Into::into),
        ..Invocation::new(node_index(&node, &client.details.names)?, command, timeout)
    };
    let (allowed, bad_if) = (allow_warning.iter().map(Regex::to_string).collect(), bad_if.map(|it| it.to_string()));
    let id = match client.ask(&Request::Exec { invocation: invocation.clone(), allowed, bad_if })? {
        Reply::Started(id) => id,
        Reply::Concluded(conclusion) => return Ok(conclusion.tell()),
        _ => bail!("the lab did not start the command"),
    };
    let to_command = CommandInput(client.connect_again(&Request::Input(id))?);
    let (mut deadline, mut lost) = (None, None);
    let step = |step| {
        ask_step(&mut client, step).unwrap_or_else(|error| {
            let reason = lost.get_or_insert(error).to_string();
            Err(Failure { verdict: Verdict::RigBroken, reason })
        })
    };
    let ending = attend(&invocation, &Input::default(), to_command, step, &mut deadline);
    // Without a verdict, what has happened counts for the next command.
    interrupt::check()?;
    lost.map_or(Ok(()), Err)?;
    let left = deadline.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()));
    Ok(client.conclude(&ExecRequest::End { ending, left })?.tell())
}

/// The outer error is the loss of the holder.
fn ask_step(client: &mut Client, step: Step) -> anyhow::Result<Result<Progress, Failure>> {
    match client.ask(&ExecRequest::Step(step))? {
        Reply::Progress { stdout, stderr, code } => {
            Ok(Ok(Progress { stdout: client.read(stdout)?, stderr: client.read(stderr)?, code }))
        }
        Reply::Failed(failure) => Ok(Err(failure)),
        _ => bail!("the lab did not answer for the command"),
    }
}

struct CommandInput(UnixStream);

impl Write for CommandInput {
    /// A socket that was closed with bytes unread gives another error than a pipe.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let is_reset = |error: &io::Error| error.kind() == ErrorKind::ConnectionReset;
        self.0.write(bytes).map_err(|error| if is_reset(&error) { ErrorKind::BrokenPipe.into() } else { error })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
