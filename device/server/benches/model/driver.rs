//! As much of a driver as moves packets. It does what Linux does for each, and never looks at their data.

use std::fs::File;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use qibemu_mad::link::PortState;
use qibemu_mad::{Lid, Packet};
use qibemu_regs::format::Rhf;
use qibemu_regs::{Location, Port, Reg, SendBuffer};
use qibemu_server::Plug;
use vfio_bindings::bindings::vfio::{VFIO_PCI_BAR0_REGION_INDEX as BAR0, VFIO_PCI_CONFIG_REGION_INDEX as CONFIG};
use vfio_user::{DmaMapFlags, ServerBackend};
use vm_memory::{Bytes, FileOffset, MmapRegion, VolatileMemory};

pub const PAYLOAD: usize = 4096;
pub const DATA_BYTES: usize = 256 << 20;
/// The packets for each doorbell.
pub const BATCH: usize = 32;

// Places in memory.
const SEND_HEAD: usize = 0;
const SEND_RING: usize = 0x1000;
const HEADERS: usize = 0x2000;
const HEADER_QUEUE: usize = 0x1_0000;
const EAGER: usize = 1 << 20;
const DATA: usize = 16 << 20;

const DESCRIPTORS: usize = 256;
const ENTRIES: usize = 2048;
const ENTRY_BYTES: usize = 128;
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Driver<'a> {
    plug: Plug<'a>,
    memory: MmapRegion,
    pub lid: Lid,
    descriptors: usize,
    received: usize,
    /// The next bytes of the data to send.
    next: usize,
}

impl<'a> Driver<'a> {
    /// Sets up a chip, and starts its link.
    pub fn new(mut plug: Plug<'a>, lid: Lid) -> Self {
        let file = File::from(memfd_create("ram", MFdFlags::MFD_ALLOW_SEALING).unwrap());
        let size = DATA + DATA_BYTES;
        file.set_len(size as u64).unwrap();
        fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK)).unwrap();
        plug.device().dma_map(DmaMapFlags::READ_WRITE, 0, 0, size as u64, file.try_clone().ok()).unwrap();
        plug.device().region_write(CONFIG, 4, &[0b110, 0]).unwrap();
        let memory = MmapRegion::from_file(FileOffset::new(file, 0), size).unwrap();
        let mut driver = Self { plug, memory, lid, descriptors: 0, received: 0, next: 0 };
        for (index, location) in Reg::RcvEgrArray.locations().take(ENTRIES).enumerate() {
            driver.write(location, 2 << 37 | (EAGER + index * PAYLOAD) >> 11);
        }
        for (register, value) in [
            (Reg::RcvHdrEntSize, ENTRY_BYTES / 4),
            (Reg::RcvHdrCnt, ENTRIES),
            (Reg::RcvHdrAddr, HEADER_QUEUE),
            (Reg::PortRcvCtrl, 1 << 39 | 1), // The port, and context 0
            (Reg::SendDmaBase, SEND_RING),
            (Reg::SendDmaLenGen, DESCRIPTORS),
            (Reg::SendDmaHeadAddr, SEND_HEAD),
            (Reg::PortSendCtrl, 1 << 11 | 1 << 3), // Send DMA, and sending
            (Reg::IbcCtrlB, 0xffff << 48 | usize::from(lid.0) << 32 | 0x3f), // 4X at any speed
        ] {
            driver.write(register, value);
        }
        driver.command_link(2 << 16); // Poll
        driver
    }

    pub fn write(&mut self, register: impl Into<Location>, value: usize) {
        self.plug.device().region_write(BAR0, register.into().offset(), &value.to_le_bytes()).unwrap();
    }

    pub fn read(&mut self, register: Reg) -> u64 {
        let mut bytes = [0; 8];
        self.plug.device().region_read(BAR0, Location::from(register).offset(), &mut bytes).unwrap();
        u64::from_le_bytes(bytes)
    }

    fn command_link(&mut self, command: usize) {
        // Enabled, with two data lanes and packets of up to 1056 words
        self.write(Reg::IbcCtrlA, 1 << 61 | 1 << 48 | 1056 << 21 | command);
    }

    pub fn activate(&mut self) {
        let deadline = Instant::now() + PATIENCE;
        while self.read(Reg::IbcStatusA) >> 5 & 7 == 0 {
            assert!(Instant::now() < deadline, "the link does not train");
        }
        for state in [PortState::ARMED, PortState::ACTIVE] {
            self.command_link(usize::from(state.0 - 1) << 19);
        }
    }

    /// Gives the first `bytes` of the data their pages.
    pub fn fill_data(&mut self, bytes: usize) {
        (0..bytes).step_by(PAYLOAD).for_each(|offset| self.put(DATA + offset, &[0x5a; PAYLOAD]));
    }

    fn put(&self, address: usize, bytes: &[u8]) {
        self.memory.as_volatile_slice().write_slice(bytes, address).unwrap();
    }

    pub fn send_by_pio(&mut self, packet: &Packet) {
        let for_port = |buffer: &SendBuffer| buffer.vl15_port() == packet.is_management().then_some(Port::One);
        let start = SendBuffer::all().find(for_port).unwrap().offset();
        let pbc = pbc(packet).to_le_bytes();
        for (store, offset) in [&pbc[..]].into_iter().chain(packet.bytes().chunks(8)).zip((start..).step_by(8)) {
            self.plug.device().region_write(BAR0, offset, store).unwrap();
        }
    }

    /// Sends a batch with the headers of `like`, and the next payloads of the first `span` bytes of the data.
    pub fn send_by_dma(&mut self, like: &Packet, span: usize) {
        const LAST_AND_HEAD_TO_HOST: usize = 0b101 << 11;
        const FIRST: usize = 1 << 12;
        const LARGE_BUFFER: usize = 1 << 14;
        let header_bytes = like.bytes().len() - PAYLOAD;
        self.put(HEADERS, &pbc(like).to_le_bytes());
        self.put(HEADERS + 8, &like.bytes()[..header_bytes]);
        let header_words = 2 + header_bytes / 4;
        for _ in 0..BATCH {
            for (address, rest) in [
                (HEADERS, header_words << 16 | FIRST),
                (DATA + self.next, (PAYLOAD / 4) << 16 | LAST_AND_HEAD_TO_HOST | header_words),
            ] {
                let place = SEND_RING + self.descriptors * 16;
                self.memory
                    .as_volatile_slice()
                    .store(address << 32 | rest | LARGE_BUFFER, place, Ordering::Release)
                    .unwrap();
                self.descriptors = (self.descriptors + 1) % DESCRIPTORS;
            }
            self.next = (self.next + PAYLOAD) % span;
        }
        self.write(Reg::SendDmaTail, self.descriptors);
    }

    /// Waits for so many packets with a payload, and frees their room. Returns the flags of the last.
    pub fn receive(&mut self, packets: usize) -> Rhf {
        self.received += packets;
        let (last, mut deadline) = (self.received - 1, None);
        let place = HEADER_QUEUE + (last % ENTRIES + 1) * ENTRY_BYTES - Rhf::SIZE;
        let flags = loop {
            let flags = Rhf(self.memory.as_volatile_slice().load(place, Ordering::Acquire).unwrap());
            if usize::from(flags.sequence()) == last % usize::from(Rhf::LAST_SEQUENCE) + 1 {
                break flags;
            }
            assert!(Instant::now() < *deadline.get_or_insert(Instant::now() + PATIENCE), "a packet is missing");
        };
        assert!(flags.uses_eager_buffer(), "a payload is missing");
        self.write(Reg::RcvEgrIndexHead, flags.eager_index().into());
        self.write(Reg::RcvHdrHead, self.received % ENTRIES * ENTRY_BYTES / 4);
        flags
    }

    /// Copies the first driver's data to the second's eager buffers, as the chips would.
    pub fn copy_like_dma([from, to]: &[Self; 2]) {
        for offset in (0..DATA_BYTES).step_by(PAYLOAD) {
            let buffer = to.memory.get_slice(EAGER + offset % (ENTRIES * PAYLOAD), PAYLOAD).unwrap();
            from.memory.get_slice(DATA + offset, PAYLOAD).unwrap().copy_to_volatile_slice(buffer);
        }
    }

    /// Copies the first driver's data over the second's.
    pub fn copy_all([from, to]: &[Self; 2]) {
        let [from, to] = [from, to].map(|driver| driver.memory.get_slice(DATA, DATA_BYTES).unwrap());
        from.copy_to_volatile_slice(to);
    }

    /// The start of a packet's payload.
    pub fn payload<const N: usize>(&self, flags: Rhf) -> [u8; N] {
        let mut bytes = [0; N];
        self.memory
            .as_volatile_slice()
            .read_slice(&mut bytes, EAGER + usize::from(flags.eager_index()) * PAYLOAD)
            .unwrap();
        bytes
    }
}

fn pbc(packet: &Packet) -> usize {
    usize::from(packet.is_management()) << 63 | packet.words()
}
