//! Send DMA and its state machine.

use std::time::Duration;

use qibemu_kit::chip::Action::{Msix, Read, Write};
use qibemu_kit::chip::*;

const INTERRUPT: u64 = 1 << 15;
const WHOLE: u64 = FIRST | LAST | HEAD_TO_HOST;
pub const HALT_ERR: u64 = 1 << 49;
pub const HEAD: u64 = 0x1210;
const RELOAD_COUNT: u64 = 0x1188;
const RUNNING: u64 = SEND_ENABLE | SDMA_INT_ENABLE | SDMA_ENABLE;

/// Writes the ring's `count`th descriptor since it started, and rings the doorbell.
pub fn describe(rig: &mut Rig, page: u64, count: u64, address: u64, bytes: usize, flags: u64) {
    let first = address << 32 | (count / RING_SIZE % 4) << 30 | (bytes as u64 / 4) << 16 | flags;
    rig.host.put(RING + page + count % RING_SIZE * 16, [first, address >> 32].map(u64::to_le_bytes).as_flattened());
    rig.write(SDMA_TAIL + page, (count + 1) % RING_SIZE);
}

/// Posts a packet in one descriptor.
pub fn post(rig: &mut Rig, page: u64, count: u64, image: &[u8], flags: u64) {
    let address = SEND_DATA + count % RING_SIZE * 0x2000;
    rig.host.put(address, image);
    describe(rig, page, count, address, image.len(), WHOLE | flags);
}

pub fn assert_sends(rig: &mut Rig, count: u64) {
    post(rig, 0, count, &image(0, &send(8)), 0);
    assert_eq!((rig.sent(), rig.host.word(SDMA_HEADS)), (vec![send(8)], (count + 1) % RING_SIZE));
}

/// Takes a halted engine back to running, as the driver does.
pub fn restart(rig: &mut Rig) {
    rig.write(PORT_SEND_CTRL, RUNNING | SDMA_HALT);
    rig.write(SCRATCH, 0);
    rig.clear(PORT_SEND_CTRL, SDMA_ENABLE);
    rig.load_ring(0);
    rig.set(PORT_SEND_CTRL, SDMA_CLEANUP);
    assert_eq!((rig.sent(), rig.read(INT_STATUS), rig.read(HEAD), rig.errors()), (vec![], 1 << 56, 0, (0, 0)));
    rig.write(PORT_SEND_CTRL, RUNNING);
    assert_sends(rig, 0);
}

#[test]
fn the_halt_of_probe_is_answered_once() {
    let mut rig = Rig::enabled(Board::Qle7340);
    rig.write(PORT_SEND_CTRL, SDMA_INT_ENABLE | SDMA_HALT);
    assert_eq!(rig.errors(), (0, HALT_ERR));
    rig.set(PORT_SEND_CTRL, SDMA_ENABLE);
    assert_eq!(rig.errors(), (0, 0));
}

#[test]
fn pieces_join_across_the_rings_end_through_every_generation() {
    let mut rig = Rig::active();
    let image = image(0, &send(4096));
    rig.host.put(SEND_DATA, &image);
    for count in (0..45).step_by(3) {
        describe(&mut rig, 0, count, SEND_DATA, 28, FIRST | LARGE_BUFFER);
        describe(&mut rig, 0, count + 1, SEND_DATA + 28, 96, LARGE_BUFFER | 7);
        describe(&mut rig, 0, count + 2, SEND_DATA + 124, 4000, LAST | HEAD_TO_HOST | LARGE_BUFFER | 31);
        assert_eq!((rig.sent(), rig.host.word(SDMA_HEADS)), (vec![send(4096)], (count + 3) % 8));
    }
    assert_eq!((rig.errors(), rig.counter(0x10)), ((0, 0), 45));
}

#[test]
fn the_head_is_written_after_the_data_is_read_and_before_the_interrupt() {
    let mut rig = Rig::active();
    rig.write(INT_MASK, !0);
    post(&mut rig, 0, 0, &image(0, &send(8)), INTERRUPT);
    rig.sent();
    assert_eq!(rig.host.take(), [Read(RING, 16), Read(SEND_DATA, 36), Write(SDMA_HEADS, 8), Msix(0)]);
    assert_eq!(rig.read(INT_STATUS), 1 << 62);
}

#[test]
fn each_bad_descriptor_halts_with_its_own_error_and_a_restart_recovers() {
    for (address, bytes, flags, error) in [
        (SEND_DATA, 36, WHOLE | 1 << 30, 39),
        (SEND_DATA, 0x884, WHOLE, 40),
        (SEND_DATA, 0x1084, WHOLE | LARGE_BUFFER, 40),
        (SEND_DATA, 36, LAST, 43),
        (SEND_DATA, 32, WHOLE, 46),
        (SEND_DATA, 36, WHOLE | 1, 46),
        (RAM + RAM_SIZE - 32, 36, WHOLE, 46),
        (SEND_DATA, 40, WHOLE, 47),
        (SEND_DATA + 2, 36, WHOLE, 48),
    ] {
        let mut rig = Rig::active();
        rig.host.put(SEND_DATA, &image(0, &send(8)));
        describe(&mut rig, 0, 0, address, bytes, flags);
        assert_eq!((rig.sent(), rig.errors(), rig.read(HEAD)), (vec![], (0, HALT_ERR | 1 << error), 0));
        restart(&mut rig);
    }
}

#[test]
fn a_bad_ring_halts_too() {
    for (register, value, error) in [(SDMA_TAIL, RING_SIZE, 41), (SDMA_LEN_GEN, 0, 41), (SDMA_BASE, !0xf, 42)] {
        let mut rig = Rig::active();
        post(&mut rig, 0, 0, &image(0, &send(8)), 0);
        rig.write(register, value);
        assert_eq!((rig.sent(), rig.errors()), (vec![], (0, HALT_ERR | 1 << error)));
    }
}

#[test]
fn a_pbc_for_vl15_or_the_other_port_is_refused_without_marking_a_buffer() {
    for (image, error) in [(image(PBC_VL15, &smp()), 56), (image(PBC_PORT_2, &send(8)), 26)] {
        let mut rig = Rig::active();
        post(&mut rig, 0, 0, &image, 0);
        assert_eq!((rig.sent(), rig.errors()), (vec![], (1 << error, 0)));
        assert_eq!([0, 8, 16].map(|word| rig.read(SEND_BUF_ERR + word)), [0; 3]);
    }
}

#[test]
fn a_halt_on_link_loss_abandons_the_ring() {
    let mut rig = Rig::active();
    (0..11).for_each(|count| assert_sends(&mut rig, count));
    post(&mut rig, 0, 11, &image(0, &send(4)), 0);
    rig.set(PORT_SEND_CTRL, SDMA_HALT);
    assert_eq!((rig.sent(), rig.errors(), rig.read(HEAD) & 0xffff), (vec![], (0, HALT_ERR), 3));
    restart(&mut rig);
}

#[test]
fn unloading_stops_dma_and_a_reload_needs_no_cleanup() {
    let mut rig = Rig::active();
    (0..11).for_each(|count| assert_sends(&mut rig, count));
    post(&mut rig, 0, 11, &image(0, &send(4)), 0);
    rig.write(PORT_SEND_CTRL, SEND_ENABLE);
    rig.host.take();
    assert_eq!((rig.sent(), rig.host.take()), (vec![], vec![]));
    rig.load_ring(0);
    rig.set(PORT_SEND_CTRL, SDMA_HALT);
    assert_eq!(rig.errors(), (0, HALT_ERR));
    rig.write(PORT_SEND_CTRL, RUNNING);
    assert_sends(&mut rig, 0);
}

#[test]
fn a_burst_shares_one_idle_interrupt_and_a_late_clear_loses_none() {
    const IDLE: u64 = 1 << 58;
    let mut rig = Rig::active();
    rig.write(RELOAD_COUNT, 64);
    for count in 0..3 {
        assert_sends(&mut rig, count);
        rig.wait(Duration::from_micros(1));
    }
    assert_eq!(rig.read(INT_STATUS), 0);
    rig.wait(SECOND);
    assert_eq!(rig.read(INT_STATUS), IDLE);
    assert_sends(&mut rig, 3);
    rig.wait(SECOND);
    for left in [IDLE, 0] {
        rig.write(INT_CLEAR, IDLE);
        assert_eq!(rig.read(INT_STATUS), left);
    }
}

#[test]
fn progress_interrupts_count_descriptors_while_they_are_enabled() {
    let mut rig = Rig::active();
    rig.write(0x1190, 3);
    for count in 0..9 {
        if count == 6 {
            rig.clear(PORT_SEND_CTRL, SDMA_INT_ENABLE);
        }
        assert_sends(&mut rig, count);
        assert_eq!(rig.read(INT_STATUS), u64::from(count == 2 || count == 5) << 60);
        rig.write(INT_CLEAR, !0);
    }
}
