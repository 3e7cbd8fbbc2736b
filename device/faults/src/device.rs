//! Faults of a link or a chip. They aim at the node or the port that `--node` names.
//!
//! They are declared here, and the server's `faults/device.rs` carries them out. A variant has braces even if it has no
//! fields, and no field shares a name with an option of [`Fault`](crate::Fault), such as `rate` or `port`.

use serde::{Deserialize, Serialize};

/// What happens to a link or a chip.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, clap::Subcommand)]
#[serde(tag = "kind", rename_all = "kebab-case", rename_all_fields = "kebab-case")]
pub enum DeviceAction {
    /// Keep a link down until the fault is cleared
    LinkDown {},
}

impl DeviceAction {
    /// Whether it has occasions, among which `--skip`, `--every`, `--rate` and `--first` choose.
    pub fn chooses(&self) -> bool {
        match self {
            Self::LinkDown {} => false,
        }
    }
}
