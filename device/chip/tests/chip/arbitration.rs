//! The order in which data lanes send. The expected orders are worked out from InfiniBand 7.6.9.2.

use qibemu_chip::Lanes;
use qibemu_kit::chip::*;

use crate::sdma::post;

const HIGH_LIMIT: u64 = 0x1bc0;
const LOW: u64 = 0x1c00;
const HIGH: u64 = 0x1e00;
const ARBITER: u64 = 1 << 15;

/// Eight lanes, and these pairs of a lane and a weight.
fn rig(high: &[(u64, u64)], limit: u64, low: &[(u64, u64)]) -> Rig {
    let mut rig = Rig::active();
    rig.set(IBC_CTRL_A, 7 << 48);
    for (table, entries) in [(HIGH, high), (LOW, low)] {
        (0..).zip(entries).for_each(|(index, (lane, weight))| rig.write(table + index * 8, lane << 16 | weight));
    }
    rig.write(HIGH_LIMIT, limit);
    rig.set(PORT_SEND_CTRL, ARBITER);
    rig
}

/// It has so many 64-byte units, its ICRC included.
fn on_lane(lane: char, units: usize) -> Vec<u8> {
    let lane = lane as u8 - b'0';
    image(u64::from(lane) << 59, &patched(send(units * 64 - 24), 0, &[lane << 4]))
}

fn order(rig: &mut Rig) -> String {
    rig.sent().iter().map(|packet| format!("{:x}", packet[0] >> 4)).collect()
}

/// Launches a packet on each of these lanes, and then lets them go.
fn race(mut rig: Rig, lanes: &str, units: usize) -> String {
    (0..).zip(lanes.chars()).for_each(|(buffer, lane)| rig.fill(buffer, &on_lane(lane, units)));
    order(&mut rig)
}

#[test]
fn a_lane_keeps_its_turn_until_its_weight_is_used() {
    let table = [(0, 4), (7, 1), (3, 0), (0, 2), (3, 3)];
    assert_eq!(race(rig(&[], 0, &table), "333777000000", 2), "007033007037");
}

#[test]
fn the_limit_says_how_long_high_priority_may_starve_low() {
    let with = |limit| race(rig(&[(1, 255)], limit, &[(0, 255)]), "00011111111", 32);
    assert_eq!([with(0), with(1), with(255)], ["10101011111", "11101110110", "11111111000"]);
}

#[test]
fn a_lane_in_no_table_waits_and_vl15_needs_none() {
    let mut rig = rig(&[(2, 0)], 0, &[(1, 1)]);
    rig.fill(0, &on_lane('2', 1));
    rig.fill(1, &on_lane('1', 1));
    rig.fill(160, &image(PBC_VL15, &smp()));
    assert_eq!((order(&mut rig), rig.read(0x10b8) & 0xff), ("f1".into(), 0xfb));
    rig.clear(PORT_SEND_CTRL, ARBITER);
    assert_eq!(order(&mut rig), "2");
}

#[test]
fn send_dma_fetches_ahead_into_the_buffers_that_it_was_given() {
    for (buffers, wanted) in [(0b1, "000111"), (0b11, "001110"), (0xffff, "111000")] {
        let mut rig = rig(&[(1, 255)], 255, &[(0, 255)]);
        rig.write(0x1230, buffers);
        (0..).zip("000111".chars()).for_each(|(count, lane)| post(&mut rig, 0, count, &on_lane(lane, 1), 0));
        assert_eq!(rig.pull(Port::One, Lanes::Management).len(), 0);
        assert_eq!(order(&mut rig), wanted);
    }
}

#[test]
fn a_drain_counts_what_was_fetched_as_dropped() {
    let mut rig = rig(&[], 0, &[]);
    post(&mut rig, 0, 0, &on_lane('0', 1), 0);
    assert_eq!((order(&mut rig), rig.host.word(SDMA_HEADS)), (String::new(), 1));
    rig.set(PORT_SEND_CTRL, 1 << 13);
    assert_eq!((rig.counter(0x58), rig.chip.port_status(Port::One).traffic.dropped_packets), (1, 1));
}
