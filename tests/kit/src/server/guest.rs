//! The toy driver over a server's socket, with guest RAM in a file.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

pub use qibemu_mad::link::PortState;

use super::client::{BAR0, CONFIG, Client, memfd};
use crate::driver::Driver;
pub use crate::driver::registers::*;
pub use crate::driver::{Bus, RAM, RAM_SIZE, Rings};
use crate::wait::{wait_for, wait_until};

pub type Guest = Driver<SocketBus>;

pub struct SocketBus {
    pub client: Client,
    /// Its first byte is at the address [`RAM`].
    pub ram: File,
}

impl Bus for SocketBus {
    fn write_config(&mut self, offset: u64, size: usize, value: u64) {
        self.client.write_region(CONFIG, offset, &value.to_le_bytes()[..size]);
    }

    fn read(&mut self, offset: u64) -> u64 {
        self.client.read(offset)
    }

    fn store(&mut self, offset: u64, data: &[u8]) {
        self.client.write_region(BAR0, offset, data);
    }

    fn read_ram(&self, address: u64, data: &mut [u8]) {
        self.ram.read_exact_at(data, address - RAM).unwrap();
    }

    fn write_ram(&mut self, address: u64, data: &[u8]) {
        self.ram.write_all_at(data, address - RAM).unwrap();
    }
}

impl Guest {
    /// Attaches, sets up sending and receiving, and starts to poll for a link.
    pub fn attach(socket: &Path) -> Self {
        let (mut client, ram) = (Client::attach(socket), memfd(RAM_SIZE));
        client.map(RAM, RAM_SIZE, Some(&ram)).unwrap();
        let mut guest = Self::new(SocketBus { client, ram });
        guest.restart();
        guest
    }

    /// Resets the device and sets it up again, with no new DMA map.
    pub fn restart(&mut self) {
        self.bus.client.reset();
        self.set_up();
        self.enable_receive_interrupt();
    }
}

/// What needs real time.
impl<B: Bus> Driver<B> {
    #[track_caller]
    pub fn wait_for_link(&mut self, state: PortState) {
        wait_until(&format!("the port is {state}"), || self.link_state() == state);
    }

    #[track_caller]
    pub fn receive(&mut self) -> Vec<u8> {
        wait_for("a packet arrives", || self.try_receive())
    }
}

/// Two guests with Active ports.
pub fn active_pair(sockets: [&Path; 2]) -> [Guest; 2] {
    let mut pair = sockets.map(Guest::attach);
    activate(&mut pair);
    pair
}

pub fn activate<B: Bus>(pair: &mut [Driver<B>; 2]) {
    // Both keep reading their state, as their interrupt handlers would.
    wait_until("the link trains", || pair.each_mut().map(Driver::link_state) == [PortState::INIT; 2]);
    pair.iter_mut().for_each(Driver::activate);
}

/// Turns on memory space and bus mastering.
pub fn enable_device(client: &mut Client) {
    client.write_region(CONFIG, 4, &[0b110, 0]);
}

pub fn enable_msix(client: &mut Client) {
    client.write_region(CONFIG, 0xb2, &[0, 0x80]);
}

/// Makes the port raise SDmaHaltErr, as the driver does at probe, and lets that through as interrupt bit 30.
pub fn raise_port_error(client: &mut Client) {
    client.write(PORT_ERR_MASK, 1 << 49);
    client.write(INT_MASK, 1 << 30);
    client.write(PORT_SEND_CTRL, SDMA_HALT | SDMA_INT_ENABLE);
}
