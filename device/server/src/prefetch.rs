//! Fetches guest memory ahead of DMA. The processor's own prefetcher stops at every page, and a payload is one page.
//!
//! A core has only about a dozen lines on their way at a time, and stands still if it asks for a whole page. So each
//! transfer asks for a part, which arrives while the chip does its checks.

use std::ops::Range;
use std::{mem, ptr};

/// Anything shorter is a header or a descriptor.
const SHORTEST_PAYLOAD: usize = 1024;
const CACHE_LINE: usize = 64;
/// A third of a page, since a packet takes at least three reads to send and three writes to receive.
const PART: usize = 22 * CACHE_LINE;

/// Follows the transfers that go one way. Its addresses are those of our own process.
#[derive(Default)]
pub(crate) struct Prefetcher {
    last_payload_end: usize,
    due: Range<usize>,
}

impl Prefetcher {
    /// Only a hint, which the guest cannot observe.
    #[inline(always)]
    pub fn follow(&mut self, address: usize, length: usize) {
        if let Some(part) = self.next_part(address, length) {
            (0..PART / CACHE_LINE).for_each(|line| fetch_line(ptr::without_provenance(part + line * CACHE_LINE)));
        }
    }

    /// A payload that begins where the last one ended will most likely be followed by another.
    #[inline(always)]
    fn next_part(&mut self, address: usize, length: usize) -> Option<usize> {
        let end = address + length;
        if length >= SHORTEST_PAYLOAD && mem::replace(&mut self.last_payload_end, end) == address {
            self.due = end..end + length;
        }
        let part = Some(self.due.start).filter(|_| !self.due.is_empty())?;
        self.due.start += PART;
        Some(part)
    }
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code, reason = "the instruction has no safe form")]
#[inline]
fn fetch_line(address: *const u8) {
    use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
    // SAFETY: every x86-64 has the instruction, and no address makes it fault.
    unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
}

#[cfg(not(target_arch = "x86_64"))]
fn fetch_line(_: *const u8) {}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: (usize, usize) = (0x40, 28);

    fn parts<const N: usize>(transfers: [(usize, usize); N]) -> [Option<usize>; N] {
        let mut prefetcher = Prefetcher::default();
        transfers.map(|(address, length)| prefetcher.next_part(address, length))
    }

    #[test]
    fn three_transfers_fetch_the_page_after_two_that_adjoin() {
        let parts = parts([(0x5000, 4096), HEADER, (0x6000, 4096), HEADER, HEADER, HEADER]);
        assert_eq!(parts, [None, None, Some(0x7000), Some(0x7580), Some(0x7b00), None]);
    }

    #[test]
    fn scattered_payloads_and_adjoining_headers_fetch_nothing() {
        assert_eq!(parts([(0x5000, 4096), (0x9000, 4096), (0x3000, 2048), HEADER, (0x5c, 28)]), [None; 5]);
    }
}
