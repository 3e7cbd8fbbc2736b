//! Once the server has acknowledged that memory is withdrawn, no DMA reaches it, however busy the adapter was.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::thread;

use crate::start_pair;
use qibemu_kit::driver::{EAGER, PAYLOAD_IN_SLOT, QUEUES, SDMA_HEADS, SEND_DATA, SEND_SLOT};
use qibemu_kit::server::client::{CONFIG, Client};
use qibemu_kit::server::guest::*;
use qibemu_kit::wait::{TIMEOUT, wait_until};

const ROUNDS: u32 = 6;
const ORIGINAL: [u8; 256] = [1; 256];
/// What the guest puts in its send buffers once they are its own again.
const SECRET: [u8; 256] = [2; 256];

/// Whether the chip wrote to the withdrawn memory, and whether it sent any of it.
fn touched_after(withdraw: impl Fn(&mut Client), packets_before: u32) -> [bool; 2] {
    let (_folder, _server, [mut guest, mut peer]) = start_pair();
    let (bursts, has_leaked, is_over) = (AtomicU32::new(0), AtomicBool::new(false), AtomicBool::new(false));
    let start = std::time::Instant::now();
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) && start.elapsed() < TIMEOUT {
                if peer.ring_is_empty() {
                    (0..50).for_each(|_| peer.queue(&ORIGINAL));
                    peer.ring_doorbell();
                    bursts.fetch_add(1, Relaxed);
                }
                has_leaked.fetch_or(peer.try_receive().is_some_and(|payload| payload != ORIGINAL), Relaxed);
            }
        });
        // Both ways, more than fits at the far end: so packets wait in the ring and in the server.
        (0..250).for_each(|_| guest.queue(&ORIGINAL));
        (0..packets_before).for_each(|_| _ = guest.receive());
        guest.ring_doorbell();
        guest.try_receive();
        withdraw(&mut guest.bus.client);

        let written = [(SDMA_HEADS, 8), (QUEUES, 0x1000), (EAGER, 1 << 20)];
        for buffer in (0..250).rev() {
            guest.bus.write_ram(SEND_DATA + SEND_SLOT * buffer + PAYLOAD_IN_SLOT, &SECRET);
        }
        written.iter().for_each(|&(at, length)| guest.bus.write_ram(at, &vec![0; length]));
        // Each new head makes room for more.
        for entry in [5, 10, 15] {
            guest.bus.write(RCV_HDR_HEAD, entry * Rings::USUAL.entry_words);
            let before = bursts.load(Relaxed);
            wait_until("more has been sent", || bursts.load(Relaxed) > before + 2);
        }
        is_over.store(true, Relaxed);
        let is_written = |&(at, length): &(u64, usize)| {
            let mut bytes = vec![0; length];
            guest.bus.read_ram(at, &mut bytes);
            bytes != vec![0; length]
        };
        [written.iter().any(is_written), has_leaked.load(Relaxed)]
    })
}

fn assert_untouched_after(withdraw: fn(&mut Client)) {
    (0..ROUNDS).for_each(|round| assert_eq!(touched_after(withdraw, 1 + 7 * round), [false; 2]));
}

#[test]
fn memory_that_is_not_withdrawn_is_both_written_and_read() {
    // On a loaded machine the whole ring can leave before its buffers change.
    wait_until("both show", || touched_after(|client| _ = client.read(SCRATCH), 1) == [true; 2]);
}

#[test]
fn no_dma_follows_an_unmap() {
    assert_untouched_after(|client| client.unmap(0, RAM, RAM_SIZE));
}

#[test]
fn no_dma_follows_a_reset() {
    assert_untouched_after(Client::reset);
}

#[test]
fn no_dma_follows_the_end_of_bus_mastering() {
    assert_untouched_after(|client| {
        client.write_region(CONFIG, 4, &[0b010, 0]);
        client.read(SCRATCH);
    });
}
