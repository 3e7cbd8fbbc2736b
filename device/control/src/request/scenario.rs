//! The requests about scenarios.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use qibemu_faults::scenario::MAX_BYTES;
use serde::{Deserialize, Serialize};

use crate::Error;

/// A request. Each is answered by a [`ScenarioStatus`](crate::ScenarioStatus).
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case", deny_unknown_fields)]
pub enum ScenarioRequest {
    /// Checks a scenario, and starts it.
    Load(ScenarioFile),
    /// Only checks it.
    Check(ScenarioFile),
    /// Asks how far the last one has got.
    Status {},
    /// Gives up its steps that have not run.
    Stop {},
}

/// A scenario that has been read, and not yet checked. The server opens no file for a client.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScenarioFile {
    /// What messages call it.
    pub file: String,
    /// Its TOML.
    pub text: String,
}

impl ScenarioFile {
    /// Reads a file.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
        let too_large = || io::Error::other(format!("a scenario may have at most {} KiB", MAX_BYTES >> 10));
        read.and_then(|length| if length > MAX_BYTES { Err(too_large()) } else { Ok(()) })
            .map_err(|cause| Error::Read { path: path.to_owned(), cause })?;
        Ok(Self { file: path.display().to_string(), text: encoding_rs::UTF_8.decode(&bytes).0.into() })
    }
}
