//! From causes to MSI-X and INTx.

use qibemu_kit::chip::Action::{Intx, Msix};
use qibemu_kit::chip::*;

use crate::sdma::HALT_ERR;

pub const CLEANUP_DONE: u64 = 1 << 56;
const PORT_ERROR: u64 = 1 << 30;

pub fn pulse(rig: &mut Rig, bit: u64) {
    rig.write(PORT_SEND_CTRL, bit);
    rig.write(PORT_SEND_CTRL, 0);
}

fn unmasked() -> Rig {
    let mut rig = Rig::enabled(Board::Qle7340);
    rig.write(INT_MASK, !0);
    rig.write(PORT_ERR_MASK, !0);
    // Bit 56 is the ninth of the fifth word.
    rig.write(0x540 + 8 * 4, 29 << 40);
    rig
}

#[test]
fn a_masked_cause_latches_and_arrives_on_its_vector_later() {
    let mut rig = unmasked();
    rig.write(INT_MASK, 0);
    pulse(&mut rig, SDMA_CLEANUP);
    assert_eq!((rig.read(INT_STATUS), rig.host.take()), (CLEANUP_DONE, vec![]));
    rig.write(INT_MASK, !0);
    rig.write(INT_CLEAR, CLEANUP_DONE);
    assert_eq!((rig.read(INT_STATUS), rig.host.take(), rig.read(0x1_1000)), (0, vec![Msix(29)], 1));
}

#[test]
fn a_clear_signals_its_own_vector_again_and_zero_signals_all() {
    let mut rig = unmasked();
    pulse(&mut rig, SDMA_CLEANUP | SDMA_HALT);
    assert_eq!(rig.host.take(), [Msix(0), Msix(29)]);
    rig.write(INT_CLEAR, 0);
    assert_eq!(rig.host.take(), [Msix(0), Msix(29)]);
    rig.write(INT_CLEAR, 1 << 28);
    assert_eq!(rig.host.take(), [Msix(0)]);
}

#[test]
fn a_cause_that_repeats_before_its_clear_arrives_is_not_lost() {
    let mut rig = unmasked();
    pulse(&mut rig, SDMA_CLEANUP);
    pulse(&mut rig, SDMA_CLEANUP);
    assert_eq!(rig.host.take(), [Msix(29)]);
    rig.write(INT_CLEAR, CLEANUP_DONE);
    assert_eq!((rig.read(INT_STATUS), rig.host.take()), (CLEANUP_DONE, vec![Msix(29)]));
    rig.write(INT_CLEAR, CLEANUP_DONE);
    assert_eq!((rig.read(INT_STATUS), rig.host.take()), (0, vec![]));
}

#[test]
fn a_port_error_interrupts_for_as_long_as_it_is_set_and_enabled() {
    let mut rig = unmasked();
    rig.write(PORT_ERR_MASK, 0);
    pulse(&mut rig, SDMA_HALT);
    assert_eq!((rig.read(PORT_ERR_STATUS), rig.read(INT_STATUS)), (HALT_ERR, 0));
    rig.write(PORT_ERR_MASK, HALT_ERR);
    rig.write(INT_CLEAR, PORT_ERROR);
    assert_eq!((rig.read(INT_STATUS), rig.host.take()), (PORT_ERROR, vec![Msix(0), Msix(0)]));
    rig.write(PORT_ERR_CLEAR, HALT_ERR);
    assert_eq!((rig.read(INT_STATUS), rig.host.take()), (0, vec![]));
}

#[test]
fn a_hardware_error_climbs_the_tree_one_mask_at_a_time() {
    let mut rig = unmasked();
    rig.write(HW_DIAG_CTRL, 1 << 31);
    assert_eq!(rig.read(ERR_STATUS), 0);
    rig.write(HW_ERR_MASK, !0);
    assert_eq!((rig.read(ERR_STATUS), rig.read(INT_STATUS)), (1 << 62, 0));
    rig.write(ERR_MASK, !0);
    assert_eq!((rig.read(INT_STATUS), rig.host.take()), (1 << 29, vec![Msix(0)]));
    rig.write(HW_ERR_CLEAR, !0);
    assert_eq!((rig.read(ERR_STATUS), rig.read(INT_STATUS)), (0, 0));
}

#[test]
fn intx_is_a_level_that_mask_command_and_reset_lower() {
    let mut rig = unmasked();
    rig.write_config(0xb2, 2, 0);
    pulse(&mut rig, SDMA_CLEANUP | SDMA_HALT);
    rig.write(INT_CLEAR, CLEANUP_DONE);
    assert_eq!(rig.host.take(), [Intx(true)]);
    rig.write_config(0x04, 2, 0x0406);
    assert_eq!((rig.host.take(), rig.config(0x06, 2)), (vec![Intx(false)], 0x18));
    rig.write_config(0x04, 2, 0x0006);
    rig.write(INT_MASK, 0);
    rig.write(INT_MASK, !0);
    rig.chip.reset(rig.now, &mut rig.host);
    assert_eq!(rig.host.take(), [Intx(true), Intx(false), Intx(true), Intx(false)]);
}
