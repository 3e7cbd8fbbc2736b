//! The chip's bus: guest memory and interrupts, and the hooks for tracing and faults.

use qibemu_mad::{Packet, Time};
use qibemu_regs::Port;
use qibemu_trace::{Event, Passage};

use crate::fault::{Fault, Occasion};
use crate::pci::Vector;

/// Some of a DMA transfer's addresses are not memory that the adapter may use that way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DmaError;

/// The computer that the adapter is plugged into.
pub trait Host {
    fn dma_read(&mut self, address: u64, data: &mut [u8]) -> Result<(), DmaError>;

    /// Writes guest memory. The guest must see it after all earlier writes, and must see an aligned write of 4 or
    /// 8 bytes as one store: drivers poll such words to learn that the rest has arrived.
    fn dma_write(&mut self, address: u64, data: &[u8]) -> Result<(), DmaError>;

    /// Sends an MSI-X message. Called only while configuration space has MSI-X enabled.
    fn signal_msix(&mut self, vector: Vector);

    /// Drives the INTx line. Called at each change of level.
    fn set_intx(&mut self, asserted: bool);

    /// Whether the host wants [routine](Event::is_routine) events and calls of [`Self::strike`]. If not, the chip skips
    /// both, which is faster.
    fn is_watching(&self) -> bool {
        true
    }

    fn report(&mut self, event: &Event<'_>);

    /// Sees each packet that the chip sends or receives, even while it is not watching. It must be quick.
    fn note_packet(&mut self, _now: Time, _port: Port, _passage: Passage, _packet: &Packet) {}

    /// The fault that strikes now, if any. It must [fit](Fault::fits) the occasion.
    fn strike(&mut self, _occasion: Occasion<'_>) -> Option<Fault> {
        None
    }
}
