//! What can keep the manager from finishing with a port.

use qibemu_mad::{Guid, Status};
use serde::{Deserialize, Serialize};

/// A guest can pose as any number of switches. These limits bound the memory that this costs.
pub const MAX_SWITCHES: usize = 8192;
pub const MAX_PORTS: usize = 1 << 20;

/// The manager leaves such a port alone until its next periodic sweep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum PortError {
    #[error("the subnet manager has no answer from it: its driver is silent, or it wants another M_Key")]
    Timeout,
    #[error("it refuses the subnet manager's request, with the status `{0}`")]
    Refused(Status),
    #[error("it answers the subnet manager's Sets, but does not change")]
    Unchanged,
    #[error("it, or what it leads to, changes again each time that the subnet manager has dealt with it")]
    Unstable,
    #[error("it leads to a port that claims {0}, a GUID that is in use elsewhere in the subnet")]
    DuplicateGuid(Guid),
    #[error("it leads to a port whose NodeInfo is not valid")]
    BadNodeInfo,
    #[error("it leads to an adapter that claims to be another kind of node")]
    NotAnAdapter,
    #[error("what lies there is more than 63 hops from the subnet manager")]
    TooFar,
    #[error("the subnet manager takes on at most {MAX_SWITCHES} switches and {MAX_PORTS} ports")]
    TooLarge,
    #[error("no LID is left for it")]
    NoLid,
}

impl PortError {
    /// Guests are often slow or stopped. Any other error is a mistake in a driver or a topology.
    pub fn level(self) -> log::Level {
        if self == Self::Timeout { log::Level::Info } else { log::Level::Warn }
    }
}
