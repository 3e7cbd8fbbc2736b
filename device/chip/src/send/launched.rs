//! What both send paths produce: a packet with its PBC.

use qibemu_mad::{Packet, PacketBuffer};
use qibemu_regs::SendBuffer;
use qibemu_regs::format::Pbc;
use qibemu_trace::SendPath;

/// A packet as a driver hands it over.
pub(crate) struct Launched {
    pub pbc: Pbc,
    pub packet: Packet,
    pub source: Source,
}

#[derive(Clone, Copy)]
pub(crate) enum Source {
    Pio(SendBuffer),
    Sdma,
}

impl Launched {
    /// Splits what a send buffer holds: a whole PBC at `start`, and then the packet.
    #[inline]
    pub fn new(image: PacketBuffer, start: usize, source: Source) -> Self {
        Self { pbc: pbc_of(&image[start..]), packet: image.into_packet(start + Pbc::SIZE), source }
    }

    pub fn path(&self) -> SendPath {
        match self.source {
            Source::Pio(_) => SendPath::Pio,
            Source::Sdma => SendPath::Sdma,
        }
    }
}

/// The PBC at the start of a send buffer's contents, or 0 if they are shorter.
pub(super) fn pbc_of(image: &[u8]) -> Pbc {
    Pbc(image.first_chunk().copied().map_or(0, u64::from_le_bytes))
}
