//! The answer to a request about the capture or the trace.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The state of a capture or a trace.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordingStatus {
    /// Its file, as an absolute path.
    pub path: String,
    pub state: RecordingState,
    /// The packets or records that have been written.
    pub written: u64,
    /// Those that were lost instead.
    pub lost: u64,
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RecordingState {
    /// Its FIFO has no reader.
    Waiting,
    Running,
    /// It has ended on request.
    Stopped,
    /// A write failed, which ended it.
    Failed,
}

impl RecordingStatus {
    pub fn has_ended(&self) -> bool {
        matches!(self.state, RecordingState::Stopped | RecordingState::Failed)
    }
}

/// What follows "the capture to FILE".
impl fmt::Display for RecordingStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.state {
            RecordingState::Waiting => f.write_str("waits for a reader"),
            RecordingState::Running => f.write_str("is running"),
            RecordingState::Stopped => f.write_str("has stopped"),
            RecordingState::Failed => write!(f, "has failed ({})", self.error.as_deref().unwrap_or_default()),
        }?;
        write!(f, ": {} written, {} lost", self.written, self.lost)
    }
}
