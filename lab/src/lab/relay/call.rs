//! One call of `on`. Each direction takes more only once it has passed on what it has, so memory stays bounded.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::sync::mpsc::Sender;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{NodeJob, Relay, ctl, refusal};
use crate::guest::channel::{
    ACCEPTED, EXIT, FEED, JobId, MAX_FEED, MAX_PAYLOAD, OFFER, OPEN, RESIZE, Received, STDERR, STDOUT, WaitError,
    frame, read_frame,
};
use crate::guest::streaming::{Launch, Mode};

#[derive(Clone, Serialize, Deserialize)]
pub struct Call {
    /// The connection from `on`.
    pub caller: NodeJob,
    stage: Stage,
    /// Frames from the caller that have yet to be acted on. The last may be incomplete.
    requests: VecDeque<u8>,
    /// Frames that the caller has yet to be fed.
    replies: VecDeque<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Stage {
    AwaitingRequest,
    AwaitingCtl,
    Running(NodeJob),
    /// The caller must hang up first, or it would lose the part of the reply that is still on its way.
    Answered,
}

/// Why a frame was not acted on.
#[derive(PartialEq, Eq)]
enum Obstacle {
    NotYet,
    ProtocolError,
}

impl Call {
    pub fn new(caller: NodeJob, first_bytes: Vec<u8>) -> Self {
        Self { caller, stage: Stage::AwaitingRequest, requests: first_bytes.into(), replies: VecDeque::new() }
    }

    pub fn jobs(&self) -> impl Iterator<Item = NodeJob> {
        let command = if let Stage::Running(command) = self.stage { Some(command) } else { None };
        [self.caller].into_iter().chain(command)
    }

    pub fn awaits_ctl(&self) -> bool {
        self.stage == Stage::AwaitingCtl
    }

    /// Does all that needs no waiting, and says whether the call goes on. One that does not has ended its jobs.
    pub fn advance(&mut self, relay: &Relay, ctl_answers: &Sender<ctl::Answer>) -> bool {
        // A frame that was queued during a hold would be missing from the saved guest.
        if self.awaits_ctl() || !self.jobs().all(|job| relay.channel(job.node).has_room()) {
            return true;
        }
        if relay.has_ended(self.caller) || self.pass_requests(relay, ctl_answers) == Err(Obstacle::ProtocolError) {
            self.jobs().for_each(|job| relay.end(job));
            return false;
        }
        self.pass_replies(relay);
        true
    }

    fn pass_requests(&mut self, relay: &Relay, ctl_answers: &Sender<ctl::Answer>) -> Result<(), Obstacle> {
        self.act_on_whole_frames(relay, ctl_answers)?;
        let more = relay.channel(self.caller.node).take(self.caller.id, Duration::ZERO).or(Err(Obstacle::NotYet))?;
        self.requests.extend(more.stdout);
        self.act_on_whole_frames(relay, ctl_answers)
    }

    fn act_on_whole_frames(&mut self, relay: &Relay, ctl_answers: &Sender<ctl::Answer>) -> Result<(), Obstacle> {
        loop {
            let mut rest = &*self.requests.make_contiguous();
            let (kind, _, payload) = match read_frame(&mut rest) {
                Ok(frame) => frame,
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(()),
                Err(_) => return Err(Obstacle::ProtocolError),
            };
            let left = rest.len();
            match self.stage {
                Stage::AwaitingRequest if kind == OPEN => self.open(relay, &payload, ctl_answers)?,
                Stage::AwaitingRequest => return Err(Obstacle::ProtocolError),
                Stage::Running(command) => pass_to_command(relay, command, kind, &payload)?,
                Stage::AwaitingCtl | Stage::Answered => {}
            }
            self.requests.drain(..self.requests.len() - left);
        }
    }

    fn open(&mut self, relay: &Relay, request: &[u8], ctl_answers: &Sender<ctl::Answer>) -> Result<(), Obstacle> {
        let (&mode, words) = request.split_first().ok_or(Obstacle::ProtocolError)?;
        let words = words.strip_suffix(b"\0").unwrap_or_default().split(|&byte| byte == 0);
        let words: Vec<OsString> = words.map(|word| OsStr::from_bytes(word).into()).collect();
        let [folder, target, words @ ..] = &words[..] else { return Err(Obstacle::ProtocolError) };

        // A topology may call a guest "host" too.
        let is_ctl = target == "host" && words.first().is_some_and(|word| word == "ctl");
        let started = match relay.names.find(&target.to_string_lossy()) {
            Ok(node) if !is_ctl => {
                if !relay.channel(node).has_room() {
                    return Err(Obstacle::NotYet);
                }
                let launch = Launch { folder: folder.clone(), variables: relay.variables.clone(), words: words.into() };
                let mode = if mode == Mode::Terminal as u8 { Mode::Terminal } else { Mode::Pipes };
                let command = launch.encode(mode).and_then(|request| relay.open(node, &request).ok());
                command.map(Stage::Running).ok_or_else(|| format!("{} is not running", relay.nodes[node].0))
            }
            Err(unknown) if target != "host" => Err(unknown),
            _ => ctl::start(relay, self.caller, words, ctl_answers).map(|()| Stage::AwaitingCtl),
        };
        match started {
            Ok(stage) => self.stage = stage,
            Err(reason) => self.reply(&refusal(&reason)),
        }
        Ok(())
    }

    fn pass_replies(&mut self, relay: &Relay) {
        if let Stage::Running(command) = self.stage
            && self.replies.is_empty()
        {
            match relay.channel(command.node).take(command.id, Duration::ZERO) {
                Ok(output) => self.reply(&output),
                Err(WaitError::Closed) => self.reply(&refusal(&format!("{} has died", relay.nodes[command.node].0))),
                Err(WaitError::TimedOut) => {}
            }
            if self.stage == Stage::Answered {
                relay.end(command);
            }
        }
        if let Some(piece) = self.replies.make_contiguous().chunks(MAX_FEED).next()
            && relay.channel(self.caller.node).feed(self.caller.id, piece, Duration::ZERO).is_ok()
        {
            let length = piece.len();
            self.replies.drain(..length);
        }
    }

    /// Queues a command's output for the caller, and its exit code if it has ended.
    pub fn reply(&mut self, output: &Received) {
        let mut queue = |kind, payload: &[u8]| self.replies.extend(frame(kind, JobId::default(), payload));
        if output.has_accepted {
            queue(ACCEPTED, &[]);
        }
        for (kind, bytes) in [(STDOUT, &output.stdout), (STDERR, &output.stderr)] {
            bytes.chunks(MAX_PAYLOAD).for_each(|chunk| queue(kind, chunk));
        }
        if let Some(code) = output.code {
            queue(EXIT, &code.to_le_bytes());
            self.stage = Stage::Answered;
        }
    }
}

/// What a command that has ended cannot take is discarded.
fn pass_to_command(relay: &Relay, command: NodeJob, kind: u32, payload: &[u8]) -> Result<(), Obstacle> {
    let channel = relay.channel(command.node);
    let sent = match (kind, payload.len()) {
        (FEED, ..=MAX_FEED) => channel.feed(command.id, payload, Duration::ZERO),
        (OFFER, 1) | (RESIZE, 4) if channel.has_room() => channel.send(command.id, kind, payload),
        (OFFER, 1) | (RESIZE, 4) => Err(WaitError::TimedOut),
        _ => return Err(Obstacle::ProtocolError),
    };
    if sent == Err(WaitError::TimedOut) { Err(Obstacle::NotYet) } else { Ok(()) }
}
