//! `qibemu serve` as a child process.

use std::ffi::OsString;
use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::Signal;
use parking_lot::Mutex;
use qibemu_control::{CaptureRequest, Client, RecordingStatus, Status, TraceRequest};
use qibemu_trace::Incidents;

use crate::error::{Error, IoContext, Result};
use crate::host::excerpt::{end_of_file, tail};
use crate::host::log_folder;
use crate::host::process::{Process, Scratch, log_to, poll};
use crate::judge::Judge;
use crate::timeline::Outbox;

const REPLY_TIMEOUT: Duration = Duration::from_secs(60);
const START_TIMEOUT: Duration = Duration::from_secs(60);

/// A running server, with its sockets in a private folder. Dropping it stops the server and removes the folder.
pub struct Server {
    process: Process,
    qibemu: PathBuf,
    /// The vfio-user sockets of node1, node2 and so on.
    pub sockets: Vec<PathBuf>,
    pub control: PathBuf,
    log: PathBuf,
    /// The counts of the incidents that a judge has been given.
    reported: Mutex<Incidents>,
    outbox: Arc<Outbox>,
    folder: Scratch,
}

impl Server {
    /// The variable that stands for `serve --keep-recent`. The older build that a benchmark runs would refuse the option.
    pub const KEEP_RECENT: &str = "QIBEMU_KEEP_RECENT";
    /// The same for the option that has a server call its adapters as their guests are called.
    pub const NUMBERED: &str = "QIBEMU_NUMBERED";

    /// Starts `qibemu serve` with so many adapters and then `args`, and waits until every socket accepts.
    /// Its output goes to the file `log`.
    pub fn start(qibemu: &Path, adapters: usize, args: &[OsString], log: PathBuf) -> Result<Self> {
        let folder = Scratch::new()?;
        let sockets: Vec<_> = (1..=adapters).map(|n| folder.path().join(format!("node{n}.sock"))).collect();
        let control = folder.path().join("control.sock");

        let mut command = Command::new(qibemu);
        command.arg("serve").arg("--control").arg(&control).stdin(Stdio::null());
        command.env(Self::KEEP_RECENT, "yes").env(Self::NUMBERED, "true");
        for socket in &sockets {
            command.arg("--socket").arg(socket);
        }
        log_to(command.args(args), &log)?;
        let process = Process::spawn(command, Signal::SIGTERM)?;
        let outbox = Outbox::new(Client::new(&control));
        let server =
            Self { process, qibemu: qibemu.into(), sockets, control, log, reported: Mutex::default(), outbox, folder };

        let ready = || server.sockets.iter().chain([&server.control]).all(|socket| socket.exists());
        poll(START_TIMEOUT, Duration::from_millis(5), || match server.check() {
            Ok(()) => ready().then_some(Ok(())),
            ended => Some(ended),
        })
        .unwrap_or_else(|| Err(server.error(format!("opened no sockets within {START_TIMEOUT:?}"))))?;
        Ok(server)
    }

    pub fn process_id(&self) -> u32 {
        self.process.id()
    }

    /// Moves its log to another folder of the same file system.
    pub fn move_log(&mut self, log_dir: &Path) -> Result<()> {
        let log = log_dir.join(self.log.file_name().unwrap_or_default());
        log_folder::create(&log)?;
        std::fs::rename(&self.log, &log).at("move", &self.log).map(|()| self.log = log)
    }

    /// Makes a request of the control socket, as in `server.request(|client| client.activity())`.
    pub fn request<T>(&self, request: impl FnOnce(&Client) -> Result<T, qibemu_control::Error>) -> Result<T> {
        request(&self.client(REPLY_TIMEOUT)).map_err(|cause| self.request_error(cause))
    }

    fn client(&self, timeout: Duration) -> Client {
        Client::new(&self.control).with_timeout(timeout)
    }

    /// The state of the whole subnet. The adapters come first, in the order of their sockets.
    pub fn status(&self) -> Result<Status> {
        self.request(|client| client.status(None))
    }

    /// Waits until it has seen each client go, and has reset that client's adapter.
    pub(crate) fn await_no_client(&self) -> Result<()> {
        let is_free = |status: Status| status.nodes.iter().all(|node| node.attached != Some(true)).then_some(());
        poll(REPLY_TIMEOUT, Duration::from_millis(5), || self.status().map(is_free).transpose())
            .unwrap_or_else(|| Err(self.error("still has a client".into())))
    }

    /// Fails while a QEMU of the user's has an adapter: that guest cannot go back in time with the lab.
    pub(crate) fn check_no_outsider(&self) -> Result<()> {
        let outsider = self.status()?.nodes.into_iter().skip(self.sockets.len()).find(|it| it.attached == Some(true));
        outsider.map_or(Ok(()), |node| Err(Error::Outsider(node.name)))
    }

    pub fn incidents(&self) -> Result<Incidents> {
        self.request(|client| client.incidents(None))
    }

    /// Gives `judge` each incident since the last call.
    pub(crate) fn report_incidents(&self, judge: &Judge, timeout: Duration) -> Result<()> {
        self.outbox.flush();
        let after = self.reported.lock().total();
        let incidents = self.client(timeout).incidents(Some(after)).map_err(|cause| self.request_error(cause))?;
        let mut reported = self.reported.lock();
        // Another thread may have had a later reply.
        if incidents.total() > reported.total() {
            judge.add_incidents(&reported, &incidents);
            reported.counts = incidents.counts;
        }
        Ok(())
    }

    /// Ends the capture and the trace, so that a failure to write their last bytes is among the incidents.
    pub(crate) fn stop_recordings(&self, judge: &Judge, timeout: Duration) -> Result<()> {
        self.outbox.flush();
        let client = self.client(timeout);
        let check = |name: &str, stopped| match stopped {
            Ok(RecordingStatus { lost: lost @ 1.., .. }) => {
                judge.note(format!("the {name} lacks {lost} records"));
                Ok(())
            }
            // The server refuses if there is none.
            Ok(_) | Err(qibemu_control::Error::Refused(_)) => Ok(()),
            Err(cause) => Err(self.request_error(cause)),
        };
        check("capture", client.capture(CaptureRequest::Stop {}))?;
        check("trace", client.trace(TraceRequest::Stop {}))
    }

    /// The way to its timeline for the guest that has these sockets, and the index of that guest's first adapter here.
    pub(crate) fn outbox_for(&self, sockets: &[PathBuf]) -> Option<(Arc<Outbox>, usize)> {
        Some((Arc::clone(&self.outbox), self.sockets.iter().position(|socket| sockets.contains(socket))?))
    }

    /// Writes its latest packets and events to a file in a folder of logs.
    pub(crate) fn save_timeline(&self, path: &Path) -> Result<()> {
        self.outbox.flush();
        // A request can name only a path in UTF-8, which the user's folder need not be.
        let saved = self.folder.path().join(path.file_name().unwrap_or_default());
        let request = TraceRequest::Save { path: saved.clone() };
        Client::new(&self.control).trace(request).map_err(|cause| self.request_error(cause))?;
        let mut from = File::open(&saved).at("read", &saved)?;
        std::fs::remove_file(&saved).at("remove", &saved)?;
        let mut to = log_folder::create(path)?;
        // It holds guests' keys, as any trace does.
        let copied = to.set_permissions(Permissions::from_mode(0o600)).and_then(|()| io::copy(&mut from, &mut to));
        copied.map(drop).inspect_err(|_| _ = std::fs::remove_file(path)).at("write", path)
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

    /// Fails if the server has ended.
    pub fn check(&self) -> Result<()> {
        self.process.wait(Duration::ZERO).map_or(Ok(()), |status| Err(self.error(format!("ended ({status})"))))
    }

    fn request_error(&self, cause: qibemu_control::Error) -> Error {
        use qibemu_control::Error::{NoAnswer, NoServer, Refused};
        self.check().err().unwrap_or_else(|| match cause {
            Refused(reason) => self.error(format!("refused a request: {reason}")),
            NoServer { cause, .. } | NoAnswer { cause, .. } => self.error(format!("did not answer ({cause})")),
            other => self.error(format!("did not answer ({other})")),
        })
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
        let error = Server::start("/bin/sh".as_ref(), 2, &[], logs.path().join("server.log")).err().unwrap();
        assert!(
            matches!(&error, Error::Server { what, output, .. } if what.contains("ended") && output.contains("serve"))
        );
    }
}
