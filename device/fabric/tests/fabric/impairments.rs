//! Faults of cables and of internal ports.

use qibemu_fabric::{ErrorCounter, FabricDrop, NO_SIGNAL};
use qibemu_kit::fabric::manual::{RIGHT, active};
use qibemu_kit::fabric::packets::to;
use qibemu_kit::fabric::{Rig, at};
use qibemu_mad::link::{Offer, Speeds, Widths};
use qibemu_mad::smp::NodeInfo;

use crate::counters::basic;

/// Limits the cable between the two switches, and returns the rate that it then has.
fn limit(rig: &mut Rig, limit: Option<Offer>) -> Option<String> {
    let port = rig.port("left:7");
    rig.subnet.limit_cable(rig.now, port, limit);
    rig.settle();
    rig.report("left:7").rate.map(|rate| rate.to_string())
}

#[test]
fn a_limited_cable_retrains_once_for_each_change() {
    let mut rig = active();
    let poor = Some(Offer { widths: Widths::X1, speeds: Speeds::UP_TO_DDR });
    assert_eq!(limit(&mut rig, poor).unwrap(), "1X DDR");
    assert_eq!(limit(&mut rig, poor).unwrap(), "1X DDR");
    assert_eq!(rig.counters("left:7").link_downed, 1);
    assert_eq!(limit(&mut rig, Some(NO_SIGNAL)), None);
    assert_eq!(limit(&mut rig, None).unwrap(), "4X QDR");
    assert_eq!(rig.counters("left:7").link_downed, 2);
}

#[test]
fn lifting_a_limit_does_not_plug_in_a_pulled_cable() {
    let mut rig = active();
    limit(&mut rig, Some(NO_SIGNAL));
    rig.set_cable("left:7", false);
    assert_eq!(limit(&mut rig, None), None);
}

#[test]
fn a_starved_port_discards_data_and_passes_smps() {
    let mut rig = active();
    let ports = ["left:2", "left:7"].map(|name| rig.port(name));
    ports.into_iter().for_each(|port| rig.subnet.starve(port, true));
    assert_eq!(rig.lose("a", to(2)), at("left:2", FabricDrop::NoCredit));
    assert_eq!(basic(&mut rig, 2, 0).transmit_discards(), 1);
    rig.get::<NodeInfo>(RIGHT, 0).unwrap();
    rig.subnet.starve(ports[0], false);
    assert_eq!(rig.receivers("a", to(2)).len(), 1);
}

#[test]
fn each_error_counter_shows_in_its_own_field_until_its_own_bit_resets_it() {
    // Its first bit in PortCounters, its width, and its bit of CounterSelect (16.1.3.5).
    let fields = [
        ("SymbolErrorCounter", 32, 16, Some(0)),
        ("LinkErrorRecoveryCounter", 48, 8, Some(1)),
        ("LinkDownedCounter", 56, 8, Some(2)),
        ("PortRcvErrors", 64, 16, Some(3)),
        ("PortRcvRemotePhysicalErrors", 80, 16, Some(4)),
        ("PortRcvSwitchRelayErrors", 96, 16, Some(5)),
        ("PortXmitDiscards", 112, 16, Some(6)),
        ("PortXmitConstraintErrors", 128, 8, Some(7)),
        ("PortRcvConstraintErrors", 136, 8, Some(8)),
        ("LocalLinkIntegrityErrors", 152, 4, Some(9)),
        ("ExcessiveBufferOverrunErrors", 156, 4, Some(10)),
        ("QP1Dropped", 160, 16, None),
        ("VL15Dropped", 176, 16, Some(11)),
        ("PortXmitWait", 320, 32, None),
    ];
    for (counter, (name, first, width, select)) in ErrorCounter::ALL.into_iter().zip(fields) {
        let mut rig = active();
        let port = rig.port("left:8");
        let set_bits = |rig: &mut Rig, reset: u16| -> Vec<usize> {
            let counters = basic(rig, 8, reset);
            (32..352).filter(|bit| counters.as_bytes()[bit / 8] & 0x80 >> (bit % 8) != 0).collect()
        };
        assert_eq!(counter.name, name);
        rig.subnet.set_counter(port, counter, u32::MAX >> (32 - width));
        rig.subnet.add_to_counter(port, counter, 1);
        assert_eq!(set_bits(&mut rig, 0), (first..first + width).collect::<Vec<_>>(), "{name} stops at the top");
        if let Some(bit) = select {
            assert_eq!(set_bits(&mut rig, 1 << bit), [0; 0], "{name}");
        }
        rig.subnet.set_counter(port, counter, 1);
        assert_eq!(set_bits(&mut rig, 0), [first + width - 1], "{name}");
    }
}
