//! A tshark that needs nothing of the host. The test of captures asks for it; `qibemu setup` does not.

use std::path::PathBuf;

use super::cache::{Cache, Step};
use super::debian::{self, Suite};
use super::tree;
use crate::error::Result;

/// It is to judge with no settings, so it gets neither the user's nor the host's, and no plugins.
const ENVIRONMENT: &str = r#"HOME=/nonexistent WIRESHARK_CONFIG_DIR=/nonexistent WIRESHARK_PLUGIN_DIR=/nonexistent \
WIRESHARK_EXTCAP_DIR=/nonexistent WIRESHARK_DATA_DIR="$tree/usr/share/wireshark""#;

impl Cache {
    /// Wireshark's command line program. It is fetched first if need be.
    pub fn tshark(&self) -> Result<PathBuf> {
        let step = Step::new("tshark", "Fetching tshark", &["1", ENVIRONMENT], &["bin/tshark", "tree/usr/bin/tshark"]);
        let folder = self.provide(&step, |dirs| {
            debian::extract(self, dirs, Suite::Trixie, &["tshark"], &dirs.out.join("tree"))?;
            tree::write_launcher(&dirs.out, "tshark", ENVIRONMENT, "usr/bin/tshark")
        })?;
        Ok(folder.join("bin/tshark"))
    }
}
