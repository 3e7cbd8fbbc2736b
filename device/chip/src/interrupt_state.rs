//! Which causes of interrupts are pending, and which the host has been told of. `interrupts.rs` signals them.

use qibemu_regs::layout::{IntRedirect, Interrupts};
use qibemu_regs::{Location, Reg};
use serde::{Deserialize, Serialize};

use crate::pci::Vector;
use crate::registers::RegisterFile;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct InterruptState {
    /// The pending causes whose MSI-X message has been sent.
    pub announced: u64,
    /// The causes that occurred again while they were pending.
    repeated: u64,
    /// The level of the INTx line.
    pub intx: bool,
    /// A fault or a defect lost the rise of INTx, so the line stays low until the next acknowledgement.
    pub intx_lost: bool,
}

impl InterruptState {
    /// Sets causes that stay until `IntClear` names them.
    pub fn latch(&mut self, regs: &mut RegisterFile, causes: Interrupts) {
        // `IntClear` is posted. A handler may post it and inspect memory while an earlier doorbell is still on its
        // way here, so the clear would erase an event that the handler never saw. So a repeated cause survives one
        // clear. RcvAvail does not need that: the handler's head write tests for it again.
        self.repeated |= regs[Reg::IntStatus] & causes.0 & !Interrupts::RECEIVE_AVAILABLE.0;
        regs[Reg::IntStatus] |= causes.0;
    }

    /// Follows a write of `cleared` to `IntClear`.
    pub fn acknowledge(&mut self, regs: &mut RegisterFile, cleared: u64) {
        regs[Reg::IntStatus] |= self.repeated & cleared;
        self.repeated &= !cleared;
        self.intx_lost = false;

        // Causes left on an acknowledged vector interrupt again; 0 acknowledges all (`qib_7322_set_intr_state`).
        let vectors =
            if cleared == 0 { !0 } else { bits(cleared).fold(0_u32, |set, bit| set | 1 << vector_of(regs, bit).0) };
        for bit in bits(self.announced).filter(|&bit| vectors & 1 << vector_of(regs, bit).0 != 0) {
            self.announced &= !(1 << bit);
        }
    }

    /// Forgets all causes. The INTx line keeps its level, so that the next `settle` lowers it.
    pub fn reset(&mut self) {
        *self = Self { intx: self.intx, ..Self::default() };
    }
}

/// The positions of the set bits, lowest first.
pub(crate) fn bits(mut set: u64) -> impl Iterator<Item = u16> {
    std::iter::from_fn(move || {
        let bit = u16::try_from(set.trailing_zeros()).ok().filter(|_| set != 0)?;
        set &= set - 1;
        Some(bit)
    })
}

pub(crate) fn vector_of(regs: &RegisterFile, bit: u16) -> Vector {
    const CAUSES_PER_WORD: u16 = 12;
    let word = regs[Location::from(Reg::IntRedirect).at(bit / CAUSES_PER_WORD)];
    Vector(IntRedirect::FIELDS[usize::from(bit % CAUSES_PER_WORD)].extract(word).to_le_bytes()[0])
}
