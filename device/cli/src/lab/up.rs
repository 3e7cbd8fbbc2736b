//! `qibemu lab up`: starts a holder, and detaches it once its lab is up.
//!
//! The holder is this program with the same arguments and another name. Until it is detached it shares our standard
//! error, and its standard input is a socket to us. It writes a byte there when the lab is up, and we answer with one.
//! If the socket closes first, we have been interrupted or killed, and the holder ends.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use anyhow::Context;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{close, dup2_stderr, getpid, setsid, write};
use qibemu_lab::{Verdict, interrupt};

use super::holder;
use super::name::Name;
use crate::lab_args::LabArgs;
use crate::run::{CheckArgs, RuleArgs};
use crate::run_logs::RunLogs;
use crate::{files, interruptible};

const HOLDER: &str = "qibemu-holder";
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// Boot the lab of `qibemu run`, and leave it up. This returns once the ports are Active
#[derive(clap::Args)]
pub struct Args {
    /// A name for the lab
    #[arg(long, default_value = Name::DEFAULT)]
    pub name: Name,
    #[command(flatten)]
    pub rules: RuleArgs,
    #[command(flatten)]
    pub checks: CheckArgs,
    #[command(flatten)]
    pub lab_args: LabArgs,
}

pub fn run(args: &Args) -> anyhow::Result<Verdict> {
    if env::args_os().next().is_some_and(|name| name == HOLDER) {
        setsid().context("cannot leave the terminal's session")?;
        close_inherited_files()?;
        return interruptible(|| holder::hold(args, Starter::watch()));
    }
    let logs = args.rules.logs.as_deref().map(RunLogs::files_in).unwrap_or_default();
    args.lab_args.check_outputs(&Vec::from_iter(logs.iter().map(|path| ("one of the logs", &**path))))?;
    interruptible(start_holder)
}

fn start_holder() -> anyhow::Result<Verdict> {
    let (mut socket, theirs) = UnixStream::pair().context("cannot make a socket")?;
    socket.set_read_timeout(Some(CHECK_INTERVAL))?;
    let mut holder = Command::new(env::current_exe().context("cannot find this program")?)
        .arg0(HOLDER)
        .args(env::args_os().skip(1))
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .spawn()
        .context("cannot start a process to hold the lab")?;
    while interrupt::check().is_ok() {
        match socket.read(&mut [0]) {
            // The second read ends when the holder has let go of our standard error.
            Ok(1) if interrupt::check().is_ok() && socket.write_all(b"\n").is_ok() => {
                socket.set_read_timeout(None)?;
                if socket.read_exact(&mut [0]).is_ok() {
                    return Ok(Verdict::Passed);
                }
            }
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            _ => break,
        }
    }
    socket.shutdown(Shutdown::Both).ok();
    let status = holder.wait()?;
    let mut failures = [Verdict::Bad, Verdict::Untestable, Verdict::RigBroken].into_iter();
    interrupt::check()?;
    let verdict = failures.find(|verdict| status.code() == Some(verdict.code().into()));
    verdict.with_context(|| format!("the process that was to hold the lab has ended ({status})"))
}

/// The caller may be waiting for the end of any pipe that it has left open. Those that an option names are needed.
fn close_inherited_files() -> anyhow::Result<()> {
    let descriptor = |word: String| files::descriptor(Path::new(word.rsplit('=').next()?));
    let named = Vec::from_iter(env::args_os().filter_map(|word| descriptor(word.into_string().ok()?)));
    let entries = fs::read_dir("/proc/self/fd").context("cannot read /proc/self/fd")?.flatten();
    let open: Vec<RawFd> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    // Nothing in this process has opened a file yet, but for the folder, which is closed by now.
    open.into_iter().filter(|number| *number > 2 && !named.contains(number)).for_each(|number| _ = close(number));
    Ok(())
}

/// The `qibemu lab up` that has started this holder.
pub struct Starter {
    answered: mpsc::Receiver<()>,
}

impl Starter {
    /// If it leaves before the lab is up, we get SIGTERM.
    fn watch() -> Self {
        let (answer, answered) = mpsc::channel();
        thread::spawn(move || match io::stdin().read_exact(&mut [0]) {
            Ok(()) => _ = answer.send(()),
            Err(_) => _ = kill(getpid(), Signal::SIGTERM),
        });
        Self { answered }
    }

    /// Lets it return, and sends our standard error to `log` from now on. Fails if it has left.
    pub fn detach(self, log: &File) -> anyhow::Result<()> {
        write(io::stdin(), b"\n").ok();
        self.answered.recv().context("`qibemu lab up` has ended before its lab was up")?;
        dup2_stderr(log).context("cannot let go of standard error")?;
        write(io::stdin(), b"\n").ok();
        Ok(())
    }
}
