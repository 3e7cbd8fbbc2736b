//! Clients that break the vfio-user protocol, or use it in odd ways. Each may harm only itself.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::Signal;
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EventFd};
use vmm_sys_util::sock_ctrl_msg::ScmSocket;

use crate::watched_server::WatchedServer;
use qibemu_kit::server::client::*;
use qibemu_kit::server::guest::*;
use qibemu_kit::wait::wait_until;

const TRIGGER: u32 = IRQ_EVENTFD | IRQ_TRIGGER;

fn header(command: u16, size: u32, flags: u32) -> Vec<u8> {
    body![0u16, command, size, flags, 0u32]
}

fn message(command: u16, flags: u32, body: &[u8]) -> Vec<u8> {
    [&header(command, u32::try_from(16 + body.len()).unwrap(), flags), body].concat()
}

fn set_scratch(value: u64) -> Vec<u8> {
    message(REGION_WRITE, NO_REPLY, &body![SCRATCH, BAR0, 8u32, value])
}

fn set_vector(number: u32) -> Vec<u8> {
    message(SET_IRQS, NO_REPLY, &body![20u32, TRIGGER, MSIX, number, 1u32])
}

fn send(client: &Client, bytes: &[u8], fds: &[RawFd]) {
    assert_eq!(client.stream.send_with_fds(&[bytes], fds).unwrap(), bytes.len());
}

/// Sends, and waits until the server has taken the bytes, so that they arrive apart from the next.
fn send_apart(watched: &WatchedServer, client: &Client, bytes: &[u8], fds: &[RawFd]) {
    send(client, bytes, fds);
    // The send has woken the thread, which sleeps again only once the socket is empty.
    wait_until("the server has read it", || {
        watched.server.threads("stat").iter().any(|stat| stat.contains("(a-socket) S"))
    });
}

fn eventfd() -> EventFd {
    EventFd::new(EFD_CLOEXEC).unwrap()
}

/// Raises an interrupt on one vector of a chip that has been reset.
fn interrupt(client: &mut Client, vector: u32) {
    client.reset();
    enable_device(client);
    enable_msix(client);
    client.write(INT_REDIRECT_0 + 16, u64::from(vector) << 30);
    raise_port_error(client);
    client.read(SCRATCH);
}

#[test]
fn a_message_may_be_split_at_any_byte_with_its_descriptor_in_either_part() {
    let watched = WatchedServer::new();
    let (mut client, request) = (watched.attach(), set_vector(5));
    for (at, is_early) in (1..request.len()).flat_map(|at| [(at, true), (at, false)]) {
        let vector = eventfd();
        let fds = [vector.as_raw_fd()];
        let (early, late) = fds.split_at(is_early.into());
        send_apart(&watched, &client, &request[..at], early);
        send(&client, &request[at..], late);
        interrupt(&mut client, 5);
        assert_eq!(vector.read().ok(), Some(1), "split at {at}");
    }
    for byte in set_scratch(0x0123_4567_89ab_cdef) {
        send_apart(&watched, &client, &[byte], &[]);
    }
    assert_eq!(client.read(SCRATCH), 0x0123_4567_89ab_cdef);
    drop(client);
    watched.assert_unharmed();
}

#[test]
fn descriptors_stay_with_their_messages_in_a_batch() {
    let watched = WatchedServer::new();
    let (mut client, vectors) = (watched.attach(), [(); 8].map(|()| eventfd()));
    enable_device(&mut client);
    watched.server.freeze();
    for (number, vector) in (0..).zip(&vectors) {
        // The first run is cut by the end of 16 KiB, in the message that has the descriptor.
        send(&client, &set_scratch(number.into()).repeat(if number == 0 { 409 } else { 100 }), &[]);
        send(&client, &set_vector(number), &[vector.as_raw_fd()]);
        send(&client, &set_vector(number + 8), &[]);
    }
    watched.server.signal(Signal::SIGCONT);
    assert_eq!((client.read(SCRATCH), watched.extra_descriptors()), (7, 1 + 8));
    for (number, vector) in (0..).zip(&vectors) {
        interrupt(&mut client, number);
        assert_eq!(vector.read().ok(), Some(1), "vector {number}");
    }
    drop(client);
    watched.assert_unharmed();
}

#[test]
fn a_client_may_hang_up_at_any_byte() {
    let watched = WatchedServer::new();
    let (version, ram) = (message(VERSION, 0, b"\0\0\0\0{}\0"), memfd(4096));
    let stream = [version, message(DMA_MAP, 0, &body![32u32, 3u32, 0u64, 0u64, 4096u64]), set_scratch(1)].concat();
    for end in 1..=stream.len() {
        let client = Client::connect(&watched.folder.path("a"));
        send(&client, &stream[..end], &[ram.as_raw_fd()]);
        client.stream.shutdown(Shutdown::Write).unwrap();
        client.expect_hangup();
    }
    watched.assert_unharmed();
}

#[test]
fn a_request_with_a_short_or_a_wrong_body_is_refused() {
    let watched = WatchedServer::new();
    let mut client = watched.attach();
    for (command, needed) in [
        (DMA_MAP, body![32u32, 3u32, 0u64, 0u64, 4096u64]),
        (DMA_UNMAP, body![24u32, 0u32, 0u64, 4096u64]),
        (GET_REGION_INFO, body![32u32, 0u32, BAR0]),
        (GET_IRQ_INFO, body![16u32, 0u32, MSIX]),
        (SET_IRQS, body![20u32, TRIGGER, MSIX, 0u32, 1u32]),
        (REGION_READ, body![SCRATCH, BAR0, 8u32]),
        (REGION_WRITE, body![SCRATCH, BAR0, 8u32, 0u64]),
    ] {
        for end in 0..needed.len() {
            assert_eq!(client.call(command, &needed[..end], &[]), Err(Refused), "{end} bytes of command {command}");
        }
        client.call(command, &needed, &[]).unwrap();
    }
    assert_eq!(client.call(REGION_WRITE, &body![SCRATCH, BAR0, 4u32, 0u64], &[]), Err(Refused));
    assert_eq!(client.call(GET_REGION_INFO, &body![32u32, 0u32, 9u32], &[]), Err(Refused));
    assert_eq!(client.call(GET_IRQ_INFO, &body![16u32, 0u32, 4u32], &[]), Err(Refused));
    watched.server.wait_for_log("refused a DmaMap message: it is too short");
    drop(client);
    watched.assert_unharmed();
}

#[test]
fn a_size_that_no_message_has_ends_the_connection() {
    let watched = WatchedServer::new();
    for size in [0, 15, (1 << 20) + 33, u32::MAX] {
        let client = watched.attach();
        send(&client, &header(REGION_WRITE, size, 0), &[]);
        client.expect_hangup();
        watched.server.wait_for_log(&format!("it announced a message of {size} bytes"));
    }
    let mut client = watched.attach();
    let largest = [body![3u64 << 20, BAR0, 1u32 << 20], vec![0; 1 << 20]].concat();
    client.call(REGION_WRITE, &largest, &[]).unwrap();
    assert_eq!(client.read_region(BAR0, 3 << 20, 1 << 20).unwrap().len(), 1 << 20);
    drop(client);
    watched.assert_unharmed();
}

#[test]
fn messages_out_of_order_are_refused() {
    const DMA_READ: u16 = 11;
    let watched = WatchedServer::new();
    let openings = [
        set_scratch(1),
        message(DEVICE_RESET, 0, &[]),
        message(VERSION, 0, &body![1u16, 0u16]),
        message(VERSION, REPLY, &[0; 4]),
        message(VERSION, NO_REPLY, &[0; 4]),
    ];
    for opening in &openings {
        let client = Client::connect(&watched.folder.path("a"));
        send(&client, opening, &[]);
        client.expect_hangup();
    }
    wait_until("each is logged", || watched.server.log().matches("did not begin with").count() == openings.len());

    let mut client = watched.attach();
    enable_device(&mut client);
    assert_eq!(client.call(VERSION, &[0; 4], &[]), Err(Refused));
    assert_eq!(client.call(DMA_READ, &body![0u64, 8u64], &[]), Err(Refused));
    client.send(REGION_WRITE, REPLY, &body![SCRATCH, BAR0, 8u32, 7u64], &[]);
    client.unmap(0, 0x1000, 0x1000);
    assert_eq!(client.read(SCRATCH), 0);
    watched.server.wait_for_log("it is a reply, and nothing was asked");
    drop(client);
    watched.assert_unharmed();
}

#[test]
fn spare_missing_and_wrong_descriptors_are_refused_and_closed() {
    let watched = WatchedServer::new();
    let (mut client, ram, vector) = (watched.attach(), memfd(4096), eventfd());
    let (folder, (pipe, _), (socket, _)) = (File::open("/").unwrap(), io::pipe().unwrap(), UnixStream::pair().unwrap());
    let (map, vectors) = (body![32u32, 3u32, 0u64, 0u64, 4096u64], body![20u32, TRIGGER, MSIX, 0u32, 2u32]);
    let [ram, vector] = [ram.as_raw_fd(), vector.as_raw_fd()];
    for (command, body, fds) in [
        (REGION_READ, &body![SCRATCH, BAR0, 8u32], &[ram][..]),
        (999, &vec![], &[ram; 16]),
        (DMA_MAP, &map, &[ram; 2]),
        (DMA_MAP, &map, &[vector]),
        (DMA_MAP, &map, &[folder.as_raw_fd()]),
        (DMA_MAP, &map, &[pipe.as_raw_fd()]),
        (DMA_MAP, &map, &[socket.as_raw_fd()]),
        (SET_IRQS, &vectors, &[vector]),
        (SET_IRQS, &vectors, &[vector; 3]),
        (SET_IRQS, &vectors, &[vector, ram]),
    ] {
        assert_eq!(client.call(command, body, fds), Err(Refused), "command {command} with {fds:?}");
    }
    assert_eq!(watched.extra_descriptors(), 1);
    drop(client);
    watched.assert_unharmed();
}

#[test]
fn descriptors_cannot_pile_up_on_one_message() {
    let watched = WatchedServer::new();
    let (request, vector) = (set_vector(0), eventfd());
    for counts in [&[17][..], &[253], &[16, 1], &[1; 17]] {
        let client = watched.attach();
        for (byte, &count) in request.chunks(1).zip(counts) {
            client.stream.send_with_fds(&[byte], &vec![vector.as_raw_fd(); count]).unwrap();
        }
        client.expect_hangup();
    }
    watched.server.wait_for_log("more than 16 descriptors");
    watched.assert_unharmed();
}

#[test]
fn an_eventfd_that_is_made_to_block_holds_nobody_up() {
    let watched = WatchedServer::new();
    let mut client = watched.attach();
    let fds = [client.eventfd(MSIX, IRQ_TRIGGER, 5), client.eventfd(INTX, IRQ_UNMASK, 0)];
    for fd in &fds {
        // A descriptor that comes back over a socket shares its flags with the original.
        let (near, far) = UnixStream::pair().unwrap();
        near.send_with_fd(&[0u8][..], fd.as_raw_fd()).unwrap();
        fcntl(far.recv_with_fd(&mut [0]).unwrap().1.unwrap(), FcntlArg::F_SETFL(OFlag::empty())).unwrap();
    }
    fds[0].write(u64::MAX - 1).unwrap();
    // A new eventfd wakes the thread that reads the one for unmasking.
    client.eventfd(MSIX, IRQ_TRIGGER, 6);
    interrupt(&mut client, 5);
    assert_eq!(watched.extra_descriptors(), 1 + 3);
    drop(client);
    watched.assert_unharmed();
}

#[test]
fn a_client_that_is_silent_or_slow_before_its_version_is_dropped() {
    let mut watched = WatchedServer::new();
    let [silent, slow] = ["a", "b"].map(|socket| Client::connect(&watched.folder.path(socket)));
    send(&slow, &header(VERSION, 1 << 20, 0), &[]);
    watched.assert_bystanders_talk();
    wait_until("the slow one is dropped", || {
        thread::sleep(Duration::from_millis(100));
        (&slow.stream).write(b" ").is_err()
    });
    silent.expect_hangup();
    for node in ["a", "b"] {
        watched.server.wait_for_log(&format!("{node}: dropped the client: it had sent no"));
    }
    watched.assert_unharmed();
}

#[test]
fn a_client_that_never_reads_is_dropped_and_one_that_pauses_is_not() {
    let mut watched = WatchedServer::new();
    let (non_reader, mut paused, request) =
        (watched.attach(), Client::attach(&watched.folder.path("b")), set_scratch(7));
    enable_device(&mut paused);
    send(&paused, &request[..20], &[]);
    send(&non_reader, &message(REGION_READ, 0, &body![0u64, CONFIG, 4096u32]).repeat(2000), &[]);
    watched.assert_bystanders_talk();
    watched.server.wait_for_log("a: dropped the client: it left a reply unread");
    // A QEMU that a debugger has stopped pauses like this.
    send(&paused, &request[20..], &[]);
    assert_eq!(paused.read(SCRATCH), 7);
    drop((non_reader, paused));
    watched.assert_unharmed();
}

#[test]
fn reconnecting_does_not_reset_the_rate_limit_of_warnings() {
    let mut watched = WatchedServer::new();
    for _ in 0..20 {
        let mut client = watched.attach();
        (0..40).for_each(|_| client.write(4 << 20, 1));
        client.read(SCRATCH);
    }
    watched.server.stop(Signal::SIGTERM);
    assert!((50..400).contains(&watched.server.log().matches("refused a write").count()));
}

#[test]
fn control_clients_that_misbehave_leave_nothing_behind() {
    let mut watched = WatchedServer::new();
    let connect = || UnixStream::connect(watched.folder.path("control")).unwrap();
    let (request, ram) = (b"{\"command\":\"status\"}\n", memfd(4096));
    let nested = ["{\"command\":\"status\",\"node\":", &"[".repeat(100_000), "\n"].concat();
    let cut_short = (1..=request.len()).map(|end| &request[..end]);
    for bytes in cut_short.chain([nested.as_bytes(), b"\0\xff\n", &header(VERSION, 20, 0)]) {
        let (mut client, mut reply) = (connect(), String::new());
        client.send_with_fds(&[&b" "[..]], &[ram.as_raw_fd(); 200]).unwrap();
        client.write_all(bytes).and_then(|()| client.shutdown(Shutdown::Write)).unwrap();
        client.read_to_string(&mut reply).unwrap();
        assert!(reply.starts_with(&format!("{{\"ok\":{}", bytes.trim_ascii() == request.trim_ascii())), "{reply}");
    }
    let (silent, mut non_reader) = (connect(), connect());
    non_reader.write_all(&request.repeat(2000)).unwrap();
    watched.assert_bystanders_talk();
    watched.folder.output("ctl --control control status");
    non_reader.set_nonblocking(true).unwrap();
    wait_until("the one that never reads is dropped", || {
        non_reader.write(b" ").is_err_and(|it| it.kind() != io::ErrorKind::WouldBlock)
    });
    drop(silent);
    watched.assert_unharmed();
}

#[test]
fn cable_peers_that_hang_up_at_any_byte_leave_nothing_behind() {
    let (watched, ram) = (WatchedServer::new(), memfd(4096));
    let stream =
        b"qibemu cable\0\0\0\x01\x01\0\0\x0c\0\0\0\0\0\0\0\0\0\0\0\0\x03\0\0\0\x05\0\0\x02\x03\x07\x08\0\0\x02\xf0\x02";
    for end in 1..=stream.len() {
        let peer = Client::connect(&watched.folder.path("wire"));
        send(&peer, &stream[..end], &[ram.as_raw_fd(); 200]);
        peer.stream.shutdown(Shutdown::Write).unwrap();
        peer.expect_hangup();
    }
    watched.server.wait_for_log("is connected to the far");
    watched.assert_unharmed();
}
