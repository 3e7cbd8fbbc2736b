//! The typed event stream. Internal to qibemu, with no stable interface.
//!
//! The model says all that it does through [`Event`]. Events borrow what they describe and cost nothing to make,
//! so the model need not know whether anyone listens.

mod drop;
pub mod format;
mod incident;
mod mistake;
pub mod names;
pub mod views;

use std::fmt;

pub use drop::{DropReason, FabricDrop, ReceiveDrop, SendDrop};
pub use incident::{Incident, IncidentKind, Incidents};
use log::Level;
pub use mistake::{Mistake, SdmaMistake};
use qibemu_mad::Packet;
use qibemu_mad::link::{PhysicalState, PortState, Rate};
use qibemu_regs::layout::{HardwareErrors, Interrupts, Pins};
use qibemu_regs::{Context, Fidelity, Field, Location, Port, Target};
use strum::{IntoStaticStr, VariantNames};

/// Which way data moves, as seen by whoever starts the transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Direction {
    /// To the starter.
    Read,
    /// From the starter.
    Write,
}

/// What a DMA transfer is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum DmaPurpose {
    /// A send DMA descriptor.
    Descriptor,
    /// The piece of a packet that a descriptor names.
    SendData,
    /// The head of a send DMA ring.
    SendHead,
    /// The copy of `SendBufAvail`.
    SendBufferShadow,
    /// An entry of a header queue.
    HeaderQueue,
    /// The tail of a header queue.
    HeaderTail,
    /// A received payload, in the next free buffer.
    EagerBuffer,
    /// A received payload, in the buffer that its packet names.
    ExpectedBuffer,
}

/// How a packet got from the guest into the chip.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum SendPath {
    /// The processor stored it in a send buffer.
    Pio,
    /// Send DMA fetched it.
    Sdma,
}

/// Something that happened on an adapter.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each variant's line covers its fields")]
pub enum Event<'a> {
    /// The guest read or wrote `size` bytes at `offset` in BAR0. `value` has them in their place in their word.
    Access { direction: Direction, target: Target, offset: u64, size: usize, value: u64 },
    /// The guest wrote configuration space.
    ConfigWrite { offset: u64, data: &'a [u8] },
    /// The chip read or wrote guest memory.
    Dma { direction: Direction, purpose: DmaPurpose, address: u64, length: usize },
    /// The chip sent an MSI-X message for these new causes.
    Msix { vector: u8, causes: Interrupts },
    /// The INTx line changed.
    Intx { asserted: bool, causes: Interrupts },
    /// The level of a GPIO pin changed, whoever drove it.
    Pins(Pins),
    /// A link changed.
    Link { port: Port, physical: PhysicalState, state: PortState, rate: Option<Rate> },
    /// A packet left a port.
    Sent { port: Port, path: SendPath, packet: &'a Packet },
    /// A packet was placed whole in a context's queues.
    Received { port: Port, context: Context, packet: &'a Packet },
    /// A packet, or its payload, was lost.
    Dropped { port: Port, reason: DropReason, packet: &'a Packet },
    /// The guest broke one of the chip's rules.
    Mistake(Mistake),
    /// The guest used a register, or one field of it, that is not fully modelled. Each is reported once.
    NotModelled { location: Location, field: Option<&'static Field>, fidelity: Fidelity },
    /// These hardware errors froze the chip.
    Frozen(HardwareErrors),
    /// The chip was reset.
    Reset,
}

impl Event<'_> {
    /// Whether it is of the kind that every access or packet brings.
    #[inline]
    pub fn is_routine(&self) -> bool {
        self.level() == Level::Trace
    }

    /// How loudly a log should say it.
    #[inline]
    pub fn level(&self) -> Level {
        match self {
            Self::Mistake(_) | Self::Frozen(_) | Self::NotModelled { fidelity: Fidelity::Absent, .. } => Level::Warn,
            Self::Link { .. } => Level::Info,
            Self::Dropped { .. } | Self::NotModelled { .. } | Self::Reset => Level::Debug,
            _ => Level::Trace,
        }
    }
}

impl fmt::Display for Event<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Access { direction, target, size, value, .. } => {
                write!(f, "{direction} {target} ({size} bytes): ")?;
                match target {
                    Target::Register(at) if !at.reg().info().fields.is_empty() => {
                        write!(f, "{:?}", at.reg().info().decode(value))
                    }
                    _ => write!(f, "{value:#x}"),
                }
            }
            Self::ConfigWrite { offset, data } => write!(f, "write configuration space at {offset:#x}: {data:02x?}"),
            Self::Dma { direction, purpose, address, length } => {
                write!(f, "DMA {direction} of {purpose}: {length} bytes at {address:#x}")
            }
            Self::Msix { vector, causes } => write!(f, "MSI-X vector {vector} for {causes:?}"),
            Self::Intx { asserted: true, causes } => write!(f, "INTx rises for {causes:?}"),
            Self::Intx { asserted: false, .. } => f.write_str("INTx falls"),
            Self::Pins(levels) => write!(f, "the pins are {levels:?}"),
            Self::Link { port, state, rate: Some(rate), .. } => write!(f, "port {port} is {state} at {rate}"),
            Self::Link { port, physical, state, rate: None } => write!(f, "port {port} is {state} ({physical})"),
            Self::Sent { port, path: SendPath::Pio, packet } => write!(f, "port {port} sent by PIO: {packet}"),
            Self::Sent { port, path: SendPath::Sdma, packet } => write!(f, "port {port} sent by SDMA: {packet}"),
            Self::Received { port, context, packet } => {
                write!(f, "port {port} received into context {context}: {packet}")
            }
            Self::Dropped { port, reason, packet } => {
                write!(f, "port {port} dropped a packet because {reason}: {packet}")
            }
            Self::Mistake(mistake) => write!(f, "guest mistake: {mistake}"),
            Self::NotModelled { location, field, fidelity } => {
                write!(f, "{location}")?;
                field.map_or(Ok(()), |field| write!(f, ".{}", field.name))?;
                let consequence = match fidelity {
                    Fidelity::Absent => "its effect on the real chip is missing",
                    _ => "it has nothing to act on in software",
                };
                write!(f, " is not modelled: {consequence}")
            }
            Self::Frozen(errors) => write!(f, "frozen by hardware errors {errors:?}"),
            Self::Reset => f.write_str("reset"),
        }
    }
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Read => "read",
            Self::Write => "write",
        })
    }
}

impl fmt::Display for DmaPurpose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Descriptor => "a descriptor (SendDmaBase)",
            Self::SendData => "a descriptor's data",
            Self::SendHead => "the send DMA head (SendDmaHeadAddr)",
            Self::SendBufferShadow => "the send buffer states (SendBufAvailAddr)",
            Self::HeaderQueue => "a header queue entry (RcvHdrAddr)",
            Self::HeaderTail => "a header queue's tail (RcvHdrTailAddr)",
            Self::EagerBuffer => "an eager buffer (RcvEgrArray)",
            Self::ExpectedBuffer => "an expected buffer (RcvTIDArray)",
        })
    }
}
