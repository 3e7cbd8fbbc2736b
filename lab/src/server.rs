//! `qibemu serve` as a child process.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::Signal;
use parking_lot::Mutex;
use qibemu_trace::Incidents;
use serde_json::{Value, json};

use crate::error::{Error, IoContext, Result, end_of_file, tail};
use crate::judge::Judge;
use crate::log_folder;
use crate::process::{Process, Scratch, log_to, poll};

const START_DEADLINE: Duration = Duration::from_secs(60);

/// A running server, with its sockets in a private folder. Dropping it stops the server and removes the folder.
pub struct Server {
    process: Process,
    qibemu: PathBuf,
    sockets: Vec<PathBuf>,
    control: PathBuf,
    log: PathBuf,
    /// The counts of the incidents that a judge has heard.
    heard: Mutex<Incidents>,
    _folder: Scratch,
}

impl Server {
    /// Starts `qibemu serve` with so many adapters and then `args`, and waits until every socket accepts.
    /// Its output goes to `server.log` in `log_dir`.
    pub fn start(qibemu: &Path, adapters: usize, args: &[OsString], log_dir: &Path) -> Result<Self> {
        let folder = Scratch::new()?;
        let sockets: Vec<_> = (1..=adapters).map(|n| folder.path().join(format!("node{n}.sock"))).collect();
        let control = folder.path().join("control.sock");
        let log = log_dir.join("server.log");

        let mut command = Command::new(qibemu);
        command.arg("serve").arg("--control").arg(&control).stdin(Stdio::null());
        for socket in &sockets {
            command.arg("--socket").arg(socket);
        }
        log_to(command.args(args), &log)?;
        let process = Process::spawn(command, Signal::SIGTERM)?;
        let server =
            Self { process, qibemu: qibemu.into(), sockets, control, log, heard: Mutex::default(), _folder: folder };

        let ready = || server.sockets.iter().chain([&server.control]).all(|socket| socket.exists());
        poll(START_DEADLINE, Duration::from_millis(5), || match server.check() {
            Ok(()) => ready().then_some(Ok(())),
            ended => Some(ended),
        })
        .unwrap_or_else(|| Err(server.error(format!("opened no sockets within {START_DEADLINE:?}"))))?;
        Ok(server)
    }

    /// The vfio-user sockets of node1, node2 and so on.
    pub fn sockets(&self) -> &[PathBuf] {
        &self.sockets
    }

    /// Its process.
    pub fn process_id(&self) -> u32 {
        self.process.id()
    }

    /// The control socket.
    pub fn control(&self) -> &Path {
        &self.control
    }

    /// The file that holds the server's output.
    pub fn log(&self) -> &Path {
        &self.log
    }

    /// Moves that file to another folder of the same file system.
    pub fn move_log(&mut self, log_dir: &Path) -> Result<()> {
        let log = log_dir.join("server.log");
        log_folder::create(&log)?;
        std::fs::rename(&self.log, &log).at("move", &self.log).map(|()| self.log = log)
    }

    /// Lets `judge` hear of each incident since the last call.
    pub fn examine(&self, judge: &Judge, deadline: Duration) -> Result<()> {
        let after = self.heard.lock().total();
        let incidents = self.incidents_after(after, deadline)?;
        let mut heard = self.heard.lock();
        // Another thread may have had a later reply.
        if incidents.total() > heard.total() {
            judge.hear_incidents(&heard, &incidents);
            heard.counts = incidents.counts;
        }
        Ok(())
    }

    /// Its latest incidents.
    pub fn incidents(&self) -> Result<Incidents> {
        self.incidents_after(0, START_DEADLINE)
    }

    fn incidents_after(&self, number: u64, deadline: Duration) -> Result<Incidents> {
        let mut reply = self.ask(&json!({ "command": "incidents", "after": number }), deadline)?;
        let incidents = serde_json::from_value(reply["result"].take());
        incidents.map_err(|cause| self.error(format!("did not list its incidents ({cause})")))
    }

    /// Ends the capture and the trace, so that a failure to write their last bytes is among the incidents.
    pub(crate) fn stop_recordings(&self, judge: &Judge, deadline: Duration) -> Result<()> {
        for name in ["capture", "trace"] {
            // The server refuses if there is none.
            let reply = self.ask(&json!({ "command": name, "action": "stop" }), deadline)?;
            if let Some(lost @ 1..) = reply["result"]["lost"].as_u64() {
                judge.note(format!("the {name} lacks {lost} records"));
            }
        }
        Ok(())
    }

    /// The whole reply to one request of the control protocol.
    fn ask(&self, request: &Value, deadline: Duration) -> Result<Value> {
        let exchange = || -> io::Result<Value> {
            let (mut stream, mut line) = (UnixStream::connect(&self.control)?, String::new());
            stream.set_read_timeout(Some(deadline))?;
            stream.write_all(format!("{request}\n").as_bytes())?;
            BufReader::new(stream).read_line(&mut line)?;
            Ok(serde_json::from_str(&line)?)
        };
        exchange()
            .map_err(|cause| self.check().err().unwrap_or_else(|| self.error(format!("did not answer ({cause})"))))
    }

    /// Runs `qibemu ctl` with `args` against this server, and returns what it prints.
    pub fn ctl(&self, args: &[&str]) -> Result<String> {
        self.check()?;
        let mut command = Command::new(&self.qibemu);
        let output = command.arg("ctl").arg("--control").arg(&self.control).args(args).output();
        let output = output.at("run", &self.qibemu)?;
        if !output.status.success() {
            let reason = tail(&String::from_utf8_lossy(&output.stderr));
            return Err(self.error(format!("refused `{}`: {}", args.join(" "), reason.trim())));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }

    /// What `qibemu ctl status --json` prints.
    pub fn status(&self) -> Result<serde_json::Value> {
        serde_json::from_str(&self.ctl(&["status", "--json"])?)
            .map_err(|cause| self.error(format!("gave a status that is not JSON ({cause})")))
    }

    /// Fails if the server has ended.
    pub fn check(&self) -> Result<()> {
        self.process.wait(Duration::ZERO).map_or(Ok(()), |status| Err(self.error(format!("ended ({status})"))))
    }

    fn error(&self, what: String) -> Error {
        Error::Server { what, log: self.log.clone(), output: tail(&end_of_file(&self.log)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_that_exits_is_reported_with_its_own_words() {
        let logs = tempfile::tempdir().unwrap();
        // `sh serve ...` finds no such script, says so and exits.
        let error = Server::start("/bin/sh".as_ref(), 2, &[], logs.path()).err().unwrap();
        assert!(
            matches!(&error, Error::Server { what, output, .. } if what.contains("ended") && output.contains("serve"))
        );
    }
}
