//! A sigrok-cli that needs nothing of the host. The test of VCD files asks for it; `qibemu setup` does not.

use std::path::PathBuf;

use super::cache::{Cache, Step};
use super::debian::{self, Suite};
use super::tree;
use crate::error::Result;

/// Its decoders are written in Python.
const ENVIRONMENT: &str = r#"PYTHONHOME="$tree/usr" PYTHONDONTWRITEBYTECODE=1 \
SIGROKDECODE_DIR="$tree/usr/share/libsigrokdecode/decoders""#;

impl Cache {
    /// The command line of the sigrok logic analyser. It is fetched first if need be.
    pub fn sigrok(&self) -> Result<PathBuf> {
        let step =
            Step::new("sigrok", "Fetching sigrok", &["1", ENVIRONMENT], &["bin/sigrok-cli", "tree/usr/bin/sigrok-cli"]);
        let folder = self.provide(&step, |dirs| {
            debian::extract(self, dirs, Suite::Trixie, &["sigrok-cli"], &dirs.out.join("tree"))?;
            tree::write_launcher(&dirs.out, "sigrok-cli", ENVIRONMENT, "usr/bin/sigrok-cli")
        })?;
        Ok(folder.join("bin/sigrok-cli"))
    }
}
