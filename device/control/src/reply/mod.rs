//! What a server answers.

mod sent;
mod status;

use qibemu_chip::Ring;
use qibemu_faults::Fault;
use qibemu_trace::format::Hex;
use serde::{Deserialize, Serialize};

pub use self::sent::{PacketView, Sent};
pub use self::status::*;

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

/// Registers' values, all from one moment.
#[derive(Serialize, Deserialize)]
pub struct Readings {
    /// In the order in which they were asked for.
    pub registers: Vec<Reading>,
}

/// One 64-bit word.
#[derive(Serialize, Deserialize)]
pub struct Reading {
    pub register: String,
    /// Its offset in BAR0.
    pub offset: Hex,
    pub value: Hex,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Activity {
    /// The time since the server started.
    pub seconds: f64,
    /// In the order of their sockets.
    pub adapters: Vec<AdapterActivity>,
    /// Since the server started.
    pub drops: Vec<Drops>,
    /// The latest, oldest first.
    pub events: Vec<RecentEvent>,
}

#[derive(Serialize, Deserialize)]
pub struct AdapterActivity {
    pub name: String,
    pub ports: Vec<PortStatus>,
    /// The interrupts since its last reset.
    pub interrupts: u64,
    /// The rings that are in use.
    pub rings: Vec<Ring>,
}

/// The packets that one node has dropped for one reason.
#[derive(Serialize, Deserialize)]
pub struct Drops {
    pub node: String,
    /// As in a trace.
    pub stage: String,
    /// As in a trace.
    pub reason: String,
    pub packets: u64,
}

/// An event that `qibemu top` lists.
#[derive(Clone, Serialize, Deserialize)]
pub struct RecentEvent {
    /// When, since the server started.
    pub seconds: f64,
    pub node: String,
    /// What, in words for people.
    pub text: String,
}
