//! Faults that come and go by the clock.

use qibemu_kit::simulation::Simulation;
use qibemu_mad::link::End;

use crate::{ms, send, traffic};

fn is_up(simulation: &Simulation, port: &str) -> bool {
    simulation.system.network.subnet().links().end(simulation.port(port)) == End::Up
}

/// The milliseconds, of so many, at whose start the stand-in's link is down.
fn down_times(simulation: &Simulation, milliseconds: u64) -> Vec<u64> {
    let is_down = |_: &u64| {
        let is_down = !is_up(simulation, "node3");
        simulation.run_for(ms(1));
        is_down
    };
    (0..milliseconds).filter(is_down).collect()
}

#[test]
fn a_flap_lasts_a_second_by_default() {
    let simulation = Simulation::new();
    simulation.play("steps = [{ do = 'fault add flap --node node3' }]");
    assert!(down_times(&simulation, 3000).into_iter().eq(0..1000));
}

#[test]
fn a_periodic_flap_takes_only_the_chosen_occasions_for_half_its_period() {
    let simulation = Simulation::new();
    simulation.play("steps = [{ do = 'fault add flap --node node3 --period 10ms --every 2 --first 3' }]");
    assert!(down_times(&simulation, 95).into_iter().eq((10..15).chain(30..35).chain(50..55)));
    let fault = simulation.system.faults.table().faults()[0].clone();
    assert_eq!((fault.matched(), fault.hits()), (10, 3));
    assert_eq!(simulation.system.network.fabric.link_downed(simulation.port("switch1:3")), 3);
}

#[test]
fn clearing_a_flap_ends_it_at_once() {
    let simulation = Simulation::new();
    simulation
        .play("steps = [{ do = 'fault add flap --node node3 --time 1h' }, { delay = '7ms', do = 'fault clear' }]");
    assert!(down_times(&simulation, 100).into_iter().eq(0..7));
}

#[test]
fn packets_that_wait_at_a_port_are_lost_with_its_link_and_their_sender_goes_on() {
    let simulation = Simulation::new();
    let [mut a, b] = simulation.boot();
    send(&mut a, 0..250);
    simulation.run_for(ms(1));
    let (sent, received) = (traffic(&a).sdma_packets, 15);
    assert!(sent < 250);
    simulation.play("steps = [{ do = 'fault add flap --node node2' }]");
    simulation.run_for(ms(1));
    assert_eq!((a.ring_is_empty(), traffic(&b).dropped_packets), (true, sent - received));
}
