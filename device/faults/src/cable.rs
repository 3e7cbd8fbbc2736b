//! Wire faults as the fabric's cables apply them.

use std::sync::Arc;

use qibemu_fabric::{Crossing, Effect, WireFault};
use qibemu_mad::Packet;

use crate::{Action, Armed, Table, WireAction};

impl WireFault for Armed {
    fn id(&self) -> u64 {
        self.id
    }

    fn effect_on(&self, crossing: Crossing, packet: &Packet) -> Option<Effect> {
        self.action_for(crossing, packet).map(WireAction::effect)
    }

    fn hit(&self, packet: &mut Packet) -> bool {
        let Action::Wire(action) = &self.fault.action else { return false };
        self.try_hit().map(|hit| action.alter(packet, hit)).is_some()
    }

    fn skip(&self) {
        self.count_miss();
    }
}

impl Table {
    /// Its wire faults, for `Subnet::set_faults`.
    pub fn wire_faults(&self) -> Vec<Arc<dyn WireFault>> {
        let wire = self.faults().iter().filter(|armed| matches!(armed.fault.action, Action::Wire(_)));
        wire.map(|armed| Arc::clone(armed) as _).collect()
    }
}
