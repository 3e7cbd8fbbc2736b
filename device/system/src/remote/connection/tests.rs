//! Two connections, joined in memory and run in virtual time.

use std::ops::Range;
use std::time::Duration;

use qibemu_mad::Time;
use qibemu_mad::link::{Change, Rate, Speeds, Widths};
use qibemu_topology::FULL_RATE;

use super::*;
use crate::remote::frame::Decoder;
use crate::scheduler::TaskWaker;

const TRAINED: Change = Change::Trained(Rate { width: Widths::X4, speed: Speeds::QDR });

/// `near` sends and `far` receives.
struct Rig {
    near: Connection,
    far: Connection,
    sender: Arc<Credit>,
    now: Time,
}

fn packet(lane: u8, tag: u16) -> Packet {
    Packet::new([[lane << 4, 0, 0, 0, 0, 0].as_slice(), &tag.to_be_bytes()].concat())
}

fn pass(from: &mut Connection, to: &mut Connection) {
    let (mut decoder, mut bytes) = (Decoder::default(), Vec::new());
    from.take_output(false, &mut bytes);
    decoder.feed(&[frame::preamble(), bytes].concat());
    while let Some(frame) = decoder.next_frame().unwrap() {
        to.receive(frame).unwrap();
    }
}

impl Rig {
    fn new() -> Self {
        let sender = Arc::new(Credit::new(TaskWaker::unused()));
        let mut rig = Self { near: Connection::default(), far: Connection::default(), sender, now: Time::ZERO };
        rig.train_near();
        rig.far.with_link(|link| link.change(TRAINED));
        rig
    }

    fn train_near(&mut self) {
        self.near.with_link(|link| link.set_near_end(End::Training(FULL_RATE)));
        self.far.with_link(|link| link.set_near_end(End::Training(FULL_RATE)));
        (0..3).for_each(|_| self.after(0));
        self.near.with_link(|link| link.change(TRAINED));
    }

    fn send(&mut self, lane: u8, tags: Range<u16>) {
        tags.for_each(|tag| self.near.send(packet(lane, tag), &self.sender));
        self.near.advance(self.now);
    }

    fn after(&mut self, milliseconds: u64) {
        self.now += Duration::from_millis(milliseconds);
        pass(&mut self.far, &mut self.near);
        self.near.advance(self.now);
        pass(&mut self.near, &mut self.far);
    }

    fn take(&mut self, lanes: Lanes) -> Vec<u16> {
        let mut batch = Vec::new();
        self.far.take_arrivals(lanes, &mut batch);
        batch.iter().map(|packet| u16::from_be_bytes(*packet.bytes().last_chunk().unwrap())).collect()
    }
}

#[test]
fn a_slow_far_end_stops_the_sender_and_loses_nothing() {
    let mut rig = Rig::new();
    rig.send(0, 0..400);
    rig.after(0);
    assert_eq!((rig.far.counts().received, rig.sender.lanes()), (256, Lanes::Management));
    let mut taken = Vec::new();
    for _ in 0..25 {
        taken.extend(rig.take(Lanes::All));
        rig.after(399);
    }
    assert_eq!((taken, rig.sender.lanes()), ((0..400).collect(), Lanes::All));
    assert_eq!(rig.near.counts(), Counts { sent: 400, received: 0, dropped: 0 });
}

#[test]
fn management_passes_data_that_is_stuck_on_both_sides() {
    let mut rig = Rig::new();
    rig.send(0, 0..400);
    rig.after(0);
    rig.send(15, 999..1000);
    rig.after(0);
    assert_eq!(rig.take(Lanes::Management), [999]);
}

#[test]
fn a_stalled_far_end_ends_in_counted_discards_until_it_moves() {
    let mut rig = Rig::new();
    rig.send(0, 0..400);
    rig.after(400);
    rig.send(0, 400..410);
    assert_eq!((rig.near.take_changes().1, rig.sender.lanes(), rig.near.waiting.deadline()), (154, Lanes::All, None));

    while !rig.take(Lanes::All).is_empty() {}
    rig.after(0);
    rig.send(0, 410..411);
    rig.after(0);
    assert_eq!((rig.take(Lanes::All), rig.near.counts().dropped), (vec![410], 154));
}

#[test]
fn a_sender_that_ignores_its_credit_meets_a_limit() {
    let mut rig = Rig::new();
    rig.send(0, 0..20_000);
    assert_eq!(rig.near.counts().dropped, 20_000 - 256 - 16 * 1024);
}

#[test]
fn the_stall_timeout_is_as_long_after_a_flap() {
    let mut rig = Rig::new();
    rig.near.with_link(|link| link.change(Change::Lost));
    rig.train_near();
    rig.send(0, 0..257);
    assert_eq!(rig.near.waiting.deadline(), Some(rig.now + Duration::from_millis(400)));
}

#[test]
fn a_flap_loses_the_old_packets_and_no_credit() {
    let mut rig = Rig::new();
    rig.send(0, 0..100);
    rig.after(0);
    rig.send(0, 100..400);
    rig.send(15, 0..1);
    rig.near.with_link(|link| link.change(Change::Lost));
    assert_eq!(rig.sender.lanes(), Lanes::All);
    rig.train_near();
    assert_eq!([rig.near.counts().dropped, rig.far.counts().dropped], [301, 100]);

    rig.send(0, 1000..1256);
    rig.after(0);
    assert_eq!((rig.far.counts().received, rig.take(Lanes::All)), (356, vec![]), "the far side has yet to train");
    rig.far.with_link(|link| link.change(TRAINED));
    assert_eq!(rig.take(Lanes::All)[0], 1000);
}

#[test]
fn management_is_bounded_in_both_directions() {
    let mut rig = Rig::new();
    for _ in 0..2 {
        rig.send(15, 0..1030);
        rig.after(0);
    }
    assert_eq!([rig.near.counts().dropped, rig.far.counts().dropped], [12, 1024]);
}

#[test]
fn a_packet_too_long_for_a_frame_is_counted_and_the_connection_stays() {
    let mut rig = Rig::new();
    for length in [8192, 8193] {
        rig.near.send(Packet::new(vec![0; length]), &rig.sender);
    }
    rig.after(0);
    assert_eq!([rig.far.counts().received, rig.near.counts().dropped], [1, 1]);
}

#[test]
fn a_peer_cannot_make_up_credit() {
    let mut rig = Rig::new();
    rig.send(0, 0..256);
    assert!(rig.near.receive(Frame::Credit(1)).is_err(), "none has been written");
    rig.after(0);
    assert!(rig.far.receive(Frame::Packet(packet(0, 0))).is_err());
}

#[test]
fn hops_are_told_only_to_a_far_end_that_counts_them() {
    for (counts, arrived) in [(true, [8, 1]), (false, [1, 1])] {
        let (mut rig, mut travelled, mut batch) = (Rig::new(), packet(0, 0), Vec::new());
        rig.near.tell_hops(counts);
        travelled.set_hops(7);
        rig.near.send(travelled, &rig.sender);
        rig.send(0, 1..2);
        rig.after(0);
        rig.far.take_arrivals(Lanes::All, &mut batch);
        assert_eq!(batch.iter().map(Packet::hops).collect::<Vec<_>>(), arrived);
    }
}
