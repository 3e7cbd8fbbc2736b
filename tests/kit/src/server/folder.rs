//! A temporary folder in which `qibemu` runs.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use qibemu_chip::Traffic;
use qibemu_control::{FaultList, FaultStatus, PortStatus, Status};
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use super::control::Control;
use super::process::Process;
use crate::wait::wait_until;

/// The working folder of a test's commands. Their default control socket is in it too.
pub struct Folder {
    root: TempDir,
    qibemu: PathBuf,
}

impl Folder {
    /// `qibemu` is the absolute path of the binary to run.
    pub fn new(qibemu: impl Into<PathBuf>) -> Self {
        Self { root: TempDir::new().unwrap(), qibemu: qibemu.into() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    /// The names in a subfolder, sorted.
    pub fn list(&self, name: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(name)).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// `qibemu` with these words.
    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(&self.qibemu);
        command.args(words.split(' '));
        self.inside(command)
    }

    /// [`Self::command`], from a shell that has run `preamble`.
    pub fn command_after(&self, preamble: &str, words: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("{preamble} && exec \"$0\" {words}")]).arg(&self.qibemu);
        self.inside(command)
    }

    fn inside(&self, mut command: Command) -> Command {
        command.current_dir(&self.root).env("XDG_RUNTIME_DIR", self.root.path()).env_remove("RUST_LOG");
        command
    }

    /// The output of a command that must succeed.
    pub fn output(&self, words: &str) -> String {
        let Output { status, stdout, stderr } = self.command(words).output().unwrap();
        assert!(status.success(), "{words}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    /// The output of a command that must print JSON: as a typed reply, or as a `Value` to test the JSON itself.
    pub fn json<T: DeserializeOwned>(&self, words: &str) -> T {
        serde_json::from_str(&self.output(words)).unwrap()
    }

    /// The error message of a command that must fail.
    pub fn complaint(&self, words: &str) -> String {
        let mut process = Process::start(self.command(words));
        assert!(matches!(process.exit_status().code(), Some(1 | 2)), "{words}: {}", process.log());
        process.log()
    }

    /// Starts a server, and waits for the socket that is its last word.
    pub fn serve(&self, words: &str) -> Process {
        let process = Process::start(self.command(&format!("serve {words}")));
        wait_until("the socket appears", || self.path(words.rsplit([' ', '=']).next().unwrap()).exists());
        process
    }

    /// Starts a server for a topology with this text.
    pub fn serve_topology(&self, topology: &str, words: &str) -> Process {
        fs::write(self.path("subnet.toml"), format!("version = 1\n{topology}")).unwrap();
        self.serve(&format!("--topology subnet.toml {words}"))
    }

    /// Starts a server with the sockets `a` and `b`, whose adapters are cabled back to back on both ports.
    pub fn serve_pair(&self) -> Process {
        let pair = r#"adapters = [{ name = "node1", ports = 2 }, { name = "node2", ports = 2 }]
            cables = [{ from = "node1:1", to = "node2:1" }, { from = "node1:2", to = "node2:2" }]"#;
        self.serve_topology(pair, "--sm none --socket a --socket b")
    }

    /// Connects to the default control socket.
    pub fn control(&self) -> Control {
        Control::connect(&self.path("qibemu/control"))
    }

    pub fn status(&self) -> Status {
        self.json("ctl status --json")
    }

    /// The status of `NODE:PORT`.
    pub fn port(&self, name: &str) -> PortStatus {
        let (node, number) = name.split_once(':').unwrap();
        let mut status: Status = self.json(&format!("ctl status --json {node}"));
        status.nodes[0].ports.remove(number.parse::<usize>().unwrap() - 1)
    }

    /// What an adapter's `NODE:PORT` has carried.
    pub fn traffic(&self, port: &str) -> Traffic {
        self.port(port).traffic.unwrap()
    }

    pub fn faults(&self) -> Vec<FaultStatus> {
        self.json::<FaultList>("ctl fault list --json").faults
    }
}
