//! What a server answers.

mod inspect;
mod recording;
mod sent;
mod status;

use qibemu_faults::Fault;
use serde::{Deserialize, Serialize};

pub use self::inspect::{Activity, AdapterActivity, Drops, Reading, Readings, RecentEvent};
pub use self::recording::{RecordingState, RecordingStatus};
pub use self::sent::{PacketView, Sent};
pub use self::status::{CableStatus, ManagerStatus, NodeKind, NodeStatus, PortStatus, Role, Status};

/// `ok`, with one of `result` and `error`.
#[derive(Serialize, Deserialize)]
pub struct Reply<T> {
    pub ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// A change has been made.
#[derive(Serialize, Deserialize)]
pub struct Done {}

/// The faults that a request added, found or cleared.
#[derive(Serialize, Deserialize)]
pub struct FaultList {
    /// The server's seed.
    pub seed: u64,
    /// Oldest first.
    pub faults: Vec<FaultStatus>,
}

#[derive(Serialize, Deserialize)]
pub struct FaultStatus {
    pub id: u64,
    /// As the user gave it.
    pub fault: Fault,
    /// The packets that it has matched, or its other occasions.
    pub matched: u64,
    /// Those that it has hit.
    pub hits: u64,
}

/// How far a scenario has got.
#[derive(Default, Serialize, Deserialize)]
pub struct ScenarioStatus {
    /// `None` if the server has had no scenario.
    pub file: Option<String>,
    /// The seed that it asks for.
    pub seed: Option<u64>,
    /// Whether it has steps left to do.
    pub running: bool,
    /// In the order of the file.
    pub steps: Vec<StepStatus>,
}

#[derive(Serialize, Deserialize)]
pub struct StepStatus {
    /// The line on which it begins.
    pub line: usize,
    pub name: Option<String>,
    /// What it waits for, in words.
    pub when: String,
    /// What it does, as one would type it after `qibemu ctl`.
    pub command: String,
    /// `waiting`, `running`, `done`, `failed` or `skipped`.
    pub state: String,
    pub error: Option<String>,
}
