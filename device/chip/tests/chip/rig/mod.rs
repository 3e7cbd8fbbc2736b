//! A chip in a fake computer, with a virtual clock.

mod driver;
mod host;
mod names;

use std::time::Duration;

pub use driver::*;
pub use host::*;
pub use names::*;
pub use qibemu_chip::Board;
use qibemu_chip::{Chip, Identity, Injection, Lanes, NoRoom, WhenFull};
use qibemu_mad::link::{Change, End};
use qibemu_mad::{Guid, Packet, Time};
pub use qibemu_regs::Port;

pub const SECOND: Duration = Duration::from_secs(1);

pub struct Rig {
    pub chip: Chip,
    pub host: FakeHost,
    pub now: Time,
}

impl Rig {
    pub fn powered(board: Board) -> Self {
        let chip = Chip::new(Identity { board, guid: Guid(0x0011_7500_00ab_cdef), defect: None });
        Self { chip, host: FakeHost::new(), now: Time::ZERO }
    }

    /// With memory space, bus mastering and MSI-X on.
    pub fn enabled(board: Board) -> Self {
        let mut rig = Self::powered(board);
        rig.enable();
        rig
    }

    pub fn enable(&mut self) {
        self.write_config(0x04, 2, 0x0006);
        self.write_config(0xb2, 2, 0x8000);
    }

    pub fn config(&self, offset: u64, size: usize) -> u64 {
        let mut bytes = [0; 8];
        self.chip.read_config(offset, &mut bytes[..size]);
        u64::from_le_bytes(bytes)
    }

    pub fn write_config(&mut self, offset: u64, size: usize, value: u64) {
        self.chip.write_config(self.now, &mut self.host, offset, &value.to_le_bytes()[..size]);
    }

    pub fn read(&mut self, offset: u64) -> u64 {
        let mut bytes = [0; 8];
        self.chip.read_bar(self.now, &mut self.host, offset, &mut bytes);
        u64::from_le_bytes(bytes)
    }

    pub fn store(&mut self, offset: u64, data: &[u8]) {
        self.chip.write_bar(self.now, &mut self.host, offset, data);
    }

    pub fn write(&mut self, offset: u64, value: u64) {
        self.store(offset, &value.to_le_bytes());
    }

    pub fn set(&mut self, offset: u64, bits: u64) {
        self.write(offset, self.chip.peek(offset) | bits);
    }

    pub fn clear(&mut self, offset: u64, bits: u64) {
        self.write(offset, self.chip.peek(offset) & !bits);
    }

    /// Lets time pass, waking the chip only when it asks.
    pub fn wait(&mut self, span: Duration) {
        let end = self.now + span;
        while let Some(deadline) = self.chip.deadline().filter(|&deadline| deadline <= end) {
            self.now = self.now.max(deadline);
            self.chip.advance(self.now, &mut self.host);
            assert!(self.chip.deadline().is_none_or(|next| next > self.now), "a timer that ran is still due");
        }
        self.now = end;
    }

    pub fn tell_link(&mut self, port: Port, change: Change) {
        self.chip.link_changed(self.now, &mut self.host, port, change);
    }

    pub fn inject(&mut self, injection: Injection) {
        self.chip.inject(self.now, &mut self.host, injection);
    }

    /// Pulls all that a port has for these lanes.
    pub fn pull(&mut self, port: Port, lanes: Lanes) -> Vec<Vec<u8>> {
        let mut packets = vec![];
        while self.chip.has_output(port, lanes) {
            let packet = self.chip.transmit(self.now, &mut self.host, port, lanes);
            packets.extend(packet.map(|packet| packet.bytes().to_vec()));
        }
        packets
    }

    pub fn sent(&mut self) -> Vec<Vec<u8>> {
        self.pull(Port::One, Lanes::All)
    }

    pub fn offer(&mut self, port: Port, packet: &Packet, when_full: WhenFull) -> Result<(), NoRoom> {
        self.chip.receive(self.now, &mut self.host, port, packet, when_full)
    }

    pub fn arrive(&mut self, bytes: &[u8]) {
        self.offer(Port::One, &Packet::new(bytes.to_vec()), WhenFull::Overflow).unwrap();
    }

    /// Reads and clears the device's errors and port 1's.
    pub fn errors(&mut self) -> (u64, u64) {
        let errors = (self.read(ERR_STATUS), self.read(PORT_ERR_STATUS));
        self.write(ERR_CLEAR, errors.0);
        self.write(PORT_ERR_CLEAR, errors.1);
        errors
    }

    pub fn counter(&mut self, offset: u64) -> u64 {
        self.read(PORT_COUNTERS + offset)
    }

    /// Every register's value.
    pub fn registers(&self) -> Vec<u64> {
        qibemu_regs::Reg::ALL.iter().flat_map(|reg| reg.locations()).map(|at| self.chip.peek(at.offset())).collect()
    }
}

/// Lets a second pass with a cable between port 1 of two chips.
pub fn run_cable(a: &mut Rig, b: &mut Rig) {
    a.wait(SECOND);
    b.wait(SECOND);
    let change = match (a.chip.link_end(Port::One), b.chip.link_end(Port::One)) {
        (End::Up, End::Up) => None,
        (End::Training(ours), End::Training(theirs)) => ours.agree(theirs).map(Change::Trained),
        _ => Some(Change::Lost),
    };
    if let Some(change) = change {
        a.tell_link(Port::One, change);
        b.tell_link(Port::One, change);
    }
    a.sent().iter().for_each(|packet| b.arrive(packet));
    b.sent().iter().for_each(|packet| a.arrive(packet));
}
