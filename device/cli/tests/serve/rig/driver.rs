//! Just enough of a driver to move packets through port 1.
//!
//! Offsets and bits are spelt out here, as `ib_qib` knows them, so that they check the model's own table.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::client::{BAR0, CONFIG, Client, body, memfd};
use super::wait_until;

pub const REVISION: u64 = 0x0;
pub const SCRATCH: u64 = 0x20;
pub const INT_MASK: u64 = 0x68;
pub const INT_CLEAR: u64 = 0x78;
pub const ERR_STATUS: u64 = 0x88;
pub const INT_REDIRECT_0: u64 = 0x540;
pub const PORT_ERR_MASK: u64 = 0x1080;
pub const PORT_ERR_STATUS: u64 = 0x1088;
pub const PORT_ERR_CLEAR: u64 = 0x1090;
pub const RCV_CTRL: u64 = 0x100;
const RCV_HDR_SIZE: u64 = 0x110;
const RCV_HDR_CNT: u64 = 0x118;
const RCV_HDR_ENT_SIZE: u64 = 0x120;
const RCV_HDR_ADDR: u64 = 0x280;
const RCV_AVAIL_TIMEOUT: u64 = 0xc00;
const PORT_RCV_CTRL: u64 = 0x1100;
const PORT_SEND_CTRL: u64 = 0x11c0;
const SEND_DMA_BASE: u64 = 0x11f8;
const SEND_DMA_LEN_GEN: u64 = 0x1200;
const SEND_DMA_TAIL: u64 = 0x1208;
const SEND_DMA_HEAD_ADDR: u64 = 0x1218;
pub const IBC_STATUS_A: u64 = 0x1540;
pub const IBC_CTRL_A: u64 = 0x1560;
const IBC_CTRL_B: u64 = 0x1568;
const EAGER_ARRAY: u64 = 0x1_4000;
const SEND_BUFFER_0: u64 = 0x10_0000;
const VL15_BUFFER: u64 = 0x1c_0000;
pub const RCV_HDR_HEAD: u64 = 0x20_0008;
const RCV_EGR_INDEX_HEAD: u64 = 0x20_0018;

pub const DOWN: u64 = 0;
pub const INIT: u64 = 1;
const ARMED: u64 = 2;
const ACTIVE: u64 = 3;

/// Guest RAM lies above 4 GiB. The places in it below are offsets.
pub const RAM: u64 = 1 << 32;
pub const RAM_BYTES: u64 = 16 << 20;
pub const SDMA_HEAD: u64 = 0;
const SDMA_RING: u64 = 0x1000;
pub const HEADER_QUEUE: u64 = 0x1_0000;
pub const SDMA_BUFFERS: u64 = 1 << 20;
pub const EAGER_BUFFERS: u64 = 8 << 20;

pub const HEADER_ENTRIES: u64 = 16;
pub const ENTRY_WORDS: u64 = 32;
/// Both ends use it: a cable needs no routing.
const LID: u16 = 1;
const HEADER_BYTES: usize = 28;
/// After the PBC and the headers.
pub const PAYLOAD_IN_IMAGE: u64 = 8 + HEADER_BYTES as u64;

/// The sizes of the rings.
#[derive(Clone, Copy, Debug)]
pub struct Rings {
    pub descriptors: u64,
    pub entries: u64,
    pub entry_words: u64,
}

pub struct Driver {
    pub client: Client,
    pub ram: File,
    /// A change takes effect with [`Self::restart`].
    pub rings: Rings,
    descriptors_queued: u64,
    packets_received: u64,
}

/// Two drivers with Active ports.
pub fn active_pair(sockets: [&Path; 2]) -> [Driver; 2] {
    let mut pair = sockets.map(Driver::attach);
    activate(&mut pair);
    pair
}

pub fn activate(pair: &mut [Driver; 2]) {
    // Both keep looking, as their interrupt handlers would.
    wait_until("the link trains", || pair.each_mut().map(Driver::link_state) == [INIT; 2]);
    pair.iter_mut().for_each(Driver::activate);
}

impl Driver {
    /// Attaches, sets up sending and receiving, and starts to poll for a link.
    pub fn attach(socket: &Path) -> Self {
        let (mut client, ram) = (Client::attach(socket), memfd(RAM_BYTES));
        client.map(RAM, RAM_BYTES, Some(&ram)).unwrap();
        let rings = Rings { descriptors: 256, entries: HEADER_ENTRIES, entry_words: ENTRY_WORDS };
        let mut driver = Self { client, ram, rings, descriptors_queued: 0, packets_received: 0 };
        driver.restart();
        driver
    }

    /// Resets the device and sets it up anew, with no new DMA map.
    pub fn restart(&mut self) {
        self.client.reset();
        self.set_up();
    }

    /// Sets up a chip that has just been reset.
    pub fn set_up(&mut self) {
        let (client, rings) = (&mut self.client, self.rings);
        self.ram.write_all_at(&[0; 0x2_0000], 0).unwrap();
        (self.descriptors_queued, self.packets_received) = (0, 0);
        enable_device(client);
        for index in 0..2048 {
            client.write(EAGER_ARRAY + 8 * index, 2 << 37 | (RAM + EAGER_BUFFERS + 4096 * index) >> 11);
        }
        for (register, value) in [
            (RCV_HDR_SIZE, 9),
            (RCV_HDR_ENT_SIZE, rings.entry_words),
            (RCV_HDR_CNT, rings.entries),
            (RCV_HDR_ADDR, RAM + HEADER_QUEUE),
            (RCV_AVAIL_TIMEOUT, 375),
            (RCV_CTRL, 1 << 20),          // IntrAvail of context 0
            (PORT_RCV_CTRL, 1 << 39 | 1), // RcvIBPortEnable, context 0
            (RCV_HDR_HEAD, 16 << 32),     // Interrupt after 16 packets or the timeout
            (SEND_DMA_BASE, RAM + SDMA_RING),
            (SEND_DMA_LEN_GEN, rings.descriptors),
            (SEND_DMA_LEN_GEN, rings.descriptors | 1 << 18),
            (SEND_DMA_HEAD_ADDR, RAM + SDMA_HEAD),
            (PORT_SEND_CTRL, 1 << 11 | 1 << 9 | 1 << 3), // SDmaEnable, SDmaIntEnable, SendEnable
            (IBC_CTRL_B, 0xffff << 48 | u64::from(LID) << 32 | 0x3f), // 4X, any speed
        ] {
            client.write(register, value);
        }
        self.command_link(2 << 16); // Poll
    }

    /// Takes a port that is at Init to Active.
    pub fn activate(&mut self) {
        for state in [ARMED, ACTIVE] {
            self.command_link(state << 19);
            assert_eq!(self.link_state(), state);
        }
    }

    fn command_link(&mut self, command: u64) {
        // IBLinkEn, two data lanes and packets of up to 1056 words
        self.client.write(IBC_CTRL_A, 1 << 61 | 1 << 48 | 1056 << 21 | command);
    }

    pub fn link_state(&mut self) -> u64 {
        self.client.read(IBC_STATUS_A) >> 5 & 7
    }

    pub fn send_by_pio(&mut self, payload: &[u8]) {
        self.fill_buffer(SEND_BUFFER_0, &send_image(false, payload));
    }

    pub fn send_on_vl15(&mut self, payload: &[u8]) {
        self.fill_buffer(VL15_BUFFER, &send_image(true, payload));
    }

    /// Sends on VL15 to the permissive LID, as a directed route starts.
    pub fn send_to_neighbour(&mut self, payload: &[u8]) {
        let mut image = send_image(true, payload);
        image[10..12].fill(0xff);
        self.fill_buffer(VL15_BUFFER, &image);
    }

    fn fill_buffer(&mut self, buffer: u64, image: &[u8]) {
        for (store, offset) in image.chunks(8).zip((buffer..).step_by(8)) {
            self.client.write_region(BAR0, offset, store);
        }
    }

    /// Puts a packet in the SDMA ring, which must have room. [`Self::ring_doorbell`] sends it.
    pub fn queue(&mut self, payload: &[u8]) {
        let (image, buffer) = (send_image(false, payload), SDMA_BUFFERS + 8192 * self.tail());
        self.ram.write_all_at(&image, buffer).unwrap();
        self.queue_descriptor(RAM + buffer, image.len() as u64 / 4);
    }

    pub fn queue_descriptor(&mut self, address: u64, words: u64) {
        let generation = self.descriptors_queued / self.rings.descriptors % 4;
        // Large buffer, head to host, first and last
        let low = address << 32 | generation << 30 | words << 16 | 0b1111 << 11;
        self.ram.write_all_at(&body![low, address >> 32], SDMA_RING + 16 * self.tail()).unwrap();
        self.descriptors_queued += 1;
    }

    fn tail(&self) -> u64 {
        self.descriptors_queued % self.rings.descriptors
    }

    pub fn ring_doorbell(&mut self) {
        self.client.write(SEND_DMA_TAIL, self.tail());
    }

    pub fn ring_is_empty(&self) -> bool {
        self.ram_word(SDMA_HEAD) == self.tail()
    }

    pub fn ram_word(&self, offset: u64) -> u64 {
        let mut bytes = [0; 8];
        self.ram.read_exact_at(&mut bytes, offset).unwrap();
        u64::from_le_bytes(bytes)
    }

    /// The payload of the next packet in memory, if there is one. Its queue entry goes back to the chip.
    pub fn try_receive(&mut self) -> Option<Vec<u8>> {
        let Rings { entries, entry_words, .. } = self.rings;
        let entry = |count: u64| count % entries * entry_words;
        let flags_at = HEADER_QUEUE + 4 * (entry(self.packets_received) + entry_words - 2);
        if self.ram_word(flags_at) >> 32 & 0xf != self.packets_received % 13 + 1 {
            return None;
        }
        // Reading a file is not atomic, so only this second look is sure to be whole.
        let flags = self.ram_word(flags_at);
        assert_eq!((flags >> 53, flags >> 31 & 1), (0, 1), "no error, and an eager buffer: {flags:#x}");
        let mut payload = vec![0; (flags & 0x7ff) as usize * 4 - HEADER_BYTES - 4];
        let buffer = flags >> 16 & 0xfff;
        self.ram.read_exact_at(&mut payload, EAGER_BUFFERS + 4096 * buffer).unwrap();
        self.packets_received += 1;
        self.client.write(RCV_EGR_INDEX_HEAD, buffer);
        self.client.write(RCV_HDR_HEAD, 16 << 32 | entry(self.packets_received));
        Some(payload)
    }

    #[track_caller]
    pub fn receive(&mut self) -> Vec<u8> {
        let mut payload = None;
        wait_until("a packet arrives", || {
            payload = self.try_receive();
            payload.is_some()
        });
        payload.unwrap()
    }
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
    client.write(PORT_SEND_CTRL, 1 << 12 | 1 << 9);
}

/// A PBC, then a UD send of whole words.
fn send_image(management: bool, payload: &[u8]) -> Vec<u8> {
    let words = u16::try_from((HEADER_BYTES + payload.len()) / 4 + 1).unwrap();
    let (lane, qp) = if management { (15, 0) } else { (0, 2) };
    let pbc = u64::from(management) << 63 | u64::from(words);
    let lrh = [lane << 12 | 2, LID, words, LID].map(u16::to_be_bytes);
    let bth_and_deth = [0x6400_ffff, qp, 0, 0, qp].map(u32::to_be_bytes);
    [&pbc.to_le_bytes(), lrh.as_flattened(), bth_and_deth.as_flattened(), payload].concat()
}
