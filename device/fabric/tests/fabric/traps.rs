//! Traps and their repression (13.4.9).

use std::time::Duration;

use qibemu_fabric::FabricDrop::Unexpected;
use qibemu_kit::fabric::at;
use qibemu_kit::fabric::manual::{IDLE, LEFT, RIGHT, active, fresh, repress};
use qibemu_kit::fabric::packets::{data, patched, performance, routed};
use qibemu_mad::pma::PortCounters;
use qibemu_mad::smp::{PortInfo, SwitchInfo};
use qibemu_mad::{Lid, Method};

/// The default SubnetTimeout: 4.096 us times 2 to the 18.
const INTERVAL: Duration = Duration::from_nanos(4096 << 18);

#[test]
fn a_link_that_goes_down_or_comes_up_raises_trap_128_and_sets_port_state_change() {
    let mut rig = active();
    for plugged in [false, true] {
        assert!(!rig.get::<SwitchInfo>(RIGHT, 0).unwrap().port_state_changed());
        rig.set_cable("c", plugged);
        // Generic and urgent, from a switch; 128; its LID as issuer, and in the details.
        assert_eq!(rig.notice().as_bytes()[..12], [0x81, 0, 0, 2, 0, 128, 0, 11, 0, 0, 0, 11]);
        let info: SwitchInfo = rig.get(RIGHT, 0).unwrap();
        assert!(rig.set(RIGHT, 0, &info.with_port_state_changed(false)).unwrap().port_state_changed());
        rig.set(RIGHT, 0, &info).unwrap();
    }
}

#[test]
fn a_trap_repeats_each_subnet_timeout_until_its_own_repress() {
    let mut rig = active();
    rig.set_cable("b", false);
    let first = rig.traps()[0];
    assert_eq!((first.slid, first.dlid, first.mad.class().0, first.mad.attribute_id().0), (Lid(10), Lid(1), 1, 2));
    rig.wait(INTERVAL * 3);
    assert_eq!(rig.traps(), [first; 3]);

    // The repress of an earlier trap must not end the trap of a later change.
    rig.set_cable("b", true);
    let second = rig.traps()[0];
    assert_eq!(rig.lose("a", repress(&first, 0).to_packet()), at("left:1", Unexpected));
    rig.wait(INTERVAL);
    assert_eq!(rig.traps(), [second]);
    rig.send("a", repress(&second, 0).to_packet());
    assert_eq!(rig.subnet.deadline(), None);
}

#[test]
fn a_short_subnet_timeout_cannot_make_a_storm() {
    let mut rig = active();
    rig.change_port(LEFT, 0, |info| info.with_subnet_timeout(0)).unwrap();
    rig.set_cable("b", false);
    rig.wait(Duration::from_secs(1));
    assert_eq!(rig.traps().len(), 11);
}

#[test]
fn a_port_with_no_manager_sends_no_trap() {
    let mut rig = fresh();
    rig.set_cable("b", false);
    assert_eq!((rig.subnet.deadline(), rig.inbox.len(), rig.drops.len()), (None, 0, 0));
}

#[test]
fn wrong_keys_raise_traps_257_and_258_and_count_as_violations() {
    let mut rig = active();
    let wrong_qkey = patched(&routed(4, performance(Method::GET, &PortCounters::default())).to_packet(), 20, &[0; 3]);
    for (packet, number, key, qps) in [(data(4, 0x8005, 0), 257, 0x8005, (0x11, 0x22)), (wrong_qkey, 258, 0, (1, 1))] {
        rig.wait(INTERVAL);
        rig.send("a", packet);
        let notice = rig.notice();
        assert_eq!((notice.trap().0, notice.issuer().0, notice.lid().0, notice.destination_lid().0), (number, 4, 1, 4));
        assert_eq!((notice.key(), (notice.source_qp().0, notice.destination_qp().0)), (key, qps));
    }
    let info: PortInfo = rig.get(IDLE, 0).unwrap();
    assert_eq!((info.mkey_violations(), info.pkey_violations(), info.qkey_violations()), (0, 1, 1));
}

#[test]
fn a_flood_of_wrong_keys_makes_one_trap_each_subnet_timeout() {
    let mut rig = active();
    for _ in 0..3 {
        (0..100).for_each(|_| rig.send("a", data(4, 0x8005, 0)));
        rig.notice();
        rig.send("a", data(4, 0x8005, 0));
        assert_eq!(rig.traps(), []);
        rig.wait(INTERVAL);
    }
    assert_eq!(rig.counters("idle:1").key_violations, 303);
}
