//! What other drivers do with the chip, and Linux does not.

use crate::traffic::payload;
use crate::{new_folder, start_pair};
use qibemu_kit::server::client::{Client, INTX, IRQ_TRIGGER};
use qibemu_kit::server::guest::*;
use qibemu_kit::wait::wait_until;

#[test]
fn the_reset_bit_undoes_what_an_earlier_driver_left() {
    let (_folder, _server, [mut a, mut b]) = start_pair();
    a.bus.write(SCRATCH, 7);
    b.send_by_pio(&payload(1, 4));
    assert_eq!(a.receive(), payload(1, 4));

    a.bus.write(CONTROL, 1);
    assert_eq!([CONTROL, SCRATCH, RCV_CTRL, RCV_HDR_HEAD].map(|register| a.bus.read(register)), [0; 4]);
    b.wait_for_link(PortState::DOWN);
    a.set_up();
    a.enable_receive_interrupt();
    let mut pair = [a, b];
    activate(&mut pair);
    pair[1].send_by_pio(&payload(2, 4));
    assert_eq!(pair[0].receive(), payload(2, 4));
}

#[test]
fn a_link_trains_on_its_enable_bit_alone() {
    let folder = new_folder();
    let _server = folder.serve_pair();
    let mut clients = ["a", "b"].map(|name| Client::attach(&folder.path(name)));
    for client in &mut clients {
        enable_device(client);
        let control = client.read(IBC_CTRL_A);
        client.write(IBC_CTRL_A, control | LINK_ENABLE);
    }
    wait_until("the link trains", || {
        clients.each_mut().map(|it| link_state(it.read(IBC_STATUS_A))) == [PortState::INIT; 2]
    });
}

#[test]
fn the_tail_goes_to_an_address_that_is_aligned_to_four_bytes_only() {
    const PLACE: u64 = RAM + 0x200;
    let (_folder, _server, [mut a, mut b]) = start_pair();
    b.bus.write_ram(PLACE, &[0xaa; 16]);
    b.bus.write(RCV_HDR_TAIL_ADDR, PLACE + 4);
    b.bus.write(RCV_CTRL, 1 << 47);
    b.bus.read(RCV_CTRL);
    for count in 1..=Rings::USUAL.entries + 2 {
        a.send_by_pio(&payload(1, 4));
        let wanted = (count % Rings::USUAL.entries * Rings::USUAL.entry_words) << 32 | 0xaaaa_aaaa;
        wait_until("the tail is in memory", || b.bus.ram_word(PLACE) == wanted);
        assert_eq!(b.try_receive(), Some(payload(1, 4)), "the entry is there before its tail");
    }
    assert_eq!(b.bus.ram_word(PLACE + 8), 0xaaaa_aaaa_aaaa_aaaa);
}

#[test]
fn small_and_odd_rings_go_round() {
    let (_folder, _server, mut pair) = start_pair();
    for (descriptors, entries, entry_words) in [(8, 8, 24), (13, 11, 10), (100, 37, 64)] {
        for driver in &mut pair {
            driver.rings = Rings { descriptors, entries, entry_words, ..Rings::USUAL };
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
    let (_folder, _server, [mut a, mut b]) = start_pair();
    let line = b.bus.client.eventfd(INTX, IRQ_TRIGGER, 0);
    for number in 0..100 {
        a.send_by_pio(&payload(number, 4));
        assert_eq!(b.receive(), payload(number, 4));
    }
    assert!(line.read().is_err());

    // The line itself works.
    raise_port_error(&mut b.bus.client);
    wait_until("it interrupts", || line.read().is_ok());
}
