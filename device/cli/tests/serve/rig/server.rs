//! A `qibemu serve` process in a folder of its own.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Output};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use super::wait_until;

/// The working folder of a test's commands, and the home of their default control socket.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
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
        let mut command = Command::new(env!("CARGO_BIN_EXE_qibemu"));
        command
            .args(words.split(' '))
            .current_dir(&self.0)
            .env("XDG_RUNTIME_DIR", self.0.path())
            .env_remove("RUST_LOG");
        command
    }

    /// [`Self::command`], from a shell that has run `preamble`.
    pub fn command_after(&self, preamble: &str, words: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("{preamble} && exec \"$0\" {words}"), env!("CARGO_BIN_EXE_qibemu")]);
        command.current_dir(&self.0).env("XDG_RUNTIME_DIR", self.0.path()).env_remove("RUST_LOG");
        command
    }

    /// The output of a command that must succeed.
    pub fn output(&self, words: &str) -> String {
        let Output { status, stdout, stderr } = self.command(words).output().unwrap();
        assert!(status.success(), "{words}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    /// The complaint of a command that must fail.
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

    /// The status of `NODE:PORT`.
    pub fn port(&self, name: &str) -> Value {
        let (node, number) = name.split_once(':').unwrap();
        let status: Value = serde_json::from_str(&self.output(&format!("ctl status --json {node}"))).unwrap();
        status["nodes"][0]["ports"][number.parse::<usize>().unwrap() - 1].clone()
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.output("ctl status --json")).unwrap()
    }

    /// A count in the `traffic` of a node's first port.
    pub fn traffic(&self, node: usize, count: &str) -> u64 {
        self.status()["nodes"][node]["ports"][0]["traffic"][count].as_u64().unwrap()
    }
}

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
        wait_until("the process exits", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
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
