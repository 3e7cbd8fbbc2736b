//! What iPXE's driver and its register header show of the chip, and Linux's do not.

use qibemu_chip::{NoRoom, WhenFull};
use qibemu_kit::chip::*;
use qibemu_mad::Packet;

use crate::receive::{RHF_TID_ERROR, USES_EAGER};

const RCV_EGR_TAIL: u64 = 0x20_0010;

/// The eager index of an entry, and its flags.
fn named(rig: &Rig, entry: u64) -> (u64, u64) {
    let rhf = rig.rhf(0, entry);
    (rhf >> 16 & 0xfff, rhf & (USES_EAGER | 0x7ff << 53))
}

/// Gives the chip the eager buffers below this index, and no others.
fn post_up_to(rig: &mut Rig, end: u64) {
    rig.write(RCV_EGR_HEAD, end + 1);
}

#[test]
fn each_packet_that_finds_no_buffer_names_the_tail() {
    let mut rig = Rig::active();
    post_up_to(&mut rig, 2);
    (0..4).for_each(|_| rig.arrive(&smp()));
    post_up_to(&mut rig, 4);
    rig.arrive(&smp());
    let expected = [(0, USES_EAGER), (1, USES_EAGER), (2, RHF_TID_ERROR), (2, RHF_TID_ERROR), (2, USES_EAGER)];
    assert_eq!([0, 1, 2, 3, 4].map(|entry| named(&rig, entry)), expected);
}

#[test]
fn an_empty_damaged_or_oversized_packet_names_the_tail_too() {
    for (packet, flags) in [(send(0), 0), (patched(send(8), 5, &[7]), 1 << 60), (send(2052), 1 << 59)] {
        let mut rig = Rig::active();
        rig.write(EAGER_ARRAY + 8, 1 << 37 | EAGER >> 11);
        rig.arrive(&send(8));
        rig.arrive(&packet);
        assert_eq!((named(&rig, 1), rig.read(RCV_EGR_TAIL)), ((1, flags), 1));
    }
}

#[test]
fn an_entry_that_the_driver_has_emptied_costs_one_packet() {
    let mut rig = Rig::active();
    rig.write(EAGER_ARRAY, 0);
    (0..2).for_each(|_| rig.arrive(&smp()));
    assert_eq!([0, 1].map(|entry| named(&rig, entry)), [(0, RHF_TID_ERROR | USES_EAGER), (1, USES_EAGER)]);
}

#[test]
fn context_0_shares_its_eager_entries_while_port_2_receives() {
    for board in [Board::Qle7340, Board::Qle7342] {
        for (port_2, share) in [(0, 2048), (RCV_PORT_ENABLE, 1024)] {
            let mut rig = Rig::active_on(board);
            rig.write(PORT_RCV_CTRL + PORT_2, port_2);
            (0..share).for_each(|index| rig.write(EAGER_ARRAY + index * 8, 1 << 37 | EAGER >> 11));
            for count in 0..share + 2 {
                rig.arrive(&send(4));
                assert_eq!(named(&rig, count % 32), (count % share, USES_EAGER), "{board}");
                rig.write(RCV_HDR_HEAD, (count + 1) % 32 * 32);
                rig.write(RCV_EGR_HEAD, count % share);
            }
        }
    }
}

#[test]
fn an_eager_head_counts_from_before_its_context_is_enabled_until_it_is_disabled() {
    let mut rig = Rig::active();
    rig.write(RCV_EGR_HEAD, 9);
    rig.clear(PORT_RCV_CTRL, 1);
    assert_eq!(rig.read(RCV_EGR_HEAD), 0);
    post_up_to(&mut rig, 0);
    rig.set(PORT_RCV_CTRL, 1);
    rig.arrive(&smp());
    assert_eq!(named(&rig, 0), (0, RHF_TID_ERROR));
}

#[test]
fn data_waits_only_once_the_few_buffers_of_a_driver_are_taken() {
    let (mut rig, data) = (Rig::active(), Packet::new(send(8)));
    post_up_to(&mut rig, 4);
    let taken = [(); 5].map(|()| rig.offer(Port::One, &data, WhenFull::Wait));
    assert_eq!(taken, [Ok(()), Ok(()), Ok(()), Ok(()), Err(NoRoom)]);
}

#[test]
fn data_leaves_eager_buffers_for_vl15_in_a_ring_that_was_full_of_them() {
    let (mut rig, data) = (Rig::active(), Packet::new(send(8)));
    rig.write(RCV_HDR_CNT, 4096);
    (0..2048).for_each(|index| rig.write(EAGER_ARRAY + index * 8, 1 << 37 | EAGER >> 11));
    let taken = (0..2048).take_while(|_| rig.offer(Port::One, &data, WhenFull::Wait).is_ok()).count() as u64;
    rig.arrive(&smp());
    assert!(taken > 2000, "{taken}");
    assert_eq!((rig.read(RCV_EGR_TAIL), rig.errors()), (taken + 1, (0, 0)));
}

#[test]
fn a_pbc_can_ask_for_an_interrupt_once_its_packet_has_left() {
    for (control, port, cause) in [(0, Port::One, 1 << 24), (PBC_PORT_2, Port::Two, 1 << 25)] {
        let mut rig = Rig::active_on(Board::Qle7342);
        rig.fill(0, &image(control, &send(8)));
        rig.pull(port, qibemu_chip::Lanes::All);
        rig.fill(1, &image(control | 1 << 31, &send(8)));
        assert_eq!(rig.read(INT_STATUS), 0);
        rig.pull(port, qibemu_chip::Lanes::All);
        assert_eq!(rig.read(INT_STATUS), cause);
    }
}

#[test]
fn the_registers_that_linux_leaves_out_exist() {
    let mut rig = Rig::powered(Board::Qle7342);
    let set = [(0x48, 0xfedc_ba98_7654_3210), (0x1e8, 0x6_4000), (0x1f0, 0xc000), (0x3e8, 2), (0x410, 1 << 31)];
    let clear = [0x40, 0x60, 0xd8, 0x188, 0x480, 0x600, 0x668, 0x680, 0xac0, 0x1498, 0x1800, 0x29d0].map(|at| (at, 0));
    for (offset, reset) in set.into_iter().chain([(0x430, 0x20), (0x478, 0x1_0000_0001)]).chain(clear) {
        assert_eq!(rig.read(offset), reset, "{offset:#x}");
    }
    assert_eq!(rig.host.mistakes, [""; 0]);
}
