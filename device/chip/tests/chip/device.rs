//! The chip as a whole: access rules, reset, freeze, the SerDes, two ports and notices.

use qibemu_chip::{Lanes, WhenFull};
use qibemu_kit::chip::*;
use qibemu_mad::Packet;
use qibemu_mad::link::{Change, End};

#[test]
fn the_board_shows_in_revision_and_features() {
    for (board, revision, features) in [(Board::Qle7340, 0x1_0201_0602, 7), (Board::Qle7342, 0x2_0201_0602, 0x3f)] {
        let mut rig = Rig::powered(board);
        assert_eq!([0, 0x190, 0x198].map(|offset| rig.read(offset)), [revision, features, features]);
        assert_eq!(rig.read(0xc0) & 0xffff, 1 << 14, "the memory test is done");
    }
}

#[test]
fn a_store_changes_only_its_bytes_and_no_read_only_register() {
    let mut rig = Rig::powered(Board::Qle7340);
    rig.write(SCRATCH, 0x1111_1111_2222_2222);
    rig.store(SCRATCH + 4, &[0x33; 4]);
    assert_eq!(rig.read(SCRATCH), 0x3333_3333_2222_2222);
    rig.write(0x10, 0);
    assert_eq!((rig.read(0x10), rig.read(0x40_0000)), (0x1000, 0));
    let [read_only, outside] = &rig.host.mistakes[..] else { panic!("{:?}", rig.host.mistakes) };
    assert!(read_only.contains("PageAlign") && outside.contains("0x400000"));
}

#[test]
fn the_reset_bit_spares_configuration_space_and_says_so() {
    let mut rig = Rig::active();
    rig.fill(0, &image(0, &send(8)));
    rig.write(CONTROL, 1);
    assert_eq!(rig.errors(), (1 << 63, 0));
    assert!(rig.registers() == Rig::powered(Board::Qle7340).registers());
    assert_eq!((rig.config(0x04, 2), rig.chip.link_end(Port::One)), (6, End::Silent));
    rig.write(PORT_SEND_CTRL, SEND_ENABLE);
    assert!(!rig.chip.has_output(Port::One, Lanes::All));
}

#[test]
fn an_enabled_hardware_error_freezes_traffic_until_the_driver_unfreezes_it() {
    const PARITY: u64 = 1 << 13;
    let mut rig = Rig::active();
    rig.write(HW_DIAG_CTRL, PARITY);
    rig.write(HW_DIAG_CTRL, 0);
    assert_eq!((rig.read(0xa0), rig.read(CONTROL)), (PARITY, 0));
    rig.write(HW_ERR_MASK, PARITY);
    rig.write(CONTROL, 0);
    assert_eq!((rig.read(CONTROL), rig.read(ERR_STATUS)), (2, 1 << 62));
    rig.host.take();

    rig.fill(0, &image(0, &send(8)));
    rig.arrive(&send(8));
    rig.fill(1, &[0; 8]);
    rig.set(SEND_CTRL, 1 << 31 | 1 << 16);
    assert_eq!((rig.sent(), rig.host.take()), (vec![], vec![]));
    rig.write(HW_ERR_CLEAR, PARITY);
    rig.write(CONTROL, 0);
    assert_eq!(rig.host.word(SHADOW) >> 2, 1, "the buffer that was disarmed meanwhile shows as free");
    assert_eq!((rig.sent(), rig.errors()), (vec![send(8)], (0, 0)));
}

/// One transaction, as `ahb_mod` makes it.
fn serdes(rig: &mut Rig, target: u64, channel: u64, register: u64, write: Option<u64>) -> u64 {
    rig.write(0x460, target << 1 | 1);
    rig.write(0x468, channel << 23 | register << 17 | write.map_or(0, |data| data << 32 | 1 << 27));
    assert_eq!(rig.read(0x468) >> 30 & 3, 0b10, "ready, and no error");
    rig.read(0x468) >> 32
}

#[test]
fn serdes_lanes_are_calibrated_and_other_registers_keep_their_values() {
    let mut rig = Rig::powered(Board::Qle7342);
    for (target, lane) in [2, 3].into_iter().flat_map(|target| [0, 1, 3, 4].map(|lane| (target, lane))) {
        serdes(&mut rig, target, lane, 25, Some(0x0400));
        assert_eq!(serdes(&mut rig, target, lane, 25, None), 0x0200);
    }
    serdes(&mut rig, 2, 5, 9, Some(0xbeef));
    let read = [(2, 5, 9), (3, 5, 9), (2, 4, 9), (2, 5, 8)].map(|(a, b, c)| serdes(&mut rig, a, b, c, None));
    assert_eq!(read, [0xbeef, 0, 0, 0]);
}

#[test]
fn the_ports_of_a_qle7342_are_independent() {
    let mut rig = Rig::active_on(Board::Qle7342);
    rig.tell_link(Port::One, Change::Lost);
    rig.fill(0, &image(PBC_PORT_2, &send(4)));
    rig.fill(161, &image(PBC_PORT_2 | PBC_VL15, &smp()));
    crate::sdma::post(&mut rig, PORT_2, 0, &image(PBC_PORT_2, &send(12)), 1 << 15);
    assert!(rig.sent().is_empty());
    assert_eq!(rig.pull(Port::Two, Lanes::All), [smp(), send(4), send(12)]);
    assert_eq!((rig.host.word(SDMA_HEADS), rig.host.word(SDMA_HEADS + 8)), (0, 1));
    assert_eq!((rig.read(INT_STATUS), rig.read(PORT_ERR_STATUS + PORT_2)), (1 << 63, 0));

    rig.offer(Port::Two, &Packet::new(send(8)), WhenFull::Wait).unwrap();
    assert_eq!((rig.rhf(0, 0), rig.rhf(1, 0) as u32), (0, 0x8000_1008));
    assert_eq!(rig.host.bytes(EAGER + 32 * 4096, 8), &send(8)[20..]);
    assert_eq!([0x20, 0x68, PORT_2 + 0x20, PORT_2 + 0x68].map(|counter| rig.counter(counter)), [0, 0, 3, 1]);
    assert_eq!(rig.chip.port_status(Port::Two).guid.0, 0x0011_7500_00ab_cdf0);
    rig.set(PORT_RCV_CTRL + PORT_2, 1);
    assert_eq!(rig.read(ERR_STATUS), 1 << 52, "context 0 is now on both ports");
}

#[test]
fn a_qle7340_raises_nothing_for_port_2() {
    let mut rig = Rig::enabled(Board::Qle7340);
    rig.write(PORT_ERR_MASK + PORT_2, !0);
    rig.write(PORT_SEND_CTRL + PORT_2, SDMA_HALT | SDMA_CLEANUP);
    rig.write(IBC_CTRL_A + PORT_2, LINK_ENABLE | POLL);
    rig.wait(SECOND);
    rig.tell_link(Port::Two, QDR_4X);
    assert_eq!((rig.read(INT_STATUS), rig.chip.link_end(Port::Two)), (0, End::Silent));
}

#[test]
fn what_is_not_modelled_says_so_once_by_name() {
    let mut rig = Rig::powered(Board::Qle7340);
    for value in [1, 0, 1] {
        rig.write(CONTROL, value << 3);
        rig.write(IBC_CTRL_B, 0x3_05ff | value << 27);
    }
    let names: Vec<_> = rig.host.notices.iter().map(|notice| notice.split(' ').next().unwrap()).collect();
    assert_eq!(names, ["Control.PCIERetryBufDiagEn", "IBCCtrlB_0.IB_ENABLE_FILT_DPKT"]);
}

#[test]
fn peek_shows_what_a_read_would_and_the_chip_does_not_notice() {
    let mut rig = Rig::active();
    rig.tell_link(Port::One, Change::Lost);
    let (deadline, before) = (rig.chip.deadline(), rig.registers());
    assert_eq!((rig.chip.peek(IBC_STATUS_A), rig.chip.deadline()), (2, deadline));
    for location in qibemu_regs::Reg::ALL.iter().flat_map(|reg| reg.locations()) {
        assert_eq!(rig.chip.peek(location.offset()), rig.read(location.offset()), "{location}");
    }
    assert!(rig.registers() == before && rig.host.take().is_empty());
}
