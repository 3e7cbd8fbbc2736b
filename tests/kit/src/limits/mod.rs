//! Input past each stated limit. The tests check the cause that is given, and the benchmark `limits` times the same cases.

pub mod files;
pub mod sockets;

use std::time::{Duration, Instant};

use crate::server::Folder;

pub struct Case {
    /// What is too much.
    pub input: &'static str,
    /// A part of the refusal.
    pub cause: &'static str,
    pub feed: fn(&Folder) -> Refusal,
}

pub struct Refusal {
    message: String,
    took: Duration,
}

impl Case {
    /// Checks the refusal in an empty folder, and returns how long it took.
    pub fn run(&self, folder: &Folder) -> Duration {
        let Refusal { message, took } = (self.feed)(folder);
        assert!(message.contains(self.cause), "{}: {message}", self.input);
        took
    }
}

/// `exceed` gives the input that is too much, and returns qibemu's message.
pub fn timed(exceed: impl FnOnce() -> String) -> Refusal {
    let start = Instant::now();
    Refusal { message: exceed(), took: start.elapsed() }
}

pub fn complaint(folder: &Folder, words: &str) -> Refusal {
    timed(|| folder.complaint(words))
}
