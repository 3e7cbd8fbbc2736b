//! Two adapters and their cable.

use std::ops::Range;

use serde_json::{Value, json};

use crate::{new_folder, start_pair};
use qibemu_kit::server::client::{Client, IRQ_TRIGGER, MSIX};
use qibemu_kit::server::guest::*;
use qibemu_kit::wait::wait_until;

/// Words that differ within a packet and between packets.
pub fn payload(number: u32, words: u32) -> Vec<u8> {
    (0..words).flat_map(|index| (number << 16 | index).to_le_bytes()).collect()
}

fn send_burst(driver: &mut Guest, numbers: Range<u32>) {
    numbers.for_each(|number| driver.queue(&payload(number, 64)));
    driver.ring_doorbell();
}

#[test]
fn packets_cross_by_pio_and_by_sdma() {
    let (folder, _server, [mut a, mut b]) = start_pair();
    a.send_by_pio(&payload(1, 33));
    assert_eq!(b.receive(), payload(1, 33));
    b.queue(&payload(2, 1024));
    b.ring_doorbell();
    assert_eq!(a.receive(), payload(2, 1024));

    let traffic = ["node1:1", "node2:1"].map(|port| folder.traffic(port));
    assert_eq!(traffic.map(|it| [it.pio_packets, it.sdma_packets, it.received_packets]), [[1, 0, 1], [0, 1, 1]]);
    let port = &folder.json::<Value>("ctl status --json")["nodes"][0]["ports"][0];
    let shown = ["state", "physical", "rate", "lid"].map(|field| &port[field]);
    assert_eq!(json!(shown), json!(["Active", "LinkUp", "4X QDR", 1]));
}

#[test]
fn a_timer_raises_the_receive_interrupt_with_no_access_to_prompt_it() {
    let (_folder, _server, [mut a, mut b]) = start_pair();
    enable_msix(&mut b.bus.client);
    b.bus.write(INT_REDIRECT_0, 6);
    b.bus.write(INT_MASK, 1);
    let vector = b.bus.client.eventfd(MSIX, IRQ_TRIGGER, 6);
    assert!(vector.read().is_err());
    a.send_by_pio(&payload(1, 4));
    wait_until("the receiver is interrupted", || vector.read().is_ok());
    assert_eq!(b.try_receive(), Some(payload(1, 4)));
}

#[test]
fn a_stuck_receiver_overflows_and_frees_the_sender() {
    const RCV_HDR_FULL_ERR: u64 = 1 << 13;
    let (folder, _server, [mut a, mut b]) = start_pair();
    let room = Rings::USUAL.entries - 1;
    send_burst(&mut a, 0..250);
    wait_until("the rest is dropped", || folder.traffic("node2:1").dropped_packets == 250 - room);
    assert!(a.ring_is_empty());
    assert_eq!(b.bus.read(ERR_STATUS), RCV_HDR_FULL_ERR);

    for (number, _) in (0..).zip(0..room) {
        assert_eq!(b.receive(), payload(number, 64));
    }
    b.bus.read(SCRATCH);
    send_burst(&mut a, 250..251);
    assert_eq!(b.receive(), payload(250, 64));
}

#[test]
fn management_packets_cross_before_the_ports_are_active() {
    let folder = new_folder();
    let _server = folder.serve_pair();
    let [mut a, mut b] = ["a", "b"].map(|name| Guest::attach(&folder.path(name)));
    wait_until("the link trains", || [a.link_state(), b.link_state()] == [PortState::INIT; 2]);
    a.send_on_vl15(&payload(1, 64));
    assert_eq!(b.receive(), payload(1, 64));
}

#[test]
fn the_link_falls_with_a_client_and_returns_with_the_next() {
    let (folder, _server, [mut a, b]) = start_pair();
    drop(b);
    a.wait_for_link(PortState::DOWN);
    let mut pair = [a, Guest::attach(&folder.path("b"))];
    activate(&mut pair);
    pair[1].send_by_pio(&payload(1, 8));
    assert_eq!(pair[0].receive(), payload(1, 8));
}

#[test]
fn a_reset_keeps_the_dma_maps_and_no_packet() {
    let (_folder, _server, mut pair) = start_pair();
    send_burst(&mut pair[0], 0..40);
    wait_until("the burst has left", || pair[0].ring_is_empty());
    pair[1].restart();
    activate(&mut pair);
    pair[0].send_by_pio(&payload(99, 8));
    assert_eq!(pair[1].receive(), payload(99, 8));
}

#[test]
fn pairs_of_adapters_are_isolated() {
    let folder = new_folder();
    let pairs = r#"adapters = [{ name = "a" }, { name = "b" }, { name = "c" }, { name = "d" }, { name = "e" }]
        cables = [{ from = "a:1", to = "b:1" }, { from = "c:1", to = "d:1" }]"#;
    let server = folder.serve_topology(pairs, "--socket a --socket b --socket c --socket d --socket e");
    let [_a, mut b] = active_pair([&folder.path("a"), &folder.path("b")]);
    let [mut c, mut d] = active_pair([&folder.path("c"), &folder.path("d")]);
    let mut e = Guest::attach(&folder.path("e"));
    c.send_by_pio(&payload(1, 8));
    assert_eq!((d.receive(), b.try_receive(), e.link_state()), (payload(1, 8), None, PortState::DOWN));
    server.wait_for_log("no cable leads to e");
}

#[test]
fn second_ports_have_a_cable_of_their_own() {
    let folder = new_folder();
    let _server = folder.serve_pair();
    let mut pair = ["a", "b"].map(|name| Client::attach(&folder.path(name)));
    for client in &mut pair {
        enable_device(client);
        client.write(IBC_CTRL_A + PORT_2, LINK_ENABLE | POLL);
    }
    let mut states = |register| pair.each_mut().map(|client| link_state(client.read(register)));
    wait_until("the second ports train", || states(IBC_STATUS_A + PORT_2) == [PortState::INIT; 2]);
    assert_eq!(states(IBC_STATUS_A), [PortState::DOWN; 2]);
}

#[test]
fn idle_adapters_do_not_run() {
    let (_folder, server, [mut a, mut b]) = start_pair();
    send_burst(&mut a, 0..1);
    b.receive();
    // A thread that polls or spins never shows the same state and counts of context switches for long.
    let activity = || -> Vec<String> {
        let status = server.threads("status").concat();
        let is_activity = |line: &&str| line.contains("ctxt_switches") || line.starts_with("State");
        status.lines().filter(is_activity).map(Into::into).collect()
    };
    let (mut last, mut unchanged) = (Vec::new(), 0);
    wait_until("every thread stays asleep", || {
        let now = activity();
        unchanged = if now == last && !now.concat().contains("running") { unchanged + 1 } else { 0 };
        last = now;
        unchanged == 300
    });
}
