//! Send buffers, and the checks on outgoing packets.

use qibemu_chip::Lanes;
use qibemu_kit::chip::*;
use qibemu_mad::link::Change;

/// A buffer's busy and generation bits, as the driver sees them in memory.
fn shadow(rig: &Rig, buffer: u64) -> u64 {
    rig.host.word(SHADOW + buffer / 32 * 8) >> (buffer % 32 * 2) & 3
}

fn disarm(rig: &mut Rig, buffer: u64) {
    rig.write(SEND_CTRL, SHADOW_UPDATES | 1 << 31 | buffer << 16);
}

#[test]
fn the_last_word_launches_and_the_generation_flips_once() {
    for (buffer, payload) in [(0, 0), (31, 4), (32, 8), (127, 2048), (128, 4096), (159, 4092)] {
        let mut rig = Rig::active();
        let image = image(0, &send(payload));
        let (most, last) = image.split_at(image.len() - 4);
        for generation in [1, 0] {
            rig.fill(buffer, most);
            assert!(rig.sent().is_empty());
            rig.store(buffer_offset(buffer) + most.len() as u64, last);
            assert_eq!((rig.sent(), shadow(&rig, buffer)), (vec![send(payload)], generation));
        }
        assert_eq!(rig.errors(), (0, 0));
    }
}

#[test]
fn unaligned_stores_to_two_buffers_may_interleave() {
    let mut rig = Rig::active();
    let packets = [packet(0x64, 8 + 24), packet(0x04, 8 + 24)];
    let images = packets.each_ref().map(|packet| image(0, packet));
    (0..).zip(&images).for_each(|(buffer, image)| rig.fill(buffer, &image[..36]));
    for at in [36, 44, 52] {
        (0..).zip(&images).for_each(|(buffer, image)| rig.store(buffer_offset(buffer) + at as u64, &image[at..at + 8]));
    }
    assert_eq!(rig.sent(), packets);
}

#[test]
fn with_the_special_trigger_only_the_magic_word_launches() {
    for (buffer, trigger) in [(5, 0xffc), (130, 0x1ffc)] {
        let mut rig = Rig::active();
        rig.set(SEND_CTRL, 1 << 4);
        rig.fill(buffer, &image(0, &send(8)));
        rig.store(buffer_offset(buffer) + trigger, &[0; 4]);
        assert_eq!((rig.sent(), rig.errors()), (vec![], (1 << 27, 0)));
        rig.store(buffer_offset(buffer) + trigger, &0xaebe_cede_u32.to_le_bytes());
        assert_eq!((rig.sent(), shadow(&rig, buffer)), (vec![send(8)], 1));
    }
}

#[test]
fn disarming_flips_a_buffer_that_is_in_use_and_no_other() {
    let mut rig = Rig::active();
    rig.fill(1, &image(0, &send(8))[..16]);
    rig.fill(2, &image(0, &send(8)));
    assert_eq!(rig.read(SEND_BUF_AVAIL), 0b10_10_00);
    [0, 1, 2, 1, 2, 255].into_iter().for_each(|buffer| disarm(&mut rig, buffer));
    assert_eq!((rig.sent(), rig.host.word(SHADOW), rig.errors()), (vec![], 0b01_01_00, (0, 0)));
}

#[test]
fn the_bandwidth_test_of_probe_sends_nothing() {
    let mut rig = Rig::active();
    rig.write(buffer_offset(0), 0);
    (0..3).for_each(|_| (256..1280).step_by(8).for_each(|at| rig.write(buffer_offset(0) + at, !0)));
    disarm(&mut rig, 0);
    assert_eq!((rig.sent(), shadow(&rig, 0), rig.errors()), (vec![], 1, (0, 0)));
}

#[test]
fn the_shadow_is_copied_when_updates_are_switched_on() {
    let mut rig = Rig::active();
    rig.write(SEND_CTRL, 0);
    rig.fill(0, &image(0, &send(8)));
    assert_eq!((rig.sent().len(), rig.host.take()), (1, vec![]));
    rig.write(SEND_CTRL, SHADOW_UPDATES);
    assert_eq!((rig.host.take(), shadow(&rig, 0)), (vec![Action::Write(SHADOW, 48)], 1));
}

#[test]
fn a_free_buffer_interrupts_for_as_long_as_the_driver_asks() {
    let mut rig = Rig::active();
    rig.write(INT_MASK, 1 << 23);
    rig.set(SEND_CTRL, 1 << 1);
    rig.write(INT_CLEAR, 1 << 23);
    rig.clear(SEND_CTRL, 1 << 1);
    rig.write(INT_CLEAR, 1 << 23);
    assert_eq!(rig.host.take(), [Action::Msix(0); 2]);
}

#[test]
fn vl15_needs_no_credit() {
    let mut rig = Rig::active();
    rig.fill(0, &image(0, &send(8)));
    rig.fill(160, &image(PBC_VL15, &smp()));
    assert_eq!(rig.pull(Port::One, Lanes::Management), [smp()]);
    assert_eq!((shadow(&rig, 160), shadow(&rig, 0)), (1, 0b10));
    rig.write(buffer_offset(0), 0);
    assert_eq!((rig.errors(), rig.sent()), ((1 << 35, 0), vec![send(8)]), "a store to a waiting buffer is refused");
}

#[test]
fn draining_discards_what_is_launched() {
    let mut rig = Rig::active();
    rig.fill(0, &image(0, &send(8)));
    rig.set(PORT_SEND_CTRL, 1 << 14 | 0b11);
    rig.fill(1, &image(0, &send(8)));
    rig.write(PORT_SEND_CTRL, SEND_ENABLE);
    assert_eq!((rig.sent(), rig.host.word(SHADOW), rig.errors()), (vec![], 0b01_01, (0, 0)));
}

#[track_caller]
fn assert_refused(mut rig: Rig, buffer: u64, image: &[u8], errors: (u64, u64), counter: u64) -> Rig {
    rig.errors();
    rig.fill(buffer, image);
    assert_eq!((rig.sent(), rig.errors(), rig.counter(counter)), (vec![], errors, 1));
    assert_eq!(rig.read(SEND_BUF_ERR + buffer / 64 * 8), 1 << (buffer % 64));
    disarm(&mut rig, buffer);
    assert_eq!(shadow(&rig, buffer), 1, "one flip, though the driver disarms the buffer too");
    rig
}

#[test]
fn each_bad_packet_raises_its_own_error() {
    assert_refused(Rig::active(), 0, &image(0, &send(0)[..12]), (0, 1 << 29), 0x40);
    assert_refused(Rig::active(), 70, &image(0, &patched(send(8), 5, &[9])), (0, 1 << 32), 0x38);
    assert_refused(Rig::active(), 0, &image(1 << 59, &send(8)), (1 << 36, 0), 0x58);
    assert_refused(Rig::active(), 0, &image(2 << 59, &patched(send(8), 0, &[0x20])), (0, 1 << 37), 0x18);
    assert_refused(Rig::active(), 0, &image(PBC_VL15, &smp()), (1 << 55, 0), 0x58);
    assert_refused(Rig::active(), 160, &image(0, &send(8)), (0, 1 << 54), 0x58);
    let mut small_mtu = Rig::active();
    small_mtu.write(IBC_CTRL_A, LINK_ENABLE | 7 << 21);
    assert_refused(small_mtu, 0, &image(0, &send(8)), (0, 1 << 30), 0x40);
}

#[test]
fn a_packet_longer_than_its_buffer_is_an_error_and_not_a_stuck_buffer() {
    assert_refused(Rig::active(), 3, &image(0, &send(3000)), (0, 1 << 30), 0x40);
    assert_refused(Rig::active(), 3, &image(0, &send(4096))[..0x1000], (0, 1 << 30), 0x40);
}

#[test]
fn the_link_state_decides_what_may_leave() {
    let mut armed = Rig::probed(Board::Qle7340);
    armed.wait(SECOND);
    armed.tell_link(Port::One, QDR_4X);
    armed.fill(160, &image(PBC_VL15, &smp()));
    assert_eq!(armed.sent(), [smp()]);
    armed.set(IBC_CTRL_A, ARM);
    assert_refused(armed, 0, &image(0, &send(8)), (0, 1 << 34), 0x58);
    let mut down = Rig::active();
    down.tell_link(Port::One, Change::Lost);
    assert_refused(down, 160, &image(PBC_VL15, &smp()), (0, 1 << 33), 0x58);
}

/// With every header check on. Buffer 0 is the kernel's and buffer 1 a user's.
fn checking() -> Rig {
    let mut rig = Rig::active();
    let masks = [(0x4c0, !0), (0x4d0, !0), (0x4e0, 0b10), (0x500, 0b01)];
    let port = [(0x14a8, 0x1f), (0x14b0, 0xffff), (0x14b8, LID.into()), (0x1108, 0x65_6b78), (0x1168, 0x8002 << 48)];
    masks.into_iter().chain(port).for_each(|(offset, value)| rig.write(offset, value));
    rig
}

#[test]
fn each_header_check_names_its_symptom() {
    let kdeth = patched(send(8), 13, &[0x65, 0x6b, 0x79]);
    for (buffer, packet, symptoms) in [
        (0, packet(0x0a, 8), 1),
        (0, patched(send(8), 1, &[1]), 1 << 1),
        (0, patched(send(8), 7, &[5]), 1 << 2),
        (0, patched(send(8), 10, &[0x80, 3]), 1 << 4),
        (1, with_grh(&kdeth), 1 << 5),
        (1, send(8), 1 << 6 | 1 << 3),
    ] {
        let mut rig = assert_refused(checking(), buffer, &image(0, &packet), (0, 1 << 57), 0x1f8);
        assert_eq!(rig.read(0x1260), symptoms);
    }
    let mut rig = checking();
    rig.fill(0, &image(0, &with_grh(&patched(send(8), 10, &[0x80, 2]))));
    rig.fill(1, &image(0, &kdeth));
    rig.fill(160, &image(PBC_VL15, &smp()));
    assert_eq!((rig.sent().len(), rig.errors()), (3, (0, 0)));
}
