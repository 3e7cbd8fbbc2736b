//! A child process and its log.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use crate::wait::{wait_for, wait_until};

/// A child that is killed when dropped.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn start(mut command: Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        Self { child: command.stderr(log.reopen().unwrap()).spawn().unwrap(), log }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("the log says {text:?}"), || self.log().contains(text));
    }

    /// A file of this process under /proc.
    pub fn proc(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.child.id()).into()
    }

    /// A file under /proc, such as `stat`, of each of its threads.
    pub fn threads(&self, name: &str) -> Vec<String> {
        let tasks = fs::read_dir(self.proc("task")).unwrap();
        tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join(name)).ok()).collect()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().cast_signed()), signal).unwrap();
    }

    /// Returns once every thread has stopped. SIGCONT undoes it.
    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
        wait_until("the server stops", || self.threads("stat").iter().all(|stat| stat.contains(") T ")));
    }

    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.exit_status()
    }

    pub fn exit_status(&mut self) -> ExitStatus {
        wait_for("the process exits", || self.child.try_wait().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        // The harness shows this only for a test that failed.
        eprint!("{}", self.log());
    }
}
