//! The answer to a request about scenarios.

use serde::{Deserialize, Serialize};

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

/// Where a step stands.
#[derive(Serialize, Deserialize)]
pub struct StepStatus {
    /// The line on which it begins.
    pub line: usize,
    /// Its name.
    pub name: Option<String>,
    /// What it waits for, in words.
    pub when: String,
    /// What it does, as one would type it after `qibemu ctl`.
    pub command: String,
    /// `waiting`, `running`, `done`, `failed` or `skipped`.
    pub state: String,
    /// Why it failed.
    pub error: Option<String>,
}
