//! The answer to a request about faults.

use qibemu_faults::Fault;
use serde::{Deserialize, Serialize};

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
    /// As the user gave it.
    pub fault: Fault,
    /// The packets that it has matched, or its other occasions.
    pub matched: u64,
    /// Those that it has hit.
    pub hits: u64,
}
