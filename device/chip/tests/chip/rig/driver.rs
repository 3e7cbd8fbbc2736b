//! The least of a driver: it does what `ib_qib` does, with smaller rings.

use qibemu_mad::link::{Change, Rate, Speeds, Widths};

use super::*;

pub const SHADOW: u64 = RAM;
pub const SDMA_HEADS: u64 = RAM + 0x100;
pub const RING: u64 = RAM + 0x1000;
pub const SEND_DATA: u64 = RAM + 0x1_0000;
pub const QUEUES: u64 = RAM + 0x4_0000;
pub const EAGER: u64 = RAM + 0x8_0000;

pub const LID: u16 = 0x0104;
pub const RING_SIZE: u64 = 8;
pub const QUEUE_ENTRIES: u64 = 32;
pub const QDR_4X: Change = Change::Trained(Rate { width: Widths::X4, speed: Speeds::QDR });

/// A packet from `LID` to `LID` for QP 0x10 of the default partition, with `rest` bytes after its BTH.
pub fn packet(opcode: u8, rest: usize) -> Vec<u8> {
    let mut bytes = vec![0, 2, 1, 4, 0, 0, 1, 4, opcode, 0, 0xff, 0xff, 0, 0, 0, 0x10, 0, 0, 0, 7];
    bytes.extend((0..rest).map(|index| (index % 251 + 1) as u8));
    let words = bytes.len() as u16 / 4 + 1;
    patched(bytes, 4, &words.to_be_bytes())
}

/// An RC Send Only.
pub fn send(payload: usize) -> Vec<u8> {
    packet(0x04, payload)
}

/// A directed-route SMP: VL15, permissive LIDs, QP0.
pub fn smp() -> Vec<u8> {
    patched(patched(packet(0x64, 8 + 256), 0, &[0xf0, 2, 0xff, 0xff, 0, 72, 0xff, 0xff]), 15, &[0])
}

/// Puts a KDETH header, with the checksum of PSM's `ips_kdeth_cksum`, after a packet's BTH.
pub fn with_kdeth(packet: Vec<u8>, route: u32, flags: u16) -> Vec<u8> {
    let sum = (2 + packet.len() as u32 / 4 + 1).wrapping_sub((route >> 16) + (route & 0xffff) + u32::from(flags));
    patched(packet, 20, &[&route.to_le_bytes()[..], &(sum as u16).to_le_bytes(), &flags.to_le_bytes()].concat())
}

pub fn with_grh(local: &[u8]) -> Vec<u8> {
    let bytes = [&local[..8], &[0x60; 40], &local[8..]].concat();
    let words = bytes.len() as u16 / 4 + 1;
    patched(patched(bytes, 1, &[3]), 4, &words.to_be_bytes())
}

pub fn patched(mut bytes: Vec<u8>, at: usize, with: &[u8]) -> Vec<u8> {
    bytes[at..][..with.len()].copy_from_slice(with);
    bytes
}

/// A PBC with these control bits, then the packet.
pub fn image(control: u64, packet: &[u8]) -> Vec<u8> {
    [&(control | (packet.len() as u64 / 4 + 1)).to_le_bytes(), packet].concat()
}

pub fn buffer_offset(buffer: u64) -> u64 {
    if buffer < 128 { 0x10_0000 + buffer * 0x1000 } else { 0x18_0000 + (buffer - 128) * 0x2000 }
}

pub fn queue_of(context: u64) -> u64 {
    QUEUES + context * 0x1000
}

impl Rig {
    /// A QLE7340 whose port is Active.
    pub fn active() -> Self {
        Self::active_on(Board::Qle7340)
    }

    pub fn active_on(board: Board) -> Self {
        let mut rig = Self::probed(board);
        rig.activate(board);
        assert_eq!(rig.host.mistakes, [""; 0]);
        rig.host.take();
        rig
    }

    pub fn activate(&mut self, board: Board) {
        self.wait(SECOND);
        for &port in board.ports() {
            let page = port.index() as u64 * PORT_2;
            self.tell_link(port, QDR_4X);
            self.set(IBC_CTRL_A + page, ARM);
            self.set(IBC_CTRL_A + page, ACTIVATE);
            self.write(PORT_ERR_CLEAR + page, !0);
        }
    }

    /// Ready to send and receive, with links that are about to train. Every interrupt is masked.
    pub fn probed(board: Board) -> Self {
        let mut rig = Self::enabled(board);
        rig.probe(board);
        rig
    }

    pub fn probe(&mut self, board: Board) {
        self.write(0x1e0, SHADOW);
        self.write(SEND_CTRL, SHADOW_UPDATES);
        self.write(RCV_HDR_ENT_SIZE, 32);
        self.write(RCV_HDR_CNT, QUEUE_ENTRIES);
        for port in 0..board.ports().len() as u64 {
            let page = port * PORT_2;
            // Two data lanes, and packets of up to 1056 words.
            self.write(IBC_CTRL_A + page, LINK_ENABLE | 1 << 48 | 1056 << 21 | SLEEP);
            // The LID with an LMC of 0; 4X at any speed.
            self.write(IBC_CTRL_B + page, 0xffff << 48 | u64::from(LID) << 32 | 0x3f);
            self.write(PORT_RCV_CTRL + page, RCV_PORT_ENABLE);
            self.open_context(port, port, port * 1024);
            self.write(0x11f8 + page, RING + page);
            self.write(0x1218 + page, SDMA_HEADS + port * 8);
            self.load_ring(page);
            self.write(PORT_SEND_CTRL + page, SEND_ENABLE | SDMA_ENABLE | SDMA_INT_ENABLE);
        }
    }

    pub fn load_ring(&mut self, page: u64) {
        self.write(SDMA_LEN_GEN + page, RING_SIZE);
        self.write(SDMA_LEN_GEN + page, RING_SIZE | 1 << 18);
        self.write(SDMA_TAIL + page, 0);
    }

    /// Enables a context with 32 eager buffers of 4 KiB, from entry `first` of the eager array.
    pub fn open_context(&mut self, port: u64, context: u64, first: u64) {
        self.write(RCV_HDR_ADDR + context * 8, queue_of(context));
        for index in 0..32 {
            self.write(EAGER_ARRAY + (first + index) * 8, 2 << 37 | (EAGER + (port * 32 + index) * 4096) >> 11);
        }
        self.set(PORT_RCV_CTRL + port * PORT_2, 1 << context);
    }

    /// Fills a send buffer with 8-byte stores, and a 4-byte one for an odd word.
    pub fn fill(&mut self, buffer: u64, image: &[u8]) {
        for (index, piece) in (0..).zip(image.chunks(8)) {
            self.store(buffer_offset(buffer) + index * 8, piece);
        }
    }

    /// The RHF of an entry of a header queue.
    pub fn rhf(&self, context: u64, entry: u64) -> u64 {
        self.host.word(queue_of(context) + entry * 128 + 120)
    }
}
