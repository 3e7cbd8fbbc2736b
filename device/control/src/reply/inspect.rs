//! The answers to `read` and `activity`.

use qibemu_chip::Ring;
use qibemu_trace::format::Hex;
use serde::{Deserialize, Serialize};

use super::PortStatus;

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
