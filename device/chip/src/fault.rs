//! Faults on demand. Each leaves in the registers what the same fault of a real chip would.
//!
//! An [`Injection`] happens when its owner says. A [`Fault`] waits for an [`Occasion`]: at each, the chip asks its
//! [`Host`](crate::Host) whether one strikes, so the chip holds no rules and no dice.

use qibemu_mad::Packet;
use qibemu_regs::layout::{HardwareErrors, Interrupts, PortErrors};
use qibemu_regs::{Location, Port, Reg};
use qibemu_trace::DmaPurpose;

use crate::chip::Engines;
use crate::step::Step;
use crate::{Vector, interrupts};

/// Something that is done to the chip from outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Injection {
    /// These bits rise in `HwErrStatus`. One that `HwErrMask` enables freezes the chip.
    HardwareError(HardwareErrors),
    /// An interrupt with no cause: a message on this vector, or a pulse of INTx.
    SpuriousInterrupt(Vector),
    /// Every pending cause is announced again, which makes up for lost interrupts.
    RepeatInterrupts,
    /// A stalled send DMA engine goes on.
    ResumeSdma(Port),
    /// A link that is up retrains without falling.
    ErrorRecovery(Port),
    /// So many damaged symbols arrive between packets.
    SymbolErrors(Port, u32),
    /// A counter takes this value.
    SetCounter(Location, u64),
    /// A port's QSFP module leaves its cage. The link is the cable's affair.
    PullModule(Port),
    /// It is put back.
    InsertModule(Port),
}

/// A moment at which a [`Fault`] can strike.
#[derive(Clone, Copy, Debug)]
pub enum Occasion<'a> {
    /// Send DMA has fetched a packet, and is about to pass its last descriptor.
    Fetched(Port, &'a Packet),
    /// A packet has passed the send checks.
    Sending(Port, &'a Packet),
    /// A packet has passed the receive checks.
    Receiving(Port, &'a Packet),
    /// The chip is about to interrupt for these causes.
    Interrupt(Interrupts),
    /// The chip is about to reach into guest memory.
    Dma(DmaPurpose),
}

/// What can go wrong on an [`Occasion`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Send DMA halts, and raises these errors beside `SDmaHaltErr`.
    SdmaHalt(PortErrors),
    /// Send DMA stops without a word, until [`Injection::ResumeSdma`] or the driver restarts it.
    SdmaStall,
    /// A packet does not leave.
    SendError(SendError),
    /// A packet finds the header queue full.
    HeaderQueueOverflow,
    /// A payload finds every eager buffer in use.
    EagerOverflow,
    /// An interrupt for any of these causes never reaches the host. The causes stay pending.
    LostInterrupt(Interrupts),
    /// A transfer for this purpose, or for any, fails as if nothing were at its address.
    FailedDma(Option<DmaPurpose>),
}

/// The error that a sound packet is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendError {
    /// `SendPktLenErr`.
    Length,
    /// `SendMinPktLenErr`.
    TooShort,
    /// `SendMaxPktLenErr`.
    TooLong,
    /// `SendUnsupportedVLErr`.
    UnsupportedVl,
    /// `SendUnderRunErr`.
    Underrun,
}

impl Fault {
    /// Whether it can strike on this occasion.
    pub fn fits(self, occasion: Occasion<'_>) -> bool {
        match (self, occasion) {
            (Self::SdmaHalt(_) | Self::SdmaStall, Occasion::Fetched(..))
            | (Self::SendError(_), Occasion::Sending(..))
            | (Self::HeaderQueueOverflow, Occasion::Receiving(..)) => true,
            (Self::EagerOverflow, Occasion::Receiving(_, packet)) => {
                packet.payload_offset().is_some_and(|offset| offset < packet.bytes().len())
            }
            (Self::LostInterrupt(wanted), Occasion::Interrupt(causes)) => causes.any(wanted),
            // To a fault, a payload is a payload.
            (Self::FailedDma(Some(DmaPurpose::EagerBuffer)), Occasion::Dma(DmaPurpose::ExpectedBuffer)) => true,
            (Self::FailedDma(wanted), Occasion::Dma(purpose)) => wanted.is_none_or(|wanted| wanted == purpose),
            _ => false,
        }
    }
}

impl SendError {
    /// The counter and the error bit that it moves.
    pub(crate) fn trace(self) -> (Reg, PortErrors) {
        match self {
            Self::Length => (Reg::TxLenErrCnt, PortErrors::SEND_LENGTH),
            Self::TooShort => (Reg::TxMaxMinLenErrCnt, PortErrors::SEND_BELOW_MINIMUM),
            Self::TooLong => (Reg::TxMaxMinLenErrCnt, PortErrors::SEND_ABOVE_MAXIMUM),
            Self::UnsupportedVl => (Reg::TxUnsupVlErrCnt, PortErrors::SEND_UNSUPPORTED_VL),
            Self::Underrun => (Reg::TxUnderrunCnt, PortErrors::SEND_UNDERRUN),
        }
    }
}

impl Engines {
    pub fn inject(&mut self, step: &mut Step, injection: Injection) {
        match injection {
            Injection::HardwareError(errors) => step.regs[Reg::HwErrStatus] |= errors.0,
            Injection::SpuriousInterrupt(vector) => interrupts::send_spurious(step, vector),
            Injection::RepeatInterrupts => step.interrupts.acknowledge(step.regs, 0),
            Injection::ResumeSdma(port) => self.ports[port.index()].sender.sdma.resume(),
            Injection::ErrorRecovery(port) => self.ports[port.index()].link.recover(step),
            Injection::SymbolErrors(port, count) => step.count(Reg::SymbolErrCnt.of(port), count as usize),
            Injection::SetCounter(counter, value) => step.regs[counter] = value,
            Injection::PullModule(port) => self.wiring.seat_module(step.regs, port, false),
            Injection::InsertModule(port) => self.wiring.seat_module(step.regs, port, true),
        }
    }
}
