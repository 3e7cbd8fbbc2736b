//! What a packet must pass before it reaches the link, and the counter and error bit of each failure.
//!
//! Linux handles these errors without testing for them, so the conditions are inferred from the errors' names.

use qibemu_mad::link::PortState;
use qibemu_mad::{Lrh, Packet, Vl};
use qibemu_regs::layout::{DeviceErrors, IbcCtrlA, Low16, PortErrors, PortSendCtrl, SendChecks, SendSymptoms};
use qibemu_regs::{Port, Reg, SendBuffer};
use qibemu_trace::SendDrop;

use super::launched::{Launched, Source};
use crate::fault::SendError;
use crate::headers::{SHORTEST_PACKET, is_kdeth, is_member, require};
use crate::registers::RegisterFile;
use crate::step::Step;

pub(super) fn is_draining(regs: &RegisterFile, port: Port) -> bool {
    let drains =
        PortSendCtrl::ABORT_LINK | PortSendCtrl::BYPASS_LINK | PortSendCtrl::DRAIN_LAUNCHED | PortSendCtrl::DRAIN_READY;
    PortSendCtrl(regs[Reg::PortSendCtrl.of(port)]).any(drains)
}

#[inline]
pub(super) fn check(regs: &RegisterFile, port: Port, state: PortState, launched: &Launched) -> Result<(), SendDrop> {
    let Launched { pbc, packet, source } = launched;
    require(!is_draining(regs, port), SendDrop::Drained)?;
    match source {
        Source::Sdma => {
            require(!pbc.vl15(), SendDrop::SdmaVl15)?;
            require(pbc.port() == port, SendDrop::SdmaWrongPort)?;
        }
        Source::Pio(buffer) => match buffer.vl15_port() {
            Some(owner) => require(pbc.vl15() && owner == port, SendDrop::WrongVl15Buffer)?,
            None => require(!pbc.vl15(), SendDrop::Vl15InDataBuffer)?,
        },
    }

    let link = IbcCtrlA(regs[Reg::IbcCtrlA.of(port)]);
    let lrh = packet.lrh().filter(|_| packet.bytes().len() >= SHORTEST_PACKET).ok_or(SendDrop::TooShort)?;
    let overran = matches!(source, Source::Pio(buffer) if pbc.image_bytes() > buffer.size().into());
    require(pbc.words() <= link.max_packet_words() && !overran, SendDrop::TooLong)?;
    require(pbc.words() == lrh.packet_words(), SendDrop::LengthMismatch)?;
    require(lrh.vl() == if pbc.vl15() { Vl::MANAGEMENT } else { Vl(pbc.vl()) }, SendDrop::VlMismatch)?;
    require(pbc.vl15() || pbc.vl() <= link.highest_vl(), SendDrop::UnsupportedVl)?;
    require(state.sends(pbc.vl15()), if pbc.vl15() { SendDrop::LinkDown } else { SendDrop::NotActive })?;

    let buffer = match *source {
        Source::Pio(buffer) => Some(buffer),
        Source::Sdma => first_sdma_buffer(regs, port),
    };
    // VL15 is exempt: a port must answer the subnet manager before it has a LID or a partition.
    match buffer.filter(|&buffer| !pbc.vl15() && regs.buffer_bit(Reg::SendCheckMask, buffer)) {
        Some(buffer) => {
            let symptoms = header_symptoms(regs, port, buffer, lrh, packet);
            require(symptoms.0 == 0, SendDrop::HeaderCheck(symptoms))
        }
        None => Ok(()),
    }
}

/// Send DMA has storage of its own here, but is checked as the first buffer that the driver gave it would be.
fn first_sdma_buffer(regs: &RegisterFile, port: Port) -> Option<SendBuffer> {
    (0..3_u8).find_map(|word| {
        let mask = regs[Reg::SendDmaBufMask.of(port).at(word.into())];
        SendBuffer::new(word * 64 + u8::try_from(mask.trailing_zeros()).ok().filter(|_| mask != 0)?)
    })
}

/// The checks that stop a process, which has send buffers mapped, from forging packets (`qib_7322_txchk_change`).
fn header_symptoms(regs: &RegisterFile, port: Port, buffer: SendBuffer, lrh: Lrh, packet: &Packet) -> SendSymptoms {
    let checks = SendChecks(regs[Reg::SendCheckControl.of(port)]);
    let low_16 = |reg: Reg| Low16(regs[reg.of(port)]).value();
    let is_raw = packet.bth_offset().is_none();
    let bth = packet.bth();
    let not_kdeth =
        !regs.buffer_bit(Reg::SendIbPacketMask, buffer) && !bth.is_some_and(|bth| is_kdeth(regs, port, bth));

    let mut symptoms = SendSymptoms::default();
    symptoms.set_too_small(checks.too_small() && !is_raw && packet.payload_offset().is_none());
    symptoms.set_raw(checks.raw() && is_raw);
    symptoms.set_slid(checks.slid() && lrh.slid().0 & low_16(Reg::SendSlidMask) != low_16(Reg::SendSlidAssign));
    symptoms.set_pkey(checks.pkey() && bth.is_some_and(|bth| !is_member(regs, port, bth.pkey())));
    symptoms.set_grh(regs.buffer_bit(Reg::SendGrhCheckMask, buffer) && packet.grh().is_some());
    symptoms.set_qp(checks.qp() && not_kdeth);
    symptoms.set_not_kdeth(not_kdeth);
    symptoms
}

/// Counts a packet that did not leave, and raises its error.
#[cold]
pub(super) fn record(step: &mut Step, port: Port, source: Source, reason: SendDrop) {
    let of_port = |error| (error, DeviceErrors::default());
    let of_device = |error| (PortErrors::default(), error);
    let (counter, errors) = match reason {
        SendDrop::Disarmed | SendDrop::Drained | SendDrop::Injected => (Reg::TxDroppedPktCnt, Default::default()),
        SendDrop::LinkDown => (Reg::TxDroppedPktCnt, of_port(PortErrors::SEND_DROPPED_SMP)),
        SendDrop::NotActive => (Reg::TxDroppedPktCnt, of_port(PortErrors::SEND_DROPPED_DATA)),
        SendDrop::TooShort => (Reg::TxMaxMinLenErrCnt, of_port(PortErrors::SEND_BELOW_MINIMUM)),
        SendDrop::TooLong => (Reg::TxMaxMinLenErrCnt, of_port(PortErrors::SEND_ABOVE_MAXIMUM)),
        SendDrop::LengthMismatch => (Reg::TxLenErrCnt, of_port(PortErrors::SEND_LENGTH)),
        SendDrop::UnsupportedVl => (Reg::TxUnsupVlErrCnt, of_port(PortErrors::SEND_UNSUPPORTED_VL)),
        SendDrop::WrongVl15Buffer => (Reg::TxDroppedPktCnt, of_port(PortErrors::VL15_BUFFER_MISUSE)),
        SendDrop::VlMismatch => (Reg::TxDroppedPktCnt, of_device(DeviceErrors::VL_MISMATCH)),
        SendDrop::Vl15InDataBuffer => (Reg::TxDroppedPktCnt, of_device(DeviceErrors::VL15_IN_DATA_BUFFER)),
        SendDrop::SdmaVl15 => (Reg::TxDroppedPktCnt, of_device(DeviceErrors::SDMA_VL15)),
        SendDrop::SdmaWrongPort => (Reg::TxDroppedPktCnt, of_device(DeviceErrors::SDMA_WRONG_PORT)),
        SendDrop::HeaderCheck(symptoms) => {
            step.regs[Reg::SendHdrErrSymptom.of(port)] |= symptoms.0;
            (Reg::TxHeadersErrCnt, of_port(PortErrors::SEND_HEADERS))
        }
    };
    count_and_raise(step, port, source, counter, errors);
}

/// The same for a valid packet that a fault has struck.
pub(super) fn record_injected(step: &mut Step, port: Port, source: Source, error: SendError) {
    let (counter, port_error) = match error {
        SendError::Length => (Reg::TxLenErrCnt, PortErrors::SEND_LENGTH),
        SendError::TooShort => (Reg::TxMaxMinLenErrCnt, PortErrors::SEND_BELOW_MINIMUM),
        SendError::TooLong => (Reg::TxMaxMinLenErrCnt, PortErrors::SEND_ABOVE_MAXIMUM),
        SendError::UnsupportedVl => (Reg::TxUnsupVlErrCnt, PortErrors::SEND_UNSUPPORTED_VL),
        SendError::Underrun => (Reg::TxUnderrunCnt, PortErrors::SEND_UNDERRUN),
    };
    count_and_raise(step, port, source, counter, (port_error, DeviceErrors::default()));
}

fn count_and_raise(step: &mut Step, port: Port, source: Source, counter: Reg, errors: (PortErrors, DeviceErrors)) {
    let (port_error, device_error) = errors;
    step.count(counter.of(port), 1);
    step.raise_port_error(port, port_error);
    step.raise_device_error(device_error);
    // Never for a buffer of send DMA: Linux would index past the end of an array (`qib_disarm_piobufs_set`).
    if let Source::Pio(buffer) = source
        && port_error.0 | device_error.0 != 0
    {
        step.regs.set_buffer_bit(Reg::SendBufErr, buffer);
    }
}
