//! The host's side of `on` (guest/on.c): starts a command on another node for a guest, or runs `qibemu ctl` for it.
//!
//! One thread moves every call on whenever a channel changes, and never waits for a guest. Between its turns, the
//! calls are plain data, which is saved with the guests.

mod call;
mod ctl;
mod recording;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::call::Call;
use super::GuestNames;
use crate::guest::channel::{Channel, JobId, OPEN, Received, SavedChannel, WaitError};
use crate::host::process::in_parallel;

const MAX_CALLS: usize = 100;
/// The exit code of `on` when it could not run the command.
const FAILED: i32 = 255;
/// Opens a job that is no command, but a connection to the next program in the guest that calls the host.
const LISTEN: &[u8] = b"c";
/// How long to leave alone a guest that has refused a listener, as one does that has run out of jobs.
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Relay {
    pub nodes: Vec<(String, Arc<Channel>)>,
    pub names: GuestNames,
    pub variables: Vec<OsString>,
    pub qibemu: PathBuf,
    pub control: PathBuf,
    /// Where a guest's recordings go.
    pub results: Option<PathBuf>,
}

/// A job of the relay's, on the node with this index.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct NodeJob {
    node: usize,
    id: JobId,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Connections {
    /// At most one for each node.
    listeners: Vec<NodeJob>,
    calls: Vec<Call>,
}

/// The calls that were under way when the guests were saved.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct SavedRelay {
    connections: Connections,
    /// What each job had sent that its call had yet to take.
    received: Vec<(NodeJob, Received)>,
}

/// Dropping it ends every call.
pub(super) struct RunningRelay {
    /// `None` tells the thread to end.
    state: Arc<Mutex<Option<State>>>,
    thread: JoinHandle<()>,
}

struct State {
    relay: Relay,
    connections: Connections,
    /// No listener is opened before then.
    retry_at: Instant,
    ctl_sender: mpsc::Sender<ctl::Answer>,
    ctl_answers: mpsc::Receiver<ctl::Answer>,
}

impl Relay {
    /// Takes each guest's calls, and carries on with those that were `saved`, whose channels must still be held.
    pub fn start(self, saved: Option<&SavedRelay>) -> RunningRelay {
        let SavedRelay { connections, received } = saved.cloned().unwrap_or_default();
        for (job, received) in received {
            self.channel(job.node).adopt(job.id, received);
        }
        let (ctl_sender, ctl_answers) = mpsc::channel();
        let state = State { relay: self, connections, retry_at: Instant::now(), ctl_sender, ctl_answers };
        let state = Arc::new(Mutex::new(Some(state)));
        let shared = Arc::clone(&state);
        let thread = thread::spawn(move || {
            let nodes = shared.lock().as_ref().map(|state| state.relay.nodes.clone());
            nodes.into_iter().flatten().for_each(|(_, channel)| channel.unpark_on_change(thread::current()));
            let turn = || shared.lock().as_mut().map(State::turn);
            while let Some(pause) = turn() {
                pause.map_or_else(thread::park, thread::park_timeout);
            }
        });
        RunningRelay { state, thread }
    }

    fn channel(&self, node: usize) -> &Channel {
        &self.nodes[node].1
    }

    fn open(&self, node: usize, request: &[u8]) -> Result<NodeJob, WaitError> {
        let job = NodeJob { node, id: self.channel(node).new_job() };
        self.channel(node).send(job.id, OPEN, request).map(|()| job).inspect_err(|_| self.end(job))
    }

    fn has_ended(&self, job: NodeJob) -> bool {
        self.channel(job.node).wait_exit(job.id, Duration::ZERO) != Err(WaitError::TimedOut)
    }

    fn end(&self, job: NodeJob) {
        self.channel(job.node).kill(job.id, Signal::SIGKILL).ok();
        self.channel(job.node).forget(job.id);
    }
}

impl RunningRelay {
    /// Holds and seals each node's channel, and returns their states with that of the calls. The calls stand still
    /// until the caller releases each channel, which it must do after a failure too.
    pub fn save(&self, timeout: Duration) -> Result<(Vec<SavedChannel>, SavedRelay), WaitError> {
        let saved = self.state.lock().as_mut().ok_or(WaitError::Closed)?.save(timeout);
        // It may have taken answers of `ctl`.
        self.thread.thread().unpark();
        saved
    }
}

impl Drop for RunningRelay {
    fn drop(&mut self) {
        if let Some(State { relay, connections, .. }) = self.state.lock().take() {
            connections.jobs().for_each(|job| relay.end(job));
        }
        self.thread.thread().unpark();
    }
}

impl Connections {
    fn jobs(&self) -> impl Iterator<Item = NodeJob> {
        self.listeners.iter().copied().chain(self.calls.iter().flat_map(Call::jobs))
    }

    fn deliver(&mut self, (caller, output): ctl::Answer) {
        if let Some(call) = self.calls.iter_mut().find(|call| call.caller == caller) {
            call.reply(&output);
        }
    }
}

impl State {
    /// Does all that needs no waiting. Returns how soon the next turn is due even if nothing changes.
    fn turn(&mut self) -> Option<Duration> {
        self.ctl_answers.try_iter().for_each(|answer| self.connections.deliver(answer));
        self.accept();
        self.connections.calls.retain_mut(|call| call.advance(&self.relay, &self.ctl_sender));
        let pause = self.retry_at.checked_duration_since(Instant::now());
        if pause.is_none() {
            self.listen();
        }
        pause
    }

    /// Makes a call of each listener to which a program has written.
    fn accept(&mut self) {
        let Connections { listeners, calls } = &mut self.connections;
        listeners.retain(|&listener| {
            match self.relay.channel(listener.node).take(listener.id, Duration::ZERO) {
                Err(WaitError::TimedOut) => return true,
                Ok(Received { code: None, stdout, .. }) if calls.len() < MAX_CALLS => {
                    calls.push(Call::new(listener, stdout));
                }
                Ok(Received { code: Some(_), .. }) => {
                    self.retry_at = Instant::now() + RETRY_INTERVAL;
                    self.relay.end(listener);
                }
                _ => self.relay.end(listener),
            }
            false
        });
    }

    fn listen(&mut self) {
        let listeners = &mut self.connections.listeners;
        for node in 0..self.relay.nodes.len() {
            if listeners.iter().all(|listener| listener.node != node) && self.relay.channel(node).has_room() {
                listeners.extend(self.relay.open(node, LISTEN));
            }
        }
    }

    fn save(&mut self, timeout: Duration) -> Result<(Vec<SavedChannel>, SavedRelay), WaitError> {
        let start = Instant::now();
        let left = || timeout.saturating_sub(start.elapsed());
        // A process of the host's cannot be saved, and to run it again could change the subnet twice.
        while self.connections.calls.iter().any(Call::awaits_ctl) {
            self.connections.deliver(self.ctl_answers.recv_timeout(left()).or(Err(WaitError::TimedOut))?);
        }
        let channels = in_parallel(&self.relay.nodes, |_, (_, channel)| channel.seal(left()))?;
        let with_received = |job: NodeJob| (job, self.relay.channel(job.node).received(job.id, Clone::clone));
        let received = self.connections.jobs().map(with_received).collect();
        Ok((channels, SavedRelay { connections: self.connections.clone(), received }))
    }
}

fn refusal(reason: &str) -> Received {
    Received::whole(Vec::new(), format!("on: {reason}\n").into(), FAILED)
}
