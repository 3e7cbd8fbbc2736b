//! Register sequences that need no state. Ports count from 0 here.

use qibemu_mad::Lid;

use super::bus::{Bus, EAGER, QUEUES, RING, SDMA_HEADS};
use super::registers::*;

/// The sizes of the rings.
#[derive(Clone, Copy, Debug)]
pub struct Rings {
    /// In the send DMA ring.
    pub descriptors: u64,
    /// In a header queue. One always stays empty.
    pub entries: u64,
    pub entry_words: u64,
    /// How many entries of the eager array a context fills. The chip wraps at 2048, or at 1024 while port 2 receives.
    pub eager_entries: u64,
}

impl Rings {
    /// The header queue is short, so that a test soon fills it.
    pub const USUAL: Self = Self { descriptors: 256, entries: 16, entry_words: 32, eager_entries: 2048 };

    /// Entries share buffers, since no more can be in use than the header queue is long.
    pub fn eager_buffer(self, port: u64, index: u64) -> u64 {
        let buffers = self.entries.next_power_of_two();
        EAGER + (port * buffers + index % buffers) * 4096
    }
}

pub fn queue_of(context: u64) -> u64 {
    QUEUES + context * 0x1000
}

/// Turns on memory space and bus mastering.
pub fn enable_device(bus: &mut impl Bus) {
    bus.write_config(0x04, 2, 0b110);
}

/// Makes a port ready to send, and to receive into the context that has its number. Its link stays off.
pub fn start_port(bus: &mut impl Bus, port: u64, rings: Rings, lid: Lid) {
    let page = port * PORT_2;
    bus.write(RCV_HDR_ENT_SIZE, rings.entry_words);
    bus.write(RCV_HDR_CNT, rings.entries);
    set_lid(bus, port, lid, 0);
    bus.write(PORT_RCV_CTRL + page, RCV_PORT_ENABLE);
    open_context(bus, port, port, port * 1024, rings);
    bus.write(SDMA_BASE + page, RING + page);
    bus.write(SDMA_HEAD_ADDR + page, SDMA_HEADS + port * 8);
    load_ring(bus, port, rings);
    bus.write(PORT_SEND_CTRL + page, SEND_ENABLE | SDMA_ENABLE | SDMA_INT_ENABLE);
}

/// The same register holds the rates to offer, which are 4X at any speed.
pub fn set_lid(bus: &mut impl Bus, port: u64, lid: Lid, lmc: u8) {
    bus.write(IBC_CTRL_B + port * PORT_2, u64::from(u16::MAX << lmc) << 48 | u64::from(lid.0) << 32 | 0x3f);
}

/// Enables the link, with two data lanes and packets of up to 1056 words, and gives it a command such as [`POLL`].
pub fn command_link(bus: &mut impl Bus, port: u64, command: u64) {
    bus.write(IBC_CTRL_A + port * PORT_2, LINK_ENABLE | 1 << 48 | 1056 << 21 | command);
}

/// Empties the send DMA ring, and has the chip check generations from 0.
pub fn load_ring(bus: &mut impl Bus, port: u64, rings: Rings) {
    let page = port * PORT_2;
    bus.write(SDMA_LEN_GEN + page, rings.descriptors);
    bus.write(SDMA_LEN_GEN + page, rings.descriptors | 1 << 18);
    bus.write(SDMA_TAIL + page, 0);
}

/// Enables a context whose share of the eager array starts at entry `first`.
pub fn open_context(bus: &mut impl Bus, port: u64, context: u64, first: u64, rings: Rings) {
    bus.write(RCV_HDR_ADDR + context * 8, queue_of(context));
    for index in 0..rings.eager_entries {
        bus.write(EAGER_ARRAY + (first + index) * 8, 2 << 37 | rings.eager_buffer(port, index) >> 11);
    }
    let control = bus.read(PORT_RCV_CTRL + port * PORT_2);
    bus.write(PORT_RCV_CTRL + port * PORT_2, control | 1 << context);
}

/// Copies bytes to BAR0 with 8-byte stores, and a 4-byte one for an odd word.
pub fn fill(bus: &mut impl Bus, offset: u64, bytes: &[u8]) {
    (offset..).step_by(8).zip(bytes.chunks(8)).for_each(|(offset, piece)| bus.store(offset, piece));
}
