//! The requests about scenarios.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use clap::builder::{PathBufValueParser, TypedValueParser};
use serde::{Deserialize, Serialize};

use crate::error::Error;

/// A request about the scenario.
#[derive(Clone, Debug, Serialize, Deserialize, clap::Subcommand)]
#[serde(tag = "action", rename_all = "kebab-case", deny_unknown_fields)]
pub enum ScenarioRequest {
    /// Check a scenario, and start it
    Load(ScenarioFile),
    /// Check a scenario against this server and list its steps, but do none of them
    Check(ScenarioFile),
    /// Show how far the scenario has got
    Status {},
    /// Give up the steps that are left. Faults that are set stay set
    Stop {},
}

/// A scenario's text, and the name of its file for messages. The client reads the file: the server opens none for it.
#[derive(Clone, Debug, Serialize, Deserialize, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct ScenarioFile {
    /// Its TOML
    #[arg(value_parser = PathBufValueParser::new().map(|path| path.display().to_string()))]
    pub file: String,
    /// What the file holds. A command line leaves this empty, for [`ScenarioFile::read`] to supply.
    #[arg(skip)]
    pub text: String,
}

impl ScenarioFile {
    pub(crate) const MAX_BYTES: usize = 256 << 10;

    /// Reads a file in UTF-8, or in the encoding that its byte order mark names.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let fail = |cause| Error::Read { path: path.to_owned(), cause };
        let mut bytes = Vec::new();
        File::open(path).map_err(fail)?.take(Self::MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(fail)?;
        if bytes.len() > Self::MAX_BYTES {
            return Err(fail(io::Error::other(format!("a scenario may have at most {} KiB", Self::MAX_BYTES >> 10))));
        }
        Ok(Self { file: path.display().to_string(), text: encoding_rs::UTF_8.decode(&bytes).0.into() })
    }
}
