//! The faults that wait inside an adapter until its chip asks for them.

use std::sync::Arc;

use qibemu_chip::{DmaError, Fault, Host, Injection, Occasion, Vector};
use qibemu_faults::Armed;
use qibemu_mad::{Packet, PortNumber, Time};
use qibemu_regs::Port;
use qibemu_topology::NodeId;
use qibemu_trace::{Event, Passage};

use crate::host::Observer;

/// What the chip is given as its host: the real one, and the faults. Those outlast resets and clients.
pub(crate) struct HostWithFaults<H> {
    pub host: H,
    /// Oldest first.
    pub faults: Vec<(Fault, Arc<Armed>)>,
    pub node: NodeId,
    pub observer: Arc<dyn Observer>,
}

impl<H> HostWithFaults<H> {
    /// Takes a fault out, if it is here, and returns what ends its effect.
    pub fn disarm(&mut self, armed: &Armed) -> Vec<Injection> {
        let Some(position) = self.faults.iter().position(|(_, it)| it.id == armed.id) else { return Vec::new() };
        match self.faults.remove(position).0 {
            _ if armed.hits() == 0 => Vec::new(),
            Fault::SdmaStall => {
                Port::ALL.into_iter().filter(|&port| aims_at(armed, port)).map(Injection::ResumeSdma).collect()
            }
            Fault::LostInterrupt(_) => vec![Injection::RepeatInterrupts],
            _ => Vec::new(),
        }
    }
}

impl<H: Host> Host for HostWithFaults<H> {
    fn dma_read(&mut self, address: u64, data: &mut [u8]) -> Result<(), DmaError> {
        self.host.dma_read(address, data)
    }

    fn dma_write(&mut self, address: u64, data: &[u8]) -> Result<(), DmaError> {
        self.host.dma_write(address, data)
    }

    fn signal_msix(&mut self, vector: Vector) {
        self.host.signal_msix(vector);
    }

    fn set_intx(&mut self, asserted: bool) {
        self.host.set_intx(asserted);
    }

    fn is_watching(&self) -> bool {
        self.host.is_watching() || !self.faults.is_empty()
    }

    fn report(&mut self, event: &Event<'_>) {
        self.host.report(event);
    }

    fn note_packet(&mut self, now: Time, port: Port, passage: Passage, packet: &Packet) {
        self.host.note_packet(now, port, passage, packet);
    }

    /// The first fault that takes this occasion.
    fn strike(&mut self, occasion: Occasion<'_>) -> Option<Fault> {
        let is_for = |armed: &Armed| match occasion {
            Occasion::Fetched(port, packet) | Occasion::Sending(port, packet) | Occasion::Receiving(port, packet) => {
                aims_at(armed, port) && armed.fault.filter.matches_packet(packet)
            }
            Occasion::Interrupt(_) | Occasion::Dma(_) => true,
        };
        let mut candidates = self.faults.iter().filter(|(fault, armed)| fault.fits(occasion) && is_for(armed));
        let (fault, armed) = candidates.find(|(_, armed)| armed.try_hit().is_some())?;
        self.observer.chip_fault(self.node, armed.id);
        Some(*fault)
    }
}

fn aims_at(armed: &Armed, port: Port) -> bool {
    armed.target.and_then(|target| target.port).is_none_or(|number| number == PortNumber(port.number()))
}
