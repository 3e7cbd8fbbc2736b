//! The host's side of `on` (guest/on.c): starts a command on another node for a guest, or runs `qibemu ctl` for it.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crate::guest::channel::{
    ACCEPTED, Channel, EXIT, FEED, JobId, MAX_PAYLOAD, OFFER, OPEN, RESIZE, Received, STDERR, STDOUT, frame, read_frame,
};
use crate::guest::streaming::{Launch, Mode, StreamingJob};

const MAX_CALLS: usize = 100;
/// The exit code of `on` when it could not run the command.
const FAILED: i32 = 255;
/// The verbs of `ctl` that name no file of the host.
const GUEST_VERBS: [&str; 6] = ["status", "read", "link", "sm", "fault", "send"];

pub(super) struct Relay {
    pub nodes: Vec<(String, Arc<Channel>)>,
    pub variables: Vec<OsString>,
    pub qibemu: PathBuf,
    pub control: PathBuf,
}

impl Relay {
    /// Takes each guest's calls for as long as it runs.
    pub fn start(self) {
        let relay = Arc::new(self);
        for (_, channel) in &relay.nodes {
            let (relay, channel) = (Arc::clone(&relay), Arc::clone(channel));
            thread::spawn(move || while relay.answer_next(&channel).is_some() {});
        }
    }

    fn answer_next(self: &Arc<Self>, channel: &Arc<Channel>) -> Option<()> {
        let caller = StreamingJob::listen(channel).ok()?;
        let first = caller.take(Duration::MAX).ok()?;
        if first.code.is_some() {
            // A guest that has run out of jobs refuses at once.
            thread::sleep(Duration::from_millis(100));
        } else if Arc::strong_count(self) <= self.nodes.len() + MAX_CALLS {
            let relay = Arc::clone(self);
            thread::spawn(move || relay.serve(&caller, &first.stdout).ok());
        }
        Some(())
    }

    fn serve(&self, caller: &StreamingJob, first: &[u8]) -> io::Result<()> {
        let mut from_caller = first.chain(caller.reader(Duration::MAX));
        let (OPEN, _, request) = read_frame(&mut from_caller)? else { return Ok(()) };
        let Some((&mode, words)) = request.split_first() else { return Ok(()) };
        let words = words.strip_suffix(b"\0").unwrap_or_default().split(|&byte| byte == 0);
        let words: Vec<OsString> = words.map(|word| OsStr::from_bytes(word).into()).collect();
        let [folder, target, words @ ..] = &words[..] else { return Ok(()) };

        let Some((name, channel)) = self.nodes.iter().find(|(name, _)| target == name.as_str()) else {
            let names: Vec<_> = self.nodes.iter().map(|(name, _)| name.as_str()).collect();
            let unknown = || refusal(&format!("there is no node {target:?}, only {}", names.join(", ")));
            reply(caller, &if target == "host" { self.control(words) } else { unknown() })?;
            // Closing first would lose the part of the reply that is still on its way.
            return io::copy(&mut from_caller, &mut io::sink()).map(drop);
        };
        let launch = Launch { folder: folder.clone(), variables: self.variables.clone(), words: words.into() };
        let mode = if mode == Mode::Terminal as u8 { Mode::Terminal } else { Mode::Pipes };
        let Some(command) = launch.encode(mode).and_then(|request| StreamingJob::open(channel, &request).ok()) else {
            reply(caller, &refusal(&format!("{name} is not running")))?;
            return io::copy(&mut from_caller, &mut io::sink()).map(drop);
        };
        thread::scope(|scope| {
            scope.spawn(|| {
                loop {
                    let got = command.take(Duration::MAX).unwrap_or_else(|_| refusal(&format!("{name} has died")));
                    if reply(caller, &got).is_err() || got.code.is_some() {
                        break;
                    }
                }
                command.kill();
            });
            while let Ok((kind, _, payload)) = read_frame(&mut from_caller) {
                match (kind, payload.first_chunk()) {
                    (FEED, _) if payload.is_empty() => command.close_input(),
                    (FEED, _) => _ = (&command).write_all(&payload),
                    (OFFER, _) if payload.len() == 1 => command.offer(payload[0]),
                    (RESIZE, Some(size)) => command.resize(size),
                    _ => break,
                }
            }
            command.kill();
        });
        Ok(())
    }

    fn control(&self, words: &[OsString]) -> Received {
        let is_allowed = |verb: &OsString| GUEST_VERBS.iter().any(|allowed| verb == allowed);
        let names_a_socket = words.iter().any(|word| word.as_bytes().starts_with(b"--control"));
        if !matches!(words, [ctl, verb, ..] if ctl == "ctl" && is_allowed(verb)) || names_a_socket {
            return refusal(&format!("a guest can run only `qibemu ctl {}`, on its own server", GUEST_VERBS.join("|")));
        }
        let mut ctl = Command::new(&self.qibemu);
        match ctl.args(["ctl", "--control"]).arg(&self.control).args(&words[1..]).stdin(Stdio::null()).output() {
            Ok(output) => Received::whole(output.stdout, output.stderr, output.status.code().unwrap_or(FAILED)),
            Err(error) => refusal(&format!("cannot run qibemu: {error}")),
        }
    }
}

fn refusal(reason: &str) -> Received {
    Received::whole(Vec::new(), format!("on: {reason}\n").into(), FAILED)
}

fn reply(mut caller: &StreamingJob, got: &Received) -> io::Result<()> {
    if got.has_accepted {
        caller.write_all(&frame(ACCEPTED, JobId::default(), &[]))?;
    }
    let code = got.code.map(i32::to_le_bytes);
    for (kind, bytes) in [(STDOUT, &got.stdout[..]), (STDERR, &got.stderr), (EXIT, code.as_ref().map_or(&[], |it| it))]
    {
        bytes.chunks(MAX_PAYLOAD).try_for_each(|chunk| caller.write_all(&frame(kind, JobId::default(), chunk)))?;
    }
    Ok(())
}
