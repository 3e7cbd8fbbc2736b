//! Damaged packets and MADs that are not well formed: each is dropped, counted once and not answered.

use qibemu_fabric::FabricDrop::{self, BadIcrc, BadLrh, BadVcrc, Unexpected};
use qibemu_kit::fabric::at;
use qibemu_kit::fabric::manual::active;
use qibemu_kit::fabric::packets::{data, patched, performance, routed, to};
use qibemu_mad::MalformedMad::{BaseVersion, Length, NotDatagram, WrongLane};
use qibemu_mad::pma::PortCounters;
use qibemu_mad::smp::{NodeInfo, Smp};
use qibemu_mad::{Attribute, Class, Mad, Method, Packet, Vl};

fn smp() -> Mad {
    Smp::lid_routed(Method::GET, NodeInfo::ID, 0).into()
}

fn gmp() -> Mad {
    performance(Method::GET, &PortCounters::default())
}

/// The packet cut or padded to so many words, with an LRH that says so.
fn resized(packet: &Packet, words: u8) -> Packet {
    let mut bytes = packet.bytes().to_vec();
    bytes.resize(usize::from(words - 1) * 4, 0);
    patched(&Packet::new(bytes), 5, &[words])
}

#[test]
fn a_malformed_mad_is_dropped_and_counted() {
    for (lid, port) in [(10, "left:1"), (4, "idle:1")] {
        let mut rig = active();
        let [smp, gmp] = [smp(), gmp()].map(|mad| routed(lid, mad).to_packet());
        let cases = [
            (resized(&smp, 71), Length(252)),
            (resized(&gmp, 73), Length(260)),
            (resized(&gmp, 8), Length(0)),
            (patched(&gmp, 9, &[0x10]), Length(255)),
            (resized(&smp, 7), NotDatagram),
            (resized(&smp, 3), NotDatagram),
            (patched(&gmp, 8, &[0x04]), NotDatagram),
            (patched(&smp, 1, &[0]), NotDatagram),
            (patched(&smp, 0, &[0]), WrongLane),
            (patched(&gmp, 0, &[0xf0]), WrongLane),
            (patched(&smp, 15, &[1]), WrongLane),
            (patched(&gmp, 15, &[0]), WrongLane),
            (patched(&smp, 28, &[0]), BaseVersion(0)),
            (patched(&gmp, 28, &[0x80]), BaseVersion(0x80)),
        ];
        for (count, (packet, fault)) in (1..).zip(cases) {
            assert_eq!(rig.lose("a", packet), at(port, FabricDrop::MalformedMad(fault)));
            assert_eq!((rig.counters(port).malformed_mads, rig.counters(port).dropped()), (count, count));
        }
        assert_eq!(rig.inbox, []);
    }
}

#[test]
fn a_response_a_trap_or_a_send_draws_no_answer() {
    let mut rig = active();
    for mad in [smp(), gmp(), gmp().with_class(Class::CONNECTION)] {
        for method in [0x03, 0x05, 0x07, 0x81, 0x92] {
            assert_eq!(rig.lose("a", routed(4, mad.with_method(Method(method))).to_packet()), at("idle:1", Unexpected));
        }
    }
    assert_eq!((rig.inbox.len(), rig.counters("idle:1").unclaimed), (0, 15));
}

#[test]
fn the_first_port_drops_a_packet_whose_lrh_is_wrong() {
    let mut rig = active();
    let cases = [
        Packet::new(Vec::new()),
        Packet::new(to(2).bytes()[..7].to_vec()),
        Packet::new(to(2).bytes()[..56].to_vec()),
        patched(&to(2), 0, &[1]),
        patched(&to(2), 6, &[0xc0]),
        to(0),
        data(2, 0xffff, 4400),
    ];
    for (count, packet) in (1..).zip(cases) {
        assert_eq!(rig.lose("a", packet), at("left:1", BadLrh));
        assert_eq!(rig.counters("left:1").receive_errors, count);
    }
}

#[test]
fn each_link_checks_the_vcrc_and_only_the_destination_the_icrc() {
    let mut rig = active();
    let damaged = |lid| {
        let mut wire = routed(lid, gmp()).to_packet().to_wire();
        wire[100] ^= 1;
        Packet::from_wire(&wire).unwrap()
    };
    assert_eq!(rig.lose("a", damaged(4)), at("left:1", BadVcrc));
    // Moving a packet to a lane makes its VCRC anew, as a switch with a memory error would.
    let [mut for_idle, mut for_c] = [4, 3].map(damaged);
    [&mut for_idle, &mut for_c].into_iter().for_each(|packet| packet.set_vl(Vl(0)));
    assert_eq!(rig.lose("a", for_idle), at("idle:1", BadIcrc));
    assert_eq!(rig.receivers("a", for_c), ["c"]);
}
