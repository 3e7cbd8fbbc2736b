//! The performance management agent (16.1).

use std::time::Duration;

use qibemu_fabric::ErrorCounter;
use qibemu_kit::fabric::manual::{LEFT, active};
use qibemu_kit::fabric::packets::{data, patched, performance, routed, to};
use qibemu_kit::fabric::{Carried, Rig};
use qibemu_mad::link::Mtu;
use qibemu_mad::pma::{
    ClassPortInfo, CounterList, PortCounters, PortCountersExtended, PortRcvDataSl, PortRcvErrorDetails,
    PortSamplesControl, PortSamplesResult, PortVlXmitFlowCtlUpdateErrors, PortVlXmitWaitCounters, PortXmitDataSl,
    PortXmitDiscardDetails,
};
use qibemu_mad::smp::{PortInfo, SlToVl, Smp};
use qibemu_mad::{Attribute, AttributeId, Mad, Method, Packet, PortNumber, Vl};

fn ask<A: Attribute>(rig: &mut Rig, lid: u16, request: Mad) -> Result<A, u16> {
    let answer = rig.ask("a", routed(lid, request)).unwrap().mad;
    if answer.status().0 == 0 { Ok(answer.attribute()) } else { Err(answer.status().0) }
}

/// The counters of a port of `left`, after resetting those selected.
pub fn basic(rig: &mut Rig, port: u8, reset: u16) -> PortCounters {
    let request = PortCounters::default().with_port_select(PortNumber(port)).with_counter_select(reset);
    ask(rig, 10, performance(if reset == 0 { Method::GET } else { Method::SET }, &request)).unwrap()
}

fn extended(rig: &mut Rig, port: u8, reset: u16) -> PortCountersExtended {
    let request = PortCountersExtended::default().with_port_select(PortNumber(port)).with_counter_select(reset);
    ask(rig, 10, performance(if reset == 0 { Method::GET } else { Method::SET }, &request)).unwrap()
}

/// The same for any list of counters.
fn list<A: CounterList>(rig: &mut Rig, port: u8, reset: u16) -> Vec<u64> {
    let request = A::read(&[[0, port], reset.to_be_bytes()].concat());
    ask::<A>(rig, 10, performance(if reset == 0 { Method::GET } else { Method::SET }, &request)).unwrap().counters()
}

fn traffic(counters: PortCounters) -> [u32; 4] {
    [counters.transmit_data(), counters.receive_data(), counters.transmit_packets(), counters.receive_packets()]
}

fn wide_traffic(counters: PortCountersExtended) -> Vec<u64> {
    counters.as_bytes()[8..].as_chunks().0.iter().copied().map(u64::from_be_bytes).collect()
}

/// Port 2 of `left` has sent 3 packets of 33 words and 1 multicast of 16, and received 2 of 264.
fn busy() -> Rig {
    let mut rig = active();
    rig.group(LEFT, &[1, 2]);
    (0..3).for_each(|_| rig.send("a", data(2, 0xffff, 100)));
    rig.send("a", to(0xc000));
    (0..2).for_each(|_| rig.send("b", data(3, 0xffff, 1024)));
    rig
}

#[test]
fn both_widths_count_real_traffic_in_words_from_the_lrh_to_the_icrc() {
    let mut rig = busy();
    assert_eq!(traffic(basic(&mut rig, 2, 0)), [115, 528, 4, 2]);
    assert_eq!(wide_traffic(extended(&mut rig, 2, 0)), [115, 528, 4, 2, 3, 2, 1, 0]);
    assert_eq!(traffic(basic(&mut rig, 8, 0)), [0; 4]);
    assert_eq!(extended(&mut rig, 1, 0).multicast_receive_packets(), 1);
}

#[test]
fn a_set_resets_the_selected_counters_of_its_own_attribute() {
    let mut rig = busy();
    assert_eq!(traffic(basic(&mut rig, 2, 0x9000)), [0, 528, 4, 0]);
    assert_eq!(wide_traffic(extended(&mut rig, 2, 0x56)), [115, 0, 0, 2, 0, 2, 0, 0]);
    rig.send("a", to(2));
    assert_eq!(traffic(basic(&mut rig, 2, 0)), [16, 528, 5, 0]);
    assert_eq!(wide_traffic(extended(&mut rig, 2, 0)), [131, 0, 1, 2, 1, 2, 0, 0]);
    assert_eq!(rig.counters("left:2").transmit_bytes, 524, "the status shows counts since the start");
}

#[test]
fn a_get_resets_nothing_whatever_it_selects() {
    let request = PortCounters::default().with_port_select(PortNumber(2)).with_counter_select(0xffff);
    assert_eq!(ask(&mut busy(), 10, performance(Method::GET, &request)).map(traffic), Ok([115, 528, 4, 2]));
}

#[test]
fn port_255_is_all_ports_together() {
    let mut rig = busy();
    basic(&mut rig, 255, 0xffff);
    rig.send("b", to(3));
    // Besides that packet, the answer to the Set left and this Get came: 72 words each.
    assert_eq!(traffic(basic(&mut rig, 255, 0)), [88, 88, 2, 2]);
}

#[test]
fn each_kind_of_loss_has_its_counter_and_its_bit_of_counter_select() {
    let mut rig = active();
    rig.set_cable("b", false);
    rig.set_cable("b", true);
    rig.activate(LEFT, 2);
    let strict = |info: PortInfo| info.with_enforce_inbound(true).with_enforce_outbound(true);
    rig.change_port(LEFT, 2, |info| strict(info).with_neighbor_mtu(Mtu::B256)).unwrap();
    let losses = [
        ("b", patched(&to(1), 5, &[9]), 2),
        ("b", to(60), 3),
        ("a", data(2, 0xffff, 512), 4),
        ("a", data(2, 0x8001, 0), 5),
        ("b", data(1, 0x8001, 0), 6),
    ];
    for (from, packet, times) in losses {
        (0..times).for_each(|_| rig.send(from, packet.clone()));
    }
    let errors = |counters: PortCounters| {
        let wide = [counters.receive_errors(), counters.receive_switch_relay_errors(), counters.transmit_discards()];
        let constraints = [counters.transmit_constraint_errors(), counters.receive_constraint_errors()];
        [&[counters.link_downed().into()], &wide[..], &constraints.map(u16::from)].concat()
    };
    let mut expected = vec![1, 2, 3, 4, 5, 6];
    assert_eq!(errors(basic(&mut rig, 2, 0)), expected);
    for (index, bit) in [0x004, 0x008, 0x020, 0x040, 0x080, 0x100].into_iter().enumerate() {
        expected[index] = 0;
        assert_eq!(errors(basic(&mut rig, 2, bit)), expected);
    }
}

#[test]
fn the_causes_of_errors_add_up_to_their_totals_and_are_reset_apart_from_them() {
    let mut rig = active();
    rig.change_port(LEFT, 2, |info| info.with_neighbor_mtu(Mtu::B256)).unwrap();
    rig.change(LEFT, 0x0201, |_: SlToVl| [Vl(0), Vl(15)].into_iter().collect()).unwrap();
    let losses = [
        ("b", patched(&to(1), 5, &[9]), 1),
        ("b", to(60), 2),
        ("b", patched(&to(1), 1, &[0x12]), 3),
        ("b", to(2), 4),
        ("a", data(2, 0xffff, 512), 5),
    ];
    for (from, packet, times) in losses {
        (0..times).for_each(|_| rig.send(from, packet.clone()));
    }
    rig.subnet.fabric().count_discards(rig.port("b"), 6);
    rig.set_cable("b", false);
    rig.send("a", to(2));
    let totals = |it: PortCounters| [it.receive_errors(), it.receive_switch_relay_errors(), it.transmit_discards()];
    assert_eq!(list::<PortRcvErrorDetails>(&mut rig, 2, 0), [0, 1, 0, 2, 3, 4]);
    assert_eq!(list::<PortRcvErrorDetails>(&mut rig, 255, 0x12), [0, 0, 0, 2, 0, 4]);
    assert_eq!(totals(basic(&mut rig, 2, 0)), [1, 9, 12]);
    assert_eq!(totals(basic(&mut rig, 2, 0xffff)), [0; 3]);
    assert_eq!(list::<PortXmitDiscardDetails>(&mut rig, 2, 0), [1, 5, 0, 6]);
    assert_eq!(list::<PortXmitDiscardDetails>(&mut rig, 2, 0x9), [0, 5, 0, 0]);
}

#[test]
fn a_total_that_a_fault_sets_goes_in_the_first_of_its_list_whatever_was_reset() {
    let mut rig = active();
    let set = |rig: &mut Rig, name: &str, value| {
        let counter = ErrorCounter::ALL.into_iter().find(|counter| counter.name == name).unwrap();
        rig.subnet.set_counter(rig.port("left:2"), counter, value);
    };
    rig.subnet.fabric().count_discards(rig.port("b"), 6);
    set(&mut rig, "PortXmitWait", 9);
    list::<PortXmitDiscardDetails>(&mut rig, 2, 0xffff);
    list::<PortVlXmitWaitCounters>(&mut rig, 2, 0xffff);
    set(&mut rig, "PortXmitDiscards", 70_000);
    set(&mut rig, "PortXmitWait", 3);
    assert_eq!(list::<PortXmitDiscardDetails>(&mut rig, 2, 0), [65_535, 0, 0, 0]);
    assert_eq!(list::<PortVlXmitWaitCounters>(&mut rig, 2, 0)[..2], [3, 0]);
}

#[test]
fn the_words_of_the_service_levels_add_up_to_the_ports_and_are_saved_with_them() {
    let mut rig = busy();
    let before = rig.subnet.save();
    rig.send("a", patched(&to(2), 1, &[0xf2]));
    let after = rig.subnet.save();
    let ends = |words: Vec<u64>| [words[0], words[1..15].iter().sum(), words[15]];
    for (saved, level_15) in [(before, 0), (after, 16)] {
        rig.subnet.restore(saved, Vec::new());
        assert_eq!(ends(list::<PortXmitDataSl>(&mut rig, 2, 0)), [115, 0, level_15]);
        assert_eq!(ends(list::<PortXmitDataSl>(&mut rig, 2, 0x8000)), [115, 0, 0]);
        assert_eq!(extended(&mut rig, 2, 0).transmit_data(), 115 + level_15);
    }
    assert_eq!(ends(list::<PortRcvDataSl>(&mut rig, 2, 0)), [528, 0, 0]);
}

#[test]
fn a_sample_counts_only_between_its_start_and_its_end() {
    const TICKS_A_SECOND: u32 = 250_000_000;
    let mut rig = busy();
    let order = PortSamplesControl::default().with_port_select(PortNumber(2)).with_tag(7);
    let order = order.with_sample_start(2 * TICKS_A_SECOND).with_sample_interval(4 * TICKS_A_SECOND);
    let order = order.with_counter_select_0(3).with_counter_select_1(1).with_counter_select_2(9);
    for tag in [7, 8] {
        let control: PortSamplesControl = ask(&mut rig, 10, performance(Method::SET, &order.with_tag(tag))).unwrap();
        assert_eq!((control.tag(), control.sample_status(), control.tick()), (7, 1, 3), "the second is ignored");
    }
    for (seconds, status, counts) in [(1, 1, [0; 3]), (2, 2, [0; 3]), (2, 2, [0; 3]), (2, 0, [2, 32, 0])] {
        rig.wait(Duration::from_secs(seconds));
        rig.send("a", to(2));
        let got: PortSamplesResult =
            ask(&mut rig, 10, performance(Method::GET, &PortSamplesResult::default())).unwrap();
        assert_eq!((got.tag(), got.sample_status()), (7, status));
        assert_eq!([got.counter_0(), got.counter_1(), got.counter_2()], counts);
    }
}

#[test]
fn narrow_counters_stop_at_their_greatest_value_and_wide_ones_go_on() {
    let mut rig = active();
    // A port counts the words even of a packet that is far too long, and zeroed memory costs nothing.
    (0..65).for_each(|_| drop(rig.carry("b", Packet::new(vec![0; (4 << 26) - 4]))));
    (0..65_536).for_each(|_| drop(rig.carry("b", Packet::new(Vec::new()))));
    let narrow = basic(&mut rig, 2, 0);
    assert_eq!((narrow.receive_data(), narrow.receive_errors(), narrow.receive_packets()), (u32::MAX, 65_535, 65_601));
    assert_eq!(extended(&mut rig, 2, 0).receive_data(), (65 << 26) + 65_536);
}

#[test]
fn a_stalled_receivers_packets_are_discards_of_the_port_that_faces_it() {
    let mut rig = active();
    rig.subnet.fabric().count_discards(rig.port("b"), 7);
    assert_eq!(basic(&mut rig, 2, 0).transmit_discards(), 7);
}

#[test]
fn mads_that_find_the_agents_busy_are_counted_by_lane() {
    let mut rig = active();
    let smp = routed(10, Smp::lid_routed(Method::GET, AttributeId(0x11), 0));
    for request in [smp, smp, routed(10, performance(Method::GET, &PortCounters::default()))] {
        let work = rig.carry("b", request.to_packet()).deferred.pop().unwrap();
        rig.subnet.fabric().refuse(work, &mut Carried::default());
    }
    let dropped = |counters: PortCounters| (counters.vl15_dropped(), counters.qp1_dropped());
    assert_eq!([0, 0x800].map(|reset| dropped(basic(&mut rig, 2, reset))), [(2, 1), (0, 1)]);
    let reset = PortCounters::default().with_port_select(PortNumber(2)).with_counter_select2(2);
    assert_eq!(ask(&mut rig, 10, performance(Method::SET, &reset)).map(dropped), Ok((0, 0)));
}

#[test]
fn a_stand_in_counts_too_and_port_0_means_the_one_asked() {
    let mut rig = active();
    let request = PortCounters::default().with_counter_select(0xffff);
    ask::<PortCounters>(&mut rig, 4, performance(Method::SET, &request)).unwrap();
    rig.send("a", to(4));
    rig.send("a", to(5));
    assert_eq!(ask(&mut rig, 4, performance(Method::GET, &request)).map(traffic), Ok([72, 88, 1, 2]));
}

#[test]
fn the_agent_says_what_it_has_and_refuses_the_rest() {
    let mut rig = active();
    let get = performance(Method::GET, &ClassPortInfo::default());
    // AllPortSelect, IsExtendedWidthSupported, PortXmitWait and IsQP1DropSupported.
    assert_eq!(ask::<ClassPortInfo>(&mut rig, 11, get).unwrap().as_bytes()[..4], [1, 1, 0x93, 0x00]);
    for (request, status) in [
        (get.with_class_version(2), 0x04),
        (get.with_method(Method::DELETE), 0x08),
        (get.with_method(Method::SET), 0x0c),
        (get.with_attribute_id(AttributeId(0x18)), 0x0c),
        (get.with_attribute(&PortSamplesControl::default()).with_modifier(1), 0x1c),
        (get.with_attribute(&PortSamplesResult::default()).with_method(Method::SET), 0x0c),
        (get.with_attribute(&PortVlXmitFlowCtlUpdateErrors::default().with_port_select(PortNumber(21))), 0x1c),
        (get.with_attribute(&PortCounters::default().with_port_select(PortNumber(21))), 0x1c),
        (get.with_attribute(&PortCountersExtended::default().with_port_select(PortNumber(21))), 0x1c),
    ] {
        assert_eq!(ask::<ClassPortInfo>(&mut rig, 11, request), Err(status), "{request}");
    }
}
