//! A receiver that is slow, or stuck. Its header queue holds 15 packets.

use std::iter;

use qibemu_kit::driver::Bus;
use qibemu_kit::driver::registers::ERR_STATUS;
use qibemu_kit::simulation::Simulation;

use crate::{TX_FLOW_STALL_CNT, ms, payload, send, traffic};

const RCV_HDR_FULL_ERR: u64 = 1 << 13;

#[test]
fn a_slow_receiver_holds_packets_in_the_senders_ring_and_loses_none() {
    let simulation = Simulation::new();
    let [mut a, mut b] = simulation.boot();
    send(&mut a, 0..250);
    simulation.run_for(ms(19));
    assert!(!a.ring_is_empty());
    for number in 0..250 {
        assert_eq!(b.try_receive(), Some(payload(number)));
        simulation.run_for(ms(2));
    }
    assert_eq!((a.ring_is_empty(), traffic(&b).dropped_packets, b.bus.read(ERR_STATUS)), (true, 0, 0));
}

#[test]
fn a_receiver_that_takes_nothing_for_20_ms_overflows_and_frees_the_sender() {
    let simulation = Simulation::new();
    let [mut a, mut b] = simulation.boot();
    send(&mut a, 0..250);
    simulation.run_for(ms(19));
    assert_eq!((a.ring_is_empty(), traffic(&b).dropped_packets), (false, 0));
    simulation.run_for(ms(1));
    assert_eq!((a.ring_is_empty(), traffic(&b).dropped_packets), (true, 250 - 15));
    assert_eq!(b.bus.read(ERR_STATUS), RCV_HDR_FULL_ERR);

    assert!(iter::from_fn(|| b.try_receive()).eq((0..15).map(payload)));
    send(&mut a, 250..251);
    assert_eq!(b.try_receive(), Some(payload(250)));
}

#[test]
fn a_sender_counts_only_its_waits_for_credit() {
    let simulation = Simulation::new();
    let [mut a, _b] = simulation.boot();
    send(&mut a, 0..10);
    simulation.run_for(ms(5));
    assert_eq!(a.bus.read(TX_FLOW_STALL_CNT), 0);
    send(&mut a, 10..250);
    simulation.run_for(ms(30));
    assert_ne!(a.bus.read(TX_FLOW_STALL_CNT), 0);
}

#[test]
fn a_starved_port_sends_only_on_vl15_and_loses_nothing() {
    let simulation = Simulation::new();
    let [mut a, mut b] = simulation.boot();
    simulation.play("steps = [{ do = 'fault add credit-starvation --node node1' }, { at = '1s', do = 'fault clear' }]");
    a.send_by_pio(b"data");
    a.send_on_vl15(b"smp!");
    simulation.run_for(ms(999));
    assert_eq!((b.try_receive(), b.try_receive()), (Some(b"smp!".into()), None));
    simulation.run_for(ms(1));
    assert_eq!(b.try_receive(), Some(b"data".into()));
}
