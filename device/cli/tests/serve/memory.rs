//! DMA that cannot reach its memory.

use std::fs::File;

use nix::libc::{MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE};
use nix::sys::signal::Signal;
use vm_memory::{FileOffset, MmapRegion};

use crate::{start, start_pair};
use qibemu_kit::server::client::{Client, memfd};
use qibemu_kit::server::guest::*;
use qibemu_kit::wait::wait_until;

const UNSHARED: &str = "guest RAM is not shared";

const SDMA_BASE_ERR: u64 = 1 << 42;
const SDMA_MISSING_DW_ERR: u64 = 1 << 46;
const SDMA_HALT_ERR: u64 = 1 << 49;

fn expect_dma_error(driver: &mut Guest, error: u64) {
    driver.bus.write(PORT_ERR_CLEAR, u64::MAX);
    driver.ring_doorbell();
    wait_until("the chip raises its error", || driver.bus.read(PORT_ERR_STATUS) == error | SDMA_HALT_ERR);
}

#[test]
fn dma_outside_guest_memory_raises_the_error_of_the_chip() {
    for address in [RAM + RAM_SIZE, RAM + RAM_SIZE - 8, 0] {
        let (_folder, mut server, [mut a, mut b]) = start_pair();
        a.queue_descriptor(address, 16);
        expect_dma_error(&mut a, SDMA_MISSING_DW_ERR);
        assert_eq!(b.try_receive(), None);
        assert!(server.stop(Signal::SIGTERM).success());
        assert!(!server.log().contains(UNSHARED) && !server.log().contains("panicked"));
    }
}

#[test]
fn unmapped_memory_is_out_of_reach() {
    const UNMAP_ALL: u32 = 2;
    for (flags, address, size) in [(0, RAM + 0x1000, 0x1000), (UNMAP_ALL, 0, 0)] {
        let (_folder, _server, [mut a, _b]) = start_pair();
        a.queue(b"data");
        a.bus.client.unmap(flags, address, size);
        expect_dma_error(&mut a, SDMA_BASE_ERR);
    }
}

#[test]
fn dma_to_unshared_memory_is_explained_once() {
    let (_folder, mut server, [mut a, mut b]) = start_pair();
    b.bus.client.unmap(0, RAM, RAM_SIZE);
    b.bus.client.map(RAM, RAM_SIZE, None).unwrap();
    (0..5).for_each(|_| a.queue(b"data"));
    a.ring_doorbell();
    server.wait_for_log(UNSHARED);
    b.bus.client.reset();
    server.stop(Signal::SIGTERM);
    assert_eq!([UNSHARED, "qibemu qemu-args"].map(|text| server.log().matches(text).count()), [1, 1]);
    assert!(!server.log().contains("guest mistake"), "{}", server.log());
}

/// The log after a client has started as QEMU does: RAM, video memory with no file, and a reset.
fn log_of_start(ram: Option<&File>) -> String {
    let (folder, mut server) = start("--socket a");
    let mut client = Client::attach(&folder.path("a"));
    client.map(0, 1 << 20, ram).unwrap();
    client.map(0xfd00_0000, 1 << 16, None).unwrap();
    client.reset();
    server.stop(Signal::SIGTERM);
    server.log()
}

#[test]
fn unshared_ram_is_explained_before_the_guest_starts() {
    assert!(log_of_start(None).contains(UNSHARED));
    for (mode, is_explained) in [(MAP_PRIVATE, true), (MAP_SHARED, false)] {
        let ram = memfd(1 << 20);
        let file = FileOffset::new(ram.try_clone().unwrap(), 0);
        let _view = MmapRegion::<()>::build(Some(file), 1 << 20, PROT_READ | PROT_WRITE, mode).unwrap();
        assert_eq!(log_of_start(Some(&ram)).contains(UNSHARED), is_explained);
    }
}
