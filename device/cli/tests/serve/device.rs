//! One adapter as its client sees it: identity, interrupts, reconnection and malformed messages.

use std::fs;
use std::io::{self, Write};
use std::os::fd::AsRawFd;

use nix::sys::signal::Signal;

use crate::{enabled_client, start};
use qibemu_kit::server::client::*;
use qibemu_kit::server::guest::*;
use qibemu_kit::wait::wait_until;

#[test]
fn it_is_a_qlogic_7322_on_the_chosen_board() {
    for (flag, board_id) in [("", 1), ("--board qle7342 ", 2)] {
        let (folder, _server) = start(&format!("{flag}--socket a"));
        let mut client = Client::attach(&folder.path("a"));
        assert_eq!(client.read_region(CONFIG, 0, 4096).unwrap()[..4], [0x77, 0x10, 0x22, 0x73]);
        enable_device(&mut client);
        assert_eq!(client.read(REVISION), board_id << 32 | 0x0201_0602);
    }
}

#[test]
fn regions_and_interrupts_are_as_qemu_needs_them() {
    let (folder, _server) = start("--socket a");
    let mut client = Client::attach(&folder.path("a"));
    for (index, size) in (0u32..).zip([4 << 20, 0, 0, 0, 0, 0, 0, 4096]) {
        let info = client.call(GET_REGION_INFO, &body![32u32, 0u32, index, 0u32, 0u64, 0u64], &[]).unwrap();
        let readable_writable_and_not_mappable = if size > 0 { 3 } else { 0 };
        assert_eq!([0, 1, 2, 4].map(|at| word(&info, at)), [32, readable_writable_and_not_mappable, index, size]);
    }
    let count = |index: u32| word(&client.call(GET_IRQ_INFO, &body![16u32, 0u32, index, 0u32], &[]).unwrap(), 3);
    assert_eq!([0, 1, 2, 3].map(count), [1, 0, 32, 1]);
}

#[test]
fn a_read_follows_posted_writes_and_a_reset_undoes_them() {
    let (folder, _server) = start("--socket a");
    let mut client = enabled_client(&folder, "a");
    (1..=1000).for_each(|value| client.write(SCRATCH, value << 32 | value));
    assert_eq!(client.read(SCRATCH), 1000 << 32 | 1000);
    client.reset();
    enable_device(&mut client);
    assert_eq!(client.read(SCRATCH), 0);
}

#[test]
fn an_msix_signal_waits_for_the_eventfd_of_its_vector() {
    let (folder, _server) = start("--socket a");
    let mut client = enabled_client(&folder, "a");
    enable_msix(&mut client);
    let other = client.eventfd(MSIX, IRQ_TRIGGER, 0);
    // Interrupt bit 30 is the seventh field of the third register.
    client.write(INT_REDIRECT_0 + 16, 5 << 30);
    raise_port_error(&mut client);
    let vector = client.eventfd(MSIX, IRQ_TRIGGER, 5);
    assert_eq!(vector.read().ok(), Some(1));

    // The cause is still there, so this interrupts again.
    client.write(INT_CLEAR, 0);
    wait_until("the vector is signalled again", || vector.read().is_ok());
    assert!(other.read().is_err());
}

#[test]
fn intx_is_a_level_that_signals_once_for_each_unmask() {
    let (folder, _server) = start("--socket a");
    let mut client = enabled_client(&folder, "a");
    let line = client.eventfd(INTX, IRQ_TRIGGER, 0);
    let unmask = |client: &mut Client| client.set_irq(INTX, IRQ_NONE | IRQ_UNMASK, 0, &[]).unwrap();

    raise_port_error(&mut client);
    client.write(INT_MASK, 0);
    client.write(INT_MASK, 1 << 30);
    client.read(SCRATCH);
    assert_eq!(line.read().ok(), Some(1));
    unmask(&mut client);
    assert_eq!(line.read().ok(), Some(1));

    // Under KVM, an eventfd replaces the UNMASK message.
    let resample = client.eventfd(INTX, IRQ_UNMASK, 0);
    for _ in 0..2 {
        resample.write(1).unwrap();
        wait_until("the eventfd unmasks the line", || line.read().is_ok());
    }

    client.write(PORT_ERR_CLEAR, u64::MAX);
    client.write(INT_CLEAR, u64::MAX);
    unmask(&mut client);
    assert!(line.read().is_err());
}

#[test]
fn the_next_client_finds_a_new_chip_and_nothing_of_the_last_is_kept() {
    let (folder, server) = start("--socket a");
    let client_fds = || {
        let targets = fs::read_dir(server.proc("fd")).unwrap().filter_map(|fd| fs::read_link(fd.ok()?.path()).ok());
        targets.filter(|target| ["memfd", "eventfd"].iter().any(|kind| target.to_string_lossy().contains(kind))).count()
    };
    for _ in 0..3 {
        let mut client = enabled_client(&folder, "a");
        assert_eq!(client.read(SCRATCH), 0);
        client.write(SCRATCH, 7);
        client.map(0, 4096, Some(&memfd(4096))).unwrap();
        client.eventfd(MSIX, IRQ_TRIGGER, 3);
        client.eventfd(INTX, IRQ_UNMASK, 0);
        assert_eq!((client_fds(), folder.status().nodes[0].attached), (2, Some(true)));
        drop(client);
        wait_until("the descriptors are closed", || client_fds() == 0);
        assert_eq!(folder.status().nodes[0].attached, Some(false));
    }
    wait_until("the RAM is unmapped", || !fs::read_to_string(server.proc("maps")).unwrap().contains("memfd"));
}

#[test]
fn a_second_client_is_turned_away_and_the_first_goes_on() {
    let (folder, server) = start("--socket a");
    let mut first = enabled_client(&folder, "a");
    first.write(SCRATCH, 7);
    Client::connect(&folder.path("a")).expect_hangup();
    server.wait_for_log("Give each QEMU its own --socket");
    assert_eq!(first.read(SCRATCH), 7);
}

#[test]
fn bad_requests_are_refused_and_the_connection_lives() {
    let (folder, _server) = start("--socket a");
    let mut client = Client::attach(&folder.path("a"));
    for (region, offset, count) in
        [(BAR0, 4 << 20, 8), (BAR0, u64::MAX, 8), (CONFIG, 4095, 2), (1, 0, 4), (BAR0, 0, 2 << 20)]
    {
        assert_eq!(client.read_region(region, offset, count), Err(Refused));
    }
    // These are posted. A reply to either would fail the next `call`.
    client.write(4 << 20, 1);
    client.write(u64::MAX, 1);

    let (_reader, pipe) = io::pipe().unwrap();
    let trigger = IRQ_EVENTFD | IRQ_TRIGGER;
    assert_eq!(client.set_irq(MSIX, trigger, 0, &[pipe.as_raw_fd()]), Err(Refused));
    for (index, flags, number) in [(MSIX, trigger, 32), (MSIX, trigger, u32::MAX), (9, trigger, 0), (INTX, 0, 0)] {
        assert_eq!(client.set_irq(index, flags, number, &[]), Err(Refused));
    }
    assert_eq!(client.map(0, 8192, Some(&memfd(4096))), Err(Refused));
    assert_eq!(client.call(999, &[], &[]), Err(Refused));
    assert_eq!(client.read_region(CONFIG, 0, 2), Ok(vec![0x77, 0x10]));
}

#[test]
fn a_malformed_message_costs_only_its_own_connection() {
    let (folder, _server) = start("--socket a --socket b");
    let mut bystander = enabled_client(&folder, "b");
    bystander.write(SCRATCH, 7);

    let unterminated = [&body![1u16, VERSION, 22u32, 0u64, 0u32][..], b"{}"].concat();
    let shorter_than_its_header = body![1u16, VERSION, 4u32, 0u64, 0u32];
    for message in [unterminated, shorter_than_its_header] {
        let mut client = Client::connect(&folder.path("a"));
        client.stream.write_all(&message).unwrap();
        client.expect_hangup();
    }
    for cut_short in [&body![1u16, REGION_WRITE, 40u32, 0u64, 0u32][..], b"abc"] {
        Client::attach(&folder.path("a")).stream.write_all(cut_short).unwrap();
    }
    assert_eq!(Client::attach(&folder.path("a")).read_region(CONFIG, 0, 2), Ok(vec![0x77, 0x10]));
    assert_eq!(bystander.read(SCRATCH), 7);
}

#[test]
fn a_flood_of_mistakes_is_rate_limited_in_the_log() {
    let (folder, mut server) = start("--socket a");
    let mut client = Client::attach(&folder.path("a"));
    (0..5000).for_each(|_| client.write(4 << 20, 1));
    client.read(SCRATCH);
    server.stop(Signal::SIGTERM);
    assert!(server.log().contains("too many warnings"));
    assert!((1..500).contains(&server.log().matches("refused a write").count()));
}
