//! Training and the logical states, with two chips on a cable.

use qibemu_kit::chip::*;

const CHANGED: (u64, u64) = (0, 1 << 58);
const POLLING: u64 = 2;
const INIT: u64 = 0x2000_0221;
const ARMED: u64 = 0x2000_0241;
const ACTIVE: u64 = 0x2000_0261;

fn pair() -> (Rig, Rig) {
    (Rig::probed(Board::Qle7340), Rig::probed(Board::Qle7340))
}

/// The state that the driver reads when it is told of a change.
fn reported(rig: &mut Rig) -> u64 {
    assert_eq!(rig.errors(), CHANGED);
    rig.read(IBC_STATUS_A)
}

#[test]
fn two_sleeping_ports_train_and_go_active_step_by_step() {
    let (mut a, mut b) = pair();
    run_cable(&mut a, &mut b);
    for rig in [&mut a, &mut b] {
        assert_eq!(reported(rig), INIT);
        rig.set(IBC_CTRL_A, ACTIVATE);
        assert_eq!(rig.read(IBC_STATUS_A), INIT);
        rig.set(IBC_CTRL_A, ARM);
        assert_eq!(reported(rig), ARMED);
        rig.set(IBC_CTRL_A, ACTIVATE);
        assert_eq!(reported(rig), ACTIVE);
        rig.set(IBC_CTRL_A, SLEEP);
        assert_eq!(reported(rig), ACTIVE, "the driver's late Sleep changes nothing");
    }
    a.fill(0, &image(0, &send(64)));
    run_cable(&mut a, &mut b);
    assert_eq!(b.host.bytes(EAGER, 64), &send(64)[20..]);
}

#[test]
fn a_link_trains_to_the_best_that_both_ends_allow() {
    const SDR: u64 = 1 << 2;
    const DDR: u64 = 1 << 3;
    const QDR: u64 = 1 << 4;
    const X4: u64 = 1 << 5;
    const EITHER: u64 = 3 << 5;
    for (ours, theirs, status) in [
        (EITHER | SDR | DDR | QDR, EITHER | SDR | DDR | QDR, INIT),
        (X4 | SDR | DDR | QDR, EITHER | SDR | DDR, 0x321),
        (EITHER | SDR | QDR, SDR | DDR, 0x21),
        (X4 | QDR, X4 | SDR, POLLING),
        (X4 | QDR, QDR, POLLING),
    ] {
        let (mut a, mut b) = pair();
        a.write(IBC_CTRL_B, ours);
        b.write(IBC_CTRL_B, theirs);
        a.set(IBC_CTRL_A, POLL);
        run_cable(&mut a, &mut b);
        assert_eq!(a.read(IBC_STATUS_A), status, "{ours:#x} with {theirs:#x}");
    }
}

#[test]
fn a_fallen_link_shows_down_to_each_driver_and_retrains_by_itself() {
    let (mut a, mut b) = (Rig::active(), Rig::active());
    a.set(IBC_CTRL_A, DOWN);
    assert_eq!(reported(&mut a), POLLING);
    run_cable(&mut a, &mut b);
    run_cable(&mut a, &mut b);
    assert_eq!(reported(&mut b), POLLING, "a driver that is a second late still sees Down");
    b.clear(IBC_CTRL_A, LINK_ENABLE);
    b.set(IBC_CTRL_A, LINK_ENABLE);
    run_cable(&mut a, &mut b);
    assert_eq!((reported(&mut a), reported(&mut b)), (INIT, INIT));
    assert_eq!((a.counter(0x180), b.counter(0x180)), (1, 1));
}

#[test]
fn a_disabled_port_stays_down_until_it_is_told_to_poll() {
    let (mut a, mut b) = (Rig::active(), Rig::active());
    a.set(IBC_CTRL_A, DISABLE);
    a.clear(IBC_CTRL_A, LINK_ENABLE);
    a.set(IBC_CTRL_A, LINK_ENABLE);
    (0..5).for_each(|_| run_cable(&mut a, &mut b));
    assert_eq!((reported(&mut a), reported(&mut b)), (0, POLLING));
    a.set(IBC_CTRL_A, POLL);
    run_cable(&mut a, &mut b);
    assert_eq!(reported(&mut a), INIT);
}

#[test]
fn a_new_chip_trains_on_link_enable_alone_and_falls_without_it() {
    let (mut a, mut b) = (Rig::enabled(Board::Qle7340), Rig::probed(Board::Qle7340));
    run_cable(&mut a, &mut b);
    assert_eq!(a.read(IBC_STATUS_A), POLLING);
    a.write(IBC_CTRL_A, LINK_ENABLE);
    run_cable(&mut a, &mut b);
    assert_eq!(reported(&mut a), INIT);
    // With LinkDownDefaultState set, it falls to Sleep.
    a.write(IBC_CTRL_A, 1 << 62);
    assert!(matches!(reported(&mut a), 4 | 5));
}

#[test]
fn in_loopback_a_port_leaves_its_cable_and_receives_what_it_sends() {
    const LOOPBACK: u64 = 1 << 63;
    let (mut a, mut b) = (Rig::active(), Rig::active());
    a.set(IBC_CTRL_A, LOOPBACK);
    assert_eq!(reported(&mut a) >> 5 & 7, 0, "Down");
    run_cable(&mut a, &mut b);
    assert_eq!([reported(&mut a), reported(&mut b)], [INIT, POLLING]);

    [ARM, ACTIVATE].into_iter().for_each(|command| a.set(IBC_CTRL_A, command));
    a.fill(0, &image(0, &send(8)));
    assert_eq!((a.sent().len(), a.host.bytes(EAGER, 8)), (0, &send(8)[20..]));
    assert_eq!([a.counter(0x20), a.counter(0x68)], [1, 1], "TxDataPktCnt and RxDataPktCnt");

    a.clear(IBC_CTRL_A, LOOPBACK);
    assert_eq!(reported(&mut a) >> 5 & 7, 0, "Down");
    run_cable(&mut a, &mut b);
    assert_eq!([reported(&mut a), reported(&mut b)], [INIT, INIT]);
}
