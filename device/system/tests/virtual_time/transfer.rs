//! A long transfer that meets back pressure, random loss and a flap.

use qibemu_kit::driver::Bus;
use qibemu_kit::simulation::Simulation;
use qibemu_mad::link::PortState;
use qibemu_regs::Port;
use qibemu_trace::format::Record;

use crate::{TX_FLOW_STALL_CNT, ms, payload, send, traffic};

const PACKETS: u32 = 1000;
const WINDOW: u32 = 200;

/// Moves the packets from node1 to node2, which takes one at each tick. As in RC, the receiver keeps only the packet
/// that it expects, and after a silence the sender starts again from there.
fn transfer(seed: u64) -> Vec<Record> {
    let simulation = Simulation::new();
    let [mut a, mut b] = simulation.boot();
    simulation.play(&format!(
        "seed = {seed}
        steps = [
          {{ name = 'data', do = 'fault add count --qp 2' }},
          {{ name = 'loss', do = 'fault add drop --qp 2 --rate 0.01 --first 3' }},
          {{ on = {{ fault = 'data', hits = 500 }}, do = 'fault add flap --node node2 --time 50ms' }},
        ]"
    ));
    let (mut sent, mut received, mut last_arrival) = (0, Vec::new(), simulation.now());
    simulation.run_until("every packet has arrived", || {
        let expected = u32::try_from(received.len()).unwrap();
        if let Some(packet) = b.try_receive() {
            last_arrival = simulation.now();
            received.extend(Some(packet).filter(|packet| packet[..4] == payload(expected)[..4]));
        }
        let is_active = b.bus.adapter.port_status(Port::One).state == PortState::ACTIVE;
        if is_active && simulation.now() - last_arrival > ms(100) {
            (sent, last_arrival) = (expected, simulation.now());
        }
        let end = PACKETS.min(expected + WINDOW);
        if a.try_receive().is_none() && a.ring_is_empty() && sent < end {
            send(&mut a, sent..end);
            sent = end;
        }
        received.len() == PACKETS as usize
    });

    assert!(received.into_iter().eq((0..PACKETS).map(payload)));
    assert_ne!(a.bus.read(TX_FLOW_STALL_CNT), 0, "the sender met no back pressure");
    assert_eq!(simulation.system.network.fabric.link_downed(simulation.port("switch1:2")), 1);
    assert_ne!(traffic(&b).dropped_packets, 0, "the flap met no packet");
    assert_eq!(simulation.system.faults.table().find("loss").unwrap().hits(), 3);
    for guest in [a, b] {
        assert_eq!(guest.bus.adapter.with_host(|it| it.host.mistakes.clone()), [""; 0]);
    }
    simulation.trace()
}

fn bytes(trace: Vec<Record>) -> Vec<u8> {
    let mut bytes = Vec::new();
    trace.iter().for_each(|record| record.write_to(&mut bytes));
    bytes
}

#[test]
fn checked_data_crosses_a_flap_and_back_pressure_with_the_same_trace_twice() {
    let [first, again, other_seed] = [7, 7, 8].map(transfer).map(bytes);
    assert!(first == again, "one seed gave two traces");
    assert!(first != other_seed, "the trace does not show which packets were lost");
}
