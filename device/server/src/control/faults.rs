//! The requests about faults, and their answers.

use qibemu_faults::Fault;
use serde::{Deserialize, Serialize};

/// A change to the faults, or a look at them.
#[derive(Clone, Debug, Serialize, Deserialize, clap::Subcommand)]
#[serde(tag = "action", rename_all = "kebab-case", deny_unknown_fields)]
pub enum FaultRequest {
    /// Set a fault, and print its number
    Add(Box<Fault>),
    /// Show the faults that are set, and how often each has hit
    List {
        /// Print JSON
        #[arg(long)]
        #[serde(skip)]
        json: bool,
    },
    /// Take a fault away, or all of them
    Clear {
        /// Its number or its name
        fault: Option<String>,
    },
}

/// The faults that a request added, found or cleared.
#[derive(Serialize, Deserialize)]
pub struct FaultList {
    /// The server's seed.
    pub seed: u64,
    /// Oldest first.
    pub faults: Vec<FaultStatus>,
}

/// A fault, and what it has done.
#[derive(Serialize, Deserialize)]
pub struct FaultStatus {
    /// Its number.
    pub id: u64,
    /// What the user said.
    pub fault: Fault,
    /// The packets that it has matched, or its other occasions.
    pub matched: u64,
    /// Those that it has hit.
    pub hits: u64,
}
