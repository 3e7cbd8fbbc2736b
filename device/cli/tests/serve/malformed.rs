//! Clients that break the vfio-user protocol, or keep it in odd ways. Each may harm only itself.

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

use crate::rig::client::*;
use crate::rig::driver::*;
use crate::rig::stage::Stage;
use crate::rig::wait_until;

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
fn send_apart(stage: &Stage, client: &Client, bytes: &[u8], fds: &[RawFd]) {
    send(client, bytes, fds);
    // The send has woken the thread, which sleeps again only once the socket is empty.
    wait_until("the server has read it", || {
        stage.server.threads("stat").iter().any(|stat| stat.contains("(a-socket) S"))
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
    let stage = Stage::new();
    let (mut client, request) = (stage.attach(), set_vector(5));
    for (at, is_early) in (1..request.len()).flat_map(|at| [(at, true), (at, false)]) {
        let vector = eventfd();
        let fds = [vector.as_raw_fd()];
        let (early, late) = fds.split_at(is_early.into());
        send_apart(&stage, &client, &request[..at], early);
        send(&client, &request[at..], late);
        interrupt(&mut client, 5);
        assert_eq!(vector.read().ok(), Some(1), "split at {at}");
    }
    for byte in set_scratch(0x0123_4567_89ab_cdef) {
        send_apart(&stage, &client, &[byte], &[]);
    }
    assert_eq!(client.read(SCRATCH), 0x0123_4567_89ab_cdef);
    drop(client);
    stage.assert_unharmed();
}

#[test]
fn descriptors_stay_with_their_messages_in_a_batch() {
    let stage = Stage::new();
    let (mut client, vectors) = (stage.attach(), [(); 8].map(|()| eventfd()));
    enable_device(&mut client);
    stage.server.freeze();
    for (number, vector) in (0..).zip(&vectors) {
        // The first run is cut by the end of 16 KiB, in the message that has the descriptor.
        send(&client, &set_scratch(number.into()).repeat(if number == 0 { 409 } else { 100 }), &[]);
        send(&client, &set_vector(number), &[vector.as_raw_fd()]);
        send(&client, &set_vector(number + 8), &[]);
    }
    stage.server.signal(Signal::SIGCONT);
    assert_eq!((client.read(SCRATCH), stage.borrowed_descriptors()), (7, 1 + 8));
    for (number, vector) in (0..).zip(&vectors) {
        interrupt(&mut client, number);
        assert_eq!(vector.read().ok(), Some(1), "vector {number}");
    }
    drop(client);
    stage.assert_unharmed();
}

#[test]
fn a_client_may_hang_up_at_any_byte() {
    let stage = Stage::new();
    let (version, ram) = (message(VERSION, 0, b"\0\0\0\0{}\0"), memfd(4096));
    let stream = [version, message(DMA_MAP, 0, &body![32u32, 3u32, 0u64, 0u64, 4096u64]), set_scratch(1)].concat();
    for end in 1..=stream.len() {
        let client = Client::connect(&stage.folder.path("a"));
        send(&client, &stream[..end], &[ram.as_raw_fd()]);
        client.stream.shutdown(Shutdown::Write).unwrap();
        client.expect_hangup();
    }
    stage.assert_unharmed();
}

#[test]
fn a_request_with_a_short_or_a_wrong_body_is_refused() {
    let stage = Stage::new();
    let mut client = stage.attach();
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
    stage.server.wait_for_log("refused a DmaMap message: it is too short");
    drop(client);
    stage.assert_unharmed();
}

#[test]
fn a_size_that_no_message_has_ends_the_connection() {
    let stage = Stage::new();
    for size in [0, 15, (1 << 20) + 33, u32::MAX] {
        let client = stage.attach();
        send(&client, &header(REGION_WRITE, size, 0), &[]);
        client.expect_hangup();
        stage.server.wait_for_log(&format!("it announced a message of {size} bytes"));
    }
    let mut client = stage.attach();
    let largest = [body![3u64 << 20, BAR0, 1u32 << 20], vec![0; 1 << 20]].concat();
    client.call(REGION_WRITE, &largest, &[]).unwrap();
    assert_eq!(client.read_region(BAR0, 3 << 20, 1 << 20).unwrap().len(), 1 << 20);
    drop(client);
    stage.assert_unharmed();
}

#[test]
fn messages_out_of_order_are_refused() {
    const REPLY: u32 = 1;
    const DMA_READ: u16 = 11;
    let stage = Stage::new();
    let openings = [
        set_scratch(1),
        message(DEVICE_RESET, 0, &[]),
        message(VERSION, 0, &body![1u16, 0u16]),
        message(VERSION, REPLY, &[0; 4]),
        message(VERSION, NO_REPLY, &[0; 4]),
    ];
    for opening in &openings {
        let client = Client::connect(&stage.folder.path("a"));
        send(&client, opening, &[]);
        client.expect_hangup();
    }
    wait_until("each is logged", || stage.server.log().matches("did not begin with").count() == openings.len());

    let mut client = stage.attach();
    enable_device(&mut client);
    assert_eq!(client.call(VERSION, &[0; 4], &[]), Err(Refused));
    assert_eq!(client.call(DMA_READ, &body![0u64, 8u64], &[]), Err(Refused));
    client.send(REGION_WRITE, REPLY, &body![SCRATCH, BAR0, 8u32, 7u64], &[]);
    client.unmap(0, 0x1000, 0x1000);
    assert_eq!(client.read(SCRATCH), 0);
    stage.server.wait_for_log("it is a reply, and nothing was asked");
    drop(client);
    stage.assert_unharmed();
}

#[test]
fn spare_missing_and_wrong_descriptors_are_refused_and_closed() {
    let stage = Stage::new();
    let (mut client, ram, vector) = (stage.attach(), memfd(4096), eventfd());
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
    assert_eq!(stage.borrowed_descriptors(), 1);
    drop(client);
    stage.assert_unharmed();
}

#[test]
fn descriptors_cannot_pile_up_on_one_message() {
    let stage = Stage::new();
    let (request, vector) = (set_vector(0), eventfd());
    for counts in [&[17][..], &[253], &[16, 1], &[1; 17]] {
        let client = stage.attach();
        for (byte, &count) in request.chunks(1).zip(counts) {
            client.stream.send_with_fds(&[byte], &vec![vector.as_raw_fd(); count]).unwrap();
        }
        client.expect_hangup();
    }
    stage.server.wait_for_log("more than 16 descriptors");
    stage.assert_unharmed();
}

#[test]
fn an_eventfd_that_is_made_to_block_holds_nobody_up() {
    let stage = Stage::new();
    let mut client = stage.attach();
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
    assert_eq!(stage.borrowed_descriptors(), 1 + 3);
    drop(client);
    stage.assert_unharmed();
}

#[test]
fn a_client_that_is_silent_or_dribbles_before_its_version_loses_its_place() {
    let mut stage = Stage::new();
    let [silent, dribbler] = ["a", "b"].map(|socket| Client::connect(&stage.folder.path(socket)));
    send(&dribbler, &header(VERSION, 1 << 20, 0), &[]);
    stage.assert_bystanders_talk();
    wait_until("the dribbler is dropped", || {
        thread::sleep(Duration::from_millis(100));
        (&dribbler.stream).write(b" ").is_err()
    });
    silent.expect_hangup();
    ["a", "b"]
        .iter()
        .for_each(|node| stage.server.wait_for_log(&format!("{node}: dropped the client: it had sent no")));
    stage.assert_unharmed();
}

#[test]
fn a_client_that_never_reads_loses_its_place_and_one_that_pauses_keeps_it() {
    let mut stage = Stage::new();
    let (deaf, mut paused, request) = (stage.attach(), Client::attach(&stage.folder.path("b")), set_scratch(7));
    enable_device(&mut paused);
    send(&paused, &request[..20], &[]);
    send(&deaf, &message(REGION_READ, 0, &body![0u64, CONFIG, 4096u32]).repeat(2000), &[]);
    stage.assert_bystanders_talk();
    stage.server.wait_for_log("a: dropped the client: it left a reply unread");
    // So it is with a QEMU that a debugger has stopped.
    send(&paused, &request[20..], &[]);
    assert_eq!(paused.read(SCRATCH), 7);
    drop((deaf, paused));
    stage.assert_unharmed();
}

#[test]
fn coming_back_does_not_renew_the_ration_of_warnings() {
    let mut stage = Stage::new();
    for _ in 0..20 {
        let mut client = stage.attach();
        (0..40).for_each(|_| client.write(4 << 20, 1));
        client.read(SCRATCH);
    }
    stage.server.stop(Signal::SIGTERM);
    assert!((50..400).contains(&stage.server.log().matches("refused a write").count()));
}

#[test]
fn control_clients_that_misbehave_leave_nothing_behind() {
    let mut stage = Stage::new();
    let connect = || UnixStream::connect(stage.folder.path("control")).unwrap();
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
    let (silent, mut deaf) = (connect(), connect());
    deaf.write_all(&request.repeat(2000)).unwrap();
    stage.assert_bystanders_talk();
    stage.folder.output("ctl --control control status");
    deaf.set_nonblocking(true).unwrap();
    wait_until("the deaf one is dropped", || deaf.write(b" ").is_err_and(|it| it.kind() != io::ErrorKind::WouldBlock));
    drop(silent);
    stage.assert_unharmed();
}

#[test]
fn cable_peers_that_hang_up_at_any_byte_leave_nothing_behind() {
    let (stage, ram) = (Stage::new(), memfd(4096));
    let stream =
        b"qibemu cable\0\0\0\x01\x01\0\0\x0c\0\0\0\0\0\0\0\0\0\0\0\0\x03\0\0\0\x05\0\0\x02\x03\x07\x08\0\0\x02\xf0\x02";
    for end in 1..=stream.len() {
        let peer = Client::connect(&stage.folder.path("wire"));
        send(&peer, &stream[..end], &[ram.as_raw_fd(); 200]);
        peer.stream.shutdown(Shutdown::Write).unwrap();
        peer.expect_hangup();
    }
    stage.server.wait_for_log("is connected to the far");
    stage.assert_unharmed();
}
