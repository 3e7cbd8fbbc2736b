//! Packets that are carried together fare exactly as they would one by one.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use qibemu_fabric::{Counters, Sighting, Tap};
use qibemu_mad::link::{Mtu, PhysicalState, PortState, Rate};
use qibemu_mad::smp::{NodeInfo, SlToVl, Smp};
use qibemu_mad::{Attribute, Method, Packet, Vl};
use qibemu_topology::PortId;
use serde_json::json;

use crate::rig::manual::{LEFT, RIGHT, active};
use crate::rig::packets::{data, patched, routed, to};
use crate::rig::{Fate, Rig};

const PORTS: [&str; 7] = ["left:0", "left:1", "left:2", "left:7", "right:2", "right:7", "right:17"];

/// A subnet in which each field that a switch reads makes a difference.
fn choosy() -> Rig {
    let mut rig = active();
    rig.set(LEFT, 0x0107, &SlToVl::from_iter([0, 5, 15].map(Vl))).unwrap();
    rig.set(RIGHT, 0x0711, &SlToVl::from_iter([0, 3].map(Vl))).unwrap();
    rig.change_port(RIGHT, 17, |info| info.with_neighbor_mtu(Mtu::B1024).with_enforce_outbound(true)).unwrap();
    rig.group(LEFT, &[1, 2]);
    rig
}

fn kinds() -> Vec<Packet> {
    let on_level = |sl: u8| patched(&to(3), 1, &[sl << 4 | 2]);
    let damaged = |packet: Packet, from_end: usize| {
        let mut wire = packet.to_wire();
        *wire.iter_mut().nth_back(from_end).unwrap() ^= 1;
        Packet::from_wire(&wire).unwrap()
    };
    vec![
        to(2),
        to(3),
        to(4),
        to(19),
        to(0xc000),
        patched(&to(3), 16, &[0, 0, 0, 9]),
        data(3, 0x8001, 32),
        data(3, 0xffff, 2048),
        Packet::new([to(3).bytes(), &[0; 4]].concat()),
        on_level(1),
        Packet::from_wire(&on_level(1).to_wire()).unwrap(),
        on_level(2),
        damaged(to(3), 0),
        routed(3, Smp::lid_routed(Method::GET, NodeInfo::ID, 0)).to_packet(),
    ]
}

fn together(rig: &Rig, packets: Vec<Packet>) -> Fate {
    let mut fate = Fate::default();
    rig.subnet.fabric().carry_all(rig.port("a"), packets.into_iter(), &mut fate);
    fate
}

fn counters(rig: &Rig) -> [Counters; 7] {
    PORTS.map(|port| rig.counters(port))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

    #[test]
    fn a_train_fares_as_its_packets_would(picks in prop::collection::vec(prop::sample::select(kinds()), 400)) {
        let ([trains, singles], mut expected) = ([choosy(), choosy()], Fate::default());
        for packet in &picks {
            singles.subnet.fabric().carry(singles.port("a"), packet.clone(), &mut expected);
        }
        let fate = together(&trains, picks);
        let wires = |fate: &Fate| fate.delivered.iter().map(|(port, it)| (*port, it.to_wire())).collect::<Vec<_>>();
        prop_assert_eq!(wires(&fate), wires(&expected));
        prop_assert_eq!((fate.drops, counters(&trains)), (expected.drops, counters(&singles)));
    }
}

#[test]
fn a_fault_meets_every_packet_of_a_train() {
    let rig = crate::faults::with(&[json!({"kind": "drop", "skip": 2, "first": 1})]);
    assert_eq!(together(&rig, vec![to(3); 6]).delivered.len(), 5);
}

#[test]
fn a_tap_sees_every_packet_of_a_train() {
    struct Arrivals(AtomicUsize);

    impl Tap for Arrivals {
        fn wants_packets(&self) -> bool {
            true
        }

        fn packet(&self, sighting: Sighting, _: &Packet) {
            self.0.fetch_add(matches!(sighting, Sighting::Arrived(_)).into(), Relaxed);
        }

        fn link(&self, _: PortId, _: PhysicalState, _: PortState, _: Option<Rate>) {}
    }

    let (rig, arrivals) = (active(), Arc::new(Arrivals(0.into())));
    rig.subnet.fabric().attach_tap(arrivals.clone());
    together(&rig, vec![to(3); 6]);
    assert_eq!(arrivals.0.load(Relaxed), 6);
}
