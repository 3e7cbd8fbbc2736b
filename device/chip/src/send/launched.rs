//! What both send paths produce: a packet with its PBC. Send DMA puts one together from pieces.

use qibemu_mad::{Packet, PacketBuffer};
use qibemu_regs::SendBuffer;
use qibemu_regs::format::{DescriptorControl, Pbc};
use qibemu_trace::{SdmaMistake, SendPath};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const CACHE_LINE: usize = 64;

/// A packet as a driver hands it over.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Launched {
    pub pbc: Pbc,
    pub packet: Packet,
    pub source: Source,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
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

/// What a send buffer would hold so far: the PBC, and then the packet.
#[derive(Clone)]
pub(super) struct Assembly {
    buffer: PacketBuffer,
    /// The padding before the PBC.
    start: usize,
    /// That of the send buffer.
    pub size: usize,
}

impl Assembly {
    /// Allocates once. The PBC has not been read yet, so a packet of several pieces gets the room of its send buffer.
    #[inline]
    pub fn new(first: DescriptorControl) -> Self {
        let size = usize::from(if first.large_buffer() { SendBuffer::LARGE_SIZE } else { SendBuffer::SMALL_SIZE });
        let first_piece = usize::from(first.words()) * 4;
        let mut buffer = PacketBuffer::default();
        buffer.reserve_exact(CACHE_LINE + if first.last() { first_piece } else { size });
        // The first piece is usually the headers. It ends on a cache line, since an aligned payload is copied a third faster.
        let start = (buffer.as_ptr().addr() + first_piece).wrapping_neg() % CACHE_LINE;
        buffer.resize(start, 0);
        Self { buffer, start, size }
    }

    /// The first `filled` bytes of a finished one.
    pub fn reopen(whole: &Launched, filled: usize, size: usize) -> Self {
        let mut buffer = PacketBuffer::default();
        *buffer = [&whole.pbc.0.to_le_bytes(), whole.packet.bytes()].concat();
        buffer.truncate(filled);
        Self { buffer, start: 0, size }
    }

    #[inline]
    pub fn filled(&self) -> usize {
        self.buffer.len() - self.start
    }

    /// The room for the next piece.
    #[inline]
    pub fn extend(&mut self, length: usize) -> &mut [u8] {
        let at = self.buffer.len();
        self.buffer.resize(at + length, 0);
        &mut self.buffer[at..]
    }

    #[inline]
    pub fn finish(self) -> Result<Launched, SdmaMistake> {
        let pbc = pbc_of(&self.buffer[self.start..]);
        if self.filled() != pbc.image_bytes() || pbc.words() == 0 {
            return Err(SdmaMistake::WrongTotal { found: self.filled(), expected: pbc.image_bytes() });
        }
        Ok(Launched::new(self.buffer, self.start, Source::Sdma))
    }
}

/// Without the padding, which depends on where it lies in memory.
impl Serialize for Assembly {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.buffer[self.start..], self.size).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Assembly {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let ((bytes, size), mut buffer) = (Deserialize::deserialize(deserializer)?, PacketBuffer::default());
        *buffer = bytes;
        Ok(Self { buffer, start: 0, size })
    }
}
