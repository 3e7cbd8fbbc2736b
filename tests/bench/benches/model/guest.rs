//! The toy driver inside the server's process. It does what Linux does for each packet, and never reads the data.

use std::fs::File;
use std::time::Instant;

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use qibemu_kit::driver::registers::{FIRST, HEAD_TO_HOST, LAST};
use qibemu_kit::driver::{Bus, Driver, EAGER, RAM, Rings, SEND_DATA, pbc};
use qibemu_kit::server::client::{BAR0, CONFIG};
use qibemu_kit::wait::TIMEOUT;
use qibemu_mad::{Lid, Packet};
use vfio_user::{DmaMapFlags, ServerBackend};
use vm_memory::{FileOffset, MmapRegion, VolatileMemory, VolatileSlice};

pub const PAYLOAD: usize = 4096;
pub const DATA_BYTES: usize = 256 << 20;
/// The packets for each doorbell.
pub const BATCH: usize = 32;

/// The payloads to send. They lie after the eager buffers.
const DATA: u64 = RAM + (16 << 20);
const RINGS: Rings = Rings { entries: 2048, ..Rings::USUAL };

pub struct InProcessBus<'a> {
    device: Box<dyn ServerBackend + 'a>,
    ram: MmapRegion,
}

impl InProcessBus<'_> {
    fn slice(&self, address: u64, length: usize) -> VolatileSlice<'_> {
        self.ram.get_slice(usize::try_from(address - RAM).unwrap(), length).unwrap()
    }
}

impl Bus for InProcessBus<'_> {
    fn write_config(&mut self, offset: u64, size: usize, value: u64) {
        self.device.region_write(CONFIG, offset, &value.to_le_bytes()[..size]).unwrap();
    }

    fn read(&mut self, offset: u64) -> u64 {
        let mut bytes = [0; 8];
        self.device.region_read(BAR0, offset, &mut bytes).unwrap();
        u64::from_le_bytes(bytes)
    }

    fn store(&mut self, offset: u64, data: &[u8]) {
        self.device.region_write(BAR0, offset, data).unwrap();
    }

    fn read_ram(&self, address: u64, data: &mut [u8]) {
        self.slice(address, data.len()).copy_to(data);
    }

    fn write_ram(&mut self, address: u64, data: &[u8]) {
        self.slice(address, data.len()).copy_from(data);
    }
}

pub struct Guest<'a> {
    pub driver: Driver<InProcessBus<'a>>,
    /// The offset in the data of the next payload.
    next: usize,
}

impl<'a> Guest<'a> {
    /// Sets up a chip, and starts its link.
    pub fn new(mut device: Box<dyn ServerBackend + 'a>, lid: Lid) -> Self {
        let file = File::from(memfd_create("ram", MFdFlags::MFD_ALLOW_SEALING).unwrap());
        let size = DATA - RAM + DATA_BYTES as u64;
        file.set_len(size).unwrap();
        fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK)).unwrap();
        device.dma_map(DmaMapFlags::READ_WRITE, 0, RAM, size, file.try_clone().ok()).unwrap();
        let ram = MmapRegion::from_file(FileOffset::new(file, 0), size.try_into().unwrap()).unwrap();
        let mut driver = Driver::new(InProcessBus { device, ram });
        (driver.lid, driver.rings) = (lid, RINGS);
        driver.set_up();
        Self { driver, next: 0 }
    }

    /// Writes the first `bytes` of the data, so that their pages exist.
    pub fn fill_data(&mut self, bytes: usize) {
        (0..bytes as u64).step_by(PAYLOAD).for_each(|at| self.driver.bus.write_ram(DATA + at, &[0x5a; PAYLOAD]));
    }

    /// Sends a batch with the headers of `like`, and the next payloads of the first `span` bytes of the data.
    pub fn send_by_dma(&mut self, like: &Packet, span: usize) {
        let headers = &like.bytes()[..like.bytes().len() - PAYLOAD];
        self.driver.bus.write_ram(SEND_DATA, &pbc(like).to_le_bytes());
        self.driver.bus.write_ram(SEND_DATA + 8, headers);
        let header_words = 2 + headers.len() as u64 / 4;
        for _ in 0..BATCH {
            self.driver.queue_piece(SEND_DATA, header_words, FIRST);
            self.driver.queue_piece(DATA + self.next as u64, PAYLOAD as u64 / 4, LAST | HEAD_TO_HOST | header_words);
            self.next = (self.next + PAYLOAD) % span;
        }
        self.driver.ring_doorbell();
    }

    /// Spins until so many packets have arrived, and frees their room.
    pub fn discard(&mut self, packets: usize) {
        let mut start = None;
        while !self.driver.try_discard(packets as u64) {
            assert!(start.get_or_insert_with(Instant::now).elapsed() < TIMEOUT, "a packet is missing");
        }
    }

    /// Copies the first guest's data to the second's eager buffers, as the chips would.
    pub fn copy_like_dma([from, to]: &[Self; 2]) {
        for offset in (0..DATA_BYTES as u64).step_by(PAYLOAD) {
            let buffer = to.driver.bus.slice(EAGER + offset % (RINGS.entries * PAYLOAD as u64), PAYLOAD);
            from.driver.bus.slice(DATA + offset, PAYLOAD).copy_to_volatile_slice(buffer);
        }
    }

    /// Copies the first guest's data over the second's.
    pub fn copy_all([from, to]: &[Self; 2]) {
        let [from, to] = [from, to].map(|guest| guest.driver.bus.slice(DATA, DATA_BYTES));
        from.copy_to_volatile_slice(to);
    }
}
