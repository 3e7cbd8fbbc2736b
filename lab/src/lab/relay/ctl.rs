//! Runs `qibemu ctl` for a guest.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::sync::mpsc::Sender;
use std::thread;

use super::recording::{self, Recording};
use super::{FAILED, NodeJob, Relay, refusal};
use crate::guest::channel::Received;

/// The verbs of `ctl` that name no file of the host.
const GUEST_VERBS: [&str; 6] = ["status", "read", "link", "sm", "fault", "send"];
/// Those that name one after `start`.
const RECORDING_VERBS: [&str; 2] = ["capture", "trace"];

/// A caller, and what `ctl` printed for it.
pub type Answer = (NodeJob, Received);

/// `qibemu ctl`, for the lab's own server.
pub struct Ctl {
    qibemu: PathBuf,
    pub control: PathBuf,
}

impl Ctl {
    pub fn run(&self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> io::Result<Output> {
        let mut ctl = Command::new(&self.qibemu);
        ctl.args(["ctl", "--control"]).arg(&self.control).args(words).stdin(Stdio::null()).output()
    }
}

/// Starts it, and unparks this thread once the answer has been sent. The error says why a guest may not run it.
pub fn start(relay: &Relay, caller: NodeJob, words: &[OsString], answers: &Sender<Answer>) -> Result<(), String> {
    let is_among = |verb: &OsString, verbs: &[&str]| verbs.iter().any(|allowed| verb == allowed);
    let names_a_socket = words.iter().any(|word| word.as_bytes().starts_with(b"--control"));
    let words =
        words.split_first().filter(|(ctl, _)| *ctl == "ctl" && !names_a_socket).map_or(&[][..], |split| split.1);
    let recording = match words {
        [verb, ..] if is_among(verb, &GUEST_VERBS) => None,
        [verb, stop] if is_among(verb, &RECORDING_VERBS) && stop == "stop" => None,
        [verb, start, file, options @ ..] if is_among(verb, &RECORDING_VERBS) && start == "start" => {
            Some(Recording::new(verb, file, options, relay.results.as_deref())?)
        }
        _ => {
            let (verbs, recordings) = (GUEST_VERBS.join("|"), RECORDING_VERBS.join("|"));
            return Err(format!(
                "a guest can run only `qibemu ctl {verbs}` and `qibemu ctl {recordings} start|stop`, on its own server"
            ));
        }
    };
    let ctl = Ctl { qibemu: relay.qibemu.clone(), control: relay.control.clone() };
    let (words, answers, waiting) = (words.to_vec(), answers.clone(), thread::current());
    thread::spawn(move || {
        let output = match recording.map_or_else(|| ctl.run(&words), |recording| recording.start(&ctl)) {
            Ok(Output { status, stdout, stderr }) => {
                let [stdout, stderr] = [stdout, stderr].map(|text| recording::with_guests_paths(&text, &ctl));
                Received::whole(stdout, stderr, status.code().unwrap_or(FAILED))
            }
            Err(error) => refusal(&format!("cannot run `qibemu ctl {}`: {error}", words[0].display())),
        };
        answers.send((caller, output)).ok();
        waiting.unpark();
    });
    Ok(())
}
