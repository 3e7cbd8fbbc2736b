//! Once the server has acknowledged that memory is withdrawn, no DMA reaches it, however busy the adapter was.

use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::thread;

use crate::rig::client::{CONFIG, Client};
use crate::rig::driver::*;
use crate::rig::server::Folder;
use crate::rig::{DEADLINE, wait_until};

const ROUNDS: u32 = 6;
const HONEST: [u8; 256] = [1; 256];
/// What the guest puts in its send buffers once they are its own again.
const SECRET: [u8; 256] = [2; 256];

/// Whether the chip wrote to the withdrawn memory, and whether it sent any of it.
fn touched_after(withdraw: impl Fn(&mut Client), packets_before: u32) -> [bool; 2] {
    let folder = Folder::new();
    let _server = folder.serve_pair();
    let [mut guest, mut peer] = active_pair([&folder.path("a"), &folder.path("b")]);
    let (bursts, has_leaked, is_over) = (AtomicU32::new(0), AtomicBool::new(false), AtomicBool::new(false));
    let start = std::time::Instant::now();
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) && start.elapsed() < DEADLINE {
                if peer.ring_is_empty() {
                    (0..50).for_each(|_| peer.queue(&HONEST));
                    peer.ring_doorbell();
                    bursts.fetch_add(1, Relaxed);
                }
                has_leaked.fetch_or(peer.try_receive().is_some_and(|payload| payload != HONEST), Relaxed);
            }
        });
        // Both ways, more than fits at the far end: so packets wait in the ring and in the server.
        (0..250).for_each(|_| guest.queue(&HONEST));
        (0..packets_before).for_each(|_| _ = guest.receive());
        guest.ring_doorbell();
        guest.try_receive();
        withdraw(&mut guest.client);

        let written = [(SDMA_HEAD, 8), (HEADER_QUEUE, 0x1000), (EAGER_BUFFERS, 1 << 20)];
        for buffer in (0..250).rev() {
            guest.ram.write_all_at(&SECRET, SDMA_BUFFERS + 8192 * buffer + PAYLOAD_IN_IMAGE).unwrap();
        }
        written.iter().for_each(|&(at, length)| guest.ram.write_all_at(&vec![0; length], at).unwrap());
        // Each new head makes room for more.
        for entry in [5, 10, 15] {
            guest.client.write(RCV_HDR_HEAD, entry * ENTRY_WORDS);
            let before = bursts.load(Relaxed);
            wait_until("more has been sent", || bursts.load(Relaxed) > before + 2);
        }
        is_over.store(true, Relaxed);
        let is_written = |&(at, length): &(u64, usize)| {
            let mut bytes = vec![0; length];
            guest.ram.read_exact_at(&mut bytes, at).unwrap();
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
    assert_untouched_after(|client| client.unmap(0, RAM, RAM_BYTES));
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
