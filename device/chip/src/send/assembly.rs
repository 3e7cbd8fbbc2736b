//! A packet that send DMA puts together from pieces.

use qibemu_events::SdmaFault;

use super::{Launched, Source, pbc_of};

const CACHE_LINE: u8 = 64;

/// What a send buffer would hold so far: the PBC, and then the packet.
pub(super) struct Assembly {
    /// It is not cleared: each byte that the packet gets is overwritten first.
    buffer: Vec<u8>,
    start: u8,
    pub filled: usize,
    /// That of the send buffer.
    pub size: usize,
}

impl Assembly {
    /// The first piece is usually the headers. It ends on a cache line, since an aligned payload is copied a third faster.
    pub fn new(mut buffer: Vec<u8>, size: usize, first_piece: usize) -> Self {
        buffer.resize(buffer.len().max(usize::from(CACHE_LINE) + first_piece), 0);
        let end = buffer.as_ptr().addr() + first_piece;
        Self { buffer, start: end.wrapping_neg().to_le_bytes()[0] % CACHE_LINE, filled: 0, size }
    }

    /// The first `filled` bytes of a finished one.
    pub fn reopen(whole: &Launched, filled: usize, size: usize) -> Self {
        Self { buffer: [&whole.pbc.0.to_le_bytes(), whole.packet.bytes()].concat(), start: 0, filled, size }
    }

    /// The room for the next piece, all of which the caller must write.
    pub fn extend(&mut self, length: usize) -> &mut [u8] {
        let at = usize::from(self.start) + self.filled;
        self.buffer.resize(self.buffer.len().max(at + length), 0);
        self.filled += length;
        &mut self.buffer[at..at + length]
    }

    pub fn finish(mut self) -> Result<Launched, SdmaFault> {
        self.buffer.truncate(usize::from(self.start) + self.filled);
        let pbc = pbc_of(&self.buffer[self.start.into()..]);
        if self.filled != pbc.image_bytes() || pbc.words() == 0 {
            return Err(SdmaFault::WrongTotal { found: self.filled, expected: pbc.image_bytes() });
        }
        Ok(Launched::new(self.buffer, self.start.into(), Source::Sdma))
    }
}
