//! One node's step along a directed route (14.2.2).
//!
//! A route has up to three parts: by LID to a switch, port by port from there, and by LID from the last switch.

use qibemu_mad::smp::Smp;
use qibemu_mad::{Lid, PortNumber};

pub(super) enum Step {
    /// Out of this port, with permissive LIDs.
    Out(PortNumber),
    /// The directed part ends here, and the SMP goes on by the forwarding tables.
    ToLid(Lid),
    /// To this node's agent or manager.
    Here,
}

/// Whether the way that this SMP is going starts with a LID-routed part.
pub(super) fn starts_by_lid(smp: &Smp) -> bool {
    (if smp.returning() { smp.directed_dlid() } else { smp.directed_slid() }) != Lid::PERMISSIVE
}

/// Moves the hop pointer of an SMP that came in by `input`, and records that port. `None` if the route is not valid.
pub(super) fn step(smp: &mut Smp, input: PortNumber) -> Option<Step> {
    let (pointer, count) = (smp.hop_pointer(), smp.hop_count());
    if count > Smp::MAX_HOPS || pointer > count + 1 {
        return None;
    }
    let last_part = |lid: Lid| match lid {
        Lid::PERMISSIVE => Some(Step::Here),
        _ => lid.is_unicast().then_some(Step::ToLid(lid)),
    };
    if smp.returning() {
        let Some(next) = pointer.checked_sub(1) else { return Some(Step::Here) };
        smp.set_hop_pointer(next);
        match next {
            0 => last_part(smp.directed_slid()),
            _ => Some(Step::Out(PortNumber(smp.return_path()[usize::from(next)]))),
        }
    } else if pointer > count {
        Some(Step::Here)
    } else {
        if pointer > 0 {
            smp.return_path_mut()[usize::from(pointer)] = input.0;
        }
        smp.set_hop_pointer(pointer + 1);
        if pointer == count {
            last_part(smp.directed_dlid())
        } else {
            Some(Step::Out(PortNumber(smp.initial_path()[usize::from(pointer) + 1])))
        }
    }
}
