//! Two chips on a cable, under the toy driver that the server's tests use.

use qibemu_kit::chip::*;
use qibemu_kit::driver::{Driver, Rings};

#[test]
fn packets_cross_by_pio_and_by_a_ring_that_fills_and_wraps() {
    let [mut a, mut b] = [(); 2].map(|()| Driver::new(Rig::powered(Board::Qle7340)));
    a.rings = Rings { descriptors: 8, ..Rings::USUAL };
    [&mut a, &mut b].into_iter().for_each(Driver::set_up);
    run_cable(&mut a.bus, &mut b.bus);
    [&mut a, &mut b].into_iter().for_each(Driver::activate);

    for round in 0..5 {
        for room in (1..8).rev() {
            assert_eq!(a.ring_room(), u64::from(room));
            a.queue(&[round * 8 + room; 4096]);
        }
        a.ring_doorbell();
        b.send_by_pio(&[round; 64]);
        assert_eq!((a.ring_room(), b.can_send_by_pio(), a.try_receive()), (0, false, None));

        run_cable(&mut a.bus, &mut b.bus);
        (1..8).rev().for_each(|room| assert_eq!(b.try_receive().unwrap(), [round * 8 + room; 4096]));
        assert_eq!((b.try_receive(), b.can_send_by_pio(), a.try_receive()), (None, true, Some(vec![round; 64])));
    }
    assert_eq!([a.bus.host.mistakes, b.bus.host.mistakes].concat(), [""; 0]);
}
