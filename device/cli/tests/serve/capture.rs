//! `--capture` and `ctl capture`. The system test has tshark judge the same format.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketOption;
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionOption;
use pcap_file::pcapng::blocks::opt_common::CommonOption;
use pcap_file::pcapng::{Block, PcapNgParser};
use qibemu_control::{RecordingState, RecordingStatus};
use qibemu_mad::Packet;

use crate::{assert_refused, new_folder, start, start_pair};
use qibemu_kit::server::guest::*;
use qibemu_kit::server::{Folder, Process};
use qibemu_kit::wait::wait_until;

const INBOUND: u32 = 1;
const OUTBOUND: u32 = 2;
const CRC_ERROR: u32 = 1 << 24;

#[derive(Debug)]
struct Frame {
    port: String,
    flags: u32,
    comments: Vec<String>,
    lost_before: u64,
    packet: Packet,
}

impl Frame {
    /// Where it was seen, which way it went, and the first byte of its payload.
    fn outline(&self) -> (&str, u32, u8) {
        (&self.port, self.flags, self.packet.bytes()[28])
    }
}

/// The packets of a capture, which must end with a whole block.
fn frames(bytes: &[u8]) -> Vec<Frame> {
    let (mut rest, mut parser) = PcapNgParser::new(bytes).unwrap();
    let (mut ports, mut frames) = (Vec::new(), Vec::new());
    while !rest.is_empty() {
        let block;
        (rest, block) = parser.next_block(rest).unwrap();
        match block {
            Block::InterfaceDescription(interface) => {
                assert_eq!(u32::from(interface.linktype), 197, "LINKTYPE_ERF");
                let InterfaceDescriptionOption::IfName(name) = &interface.options[0] else { panic!("{interface:?}") };
                ports.push(name.to_string());
            }
            Block::EnhancedPacket(block) => {
                let (erf, wire) = block.data.split_at(16);
                assert_eq!((erf[8], usize::from(u16::from_be_bytes([erf[14], erf[15]]))), (21, wire.len()));
                let (port, packet) = (ports[block.interface_id as usize].clone(), Packet::from_wire(wire).unwrap());
                let mut frame = Frame { port, flags: 0, comments: Vec::new(), lost_before: 0, packet };
                for option in block.options {
                    match option {
                        EnhancedPacketOption::Flags(flags) => frame.flags = flags,
                        EnhancedPacketOption::DropCount(count) => frame.lost_before = count,
                        EnhancedPacketOption::Common(CommonOption::Comment(text)) => frame.comments.push(text.into()),
                        other => panic!("{other:?}"),
                    }
                }
                frames.push(frame);
            }
            other => panic!("{other:?}"),
        }
    }
    frames
}

fn stop(folder: &Folder) -> Vec<Frame> {
    let said = folder.output("ctl capture stop");
    let frames = frames(&fs::read(folder.path("out")).unwrap());
    assert!(said.ends_with(&format!("out\" has stopped: {} written, 0 lost.\n", frames.len())), "{said}");
    frames
}

fn pass(from: &mut Guest, to: &mut Guest, mark: u8) {
    from.send_by_pio(&[mark; 64]);
    assert_eq!(to.receive(), [mark; 64]);
}

fn capture(folder: &Folder) -> RecordingStatus {
    folder.status().capture.unwrap()
}

fn await_state(folder: &Folder, state: RecordingState) {
    wait_until(&format!("the capture is {state:?}"), || folder.status().capture.is_some_and(|it| it.state == state));
}

#[test]
fn each_packet_appears_once_with_its_crcs_from_the_start_to_the_stop() {
    let (folder, _server, [mut a, mut b]) = start_pair();
    assert!(folder.status().capture.is_none());
    pass(&mut a, &mut b, 1);
    folder.output("ctl capture start out");
    pass(&mut a, &mut b, 2);
    pass(&mut b, &mut a, 3);
    assert!(folder.output("ctl status").contains("out\" is running: "));
    let frames = stop(&folder);
    assert_eq!(Vec::from_iter(frames.iter().map(Frame::outline)), [("node2:1", INBOUND, 2), ("node1:1", INBOUND, 3)]);
    assert!(frames.iter().all(|it| it.packet.icrc_is_valid() && it.packet.vcrc_is_valid() && it.comments.is_empty()));
    assert_eq!(fs::metadata(folder.path("out")).unwrap().permissions().mode() & 0o777, 0o600);
    pass(&mut a, &mut b, 4);
    assert_eq!(capture(&folder).written, 2);
}

#[test]
fn a_chosen_port_shows_both_directions_and_no_other_port() {
    let (folder, _server, [mut a, mut b]) = start_pair();
    for (choice, expected) in [("NODE1", &[("node1:1", OUTBOUND, 1), ("node1:1", INBOUND, 2)][..]), ("node1:2", &[])] {
        folder.output(&format!("ctl capture start out --port {choice}"));
        pass(&mut a, &mut b, 1);
        pass(&mut b, &mut a, 2);
        assert_eq!(Vec::from_iter(stop(&folder).iter().map(Frame::outline)), expected);
    }
}

#[test]
fn what_faults_do_to_packets_shows() {
    let (folder, _server, [mut a, mut b]) = start_pair();
    folder.output("ctl capture start out");
    for (mark, fault, total) in [(1, "corrupt", 1), (2, "drop", 2), (3, "duplicate", 4)] {
        folder.output(&format!("ctl fault add {fault} --node node1 --first 1"));
        a.send_by_pio(&[mark; 64]);
        wait_until("the packet is captured", || capture(&folder).written == total);
    }
    let [corrupt, dropped, first, second] = &stop(&folder)[..] else { panic!() };
    assert_eq!((corrupt.flags, corrupt.packet.icrc_is_valid()), (INBOUND | CRC_ERROR, false));
    assert_eq!(corrupt.comments, ["Its ICRC is wrong"]);
    assert!(dropped.comments[0].starts_with("node1:1 dropped it because a fault"), "{dropped:?}");
    assert_eq!([first.outline(), second.outline()], [("node2:1", INBOUND, 3); 2]);

    // A packet that is held back has left its port once, not twice.
    folder.output("ctl capture start out --port node2");
    folder.output("ctl fault add delay --time 1ms --node node2 --first 1");
    b.send_by_pio(&[4; 64]);
    assert_eq!(a.receive(), [4; 64]);
    assert_eq!(Vec::from_iter(stop(&folder).iter().map(Frame::outline)), [("node2:1", OUTBOUND, 4)]);
}

#[test]
fn the_managers_first_mads_are_there_once_and_a_signal_loses_none() {
    let folder = new_folder();
    let topology = r#"adapters = [{ name = "guest" }, { name = "far" }]
        switches = [{ name = "one" }, { name = "two" }]
        cables = [{ from = "guest:1", to = "one:1" }, { from = "one:2", to = "two:2" }, { from = "far:1", to = "two:1" }]"#;
    let mut server = folder.serve_topology(topology, "--capture out --socket a");
    wait_until("the stand-in is Active", || folder.port("far:1").state == "Active");
    assert!(server.stop(Signal::SIGTERM).success());
    let frames = frames(&fs::read(folder.path("out")).unwrap());
    assert!(server.log().contains(&format!("has stopped: {} written, 0 lost", frames.len())));

    // Bytes 3, 8 and 16 of a MAD start its method, its transaction and its attribute.
    let mad = |frame: &Frame| frame.packet.bytes()[28..].to_vec();
    let is_node_info = |frame: &&Frame| mad(frame)[3] == 1 && mad(frame)[16..18] == [0, 0x11];
    let asked = mad(frames.iter().filter(is_node_info).find(|frame| frame.port == "far:1").unwrap());
    let exchange = frames.iter().filter(|frame| mad(frame)[8..16] == asked[8..16]);
    assert_eq!(Vec::from_iter(exchange.map(|it| (&it.port[..], mad(it)[3]))), [("far:1", 1), ("one:2", 0x81)]);
}

#[test]
fn a_fifo_keeps_packets_for_its_first_reader_and_starts_afresh_for_the_next() {
    let (folder, _server, [mut a, mut b]) = start_pair();
    mkfifo(&folder.path("fifo"), Mode::S_IRWXU).unwrap();
    assert!(folder.output("ctl capture start fifo").contains("waits for a reader"));
    pass(&mut a, &mut b, 1);
    let first = File::open(folder.path("fifo")).unwrap();
    wait_until("the packet is written", || capture(&folder).written == 1);
    drop(first);
    await_state(&folder, RecordingState::Waiting);

    pass(&mut a, &mut b, 2);
    let (mut second, mut bytes) = (File::open(folder.path("fifo")).unwrap(), Vec::new());
    pass(&mut b, &mut a, 3);
    folder.output("ctl capture stop");
    second.read_to_end(&mut bytes).unwrap();
    assert_eq!(Vec::from_iter(frames(&bytes).iter().map(|it| it.outline().2)), [2, 3]);
}

#[test]
fn a_reader_that_stalls_holds_nothing_up_and_is_told_what_it_missed() {
    const SENT: u64 = 100 * 200;
    let (folder, server, [mut a, mut b]) = start_pair();
    mkfifo(&folder.path("fifo"), Mode::S_IRWXU).unwrap();
    folder.output("ctl capture start fifo");
    let mut reader = File::open(folder.path("fifo")).unwrap();
    for _ in 0..SENT / 200 {
        (0..200).for_each(|_| a.queue(&[1; 64]));
        a.ring_doorbell();
        wait_until("the burst has left", || a.ring_is_empty());
    }
    server.wait_for_log("packets so far: it is read too slowly");

    let reading = std::thread::spawn(move || {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).map(|_| bytes)
    });
    wait_until("the reader has caught up", || capture(&folder).written + capture(&folder).lost == SENT);
    pass(&mut b, &mut a, 2);
    folder.output("ctl capture stop");
    let frames = frames(&reading.join().unwrap().unwrap());
    let lost: u64 = frames.iter().map(|frame| frame.lost_before).sum();
    assert_eq!((lost, frames.len() as u64 + lost), (capture(&folder).lost, SENT + 1));
}

#[test]
fn a_file_that_cannot_grow_ends_the_capture_whole_and_not_the_server() {
    let folder = new_folder();
    let server = Process::start(folder.command_after("ulimit -f 16", "serve --sm none --capture out --socket a"));
    wait_until("the socket appears", || folder.path("a").exists());
    let mut driver = Guest::attach(&folder.path("a"));
    driver.wait_for_link(PortState::INIT);
    (0..40).for_each(|_| driver.send_on_vl15(&[1; 256]));

    await_state(&folder, RecordingState::Failed);
    server.wait_for_log("out\" has failed (File too large");
    let kept = frames(&fs::read(folder.path("out")).unwrap()).len() as u64;
    assert!(kept > 0 && kept == capture(&folder).written && capture(&folder).lost > 0);
    assert!(folder.complaint("ctl capture stop").contains("has failed: File too large"));
    folder.output("ctl capture start again");
    driver.send_on_vl15(&[2; 256]);
    wait_until("the next capture works", || capture(&folder).written > 0);
}

#[test]
fn standard_output_takes_a_capture_and_may_close() {
    let folder = new_folder();
    let (mut reader, writer) = std::io::pipe().unwrap();
    let mut command = folder.command("serve --capture - --socket a");
    command.stdout(Stdio::from(writer));
    let mut server = Process::start(command);
    let mut magic = [0; 12];
    reader.read_exact(&mut magic).unwrap();
    assert_eq!(magic[8..], 0x1a2b_3c4d_u32.to_ne_bytes(), "Wireshark reads a pipe only in its own byte order");
    drop(reader);
    server.wait_for_log("waits for a reader");
    assert!(server.stop(Signal::SIGTERM).success());
}

#[test]
fn a_wrong_request_is_refused_and_spoils_no_file() {
    let (folder, _server) = start("--trace busy --socket a");
    fs::write(folder.path("old"), "keep").unwrap();
    for (words, message) in [
        ("ctl capture stop", "no capture is running"),
        ("ctl capture start old --port node9", "the nearest names are node1"),
        ("ctl capture start old --port node1:2", "node1 has no port 2"),
        ("ctl capture start none/x", "No such file or directory"),
        ("ctl capture start .", "Is a directory"),
        ("ctl capture start a", "cannot write the capture to"),
        ("ctl capture start -", "give it a FIFO"),
        ("ctl capture start busy", "another capture or trace is going there"),
        ("ctl trace start old", "end it first, with `qibemu ctl trace stop`"),
        ("serve --capture old --socket a", "in use by a running server"),
        ("serve --capture old --trace x --trace-kind drops --socket b", "the kinds are start, read, write"),
        ("serve --capture-port node1 --socket b", "--capture <FILE>"),
    ] {
        assert_refused(&folder, words, message);
    }
    assert_eq!(fs::read(folder.path("old")).unwrap(), b"keep");
    assert!(!folder.path("b").exists() && folder.output("trace busy").contains("format 1"));
}
