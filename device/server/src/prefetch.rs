//! Fetches guest memory ahead of DMA. The processor's own prefetcher stops at every page, and a payload is one page.

use vm_memory::VolatileSlice;

/// Anything shorter is a header or a descriptor.
const SHORTEST_PAYLOAD: usize = 1024;
const CACHE_LINE: usize = 64;

#[derive(Default)]
pub(crate) struct Prefetcher {
    expected: u64,
}

impl Prefetcher {
    /// Notes a read. If it began where the last ended, gives the address of the next but one, which leaves time to fetch it.
    #[inline]
    pub fn predict(&mut self, address: u64, length: usize) -> Option<u64> {
        (length >= SHORTEST_PAYLOAD).then_some(())?;
        let expected = std::mem::replace(&mut self.expected, address.wrapping_add(length as u64));
        (address == expected).then_some(self.expected.wrapping_add(length as u64))
    }
}

/// Only a hint, which the guest cannot observe.
#[inline]
pub(crate) fn fetch(memory: VolatileSlice<'_>) {
    let start = memory.ptr_guard().as_ptr();
    (0..memory.len()).step_by(CACHE_LINE).for_each(|offset| fetch_line(start.wrapping_add(offset)));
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

    #[test]
    fn only_payloads_that_follow_one_another_are_fetched_ahead() {
        let mut prefetcher = Prefetcher::default();
        let reads = [(0x5000, 4096), (0x40, 28), (0x6000, 4096), (0x9000, 4096), (0xa000, 2048)];
        let predictions = reads.map(|(address, length)| prefetcher.predict(address, length));
        assert_eq!(predictions, [None, None, Some(0x8000), None, Some(0xb000)]);
    }
}
