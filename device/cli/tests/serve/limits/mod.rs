//! Input past each stated limit. The tests check the cause that is given, and `benches/limits` times the same cases.

pub mod files;
pub mod sockets;

use std::time::{Duration, Instant};

use crate::rig::server::Folder;

pub struct Case {
    /// What is too much.
    pub input: &'static str,
    /// A part of the refusal.
    pub cause: &'static str,
    pub feed: fn(&Folder) -> Refusal,
}

pub struct Refusal {
    said: String,
    took: Duration,
}

impl Case {
    /// Checks the refusal, and tells how long it took.
    pub fn run(&self) -> Duration {
        let Refusal { said, took } = (self.feed)(&Folder::new());
        assert!(said.contains(self.cause), "{}: {said}", self.input);
        took
    }
}

/// `overstep` gives the input that is too much, and returns what qibemu says to it.
pub fn timed(overstep: impl FnOnce() -> String) -> Refusal {
    let start = Instant::now();
    Refusal { said: overstep(), took: start.elapsed() }
}

pub fn complaint(folder: &Folder, words: &str) -> Refusal {
    timed(|| folder.complaint(words))
}
