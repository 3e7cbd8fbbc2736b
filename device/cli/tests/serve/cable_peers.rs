//! A cable's far end that is not a well-behaved server. It is written from docs/reference/cables.md.

use std::io::{self, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use crate::cables::{Site, send_burst};
use qibemu_kit::server::Process;
use qibemu_kit::server::cable::*;
use qibemu_kit::server::guest::{Guest, PortState};
use qibemu_kit::wait::{TIMEOUT, wait_until};

fn listening_switch() -> (Site, Process) {
    let site = Site::new();
    let server = site.serve_switch("--sm none --cable-listen wire");
    (site, server)
}

fn connect(site: &Site, bytes: &[u8]) -> UnixStream {
    wait_until("the socket appears", || site.0.path("wire").exists());
    let mut stream = UnixStream::connect(site.0.path("wire")).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    // The server may have hung up already.
    let _ = stream.write_all(bytes);
    stream
}

/// Connects, and offers any rate up to 4X QDR.
fn offer(site: &Site) -> UnixStream {
    connect(site, &[greeting("fake:1"), full_offer()].concat())
}

fn train(site: &Site) -> UnixStream {
    keep_alive(offer(site))
}

/// Sends heartbeats until the server hangs up, so that a slow test is not taken for a silent peer.
fn keep_alive(stream: UnixStream) -> UnixStream {
    let mut writer = stream.try_clone().unwrap();
    thread::spawn(move || {
        while writer.write_all(&frame(CREDIT, &[0; 4])).is_ok() {
            thread::sleep(Duration::from_millis(500));
        }
    });
    stream
}

fn read_to_hangup(mut stream: UnixStream) -> String {
    let mut said = Vec::new();
    if let Err(error) = io::copy(&mut stream, &mut said) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&said).into()
}

#[test]
fn each_protocol_error_is_named_and_the_next_peer_is_served() {
    let (site, _server) = listening_switch();
    let after_greeting = |bytes: &[u8]| [&greeting("fake:1"), bytes].concat();
    for (bytes, why) in [
        (b"SSH-2.0-OpenSSH\r\n".into(), "not a cable of qibemu"),
        (b"qibemu cable\0\0\0\x09".into(), "version 9"),
        ([PREAMBLE, &frame(HELLO, &[0xff; 12])].concat(), "more GUIDs than"),
        ([PREAMBLE, &frame(PACKET, &[0; 32])].concat(), "out of order"),
        (after_greeting(b"\x08\xff\xff\xff"), "kind 8 and 16777215 bytes"),
        (after_greeting(&frame(77, &[])), "kind 77"),
        (after_greeting(&frame(CREDIT, &[0, 0, 0, 1])), "credit for packets"),
        (after_greeting(&frame(PACKET, &[0; 32]).repeat(257)), "more packets than"),
        (after_greeting(&full_offer().repeat(2)), "second offer"),
    ] {
        read_to_hangup(connect(&site, &bytes));
        site.wait_for_why(why);
    }
    let _peer = train(&site);
    wait_until("the link trains", || site.port("switch1:2").rate.unwrap_or_default() == "4X QDR");
}

#[test]
fn a_peer_that_never_greets_is_dropped() {
    let (site, _server) = listening_switch();
    assert!(read_to_hangup(connect(&site, b"qibemu")).contains("switch1:2"));
    site.wait_for_why("did not finish its greeting");
}

#[test]
fn a_silent_peer_is_a_link_down() {
    let (site, _server) = listening_switch();
    read_to_hangup(offer(&site));
    site.wait_for_why("was silent");
    wait_until("the link has come and gone", || site.port("switch1:2").counters.unwrap().link_downed == 1);
}

#[test]
fn a_second_client_is_turned_away_and_the_first_stays() {
    let (site, _server) = listening_switch();
    let mut first = train(&site);
    assert!(read_to_hangup(offer(&site)).contains("switch1:2 has a cable already"));
    first.write_all(&frame(PACKET, &[0xf0; 32])).unwrap();
    wait_until("the first one's packet arrives", || site.cable().received_packets == 1);
}

#[test]
fn a_peer_that_never_reads_causes_discards_and_is_then_dropped() {
    let site = Site::new();
    let _server = site.serve_adapter("--cable-listen node1:1=wire");
    wait_until("the socket appears", || site.0.path("a").exists());
    let (mut driver, _peer) = (Guest::attach(&site.0.path("a")), train(&site));
    driver.wait_for_link(PortState::INIT);
    driver.activate();
    (0..2).for_each(|_| send_burst(&mut driver));
    site.wait_for_why("read nothing");
    assert!(site.cable().dropped_packets >= 500 - 256);
    assert_eq!(site.cable().dropped_packets + site.cable().sent_packets, 500);
}

#[test]
fn wrong_crcs_and_truncated_packets_reach_the_port_and_are_counted_there() {
    let (site, _server) = listening_switch();
    let mut peer = train(&site);
    wait_until("the link trains", || site.port("switch1:2").state == "Init");
    // VL15 to the permissive LID, and as long as its LRH says
    let sound = [[0xf0, 2, 0xff, 0xff, 0, 72, 0xff, 0xff].as_slice(), &[0x64, 0, 0xff, 0xff], &[0; 272]].concat();
    let counters = || site.port("switch1:2").counters.unwrap();
    peer.write_all(&frame(PACKET, &sound)).unwrap();
    wait_until("the sound packet arrives", || counters().receive_packets == 1);
    assert_eq!(counters().receive_errors, 0);
    peer.write_all(&[frame(DAMAGED_PACKET, &[&sound[..], &[0; 6]].concat()), frame(PACKET, &sound[..8])].concat())
        .unwrap();
    wait_until("the others are counted", || counters().receive_errors == 2);
    // With no whole LRH a packet is on no lane, so a port at Init does not look at it.
    peer.write_all(&[frame(PACKET, &[0xf0]), frame(PACKET, &[])].concat()).unwrap();
    wait_until("the shortest are counted", || counters().unclaimed == 2);
}

#[test]
fn control_characters_from_a_peer_are_replaced() {
    const TEXT: &str = "x\n[ERROR forged]\x1b[2J";
    let (site, server) = listening_switch();
    read_to_hangup(connect(&site, &[PREAMBLE, &frame(REFUSE, TEXT.as_bytes())].concat()));
    server.wait_for_log("and said: x?[ERROR forged]?[2J");
    let _peer = keep_alive(connect(&site, &greeting(TEXT)));
    server.wait_for_log("the far x?[ERROR forged]?[2J");
    for shown in [server.log(), site.0.output("ctl status --all")] {
        assert!(shown.contains("forged") && !shown.contains("\n[ERROR") && !shown.contains('\x1b'), "{shown}");
    }
}
