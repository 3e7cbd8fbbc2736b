//! Pausing a server, and saving and restoring its state.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::thread;
use std::time::Duration;

use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use qibemu_control::{Client as Control, Error, FaultRequest};
use qibemu_kit::server::Folder;
use qibemu_kit::server::client::*;
use qibemu_kit::server::guest::*;
use qibemu_kit::wait::wait_until;
use serde_json::Value;

use crate::traffic::payload;
use crate::{assert_refused, enabled_client, new_folder, start, start_pair};

fn control(folder: &Folder) -> Control {
    Control::new(folder.path("qibemu/control"))
}

fn paused(folder: &Folder) -> Control {
    let control = control(folder);
    control.pause().unwrap();
    control
}

/// Gives whatever should stand still the time to show that it does not.
fn linger() {
    thread::sleep(Duration::from_millis(30));
}

fn contents(ram: &File) -> Vec<u8> {
    let mut bytes = vec![0; usize::try_from(RAM_SIZE).unwrap()];
    ram.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}

/// The guest in a new client, with a copy of its RAM.
fn moved(guest: Guest, folder: &Folder, socket: &str) -> Guest {
    let (mut client, ram) = (Client::attach(&folder.path(socket)), memfd(RAM_SIZE));
    ram.write_all_at(&contents(&guest.bus.ram), 0).unwrap();
    client.map(RAM, RAM_SIZE, Some(&ram)).unwrap();
    client.reset();
    guest.on(SocketBus { client, ram })
}

#[track_caller]
fn assert_fails(outcome: Result<(), Error>, cause: &str) {
    let error = outcome.unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
}

#[test]
fn a_pause_holds_interrupts_of_both_kinds_even_for_a_new_client() {
    let (folder, _server) = start("--socket a --socket b");
    let control = paused(&folder);
    control.pause().unwrap();
    enabled_client(&folder, "a").read(SCRATCH);
    let [mut a, mut b] = ["a", "b"].map(|socket| enabled_client(&folder, socket));
    enable_msix(&mut a);
    raise_port_error(&mut a);
    let interrupts = [a.eventfd(MSIX, IRQ_TRIGGER, 0), b.eventfd(INTX, IRQ_TRIGGER, 0)];
    raise_port_error(&mut b);
    b.set_irq(INTX, IRQ_NONE | IRQ_UNMASK, 0, &[]).unwrap();
    assert_eq!(interrupts.each_ref().map(|it| it.read().ok()), [None; 2]);
    control.resume().unwrap();
    assert_eq!(interrupts.each_ref().map(|it| it.read().ok()), [Some(1); 2]);
}

#[test]
fn a_restore_signals_the_pending_interrupts_again_and_no_others() {
    let (folder, _server) = start("--socket a --socket b --socket c");
    let [mut a, mut b, mut c] = ["a", "b", "c"].map(|socket| enabled_client(&folder, socket));
    enable_msix(&mut a);
    enable_msix(&mut c);
    let interrupts =
        [(&mut a, MSIX), (&mut b, INTX), (&mut c, MSIX)].map(|(it, kind)| it.eventfd(kind, IRQ_TRIGGER, 0));
    let signals = || interrupts.each_ref().map(|it| it.read().ok());
    for client in [&mut a, &mut b] {
        raise_port_error(client);
        client.read(SCRATCH);
    }
    assert_eq!(signals(), [Some(1), Some(1), None]);

    let control = paused(&folder);
    control.save(&folder.path("state")).unwrap();
    raise_port_error(&mut c);
    c.read(SCRATCH);
    control.restore(&folder.path("state")).unwrap();
    assert_eq!(signals(), [None; 3]);
    control.resume().unwrap();
    assert_eq!(signals(), [Some(1), Some(1), None]);
}

#[test]
fn a_transfer_stands_still_once_saved_and_ends_in_a_second_server() {
    const PACKETS: u32 = 200;
    let (folder, _server, [mut a, mut b]) = start_pair();
    let first = paused(&folder);
    (0..PACKETS).for_each(|number| a.queue(&payload(number, 64)));
    a.ring_doorbell();
    a.bus.read(SCRATCH);
    first.save(&folder.path("state")).unwrap();
    let rams = [&a, &b].map(|guest| contents(&guest.bus.ram));
    linger();
    first.save(&folder.path("again")).unwrap();
    assert!(fs::read(folder.path("state")).unwrap() == fs::read(folder.path("again")).unwrap());
    assert!(rams == [&a, &b].map(|guest| contents(&guest.bus.ram)) && !a.ring_is_empty());
    assert_eq!(fs::metadata(folder.path("state")).unwrap().permissions().mode() & 0o777, 0o600);

    let other = new_folder();
    let _other_server = other.serve_pair();
    let second = paused(&other);
    (a, b) = (moved(a, &other, "a"), moved(b, &other, "b"));
    second.restore(&folder.path("state")).unwrap();
    second.resume().unwrap();
    // A receiver that is slow for 20 ms loses packets, so only their sum is sure.
    wait_until("every packet has left or been dropped", || a.ring_is_empty());
    (0..15).for_each(|number| assert_eq!(b.receive(), payload(number, 64)));
    wait_until("every packet is counted", || {
        let traffic = other.traffic("node2:1");
        traffic.received_packets + traffic.dropped_packets == u64::from(PACKETS)
    });
}

#[test]
fn timers_and_a_trace_go_on_after_time_has_gone_back() {
    let (folder, _server) = start("--trace trace --socket a");
    let control = control(&folder);
    let hits = || folder.faults()[0].hits;
    folder.output("ctl fault add symbol-errors --node node1 --period 10ms");
    control.pause().unwrap();
    control.save(&folder.path("state")).unwrap();
    let saved = hits();
    for _ in 0..2 {
        linger();
        assert_eq!(hits(), saved);
        control.resume().unwrap();
        wait_until("the fault hits again", || hits() > saved + 5);
        enabled_client(&folder, "a").read(SCRATCH);
        control.pause().unwrap();
        control.restore(&folder.path("state")).unwrap();
    }
    folder.output("ctl trace stop");
    let trace = fs::read_to_string(folder.path("trace")).unwrap();
    assert_eq!(trace.matches("Scratch").count(), 2);
    assert!(trace.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["ns"].as_u64().unwrap()).is_sorted());
}

#[test]
fn the_seed_is_restored() {
    let (folder, _server) = start("--seed 7 --socket a");
    paused(&folder).save(&folder.path("state")).unwrap();
    let (other, _other_server) = start("--socket a");
    let control = paused(&other);
    control.restore(&folder.path("state")).unwrap();
    assert_eq!(control.fault(FaultRequest::List {}).unwrap().seed, 7);
}

#[test]
fn a_paused_server_answers_questions_and_refuses_changes() {
    let (folder, _server) = start("--socket a");
    let (control, state) = (control(&folder), folder.path("state"));
    assert_fails(control.save(&state), "not paused");
    assert!(!state.exists());
    control.pause().unwrap();
    control.save(&state).unwrap();
    for question in ["status", "read node1 Scratch", "incidents", "fault list", "scenario status"] {
        folder.output(&format!("ctl {question}"));
    }
    for change in ["link down node1", "sm sweep", "fault add drop", "send mad --path 0 --attribute NodeInfo"] {
        assert_refused(&folder, &format!("ctl {change}"), "the server is paused");
    }
    control.resume().unwrap();
    assert_fails(control.restore(&state), "not paused");
}

#[test]
fn a_file_that_does_not_fit_is_refused_and_changes_nothing() {
    let (folder, _server) = start("--socket a");
    let (control, bad) = (paused(&folder), folder.path("bad"));
    let save = || control.save(&folder.path("state")).map(|()| fs::read(folder.path("state")).unwrap()).unwrap();
    let good = save();
    let with = |index: usize, byte: u8| [&good[..index], &[byte], &good[index + 1..]].concat();
    for (bytes, cause) in [
        (b"version = 1".to_vec(), "not a saved state"),
        (with(12, 99), "format version 99"),
        (with(1000, !good[1000]), "damaged"),
        (good[..good.len() / 2].to_vec(), "cut short"),
    ] {
        fs::write(&bad, bytes).unwrap();
        assert_fails(control.restore(&bad), cause);
    }
    File::options().write(true).open(&bad).unwrap().set_len(1 << 40).unwrap();
    assert_fails(control.restore(&bad), "at most 256 MiB");
    mkfifo(&folder.path("fifo"), Mode::S_IRWXU).unwrap();
    assert_fails(control.restore(&folder.path("fifo")), "not a regular file");
    assert_fails(control.save(&folder.path("fifo")), "cannot save");

    for (words, cause) in [
        ("--socket a --socket b", "another topology"),
        ("--broken dead-lane --socket a", "other adapters, boards or defects"),
        ("--sm none --socket a", "other subnet managers"),
    ] {
        let (other, _other_server) = start(words);
        paused(&other).save(&bad).unwrap();
        assert_fails(control.restore(&bad), cause);
    }
    assert!(save() == good);
}

#[test]
fn a_server_with_a_cable_to_another_refuses_by_name() {
    let folder = new_folder();
    let _server =
        folder.serve_topology("adapters = [{ name = 'node1' }]", "--sm none --cable-listen node1=wire --socket a");
    assert_fails(control(&folder).pause(), "--cable-listen");
}
