//! What the manager tells its user.

use std::collections::BTreeMap;

use qibemu_mad::smp::SmState;
use qibemu_mad::{Guid, Lid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ManagerStatus {
    /// Its place in the election. It prints as `discovering`, `standby`, `master` or `not-active`.
    pub state: SmState,
    /// The GUID of its port.
    pub guid: Guid,
    /// The LID of its port, or 0.
    pub lid: Lid,
    pub priority: u8,
    /// The port GUID of the master, which may be this one.
    pub master: Option<Guid>,
    /// The sweeps that it has finished, not counting the periodic ones that found nothing.
    pub sweeps: u64,
    /// It has nothing to do but wait for timers and silent ports.
    pub idle: bool,
    pub nodes: usize,
    pub prefix: u64,
}

/// What the manager last saw of an end port.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ManagedPort {
    pub capability_mask: u32,
    /// How many traps of each number it has sent.
    pub traps: BTreeMap<u16, u64>,
    /// Why the manager has not made it Active.
    pub why: Option<String>,
}
