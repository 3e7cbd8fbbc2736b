//! What a user can ask of the manager, and why it may refuse.

use qibemu_mad::link::{Mtu, PortState};
use qibemu_mad::{Guid, Lid, PKey};

/// A change to the subnet. Ports go by port GUID, and `None` is every port. A setting outlasts sweeps and link
/// flaps, and one for a port that is down waits for it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Command {
    /// Gives a port this base LID.
    SetLid { port: Guid, lid: Lid },
    /// Gives adapters' ports 2 to the power `lmc` LIDs each.
    SetLmc { port: Option<Guid>, lmc: u8 },
    /// Replaces a port's P_Key table. Without a key of the default partition, 0x7fff is added at the end.
    SetPKeys { port: Guid, keys: Vec<PKey> },
    /// Limits the MTU of a port's link.
    SetMtu { port: Option<Guid>, mtu: Mtu },
    /// Replaces a port's alias GUIDs.
    SetGuids { port: Guid, aliases: Vec<Guid>, reregister: bool },
    /// Holds a port at Init or Armed. Active lets it go.
    SetState { port: Guid, state: PortState },
    /// Changes the subnet prefix.
    SetPrefix { prefix: u64, reregister: bool },
    /// Protects ports with an M_Key. A key of 0 lifts that.
    SetMKey { port: Option<Guid>, key: u64, protection: u8, lease_seconds: u16 },
    /// Sends ClientReregister.
    Reregister { port: Option<Guid> },
    /// Changes the manager's priority in elections.
    SetPriority { priority: u8 },
    /// Reads the whole subnet again, and repairs what differs.
    Sweep,
}

/// Names a command that was accepted, until its outcome has been taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub(crate) u64);

/// Why a command was refused, or failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each variant has its message")]
pub enum CommandError {
    #[error("the built-in subnet manager is not the master")]
    NotMaster,
}
