//! What a user can ask of the manager, and why it may refuse.

use std::ops::RangeInclusive;

use qibemu_mad::link::{Mtu, PortState};
use qibemu_mad::{Guid, Lid, PKey, Vl};
use serde::{Deserialize, Serialize};

use crate::lids::UNICAST_LIDS;

/// A change to the subnet. Ports go by port GUID, and `None` is every port. A setting outlasts sweeps and link
/// flaps, and one for a port that is down waits for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// Gives a port this base LID.
    SetLid { port: Guid, lid: Lid },
    /// Gives adapters' ports 2 to the power `lmc` LIDs each.
    SetLmc { port: Option<Guid>, lmc: u8 },
    /// Replaces a port's P_Key table. Without a key of the default partition, 0x7fff is added at the end.
    SetPKeys { port: Guid, keys: Vec<PKey> },
    /// Chooses which packets of an adapter's port the switch that faces it checks against that port's P_Keys.
    SetEnforcement { port: Option<Guid>, enforcement: Enforcement },
    /// Limits the MTU of a port's link.
    SetMtu { port: Option<Guid>, mtu: Mtu },
    /// Replaces the GUIDs that follow a port's own in its table.
    SetGuids { port: Guid, aliases: Vec<Guid>, reregister: bool },
    /// Holds a port at Init or Armed. Active ends that.
    SetState { port: Guid, state: PortState },
    /// Changes the upper half of every port's GIDs.
    SetPrefix { prefix: u64, reregister: bool },
    /// Protects ports with an M_Key. A key of 0 lifts that.
    SetMKey { port: Option<Guid>, key: u64, protection: u8, lease_seconds: u16 },
    /// Changes the service level on which ports address the manager.
    SetSmSl { port: Option<Guid>, sl: u8 },
    /// Lets ports send one trap in 4.096 us times 2 to the power `exponent`.
    SetSubnetTimeout { port: Option<Guid>, exponent: u8 },
    /// Replaces the SL-to-VL table of an adapter's port. Service levels past the end of the list use VL0.
    SetSlToVl { port: Guid, lanes: Vec<Vl> },
    /// Limits how much an adapter's port sends at high priority before low priority gets a turn.
    SetVlHighLimit { port: Guid, limit: u8 },
    /// Sends ClientReregister.
    Reregister { port: Option<Guid> },
    /// Changes this manager's rank in the election. A standby takes this request too.
    SetPriority { priority: u8 },
    /// Reads the whole subnet again, and repairs what differs.
    Sweep,
}

impl Request {
    /// Refuses a value that is out of range in any subnet.
    pub fn check(&self) -> Result<(), RequestError> {
        match *self {
            Self::SetLid { lid, .. } => within("a port's LID", lid.0, 1..=UNICAST_LIDS),
            Self::SetLmc { lmc, .. } => within("an LMC", lmc, 0..=7),
            Self::SetMKey { protection, .. } => within("a protection level", protection, 0..=3),
            Self::SetPriority { priority } => within("a priority", priority, 0..=15),
            _ => Ok(()),
        }
    }
}

/// The partition enforcement of a switch's port (18.2.4).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enforcement {
    /// Of what the adapter sends.
    pub inbound: bool,
    /// Of what is sent to the adapter.
    pub outbound: bool,
}

impl Enforcement {
    pub const BOTH: Self = Self { inbound: true, outbound: true };
    pub const OFF: Self = Self { inbound: false, outbound: false };
}

/// What an end port is like, as known without asking it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExpectedPort {
    /// Whether it is a switch's port 0.
    pub is_switch: bool,
    /// The entries in its P_Key table.
    pub pkeys: u16,
    /// The entries in its GUID table, with its own GUID.
    pub guids: u8,
}

/// Identifies a request that was accepted, until its outcome has been taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Ticket(pub(crate) u64);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum RequestError {
    #[error("the built-in subnet manager is not the master")]
    NotMaster,
    #[error("{what} is {least} to {greatest}")]
    OutOfRange { what: String, least: usize, greatest: usize },
    #[error("the port has room for {room} {what}, not {given}")]
    NoRoom { what: String, room: usize, given: usize },
    #[error("LID {lid} belongs to port {owner}")]
    LidTaken { lid: Lid, owner: Guid },
    #[error("the port has {count} LIDs, so its first must be a multiple of {count}")]
    LidMisaligned { count: u16 },
    #[error("the ports would need {0} LIDs, and there are 49151")]
    TooFewLids(usize),
    #[error("{0} is already the GUID of a port")]
    GuidTaken(Guid),
    #[error("that is for an adapter's port, and {0} is a switch")]
    Switch(Guid),
    #[error("the manager's own port must keep the key 0xffff, or nobody could ask its administrator")]
    OwnKeys,
    #[error("a prefix that starts with 0xff would make every GID a multicast address")]
    MulticastPrefix,
    #[error("port {0} is not in the subnet")]
    Absent(Guid),
    #[error("port {port}: {cause}. The order stands, and takes effect once the port follows it")]
    Failed { port: Guid, cause: String },
}

pub(crate) fn within(
    what: &'static str,
    value: impl Into<u16>,
    range: RangeInclusive<u16>,
) -> Result<(), RequestError> {
    let (least, greatest) = ((*range.start()).into(), (*range.end()).into());
    if range.contains(&value.into()) {
        Ok(())
    } else {
        Err(RequestError::OutOfRange { what: what.into(), least, greatest })
    }
}

pub(crate) fn fits(what: &'static str, given: usize, room: usize) -> Result<(), RequestError> {
    if given <= room { Ok(()) } else { Err(RequestError::NoRoom { what: what.into(), room, given }) }
}
