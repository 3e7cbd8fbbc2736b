//! The faults that wait inside an adapter, and what the user's words for them mean to its chip.

use std::sync::Arc;

use qibemu_chip::{Fault, Injection, Occasion};
use qibemu_faults::device::{Cause, Queue, SdmaError, SendError, Transfer, Unit};
use qibemu_faults::{Armed, DeviceAction};
use qibemu_mad::PortNumber;
use qibemu_regs::Port;
use qibemu_regs::layout::{HardwareErrors, Interrupts, PortErrors};
use qibemu_trace::DmaPurpose;

use crate::adapter::Adapter;
use crate::network::Network;

/// One adapter's, oldest first. They outlast resets and clients.
#[derive(Default)]
pub(crate) struct ChipFaults(Vec<(Fault, Arc<Armed>)>);

impl ChipFaults {
    pub(super) fn arm(&mut self, fault: Fault, armed: &Arc<Armed>) {
        self.0.push((fault, Arc::clone(armed)));
    }

    /// Takes a fault out, if it is here, and returns what ends its effect.
    pub(super) fn disarm(&mut self, armed: &Armed) -> Vec<Injection> {
        let Some(position) = self.0.iter().position(|(_, it)| it.id == armed.id) else { return Vec::new() };
        match self.0.remove(position).0 {
            _ if armed.hits() == 0 => Vec::new(),
            Fault::SdmaStall => {
                Port::ALL.into_iter().filter(|&port| aims_at(armed, port)).map(Injection::ResumeSdma).collect()
            }
            Fault::LostInterrupt(_) => vec![Injection::RepeatInterrupts],
            _ => Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first fault that takes this occasion, and its number.
    #[inline]
    pub fn strike(&self, occasion: Occasion<'_>) -> Option<(Fault, u64)> {
        let is_for = |armed: &Armed| match occasion {
            Occasion::Fetched(port, packet) | Occasion::Sending(port, packet) | Occasion::Receiving(port, packet) => {
                aims_at(armed, port) && armed.fault.filter.matches_packet(packet)
            }
            Occasion::Interrupt(_) | Occasion::Dma(_) => true,
        };
        let mut candidates = self.0.iter().filter(|(fault, armed)| fault.fits(occasion) && is_for(armed));
        candidates.find_map(|(fault, armed)| armed.strike().map(|_| (*fault, armed.id)))
    }
}

fn aims_at(armed: &Armed, port: Port) -> bool {
    armed.target.and_then(|target| target.port).is_none_or(|number| number == PortNumber(port.number()))
}

pub(super) fn inject(network: &Network, adapter: &Adapter, injection: Injection) {
    adapter.access(network, |chip, now, guest| chip.inject(now, guest, injection));
}

/// What the chip is told when the action strikes, if it is one that waits for the chip.
pub(super) fn fault_of(action: &DeviceAction) -> Option<Fault> {
    Some(match *action {
        DeviceAction::SdmaHalt { error } => Fault::SdmaHalt(sdma_error(error.unwrap_or(SdmaError::ReplyTag))),
        DeviceAction::SdmaStall {} => Fault::SdmaStall,
        DeviceAction::ReceiveOverflow { queue: Some(Queue::Eager) } => Fault::EagerOverflow,
        DeviceAction::ReceiveOverflow { .. } => Fault::HeaderQueueOverflow,
        DeviceAction::SendError { error } => Fault::SendError(match error.unwrap_or(SendError::Length) {
            SendError::Length => qibemu_chip::SendError::Length,
            SendError::TooShort => qibemu_chip::SendError::TooShort,
            SendError::TooLong => qibemu_chip::SendError::TooLong,
            SendError::UnsupportedVl => qibemu_chip::SendError::UnsupportedVl,
            SendError::Underrun => qibemu_chip::SendError::Underrun,
        }),
        DeviceAction::LostInterrupt { cause } => Fault::LostInterrupt(cause.map_or(Interrupts(!0), causes)),
        DeviceAction::FailedDma { transfer } => Fault::FailedDma(transfer.map(purpose)),
        _ => return None,
    })
}

pub(super) fn parity_error(unit: Option<Unit>, port: Port) -> HardwareErrors {
    match (unit.unwrap_or(Unit::Memory), port) {
        (Unit::Memory, _) => HardwareErrors::MEMORY,
        (Unit::Sdma, Port::One) => HardwareErrors::SDMA_MEMORY_0,
        (Unit::Sdma, Port::Two) => HardwareErrors::SDMA_MEMORY_1,
        (Unit::SendBus, Port::One) => HardwareErrors::FROM_SPC_PARITY_0,
        (Unit::SendBus, Port::Two) => HardwareErrors::FROM_SPC_PARITY_1,
        (Unit::Pcie, _) => {
            let mut errors = HardwareErrors::default();
            errors.set_pcie_parity(1);
            errors
        }
    }
}

fn sdma_error(error: SdmaError) -> PortErrors {
    match error {
        SdmaError::None => PortErrors::default(),
        SdmaError::ReplyTag => PortErrors::SDMA_REPLY_TAG,
        SdmaError::ByteEnables => PortErrors::SDMA_BYTE_ENABLES,
        SdmaError::Generation => PortErrors::SDMA_GENERATION,
        SdmaError::OutOfBounds => PortErrors::SDMA_OUT_OF_BOUNDS,
        SdmaError::Tail => PortErrors::SDMA_TAIL_OUT_OF_BOUNDS,
        SdmaError::Base => PortErrors::SDMA_BASE,
        SdmaError::FirstDescriptor => PortErrors::SDMA_FIRST_DESCRIPTOR,
        SdmaError::MissingData => PortErrors::SDMA_MISSING_WORDS,
        SdmaError::UnexpectedData => PortErrors::SDMA_UNEXPECTED_DATA,
        SdmaError::Misaligned => PortErrors::SDMA_MISALIGNED,
    }
}

fn causes(cause: Cause) -> Interrupts {
    let of_both_ports = |causes: Interrupts| causes | causes.of(Port::Two);
    match cause {
        Cause::Receive => Interrupts::RECEIVE_AVAILABLE | Interrupts::RECEIVE_URGENT,
        Cause::Sdma => of_both_ports(
            Interrupts::SDMA_0
                | Interrupts::SDMA_IDLE_0
                | Interrupts::SDMA_PROGRESS_0
                | Interrupts::SDMA_CLEANUP_DONE_0,
        ),
        Cause::SendBuffer => Interrupts::SEND_BUFFER_AVAILABLE,
        Cause::Error => Interrupts::DEVICE_ERROR | of_both_ports(Interrupts::PORT_ERROR_0),
        Cause::Gpio => Interrupts::GPIO,
    }
}

fn purpose(transfer: Transfer) -> DmaPurpose {
    match transfer {
        Transfer::Descriptor => DmaPurpose::Descriptor,
        Transfer::SendData => DmaPurpose::SendData,
        Transfer::SendHead => DmaPurpose::SendHead,
        Transfer::BufferStates => DmaPurpose::SendBufferShadow,
        Transfer::Header => DmaPurpose::HeaderQueue,
        Transfer::HeaderTail => DmaPurpose::HeaderTail,
        Transfer::Payload => DmaPurpose::EagerBuffer,
    }
}
