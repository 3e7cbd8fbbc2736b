//! From causes to interrupts. Engines only set status bits, from which [`settle`] derives the interrupts.
//!
//! ```text
//! HwErrStatus & HwErrMask -> ErrStatus & ErrMask ---+
//!                        ErrStatus_p & ErrMask_p ---+-> IntStatus & IntMask -> IntRedirect -> MSI-X
//!                          GPIOStatus & GPIOMask ---+                       \-> INTx
//!                     receive, send and send DMA ---+
//! ```

use qibemu_regs::layout::{Control, DeviceErrors, HardwareErrors, HwDiagCtrl, Interrupts};
use qibemu_regs::{Location, Port, Reg};
use qibemu_trace::Event;

use crate::defect::Defect;
use crate::fault::Occasion;
use crate::interrupt_state::{InterruptState, bits, vector_of};
use crate::pci::{MSIX_VECTORS, Vector};
use crate::step::Step;

/// Makes `bit` of `status` follow a condition, so that it can never be stale.
#[inline]
fn follow(status: u64, bit: u64, condition: bool) -> u64 {
    status & !bit | if condition { bit } else { 0 }
}

/// Raises the hardware errors that `HwDiagCtrl` asks for. They share its bit positions.
pub(crate) fn force_hardware_errors(step: &mut Step) {
    let forceable = HardwareErrors::FROM_SPC_PARITY_0
        | HardwareErrors::TO_SPC_PARITY_1
        | HardwareErrors::FROM_SPC_PARITY_1
        | HardwareErrors::PCIE_PARITY
        | HardwareErrors(HwDiagCtrl::FORCE_TO_SPC_PARITY_0.0);
    step.regs[Reg::HwErrStatus] |= step.regs[Reg::HwDiagCtrl] & forceable.0;
}

/// Brings the derived status bits, the freeze and the interrupt lines up to date. Runs after every change.
pub(crate) fn settle(step: &mut Step, send_buffer_available: bool) {
    let hardware_errors = HardwareErrors(step.regs[Reg::HwErrStatus] & step.regs[Reg::HwErrMask]);
    if hardware_errors.0 != 0 && !Control(step.regs[Reg::Control]).frozen() {
        step.regs[Reg::Control] |= Control::FROZEN.0;
        step.report(Event::Frozen(hardware_errors));
    }

    let regs = &mut *step.regs;
    regs[Reg::ErrStatus] = follow(regs[Reg::ErrStatus], DeviceErrors::HARDWARE.0, hardware_errors.0 != 0);
    let mut causes = follow(regs[Reg::IntStatus], Interrupts::SEND_BUFFER_AVAILABLE.0, send_buffer_available);
    let mut feed = |cause: Interrupts, status: Location, mask: Location| {
        causes = follow(causes, cause.0, regs[status] & regs[mask] != 0);
    };
    feed(Interrupts::DEVICE_ERROR, Reg::ErrStatus.into(), Reg::ErrMask.into());
    feed(Interrupts::GPIO, Reg::GpioStatus.into(), Reg::GpioMask.into());
    for port in Port::ALL {
        feed(Interrupts::PORT_ERROR_0.of(port), Reg::PortErrStatus.of(port), Reg::PortErrMask.of(port));
    }
    regs[Reg::IntStatus] = causes;

    let pending = causes & regs[Reg::IntMask];
    let (by_msix, by_intx) = if step.pci.msix_enabled() { (pending, 0) } else { (0, pending) };
    step.pci.show_intx_pending(by_intx != 0);
    if by_intx != 0 || step.interrupts.intx || step.interrupts.intx_lost {
        drive_intx(step, by_intx);
    }
    let new = by_msix & !std::mem::replace(&mut step.interrupts.announced, by_msix);
    if new != 0 {
        send_msix(step, new);
    }
}

#[inline(never)]
fn drive_intx(step: &mut Step, pending: u64) {
    let wanted = pending != 0 && !step.pci.intx_disabled();
    let InterruptState { intx, intx_lost, .. } = *step.interrupts;
    step.interrupts.intx_lost = wanted && (intx_lost || !intx && is_lost(step, pending));
    set_intx(step, wanted && !step.interrupts.intx_lost, pending);
}

fn set_intx(step: &mut Step, asserted: bool, causes: u64) {
    if asserted != std::mem::replace(&mut step.interrupts.intx, asserted) {
        step.count(Reg::InterruptCnt, asserted.into());
        step.report(Event::Intx { asserted, causes: Interrupts(causes) });
        step.host.set_intx(asserted);
    }
}

#[inline(never)]
fn send_msix(step: &mut Step, new: u64) {
    let mut causes = [0; MSIX_VECTORS as usize];
    for bit in bits(new) {
        causes[usize::from(vector_of(step.regs, bit).0)] |= 1 << bit;
    }
    for (vector, causes) in (0..).zip(causes).filter(|&(_, causes)| causes != 0) {
        if !is_lost(step, causes) {
            signal_msix(step, Vector(vector), causes);
        }
    }
}

fn signal_msix(step: &mut Step, vector: Vector, causes: u64) {
    step.count(Reg::InterruptCnt, 1);
    step.report(Event::Msix { vector: vector.0, causes: Interrupts(causes) });
    step.host.signal_msix(vector);
}

fn is_lost(step: &mut Step, causes: u64) -> bool {
    step.has(Defect::DeadInterruptLine) || step.strike(Occasion::Interrupt(Interrupts(causes))).is_some()
}

/// Sends an injected interrupt with no cause. The [`settle`] that follows lowers INTx again.
pub(crate) fn send_spurious(step: &mut Step, vector: Vector) {
    if step.pci.msix_enabled() {
        signal_msix(step, Vector(vector.0 % MSIX_VECTORS), 0);
    } else if !step.pci.intx_disabled() {
        set_intx(step, true, 0);
    }
}
