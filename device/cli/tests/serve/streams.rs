//! Requests that break into a stream, while one thread does the rounds of both its ends.

use std::io::Write;
use std::thread;
use std::time::{Duration, Instant};

use crate::rig::client::{BAR0, body};
use crate::rig::driver::*;
use crate::rig::wait_until;
use crate::traffic::{payload, start};

const BURST: u32 = 6;
/// Several rounds, after the 10 ms for which a read keeps a stream from starting.
const FLOW: Duration = Duration::from_millis(15);

/// Bursts in both directions, by posted writes alone.
fn stream(pair: &mut [Driver; 2]) {
    let start = Instant::now();
    while start.elapsed() < FLOW {
        for driver in &mut *pair {
            (0..BURST).for_each(|number| driver.queue(&payload(number, 16)));
            driver.ring_doorbell();
        }
        for (driver, number) in [0, 1].into_iter().flat_map(|end| (0..BURST).map(move |number| (end, number))) {
            // `receive` would sleep long enough to end the stream.
            let mut tries =
                (0..).take_while(|_| start.elapsed() < crate::rig::DEADLINE).inspect(|_| thread::yield_now());
            assert_eq!(tries.find_map(|_| pair[driver].try_receive()), Some(payload(number, 16)));
        }
    }
}

#[test]
fn a_read_at_either_end_follows_the_writes_before_it() {
    let (_folder, _server, mut pair) = start();
    for (value, end) in (1..=20).zip([0, 1].into_iter().cycle()) {
        stream(&mut pair);
        pair[end].client.write(SCRATCH, value);
        assert_eq!(pair[end].client.read(SCRATCH), value);
    }
}

#[test]
fn a_write_that_arrives_in_pieces_is_whole() {
    let (_folder, _server, mut pair) = start();
    for (value, end) in (1..=10_u64).zip([0, 1].into_iter().cycle()) {
        stream(&mut pair);
        // A posted REGION_WRITE of 40 bytes
        let message = body![0_u16, 10_u16, 40_u32, 1_u32 << 4, 0_u32, SCRATCH, BAR0, 8_u32, value];
        for piece in message.chunks(14) {
            pair[end].client.stream.write_all(piece).unwrap();
            thread::sleep(Duration::from_micros(700));
        }
        assert_eq!(pair[end].client.read(SCRATCH), value);
    }
}

#[test]
fn only_the_end_that_leaves_or_talks_nonsense_is_dropped() {
    for (end, last_words) in [0, 1].into_iter().flat_map(|end| [(end, &[][..]), (end, &[0xff; 16])]) {
        let (folder, _server, mut pair) = start();
        stream(&mut pair);
        pair.swap(0, end);
        let [mut gone, mut other] = pair;
        if last_words.is_empty() {
            drop(gone);
        } else {
            gone.client.stream.write_all(last_words).unwrap();
            gone.client.expect_hangup();
        }
        wait_until("the link falls", || other.link_state() == DOWN);
        let mut pair = [Driver::attach(&folder.path(["a", "b"][end])), other];
        activate(&mut pair);
        stream(&mut pair);
    }
}
