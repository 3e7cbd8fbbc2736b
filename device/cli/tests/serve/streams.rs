//! Requests that break into a stream, while one thread does the rounds of both its ends.

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::thread;
use std::time::{Duration, Instant};

use nix::libc::linger;
use nix::sys::signal::Signal;
use nix::sys::socket::{setsockopt, sockopt};
use vmm_sys_util::sock_ctrl_msg::ScmSocket;

use crate::start_pair;
use crate::traffic::payload;
use qibemu_kit::server::client::{BAR0, NO_REPLY, REGION_READ, REGION_WRITE, body, memfd};
use qibemu_kit::server::guest::*;

const BURST: u32 = 6;
/// Several rounds, after the 10 ms for which a read keeps a stream from starting.
const FLOW: Duration = Duration::from_millis(15);

/// Bursts in both directions, by posted writes alone.
fn stream(pair: &mut [Guest; 2]) {
    let start = Instant::now();
    while start.elapsed() < FLOW {
        for driver in &mut *pair {
            (0..BURST).for_each(|number| driver.queue(&payload(number, 16)));
            driver.ring_doorbell();
        }
        for (driver, number) in [0, 1].into_iter().flat_map(|end| (0..BURST).map(move |number| (end, number))) {
            // `receive` would sleep long enough to end the stream.
            let mut tries =
                (0..).take_while(|_| start.elapsed() < qibemu_kit::wait::TIMEOUT).inspect(|_| thread::yield_now());
            assert_eq!(tries.find_map(|_| pair[driver].try_receive()), Some(payload(number, 16)));
        }
    }
}

/// A whole message about the scratch register.
fn access(command: u16, flags: u32, value: u64) -> Vec<u8> {
    body![0_u16, command, 40_u32, flags, 0_u32, SCRATCH, BAR0, 8_u32, value]
}

/// Whoever closes this socket last waits for as long as its listener, which never reads, is there.
fn slow_to_close() -> (TcpStream, TcpListener) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let mut socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    socket.set_nonblocking(true).unwrap();
    while socket.write(&[0; 4096]).is_ok() {}
    setsockopt(&socket, sockopt::Linger, &linger { l_onoff: 1, l_linger: 100 }).unwrap();
    (socket, listener)
}

#[test]
fn a_read_at_either_end_follows_the_writes_before_it() {
    let (_folder, _server, mut pair) = start_pair();
    for (value, end) in (1..=20).zip([0, 1].into_iter().cycle()) {
        stream(&mut pair);
        pair[end].bus.write(SCRATCH, value);
        assert_eq!(pair[end].bus.read(SCRATCH), value);
    }
}

#[test]
fn a_write_that_arrives_in_pieces_is_whole() {
    let (_folder, _server, mut pair) = start_pair();
    for (value, end) in (1..=10_u64).zip([0, 1].into_iter().cycle()) {
        stream(&mut pair);
        for piece in access(REGION_WRITE, NO_REPLY, value).chunks(14) {
            pair[end].bus.client.stream.write_all(piece).unwrap();
            thread::sleep(Duration::from_micros(700));
        }
        assert_eq!(pair[end].bus.read(SCRATCH), value);
    }
}

#[test]
fn only_the_end_that_leaves_or_talks_nonsense_is_dropped() {
    for (end, last_words) in [0, 1].into_iter().flat_map(|end| [(end, &[][..]), (end, &[0xff; 16])]) {
        let (folder, _server, mut pair) = start_pair();
        stream(&mut pair);
        pair.swap(0, end);
        let [mut gone, mut other] = pair;
        if last_words.is_empty() {
            drop(gone);
        } else {
            gone.bus.client.stream.write_all(last_words).unwrap();
            gone.bus.client.expect_hangup();
        }
        other.wait_for_link(PortState::DOWN);
        let mut pair = [Guest::attach(&folder.path(["a", "b"][end])), other];
        activate(&mut pair);
        stream(&mut pair);
    }
}

#[test]
fn a_descriptor_that_is_slow_to_close_holds_up_only_its_sender() {
    let cases =
        [(REGION_WRITE, NO_REPLY, 0), (REGION_READ, NO_REPLY, 0), (REGION_READ, 0, 0), (REGION_WRITE, NO_REPLY, 99)];
    for (end, (command, flags, spares)) in [0, 1].into_iter().flat_map(|end| cases.map(|case| (end, case))) {
        let (_folder, server, mut pair) = start_pair();
        let ((socket, _listener), spare) = (slow_to_close(), memfd(0));
        let fds = [vec![spare.as_raw_fd(); spares], vec![socket.as_raw_fd()]].concat();
        stream(&mut pair);
        // The server must be the last to close it.
        server.freeze();
        pair[end].bus.client.stream.send_with_fds(&[&access(command, flags, 1)[..]], &fds).unwrap();
        drop(socket);
        server.signal(Signal::SIGCONT);
        // A request to the other end would make the server give the connection back before the server came to this one.
        thread::sleep(FLOW);
        pair[1 - end].bus.write(SCRATCH, 7);
        assert_eq!(pair[1 - end].bus.read(SCRATCH), 7);
    }
}
