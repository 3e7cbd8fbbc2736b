//! A user with a runtime folder and a temporary folder of their own, whose labs go down with the test.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::unistd::Pid;
use qibemu_suite::{Outcome, TestEnv, wait_for, wait_for_value};
use serde::Deserialize;
use tempfile::TempDir;

use crate::command::{Ended, children, finish, qibemu};

pub struct User<'env> {
    env: &'env TestEnv,
    home: TempDir,
}

/// What `lab list --json` says of a lab that is up.
#[derive(Deserialize)]
pub struct Listed {
    name: String,
    #[serde(deserialize_with = "process")]
    pub process: Pid,
    pub checkpoints: Vec<String>,
    pub control: PathBuf,
    pub logs: PathBuf,
}

fn process<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Pid, D::Error> {
    i32::deserialize(from).map(Pid::from_raw)
}

impl<'env> User<'env> {
    pub fn new(env: &'env TestEnv) -> Outcome<Self> {
        let home = TempDir::new()?;
        fs::create_dir(home.path().join("tmp"))?;
        Ok(Self { env, home })
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    fn own(&self, mut command: Command) -> Command {
        command.env("XDG_RUNTIME_DIR", self.home()).env("TMPDIR", self.home().join("tmp"));
        command
    }

    pub fn qibemu(&self, words: &str) -> Command {
        self.own(qibemu(self.env, words))
    }

    pub fn call(&self, words: &str) -> Outcome<Ended> {
        finish(&mut self.qibemu(words))
    }

    /// Runs a script in the lab.
    pub fn exec(&self, options: &str, script: &str) -> Outcome<Ended> {
        finish(self.qibemu(&format!("lab exec {options} -- sh -c")).arg(script))
    }

    /// A script for the host, in which `qibemu` is this build.
    pub fn shell(&self, script: &str) -> Command {
        let mut bash = self.own(Command::new("bash"));
        bash.args(["-o", "pipefail", "-c", &format!(r#"qibemu() {{ "$0" "$@"; }}; {script}"#)]).arg(&self.env.qibemu);
        bash.current_dir(&self.env.log_dir).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        bash
    }

    pub fn listed(&self, name: &str) -> Outcome<Listed> {
        let labs: Vec<Listed> = serde_json::from_str(&self.call("lab list --json")?.assert(0, &[]).stdout)?;
        Ok(labs.into_iter().find(|lab| lab.name == name).ok_or("the lab is not listed")?)
    }

    fn files_in(&self, folder: &str) -> Vec<PathBuf> {
        self.home().join(folder).read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect()
    }

    /// Waits until there is no lab, no socket and no temporary file.
    pub fn await_nothing_left(&self) -> Outcome {
        let left = || Ok([self.files_in("qibemu/labs"), self.files_in("tmp")].concat());
        wait_for_value("the files that are left", Vec::<PathBuf>::new(), left)
    }
}

impl Drop for User<'_> {
    fn drop(&mut self) {
        for lab in self.files_in("qibemu/labs") {
            self.qibemu("lab down --name").args(lab.file_name()).output().ok();
        }
    }
}

/// The child that has `text` in its command line.
pub fn child_of(parent: Pid, text: &str) -> Outcome<Pid> {
    let found = children(parent.as_raw().cast_unsigned())?.into_iter().find(|(_, line)| line.contains(text));
    Ok(Pid::from_raw(found.ok_or("there is no such child")?.0))
}

/// Waits until a process has ended. Nothing may be there to reap it.
pub fn await_gone(process: Pid) -> Outcome {
    let is_gone = || fs::read(format!("/proc/{process}/cmdline")).unwrap_or_default().is_empty();
    wait_for(&format!("process {process} to end"), || Ok(is_gone().then_some(())))
}
