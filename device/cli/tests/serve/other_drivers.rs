//! What other drivers do with the chip, and Linux does not.

use std::os::unix::fs::FileExt;

use crate::rig::client::{Client, INTX, IRQ_TRIGGER};
use crate::rig::driver::*;
use crate::rig::server::Folder;
use crate::rig::wait_until;
use crate::traffic::{payload, start};

const CONTROL: u64 = 0x8;
const RCV_HDR_TAIL_ADDR: u64 = 0x340;

#[test]
fn the_reset_bit_undoes_what_an_earlier_driver_left() {
    let (_folder, _server, [mut a, mut b]) = start();
    a.client.write(SCRATCH, 7);
    b.send_by_pio(&payload(1, 4));
    assert_eq!(a.receive(), payload(1, 4));

    a.client.write(CONTROL, 1);
    assert_eq!([CONTROL, SCRATCH, RCV_CTRL, RCV_HDR_HEAD].map(|register| a.client.read(register)), [0; 4]);
    wait_until("the far end sees the link fall", || b.link_state() == DOWN);
    a.set_up();
    let mut pair = [a, b];
    activate(&mut pair);
    pair[1].send_by_pio(&payload(2, 4));
    assert_eq!(pair[0].receive(), payload(2, 4));
}

#[test]
fn a_link_trains_on_its_enable_bit_alone() {
    let folder = Folder::new();
    let _server = folder.serve_pair();
    let mut clients = ["a", "b"].map(|name| Client::attach(&folder.path(name)));
    for client in &mut clients {
        enable_device(client);
        let control = client.read(IBC_CTRL_A);
        client.write(IBC_CTRL_A, control | 1 << 61);
    }
    wait_until("the link trains", || clients.each_mut().map(|it| it.read(IBC_STATUS_A) >> 5 & 7) == [INIT; 2]);
}

#[test]
fn the_tail_goes_to_an_address_that_is_aligned_to_four_bytes_only() {
    const PLACE: u64 = 0x100;
    let (_folder, _server, [mut a, mut b]) = start();
    b.ram.write_all_at(&[0xaa; 16], PLACE).unwrap();
    b.client.write(RCV_HDR_TAIL_ADDR, RAM + PLACE + 4);
    b.client.write(RCV_CTRL, 1 << 47);
    b.client.read(RCV_CTRL);
    for count in 1..=HEADER_ENTRIES + 2 {
        a.send_by_pio(&payload(1, 4));
        let wanted = (count % HEADER_ENTRIES * ENTRY_WORDS) << 32 | 0xaaaa_aaaa;
        wait_until("the tail is in memory", || b.ram_word(PLACE) == wanted);
        assert_eq!(b.try_receive(), Some(payload(1, 4)), "the entry is there before its tail");
    }
    assert_eq!(b.ram_word(PLACE + 8), 0xaaaa_aaaa_aaaa_aaaa);
}

#[test]
fn small_and_odd_rings_go_round() {
    let (_folder, _server, mut pair) = start();
    for (descriptors, entries, entry_words) in [(8, 8, 24), (13, 11, 10), (100, 37, 64)] {
        for driver in &mut pair {
            driver.rings = Rings { descriptors, entries, entry_words };
            driver.restart();
        }
        activate(&mut pair);
        // Past the last generation of the descriptors, in bursts that fill the smallest ring.
        for burst in (0..5 * u32::try_from(descriptors).unwrap()).step_by(7).map(|first| first..first + 7) {
            wait_until("the ring has room", || pair[0].ring_is_empty());
            burst.clone().for_each(|number| pair[0].queue(&payload(number, 5)));
            pair[0].ring_doorbell();
            burst.for_each(|number| assert_eq!(pair[1].receive(), payload(number, 5), "{:?}", pair[1].rings));
        }
    }
}

#[test]
fn a_driver_that_only_polls_is_never_interrupted() {
    let (_folder, _server, [mut a, mut b]) = start();
    let line = b.client.eventfd(INTX, IRQ_TRIGGER, 0);
    for number in 0..100 {
        a.send_by_pio(&payload(number, 4));
        assert_eq!(b.receive(), payload(number, 4));
    }
    assert!(line.read().is_err());

    // The line itself works.
    raise_port_error(&mut b.client);
    wait_until("it interrupts", || line.read().is_ok());
}
