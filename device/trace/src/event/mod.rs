//! What a chip reports as it runs. An event borrows what it describes, so making one allocates nothing.

mod drop;
mod mistake;
mod transfer;

use std::fmt;

use log::Level;
use qibemu_mad::Packet;
use qibemu_mad::link::{PhysicalState, PortState, Rate};
use qibemu_regs::layout::{HardwareErrors, Interrupts, Pins};
use qibemu_regs::{Context, Fidelity, Field, Location, Port, Target};
use strum::{IntoStaticStr, VariantNames};

pub use self::drop::{DropReason, FabricDrop, ReceiveDrop, SendDrop};
pub use self::mistake::{Mistake, SdmaMistake};
pub use self::transfer::{Direction, DmaPurpose};

/// How a packet got from the guest into the chip.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum SendPath {
    /// The processor stored it in a send buffer.
    Pio,
    /// Send DMA fetched it.
    Sdma,
}

/// How a packet passed a port of a chip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passage {
    Sent(SendPath),
    Received(Context),
}

impl Passage {
    #[inline]
    pub fn event(self, port: Port, packet: &Packet) -> Event<'_> {
        match self {
            Self::Sent(path) => Event::Sent { port, path, packet },
            Self::Received(context) => Event::Received { port, context, packet },
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// The guest read or wrote `size` bytes at `offset` in BAR0. `value` has them at their position in the word.
    Access { direction: Direction, target: Target, offset: u64, size: usize, value: u64 },
    /// The guest wrote PCI configuration space. Reads are not reported.
    ConfigWrite { offset: u64, data: &'a [u8] },
    /// The chip began to read or write guest memory. The transfer may yet fail.
    Dma { direction: Direction, purpose: DmaPurpose, address: u64, length: usize },
    /// The chip sent an MSI-X message for these new causes.
    Msix { vector: u8, causes: Interrupts },
    /// The INTx line changed its level, with these causes pending.
    Intx { asserted: bool, causes: Interrupts },
    /// The level of a GPIO pin changed, whoever drove it.
    Pins(Pins),
    /// A port's physical or logical state changed. It has a rate only while its link is up.
    Link { port: Port, physical: PhysicalState, state: PortState, rate: Option<Rate> },
    /// A packet passed the send checks, and left for the cable or the loopback.
    Sent { port: Port, path: SendPath, packet: &'a Packet },
    /// A packet was placed whole in a context's queues.
    Received { port: Port, context: Context, packet: &'a Packet },
    /// A packet, or its payload, was lost.
    Dropped { port: Port, reason: DropReason, packet: &'a Packet },
    /// The guest broke a rule of the chip.
    Mistake(Mistake),
    /// The guest used a register, or one field of it, that is not fully modelled. Each is reported once.
    NotModelled { location: Location, field: Option<&'static Field>, fidelity: Fidelity },
    /// These errors, which `HwErrMask` enables, froze the chip.
    Frozen(HardwareErrors),
    /// The chip was reset, through PCI or by its `Control` register.
    Reset,
}

impl Event<'_> {
    /// The port that it concerns, if it concerns only one.
    pub fn port(&self) -> Option<Port> {
        match *self {
            Self::Access { target: Target::Register(location), .. } | Self::NotModelled { location, .. } => {
                location.port()
            }
            Self::Link { port, .. }
            | Self::Sent { port, .. }
            | Self::Received { port, .. }
            | Self::Dropped { port, .. } => Some(port),
            _ => None,
        }
    }

    /// Whether it is one of the frequent events that come with each access, interrupt or packet.
    #[inline]
    pub fn is_routine(&self) -> bool {
        self.level() == Level::Trace
    }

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
