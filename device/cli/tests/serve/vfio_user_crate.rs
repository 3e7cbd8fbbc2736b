//! The server, as the `vfio_user` crate's own client sees it.
//!
//! That client waits for a reply to every write, and does not look at a reply's error flag. So each test here checks
//! the effect of a request, and the tests of refusals and posted writes use the kit's client.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use qibemu_kit::driver::{Driver, setup};
use qibemu_kit::server::client::{BAR0, CONFIG, INTX, IRQ_EVENTFD, IRQ_TRIGGER, MSIX, memfd};
use qibemu_kit::server::guest::*;
use qibemu_kit::server::{Folder, Process};
use qibemu_kit::wait::wait_until;
use vfio_user::Client;
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

use crate::{new_folder, start};

struct CrateBus {
    client: Client,
    ram: File,
}

impl CrateBus {
    /// `Client::new` agrees on the version, and asks for the device and each of its regions.
    fn attach(folder: &Folder, socket: &str) -> Self {
        let (mut client, ram) = (Client::new(&folder.path(socket)).unwrap(), memfd(RAM_SIZE));
        client.dma_map(0, RAM, RAM_SIZE, ram.as_raw_fd()).unwrap();
        Self { client, ram }
    }

    fn eventfd(&mut self, index: u32, number: u32) -> EventFd {
        let fd = EventFd::new(EFD_NONBLOCK | EFD_CLOEXEC).unwrap();
        self.client.set_irqs(index, IRQ_EVENTFD | IRQ_TRIGGER, number, 1, &[fd.as_raw_fd()]).unwrap();
        fd
    }
}

impl Bus for CrateBus {
    fn write_config(&mut self, offset: u64, size: usize, value: u64) {
        self.client.region_write(CONFIG, offset, &value.to_le_bytes()[..size]).unwrap();
    }

    fn read(&mut self, offset: u64) -> u64 {
        let mut bytes = [0; 8];
        self.client.region_read(BAR0, offset, &mut bytes).unwrap();
        u64::from_le_bytes(bytes)
    }

    fn store(&mut self, offset: u64, data: &[u8]) {
        self.client.region_write(BAR0, offset, data).unwrap();
    }

    fn read_ram(&self, address: u64, data: &mut [u8]) {
        self.ram.read_exact_at(data, address - RAM).unwrap();
    }

    fn write_ram(&mut self, address: u64, data: &[u8]) {
        self.ram.write_all_at(data, address - RAM).unwrap();
    }
}

fn pair() -> (Folder, Process, [Driver<CrateBus>; 2]) {
    let folder = new_folder();
    let server = folder.serve_pair();
    let mut pair = ["a", "b"].map(|socket| Driver::new(CrateBus::attach(&folder, socket)));
    pair.iter_mut().for_each(Driver::set_up);
    activate(&mut pair);
    (folder, server, pair)
}

#[test]
fn it_finds_the_regions_and_the_interrupts() {
    let (folder, server) = start("--socket a");
    let mut client = CrateBus::attach(&folder, "a").client;
    let sizes: Vec<_> = (0..).map_while(|index| Some(client.region(index)?.size)).collect();
    assert_eq!(sizes, [4 << 20, 0, 0, 0, 0, 0, 0, 4096, 0]);
    assert!(client.region(BAR0).unwrap().file_offset.is_none());
    assert_eq!([0, 1, 2, 3].map(|index| client.get_irq_info(index).unwrap().count), [1, 0, 32, 1]);
    let mut ids = [0; 4];
    client.region_read(CONFIG, 0, &mut ids).unwrap();
    assert_eq!(ids, [0x77, 0x10, 0x22, 0x73]);
    assert!(!server.log().contains("WARN"), "{}", server.log());
}

#[test]
fn it_writes_a_register_and_a_reset_undoes_that() {
    let (folder, _server) = start("--socket a");
    let mut bus = CrateBus::attach(&folder, "a");
    setup::enable_device(&mut bus);
    bus.write(SCRATCH, 0x0123_4567_89ab_cdef);
    assert_eq!(bus.read(SCRATCH), 0x0123_4567_89ab_cdef);
    bus.client.reset().unwrap();
    setup::enable_device(&mut bus);
    assert_eq!(bus.read(SCRATCH), 0);
}

#[test]
fn packets_move_through_its_dma_map_until_it_unmaps() {
    const SDMA_BASE_ERR: u64 = 1 << 42;
    let (_folder, _server, [mut a, mut b]) = pair();
    a.send_by_pio(b"by a send buffer");
    assert_eq!(b.receive(), b"by a send buffer");
    b.queue(&[7; 4096]);
    b.ring_doorbell();
    assert_eq!(a.receive(), [7; 4096]);

    b.queue(b"lost");
    b.bus.client.dma_unmap(RAM, RAM_SIZE).unwrap();
    b.ring_doorbell();
    wait_until("the ring cannot be read", || b.bus.read(PORT_ERR_STATUS) & SDMA_BASE_ERR != 0);
    assert_eq!(a.try_receive(), None);
}

#[test]
fn a_packet_signals_its_eventfd_by_intx_or_by_msix() {
    for (index, number, msix_control) in [(INTX, 0, 0), (MSIX, 6, 0x8000)] {
        let (_folder, _server, [mut a, mut b]) = pair();
        b.bus.write_config(0xb2, 2, msix_control);
        b.bus.write(INT_REDIRECT_0, 6);
        b.bus.write(INT_MASK, 1);
        b.enable_receive_interrupt();
        let fd = b.bus.eventfd(index, number);
        assert!(fd.read().is_err());
        a.send_by_pio(b"data");
        wait_until("the eventfd is signalled", || fd.read().is_ok());
        assert_eq!(b.try_receive().unwrap(), b"data");
    }
}
