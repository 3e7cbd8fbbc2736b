//! What can keep the manager from finishing with a port.

use qibemu_mad::{Guid, Status};

use crate::tree::{MAX_PORTS, MAX_SWITCHES};

/// The manager leaves such a port alone until its next periodic sweep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("the subnet manager has no answer from it: its driver is silent, or it wants another M_Key")]
    Silent,
    #[error("it refuses the subnet manager's request, with the status `{0}`")]
    Refused(Status),
    #[error("it answers the subnet manager's Sets, but does not change")]
    Unchanged,
    #[error("it, or what it leads to, changes again each time that the subnet manager has dealt with it")]
    Restless,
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

impl Fault {
    /// Guests are often slow or stopped. The rest is a mistake of somebody's.
    pub fn level(self) -> log::Level {
        if self == Self::Silent { log::Level::Info } else { log::Level::Warn }
    }
}
