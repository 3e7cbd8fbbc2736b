//! Runs `qibemu ctl` for a guest.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};
use std::sync::mpsc::Sender;
use std::thread;

use super::{FAILED, NodeJob, Relay, refusal};
use crate::guest::channel::Received;

/// The verbs of `ctl` that name no file of the host.
const GUEST_VERBS: [&str; 6] = ["status", "read", "link", "sm", "fault", "send"];

/// A caller, and what `ctl` printed for it.
pub type Answer = (NodeJob, Received);

/// Starts it, and unparks this thread once the answer has been sent. The error says why a guest may not run it.
pub fn start(relay: &Relay, caller: NodeJob, words: &[OsString], answers: &Sender<Answer>) -> Result<(), String> {
    let is_allowed = |verb: &OsString| GUEST_VERBS.iter().any(|allowed| verb == allowed);
    let names_a_socket = words.iter().any(|word| word.as_bytes().starts_with(b"--control"));
    if !matches!(words, [ctl, verb, ..] if ctl == "ctl" && is_allowed(verb)) || names_a_socket {
        return Err(format!("a guest can run only `qibemu ctl {}`, on its own server", GUEST_VERBS.join("|")));
    }
    let mut ctl = Command::new(&relay.qibemu);
    ctl.args(["ctl", "--control"]).arg(&relay.control).args(&words[1..]).stdin(Stdio::null());
    let (answers, waiting) = (answers.clone(), thread::current());
    thread::spawn(move || {
        let output = match ctl.output() {
            Ok(output) => Received::whole(output.stdout, output.stderr, output.status.code().unwrap_or(FAILED)),
            Err(error) => refusal(&format!("cannot run qibemu: {error}")),
        };
        answers.send((caller, output)).ok();
        waiting.unpark();
    });
    Ok(())
}
