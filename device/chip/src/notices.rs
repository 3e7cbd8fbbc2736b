//! Reports the guest's first use of each register or field that is not fully modelled.

use std::collections::HashSet;

use qibemu_regs::{Fidelity, Location, Reg};
use qibemu_trace::Event;

use crate::step::Step;

/// What has been reported: a register, or its field that starts at this bit.
#[derive(Default)]
pub(crate) struct Notices(HashSet<(Reg, Option<u8>)>);

impl Notices {
    pub fn register_used(&mut self, step: &mut Step, location: Location) {
        let fidelity = location.reg().info().fidelity;
        if fidelity != Fidelity::Modelled && self.0.insert((location.reg(), None)) {
            step.report(Event::NotModelled { location, field: None, fidelity });
        }
    }

    /// A write that changes no bit does not count as a use, since drivers clear whole tables at probe.
    pub fn register_changed(&mut self, step: &mut Step, location: Location, before: u64) {
        let changed = before ^ step.regs[location];
        if changed == 0 {
            return;
        }
        self.register_used(step, location);
        for field in location.reg().info().fields {
            let unmodelled = field.fidelity != Fidelity::Modelled && changed & field.mask() != 0;
            if unmodelled && self.0.insert((location.reg(), Some(field.lsb))) {
                step.report(Event::NotModelled { location, field: Some(field), fidelity: field.fidelity });
            }
        }
    }
}
