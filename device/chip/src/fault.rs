//! The faults that can be injected. Each leaves in the registers what the same error of a real chip would.
//!
//! An [`Injection`] takes effect at once. A [`Fault`] waits for an [`Occasion`]: at each, the chip asks its host
//! whether one strikes, so the chip holds no filters and no random numbers.
//!
//! The variants of [`SdmaError`] and the enums after it are what users type, and their comments are the text of `--help`.

use qibemu_mad::Packet;
use qibemu_regs::layout::{HardwareErrors, Interrupts, PortErrors};
use qibemu_regs::{Location, Port};
use qibemu_trace::DmaPurpose;
use strum::{EnumMessage, IntoStaticStr, VariantArray};

use crate::pci::Vector;

/// A fault that takes effect at once, or the end of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Injection {
    /// A unit raises its bit in `HwErrStatus`, which freezes the chip if `HwErrMask` enables it. The port matters only
    /// for a unit that each port has.
    ParityError(Unit, Port),
    /// An interrupt with no cause: a message on this vector, or a pulse of INTx.
    SpuriousInterrupt(Vector),
    /// Every pending cause is announced again, which makes up for lost interrupts.
    RepeatInterrupts,
    ResumeSdma(Port),
    /// A link that is up retrains without going down.
    ErrorRecovery(Port),
    /// This many damaged symbols arrive between packets.
    SymbolErrors(Port, u32),
    SetCounter(Location, u64),
    /// A port's QSFP module leaves its cage. The caller takes the link down.
    PullModule(Port),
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
    /// The chip is about to read or write guest memory.
    Dma(DmaPurpose),
}

/// What can go wrong on an [`Occasion`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    SdmaHalt(SdmaError),
    /// Send DMA stops with no error, until [`Injection::ResumeSdma`] or the driver restarts it.
    SdmaStall,
    /// A valid packet is not sent.
    SendError(SendError),
    /// A packet finds this queue full.
    ReceiveOverflow(Queue),
    /// An interrupt for this cause, or for any, never reaches the host. Its causes stay pending.
    LostInterrupt(Option<Cause>),
    /// A transfer of this kind, or of any, fails as if nothing were at its address.
    FailedDma(Option<Transfer>),
}

impl Fault {
    pub fn fits(self, occasion: Occasion<'_>) -> bool {
        match self {
            Self::SdmaHalt(_) | Self::SdmaStall => matches!(occasion, Occasion::Fetched(..)),
            Self::SendError(_) => matches!(occasion, Occasion::Sending(..)),
            Self::ReceiveOverflow(Queue::Header) => matches!(occasion, Occasion::Receiving(..)),
            Self::ReceiveOverflow(Queue::Eager) => {
                let Occasion::Receiving(_, packet) = occasion else { return false };
                packet.payload_offset().is_some_and(|offset| offset < packet.bytes().len())
            }
            Self::LostInterrupt(cause) => {
                matches!(occasion, Occasion::Interrupt(causes) if cause.is_none_or(|it| causes.any(it.bits())))
            }
            Self::FailedDma(transfer) => {
                matches!(occasion, Occasion::Dma(purpose) if transfer.is_none_or(|it| it == purpose.into()))
            }
        }
    }
}

/// What a halted send DMA engine reports beside `SDmaHaltErr`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, EnumMessage, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum SdmaError {
    /// Nothing but the halt
    None,
    /// SDmaRpyTagErr
    #[default]
    ReplyTag,
    /// SDmaDwEnErr
    ByteEnables,
    /// SDmaGenMismatchErr
    Generation,
    /// SDmaOutOfBoundErr
    OutOfBounds,
    /// SDmaTailOutOfBoundErr
    Tail,
    /// SDmaBaseErr
    Base,
    /// SDma1stDescErr
    FirstDescriptor,
    /// SDmaMissingDwErr
    MissingData,
    /// SDmaUnexpDataErr
    UnexpectedData,
    /// SDmaDescAddrMisalignErr
    Misaligned,
}

impl SdmaError {
    pub(crate) fn bits(self) -> PortErrors {
        match self {
            Self::None => PortErrors::default(),
            Self::ReplyTag => PortErrors::SDMA_REPLY_TAG,
            Self::ByteEnables => PortErrors::SDMA_BYTE_ENABLES,
            Self::Generation => PortErrors::SDMA_GENERATION,
            Self::OutOfBounds => PortErrors::SDMA_OUT_OF_BOUNDS,
            Self::Tail => PortErrors::SDMA_TAIL_OUT_OF_BOUNDS,
            Self::Base => PortErrors::SDMA_BASE,
            Self::FirstDescriptor => PortErrors::SDMA_FIRST_DESCRIPTOR,
            Self::MissingData => PortErrors::SDMA_MISSING_WORDS,
            Self::UnexpectedData => PortErrors::SDMA_UNEXPECTED_DATA,
            Self::Misaligned => PortErrors::SDMA_MISALIGNED,
        }
    }
}

/// What the chip reports of a packet that it does not send.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, EnumMessage, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum SendError {
    /// SendPktLenErr
    #[default]
    Length,
    /// SendMinPktLenErr
    TooShort,
    /// SendMaxPktLenErr
    TooLong,
    /// SendUnsupportedVLErr
    UnsupportedVl,
    /// SendUnderRunErr
    Underrun,
}

/// One of a receive context's two queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, EnumMessage, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Queue {
    /// The whole packet is lost
    #[default]
    Header,
    /// The payload is lost, and the header flagged
    Eager,
}

/// A part of the chip that checks parity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, EnumMessage, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Unit {
    /// MemoryErr
    #[default]
    Memory,
    /// SDmaMemReadErr of the port
    Sdma,
    /// IBCBusFromSPCParityErr of the port
    SendBus,
    /// PCIeBusParityErr
    Pcie,
}

impl Unit {
    pub(crate) fn parity_error(self, port: Port) -> HardwareErrors {
        match (self, port) {
            (Self::Memory, _) => HardwareErrors::MEMORY,
            (Self::Sdma, Port::One) => HardwareErrors::SDMA_MEMORY_0,
            (Self::Sdma, Port::Two) => HardwareErrors::SDMA_MEMORY_1,
            (Self::SendBus, Port::One) => HardwareErrors::FROM_SPC_PARITY_0,
            (Self::SendBus, Port::Two) => HardwareErrors::FROM_SPC_PARITY_1,
            (Self::Pcie, _) => {
                let mut errors = HardwareErrors::default();
                errors.set_pcie_parity(1);
                errors
            }
        }
    }
}

/// What an interrupt is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumMessage, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Cause {
    /// Packets wait
    Receive,
    /// Send DMA has made progress, or cleaned up
    Sdma,
    /// A send buffer is free
    SendBuffer,
    /// An error, or a change of the link
    Error,
    /// A QSFP module was inserted
    Gpio,
}

impl Cause {
    fn bits(self) -> Interrupts {
        let of_both_ports = |causes: Interrupts| causes | causes.of(Port::Two);
        match self {
            Self::Receive => Interrupts::RECEIVE_AVAILABLE | Interrupts::RECEIVE_URGENT,
            Self::Sdma => of_both_ports(
                Interrupts::SDMA_0
                    | Interrupts::SDMA_IDLE_0
                    | Interrupts::SDMA_PROGRESS_0
                    | Interrupts::SDMA_CLEANUP_DONE_0,
            ),
            Self::SendBuffer => Interrupts::SEND_BUFFER_AVAILABLE,
            Self::Error => Interrupts::DEVICE_ERROR | of_both_ports(Interrupts::PORT_ERROR_0),
            Self::Gpio => Interrupts::GPIO,
        }
    }
}

/// What a DMA transfer moves. Unlike a trace, a fault does not tell eager payloads from expected ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumMessage, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Transfer {
    /// A send DMA descriptor, read
    Descriptor,
    /// The data of a descriptor, read
    SendData,
    /// The head of the send DMA ring, written
    SendHead,
    /// The states of the send buffers, written
    BufferStates,
    /// An entry of a header queue, written
    Header,
    /// The tail of a header queue, written. Linux does not ask for it
    HeaderTail,
    /// A received payload, written
    Payload,
}

impl From<DmaPurpose> for Transfer {
    fn from(purpose: DmaPurpose) -> Self {
        match purpose {
            DmaPurpose::Descriptor => Self::Descriptor,
            DmaPurpose::SendData => Self::SendData,
            DmaPurpose::SendHead => Self::SendHead,
            DmaPurpose::SendBufferShadow => Self::BufferStates,
            DmaPurpose::HeaderQueue => Self::Header,
            DmaPurpose::HeaderTail => Self::HeaderTail,
            DmaPurpose::EagerBuffer | DmaPurpose::ExpectedBuffer => Self::Payload,
        }
    }
}
