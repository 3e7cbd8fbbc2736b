//! A bare chip with a fake host, in virtual time.

mod host;
mod packets;

use std::time::Duration;

pub use qibemu_chip::Board;
use qibemu_chip::{Chip, Identity, Injection, Lanes, NoRoom, WhenFull};
use qibemu_mad::link::{Change, End, Rate, Speeds, Widths};
use qibemu_mad::{Guid, Lid, Packet, Time};
pub use qibemu_regs::Port;

pub use self::host::*;
pub use self::packets::*;
pub use crate::driver::registers::*;
pub use crate::driver::setup::queue_of;
pub use crate::driver::{Bus, EAGER, QUEUES, RAM, RAM_SIZE, RING, SDMA_HEADS, SEND_DATA, SHADOW};
use crate::driver::{Rings, setup};

pub const SECOND: Duration = Duration::from_secs(1);
pub const QDR_4X: Change = Change::Trained(Rate { width: Widths::X4, speed: Speeds::QDR });

pub const RING_SIZE: u64 = 8;
pub const QUEUE_ENTRIES: u64 = 32;
/// Small, so that a test soon wraps them.
const RINGS: Rings = Rings { descriptors: RING_SIZE, entries: QUEUE_ENTRIES, entry_words: 32, eager_entries: 32 };

pub struct Rig {
    pub chip: Chip,
    pub host: FakeHost,
    pub now: Time,
}

impl Bus for Rig {
    fn write_config(&mut self, offset: u64, size: usize, value: u64) {
        self.chip.write_config(self.now, &mut self.host, offset, &value.to_le_bytes()[..size]);
    }

    fn read(&mut self, offset: u64) -> u64 {
        let mut bytes = [0; 8];
        self.chip.read_bar(self.now, &mut self.host, offset, &mut bytes);
        u64::from_le_bytes(bytes)
    }

    fn store(&mut self, offset: u64, data: &[u8]) {
        self.chip.write_bar(self.now, &mut self.host, offset, data);
    }

    fn read_ram(&self, address: u64, data: &mut [u8]) {
        data.copy_from_slice(self.host.bytes(address, data.len()));
    }

    fn write_ram(&mut self, address: u64, data: &[u8]) {
        self.host.put(address, data);
    }
}

impl Rig {
    pub fn powered(board: Board) -> Self {
        let chip = Chip::new(Identity { board, guid: Guid(0x0011_7500_00ab_cdef), defect: None });
        Self { chip, host: FakeHost::default(), now: Time::ZERO }
    }

    /// With memory space, bus mastering and MSI-X on.
    pub fn enabled(board: Board) -> Self {
        let mut rig = Self::powered(board);
        rig.enable();
        rig
    }

    /// Ready to send and receive, with links that are about to train. Every interrupt is masked.
    pub fn probed(board: Board) -> Self {
        let mut rig = Self::enabled(board);
        rig.probe(board);
        rig
    }

    /// A QLE7340 whose port is Active.
    pub fn active() -> Self {
        Self::active_on(Board::Qle7340)
    }

    pub fn active_on(board: Board) -> Self {
        let mut rig = Self::powered(board);
        rig.bring_up(board);
        assert_eq!(rig.host.mistakes, [""; 0]);
        rig.host.take();
        rig
    }

    fn enable(&mut self) {
        setup::enable_device(self);
        self.write_config(0xb2, 2, 0x8000);
    }

    /// As Linux does, it keeps a shadow of the send buffers' states and starts each port in Sleep.
    fn probe(&mut self, board: Board) {
        self.write(SEND_BUF_AVAIL_ADDR, SHADOW);
        self.write(SEND_CTRL, SHADOW_UPDATES);
        for port in 0..board.ports().len() as u64 {
            setup::start_port(self, port, RINGS, Lid(LID));
            setup::command_link(self, port, SLEEP);
        }
    }

    /// Takes a chip that is new, or has just been reset, to where each port is Active.
    pub fn bring_up(&mut self, board: Board) {
        self.enable();
        self.probe(board);
        self.wait(SECOND);
        for &port in board.ports() {
            let index = port.index() as u64;
            self.tell_link(port, QDR_4X);
            setup::command_link(self, index, ARM);
            setup::command_link(self, index, ACTIVATE);
            self.write(PORT_ERR_CLEAR + index * PORT_2, !0);
        }
    }

    /// `page` is 0 or [`PORT_2`].
    pub fn load_ring(&mut self, page: u64) {
        setup::load_ring(self, page / PORT_2, RINGS);
    }

    /// Enables a context with 32 eager buffers, from entry `first` of the eager array.
    pub fn open_context(&mut self, port: u64, context: u64, first: u64) {
        setup::open_context(self, port, context, first, RINGS);
    }

    pub fn fill(&mut self, buffer: u64, image: &[u8]) {
        setup::fill(self, buffer_offset(buffer), image);
    }

    /// The RHF of an entry of a header queue.
    pub fn rhf(&self, context: u64, entry: u64) -> u64 {
        self.host.word(queue_of(context) + entry * 128 + 120)
    }

    pub fn config(&self, offset: u64, size: usize) -> u64 {
        let mut bytes = [0; 8];
        self.chip.read_config(offset, &mut bytes[..size]);
        u64::from_le_bytes(bytes)
    }

    pub fn set(&mut self, offset: u64, bits: u64) {
        self.write(offset, self.chip.peek(offset) | bits);
    }

    pub fn clear(&mut self, offset: u64, bits: u64) {
        self.write(offset, self.chip.peek(offset) & !bits);
    }

    /// Lets time pass, and calls the chip only at its deadlines.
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
