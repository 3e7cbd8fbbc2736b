//! A toy driver, which moves packets through port 1 as `ib_qib` does.
//!
//! It never waits or reads a clock. Over a [`Bus`] it drives a bare chip in virtual time, a server's socket, or a
//! client inside the server's process.

mod bus;
pub mod registers;
pub mod setup;

use qibemu_mad::link::PortState;
use qibemu_mad::{Lid, Packet};

pub use self::bus::*;
use self::registers::*;
pub use self::setup::Rings;
use crate::agent::Agent;

/// The LRH, BTH and DETH of a datagram.
const HEADER_BYTES: usize = 28;
/// Where the payload of a queued datagram starts in its slot: after the PBC and the headers.
pub const PAYLOAD_IN_SLOT: u64 = 8 + HEADER_BYTES as u64;

pub struct Driver<B> {
    pub bus: B,
    /// A change takes effect with [`Self::set_up`].
    pub rings: Rings,
    /// The port's LID, from [`Self::set_up`] on. It follows the agent's, if there is one.
    pub lid: Lid,
    /// Where datagrams go. Both LIDs start as 1, which will do on a cable with no switch.
    pub dlid: Lid,
    /// If there is one, it answers SMPs during [`Self::try_receive`], and the chip follows what they set.
    pub agent: Option<Agent>,
    /// The received packets that raise an interrupt at once, or 0 for no interrupt.
    interrupt_count: u64,
    descriptors_queued: u64,
    packets_received: u64,
}

impl<B> Driver<B> {
    /// The same driver on another bus, as in a guest that has been restored.
    pub fn on<C>(self, bus: C) -> Driver<C> {
        let Self { bus: _, rings, lid, dlid, agent, interrupt_count, descriptors_queued, packets_received } = self;
        Driver { bus, rings, lid, dlid, agent, interrupt_count, descriptors_queued, packets_received }
    }
}

impl<B: Bus> Driver<B> {
    /// It does not touch the chip before [`Self::set_up`].
    pub fn new(bus: B) -> Self {
        let (rings, lid) = (Rings::USUAL, Lid(1));
        Self { bus, rings, lid, dlid: lid, agent: None, interrupt_count: 0, descriptors_queued: 0, packets_received: 0 }
    }

    /// Sets up a chip that is new or has just been reset, and starts to poll for a link.
    pub fn set_up(&mut self) {
        (self.interrupt_count, self.descriptors_queued, self.packets_received) = (0, 0, 0);
        self.bus.write_ram(SDMA_HEADS, &[0; 8]);
        self.bus.write_ram(QUEUES, &vec![0; (self.rings.entries * self.rings.entry_words * 4) as usize]);
        setup::enable_device(&mut self.bus);
        setup::start_port(&mut self.bus, 0, self.rings, self.lid);
        setup::command_link(&mut self.bus, 0, POLL);
    }

    /// Has the chip raise `RcvAvail` after 16 packets or a timeout, as Linux does. `IntMask` still masks it.
    pub fn enable_receive_interrupt(&mut self) {
        self.interrupt_count = 16;
        self.bus.write(RCV_AVAIL_TIMEOUT, 375);
        self.bus.write(RCV_CTRL, 1 << 20);
        self.write_receive_head();
    }

    /// A link that has fallen trains again 100 ms after this call, or after 2 s without it.
    pub fn link_state(&mut self) -> PortState {
        link_state(self.bus.read(IBC_STATUS_A))
    }

    /// Takes a port from Init to Active, where no manager will.
    pub fn activate(&mut self) {
        for (command, state) in [(ARM, PortState::ARMED), (ACTIVATE, PortState::ACTIVE)] {
            setup::command_link(&mut self.bus, 0, command);
            assert_eq!(self.link_state(), state);
        }
    }

    /// Whether the last data packet that was sent by PIO has left its send buffer.
    pub fn can_send_by_pio(&mut self) -> bool {
        self.is_free(0)
    }

    fn is_free(&mut self, buffer: u64) -> bool {
        self.bus.read(SEND_BUF_AVAIL + buffer / 32 * 8) >> (buffer % 32 * 2) & 0b10 == 0
    }

    /// Sends a datagram with a payload of up to 2 KiB in whole words. The send buffer must be free.
    pub fn send_by_pio(&mut self, payload: &[u8]) {
        self.launch(&datagram(0, self.lid, self.dlid, payload));
    }

    pub fn send_on_vl15(&mut self, payload: &[u8]) {
        self.launch(&datagram(15, self.lid, self.dlid, payload));
    }

    /// Sends on VL15 to the permissive LID, as a directed route starts.
    pub fn send_to_neighbour(&mut self, payload: &[u8]) {
        self.launch(&datagram(15, self.lid, Lid::PERMISSIVE, payload));
    }

    /// Sends any packet of VL0 or VL15 by PIO.
    pub fn launch(&mut self, packet: &Packet) {
        let offset = buffer_offset(if packet.is_management() { VL15_BUFFER } else { 0 });
        self.bus.write(offset, pbc(packet));
        setup::fill(&mut self.bus, offset + 8, packet.bytes());
    }

    /// Puts a datagram in the send DMA ring, which must have room. [`Self::ring_doorbell`] sends it.
    pub fn queue(&mut self, payload: &[u8]) {
        let (packet, slot) = (datagram(0, self.lid, self.dlid, payload), SEND_DATA + SEND_SLOT * self.tail());
        let image = [&pbc(&packet).to_le_bytes(), packet.bytes()].concat();
        self.bus.write_ram(slot, &image);
        self.queue_descriptor(slot, image.len() as u64 / 4);
    }

    /// Queues a descriptor for a whole packet, with its PBC.
    pub fn queue_descriptor(&mut self, address: u64, words: u64) {
        self.queue_piece(address, words, FIRST | LAST | HEAD_TO_HOST);
    }

    /// Queues any descriptor. `fields` are its flags, and the offset of its piece in words.
    pub fn queue_piece(&mut self, address: u64, words: u64, fields: u64) {
        let generation = self.descriptors_queued / self.rings.descriptors % 4;
        let first = address << 32 | generation << 30 | words << 16 | LARGE_BUFFER | fields;
        self.bus.write_ram(RING + 16 * self.tail(), [first, address >> 32].map(u64::to_le_bytes).as_flattened());
        self.descriptors_queued += 1;
    }

    pub fn ring_doorbell(&mut self) {
        self.bus.write(SDMA_TAIL, self.tail());
    }

    /// How many more descriptors the send DMA ring takes.
    pub fn ring_room(&self) -> u64 {
        (self.bus.ram_word(SDMA_HEADS) + self.rings.descriptors - self.tail() - 1) % self.rings.descriptors
    }

    pub fn ring_is_empty(&self) -> bool {
        self.bus.ram_word(SDMA_HEADS) == self.tail()
    }

    fn tail(&self) -> u64 {
        self.descriptors_queued % self.rings.descriptors
    }

    /// The payload of the next packet that is not for the agent, if one has arrived.
    ///
    /// The agent's response fills the port's only VL15 buffer. Until the chip has sent it, this takes no more packets.
    pub fn try_receive(&mut self) -> Option<Vec<u8>> {
        loop {
            let rhf = self.rhf(self.packets_received)?;
            if self.agent.is_some() && !self.is_free(VL15_BUFFER) {
                return None;
            }
            let (packet, header_bytes) = self.read_packet(rhf);
            self.release(1, rhf);
            if !self.answer(&packet) {
                return Some(packet.bytes()[header_bytes..].to_vec());
            }
        }
    }

    /// Frees so many packets without reading them, if all have arrived. The last must have a payload.
    pub fn try_discard(&mut self, packets: u64) -> bool {
        let Some(rhf) = self.rhf(self.packets_received + packets - 1) else { return false };
        assert!(eager_index(rhf).is_some(), "a payload is missing");
        self.release(packets, rhf);
        true
    }

    fn rhf_address(&self, number: u64) -> u64 {
        QUEUES + (number % self.rings.entries + 1) * self.rings.entry_words * 4 - 8
    }

    /// The RHF of the packet with this number since set-up, if it has arrived.
    fn rhf(&self, number: u64) -> Option<u64> {
        let address = self.rhf_address(number);
        let has_arrived = self.bus.ram_word(address) >> 32 & 0xf == number % 13 + 1;
        // RAM may be a file, whose reads are not atomic, so only a second read is sure to be whole.
        let rhf = has_arrived.then(|| self.bus.ram_word(address))?;
        assert_eq!(rhf >> 53, 0, "the RHF {rhf:#x} has error flags");
        Some(rhf)
    }

    /// The next packet, and the length of its headers.
    fn read_packet(&self, rhf: u64) -> (Packet, usize) {
        let header_bytes = (self.rings.entry_words - 2 - (rhf >> 36 & 0x7ff)) * 4;
        let mut bytes = vec![0; (rhf & 0x7ff) as usize * 4 - 4];
        let (headers, payload) = bytes.split_at_mut(header_bytes as usize);
        self.bus.read_ram(self.rhf_address(self.packets_received) - header_bytes, headers);
        match eager_index(rhf) {
            Some(index) => self.bus.read_ram(self.rings.eager_buffer(0, index), payload),
            None => assert!(payload.is_empty(), "a payload is missing"),
        }
        (Packet::new(bytes), header_bytes as usize)
    }

    /// Gives queue entries and eager buffers back to the chip.
    fn release(&mut self, packets: u64, last_rhf: u64) {
        self.packets_received += packets;
        if let Some(index) = eager_index(last_rhf) {
            self.bus.write(RCV_EGR_HEAD, index);
        }
        self.write_receive_head();
    }

    fn write_receive_head(&mut self) {
        let head = self.packets_received % self.rings.entries * self.rings.entry_words;
        self.bus.write(RCV_HDR_HEAD, self.interrupt_count << 32 | head);
    }

    /// Lets the agent answer a packet. Returns whether it did.
    fn answer(&mut self, packet: &Packet) -> bool {
        let Some(agent) = self.agent.as_mut().filter(|_| packet.is_management()) else { return false };
        let status = self.bus.read(IBC_STATUS_A);
        agent.set_link(link_state(status), link_rate(status));
        let Some(response) = agent.answer(packet) else { return false };

        let (info, keys) = (agent.port_info(), agent.pkeys().entries());
        self.lid = info.lid();
        setup::set_lid(&mut self.bus, 0, info.lid(), info.lmc());
        // The chip has room for four.
        self.bus.write(RCV_PARTITION_KEY, keys[..4].iter().rfold(0, |word, key| word << 16 | u64::from(key.0)));
        match info.state() {
            state if state == link_state(status) => {}
            PortState::ARMED => setup::command_link(&mut self.bus, 0, ARM),
            PortState::ACTIVE => setup::command_link(&mut self.bus, 0, ACTIVATE),
            _ => setup::command_link(&mut self.bus, 0, DOWN),
        }
        self.launch(&response);
        true
    }
}

/// The control word that goes before a packet of VL0 or VL15.
pub fn pbc(packet: &Packet) -> u64 {
    u64::from(packet.is_management()) << 63 | packet.words() as u64
}

fn eager_index(rhf: u64) -> Option<u64> {
    (rhf >> 31 & 1 == 1).then_some(rhf >> 16 & 0xfff)
}

/// A UD Send Only in the default partition: between QP0s on VL15, and otherwise between QP2s.
fn datagram(lane: u16, slid: Lid, dlid: Lid, payload: &[u8]) -> Packet {
    let words = u16::try_from((HEADER_BYTES + payload.len()) / 4 + 1).unwrap();
    let qp = if lane == 15 { 0 } else { 2 };
    let lrh = [lane << 12 | 2, dlid.0, words, slid.0].map(u16::to_be_bytes);
    let bth_and_deth = [0x6400_ffff, qp, 0, 0, qp].map(u32::to_be_bytes);
    Packet::new([lrh.as_flattened(), bth_and_deth.as_flattened(), payload].concat())
}
