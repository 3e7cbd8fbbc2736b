//! What a sweep remembers from one step to the next.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::routing::Routing;
use crate::view::{NodeKey, PortKey};

/// The probes and Sets sent to one port in one sweep. A working port needs fewer than ten, and one that answers
/// at once but never settles would keep the sweep from its later steps for good.
const MAX_SMPS_PER_PORT: u8 = 24;

/// The work that the master has yet to do.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SweepState {
    pub is_awake: bool,
    /// Links or LIDs have changed since the routes were worked out.
    pub needs_routes: bool,
    pub routing: Option<Routing>,
    /// The administrator has yet to hear of a change.
    pub admin_is_stale: bool,
    /// Switches whose tables may not be what the view says.
    pub stale_switches: BTreeSet<NodeKey>,
    pub smp_counts: BTreeMap<PortKey, u8>,
}

impl SweepState {
    pub fn wake(&mut self) {
        self.is_awake = true;
    }

    pub fn finish(&mut self) {
        (self.is_awake, self.smp_counts) = (false, BTreeMap::new());
    }

    pub fn subnet_changed(&mut self) {
        (self.is_awake, self.admin_is_stale) = (true, true);
    }

    pub fn topology_changed(&mut self) {
        (self.needs_routes, self.routing) = (true, None);
        self.subnet_changed();
    }

    pub fn count_smp(&mut self, at: PortKey) {
        let count = self.smp_counts.entry(at).or_default();
        *count = count.saturating_add(1);
    }

    pub fn has_smps_left(&self, at: PortKey) -> bool {
        self.smp_counts.get(&at).is_none_or(|&count| count < MAX_SMPS_PER_PORT)
    }
}
