//! A packet that send DMA puts together from pieces.

use qibemu_mad::PacketBuffer;
use qibemu_trace::SdmaMistake;

use super::launched::{Launched, Source, pbc_of};

const CACHE_LINE: usize = 64;

/// What a send buffer would hold so far: the PBC, and then the packet.
pub(super) struct Assembly {
    /// It is not cleared: each byte that the packet gets is overwritten first.
    buffer: PacketBuffer,
    start: usize,
    pub filled: usize,
    /// That of the send buffer.
    pub size: usize,
}

impl Assembly {
    /// The first piece is usually the headers. It ends on a cache line, since an aligned payload is copied a third faster.
    #[inline]
    pub fn new(mut buffer: PacketBuffer, size: usize, first_piece: usize) -> Self {
        grow(&mut buffer, CACHE_LINE + first_piece);
        let end = buffer.as_ptr().addr() + first_piece;
        Self { buffer, start: end.wrapping_neg() % CACHE_LINE, filled: 0, size }
    }

    /// The first `filled` bytes of a finished one.
    pub fn reopen(whole: &Launched, filled: usize, size: usize) -> Self {
        let mut buffer = PacketBuffer::default();
        *buffer = [&whole.pbc.0.to_le_bytes(), whole.packet.bytes()].concat();
        Self { buffer, start: 0, filled, size }
    }

    /// The room for the next piece, all of which the caller must write.
    #[inline]
    pub fn extend(&mut self, length: usize) -> &mut [u8] {
        let at = self.start + self.filled;
        grow(&mut self.buffer, at + length);
        self.filled += length;
        &mut self.buffer[at..at + length]
    }

    #[inline]
    pub fn finish(mut self) -> Result<Launched, SdmaMistake> {
        self.buffer.truncate(self.start + self.filled);
        let pbc = pbc_of(&self.buffer[self.start..]);
        if self.filled != pbc.image_bytes() || pbc.words() == 0 {
            return Err(SdmaMistake::WrongTotal { found: self.filled, expected: pbc.image_bytes() });
        }
        Ok(Launched::new(self.buffer, self.start, Source::Sdma))
    }
}

#[inline]
pub(super) fn grow(buffer: &mut Vec<u8>, length: usize) {
    if buffer.len() < length {
        buffer.resize(length, 0);
    }
}
