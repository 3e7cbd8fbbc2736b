//! Configuration space.

use qibemu_kit::chip::*;

#[test]
fn identity_is_the_cards_and_cannot_be_written() {
    let mut rig = Rig::powered(Board::Qle7340);
    rig.write_config(0, 4, 0);
    rig.write_config(8, 4, !0);
    assert_eq!((rig.config(0, 4), rig.config(8, 4)), (0x7322_1077, 0x0c06_0002));
    assert_eq!((rig.config(0x0e, 1), rig.config(0x3d, 1)), (0, 1), "header type and interrupt pin");
}

#[test]
fn sizing_finds_one_64_bit_bar_of_4_mib() {
    let mut rig = Rig::powered(Board::Qle7340);
    let sized = [0x10, 0x14, 0x18, 0x1c, 0x20, 0x24, 0x30].map(|bar| {
        rig.write_config(bar, 4, !0);
        rig.config(bar, 4)
    });
    assert_eq!(sized, [0xffc0_0004, 0xffff_ffff, 0, 0, 0, 0, 0]);
}

#[test]
fn capabilities_are_where_the_card_has_them() {
    let rig = Rig::powered(Board::Qle7340);
    assert_eq!(rig.config(0x06, 2), 0x10, "the status register announces a list");
    let offsets = std::iter::successors(Some(rig.config(0x34, 1)), |at| Some(rig.config(at + 1, 1)));
    let list: Vec<_> = offsets.take_while(|&at| at != 0).take(9).map(|at| (at, rig.config(at, 1))).collect();
    assert_eq!(list, [(0x40, 0x01), (0x70, 0x10), (0xb0, 0x11)]);
    assert_eq!(rig.config(0x82, 2), 0x0082, "5 GT/s, x8");
    assert_eq!((rig.config(0xb2, 2), rig.config(0xb4, 4), rig.config(0xb8, 4)), (31, 0x8000, 0x9000));
    assert_eq!(rig.config(0x100, 4), 0x0001_0001, "AER ends the extended list");
    assert_eq!(rig.config(0xffe, 4), 0xffff_0000, "nothing answers past the end");
}

#[test]
fn a_master_abort_stays_until_it_is_written_as_one() {
    let mut rig = Rig::enabled(Board::Qle7340);
    rig.write(SEND_CTRL, SHADOW_UPDATES);
    assert_eq!(rig.errors(), (INVALID_ADDRESS_ERR, 0));
    rig.write_config(0x06, 2, 0);
    assert_eq!(rig.config(0x06, 2), 0x2010);
    rig.write_config(0x06, 2, 0xffff);
    assert_eq!(rig.config(0x06, 2), 0x0010);
}

#[test]
fn no_dma_without_bus_master() {
    let mut rig = Rig::active();
    rig.write_config(0x04, 2, 0x0002);
    rig.arrive(&send(8));
    rig.fill(0, &image(0, &send(8)));
    rig.write(SDMA_TAIL, 1);
    rig.sent();
    assert_eq!(rig.host.take(), []);
    assert!(rig.host.mistakes[0].contains("Bus Master"));
}
