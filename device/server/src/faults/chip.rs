//! The faults that wait inside an adapter.

use std::sync::Arc;

use qibemu_chip::{Fault, Injection, Occasion};
use qibemu_faults::Armed;
use qibemu_mad::PortNumber;
use qibemu_regs::Port;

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
