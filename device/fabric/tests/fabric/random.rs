//! Random packets and MADs, many of which change the fabric. It must not panic, and must account for every packet.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use qibemu_mad::smp::{PortInfo, Smp};
use qibemu_mad::{AttributeId, Class, Mad, Method, Packet};

use crate::rig::Rig;
use crate::rig::manual::{IDLE, IDLE_2, LEFT, RIGHT, active, unchanged};
use crate::rig::packets::{data, directed, routed, smp};

#[derive(Clone, Debug)]
enum Action {
    Send(&'static str, Packet),
    Cable(&'static str, bool),
    Wait(u64),
}

fn lids() -> impl Strategy<Value = u16> {
    prop_oneof![6 => 1..6_u16, 3 => 10..12_u16, 2 => Just(0xc000), 1 => any::<u16>()]
}

fn methods() -> impl Strategy<Value = Method> {
    prop_oneof![2 => Just(1), 5 => Just(2), 1 => any::<u8>()].prop_map(Method)
}

/// Small numbers, which make routes, or any.
fn contents() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![vec(0..9_u8, 64), vec(any::<u8>(), 64)]
}

fn with_data(mad: impl Into<Mad>, data: &[u8]) -> Mad {
    let mut mad = mad.into();
    mad.as_bytes_mut()[64..128].copy_from_slice(data);
    mad
}

fn smps() -> impl Strategy<Value = Packet> {
    let paths = prop_oneof![4 => select(vec![LEFT, RIGHT, IDLE, IDLE_2]).prop_map(Vec::from), 1 => vec(0..10_u8, 0..8)];
    let modifiers = prop_oneof![3 => Just(0), 3 => 0..9_u32, 2 => any::<u32>().prop_map(|bits| bits & 0x1003_0307), 1 => any::<u32>()];
    (methods(), 0x10..0x1c_u16, modifiers, paths, contents(), proptest::option::weighted(0.3, lids())).prop_map(
        |(method, id, modifier, path, data, lid)| {
            match lid {
                Some(lid) => routed(lid, with_data(Smp::lid_routed(method, AttributeId(id), modifier), &data)),
                None => directed(with_data(smp(method, AttributeId(id), modifier, &path), &data).into()),
            }
            .to_packet()
        },
    )
}

/// Sets of PortInfo that are one byte from valid, since random ones never are valid.
fn port_sets() -> impl Strategy<Value = Packet> {
    let valid = unchanged(active().get(IDLE, 0).unwrap());
    (select(vec![LEFT, RIGHT, IDLE]), 0..9_u32, 0..52_usize, any::<u8>()).prop_map(move |(path, port, at, byte)| {
        let mut info: PortInfo = valid;
        info.as_bytes_mut()[at] = byte;
        directed(smp(Method::SET, AttributeId(0), port, path).with_attribute(&info)).to_packet()
    })
}

fn general_mads() -> impl Strategy<Value = Packet> {
    let classes = prop_oneof![3 => Just(4), 1 => any::<u8>()];
    (lids(), classes, methods(), select(vec![0x01, 0x12, 0x1d]), contents()).prop_map(
        |(lid, class, method, id, data)| {
            routed(lid, with_data(Mad::new(Class(class), 1, method, AttributeId(id)), &data)).to_packet()
        },
    )
}

fn packets() -> impl Strategy<Value = Packet> {
    let keys = select(vec![0xffff, 0xffff, 0x7fff, 0x8001]);
    let traffic = (lids(), keys, 0..1100_usize).prop_map(|(lid, key, words)| data(lid, key, words * 4));
    let sound = prop_oneof![3 => traffic, 3 => smps(), 2 => port_sets(), 1 => general_mads()];
    let damage = prop_oneof![3 => Just(Vec::new()), 1 => vec((0..64_usize, any::<u8>()), 1..4)];
    let damaged = (sound, damage).prop_map(|(packet, damage)| {
        let mut bytes = packet.bytes().to_vec();
        damage.into_iter().for_each(|(at, byte)| bytes[at % packet.bytes().len()] = byte);
        Packet::new(bytes)
    });
    prop_oneof![20 => damaged, 1 => vec(any::<u8>(), 0..80).prop_map(Packet::new)]
}

fn actions() -> impl Strategy<Value = Action> {
    prop_oneof![
        60 => (select(vec!["a", "a", "b", "c"]), packets()).prop_map(|(from, packet)| Action::Send(from, packet)),
        1 => (select(vec!["b", "idle:1", "left:8"]), any::<bool>()).prop_map(|(port, plugged)| Action::Cable(port, plugged)),
        1 => (0..3000_u64).prop_map(Action::Wait),
    ]
}

/// For each external port, how many packets the port that faces it has sent and received.
fn at_the_edge(rig: &Rig) -> [(u64, u64); 3] {
    ["left:1", "left:2", "right:17"].map(|port| rig.counters(port)).map(|c| (c.transmit_packets, c.receive_packets))
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_packet_is_delivered_consumed_or_counted(actions in vec(actions(), 100)) {
        let mut rig = active();
        rig.group(LEFT, &[1, 2, 7]);
        rig.group(RIGHT, &[2, 7, 17]);
        let (mut edge, externals) = (at_the_edge(&rig), ["a", "b", "c"]);
        for action in actions {
            match action {
                Action::Send(from, packet) => {
                    edge[externals.iter().position(|&name| name == from).unwrap()].1 += 1;
                    let is_multicast = packet.lrh().is_some_and(|lrh| lrh.dlid().is_multicast());
                    let fate = rig.carry(from, packet);
                    // A drop may leave an errand too, which is its trap.
                    let ends = fate.delivered.len() + fate.drops.len().max(fate.errands.len());
                    prop_assert!(ends == 1 || is_multicast && ends > 1, "{} ends", ends);
                    rig.follow_up(fate);
                }
                Action::Cable(port, plugged) => rig.set_cable(port, plugged),
                Action::Wait(milliseconds) => rig.wait(Duration::from_millis(milliseconds)),
            }
        }

        for ((sent, _), name) in edge.iter_mut().zip(externals) {
            *sent += rig.inbox.iter().filter(|(port, _)| *port == rig.port(name)).count() as u64;
        }
        prop_assert_eq!(at_the_edge(&rig), edge);
        for port in rig.topology.entries().flat_map(|(id, node)| (0..=node.port_count()).map(move |n| id.port(n))) {
            let Some(near) = rig.subnet.port_report(port).map(|report| report.counters) else { continue };
            prop_assert_eq!(near.dropped(), rig.drops.iter().filter(|(at, _)| *at == port).count() as u64);
            if let Some(far) = rig.topology.port(port).peer.and_then(|peer| rig.subnet.port_report(peer)) {
                prop_assert_eq!((near.transmit_packets, near.transmit_bytes), (far.counters.receive_packets, far.counters.receive_bytes));
            }
        }
    }
}
