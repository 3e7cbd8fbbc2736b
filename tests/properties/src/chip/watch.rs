//! The invariants of one call into the chip.

use qibemu_chip::{Board, Lanes, WhenFull};
use qibemu_kit::chip::*;
use qibemu_mad::Packet;
use qibemu_trace::DmaPurpose;

/// Freeing every send buffer at once writes the shadow once for each. No other call does nearly as much.
const MAX_ACTIONS: usize = 256;
/// A large send buffer, and the largest packet that the link controller can be told to take.
const MAX_READ_BYTES: usize = 0x1080;
const MAX_WRITE_BYTES: usize = 0x2000;

const CONTEXTS: u64 = 18;
const EAGER_ENTRIES: u64 = 18432;
const GENERATION_BITS: u64 = 0x5555_5555_5555_5555;

pub struct Watch {
    pub rig: Rig,
    pub board: Board,
    /// All that the chip has done to its host.
    pub history: Vec<Action>,
    /// For each port, whether `IBVLArbiterEn` has ever been set.
    pub has_arbitrated: [bool; 2],
}

impl Watch {
    /// Makes one call. Its work must be bounded, its writes allowed, and its packets counted.
    pub fn call<T>(&mut self, call: impl FnOnce(&mut Rig) -> T) -> (T, Vec<Report>) {
        let before = self.packet_counts();
        let result = call(&mut self.rig);
        let (actions, reports) = (self.rig.host.take(), std::mem::take(&mut self.rig.host.reports));

        assert!(actions.len() <= MAX_ACTIONS, "one call did {} things", actions.len());
        for &action in &actions {
            match action {
                Action::Read(_, length) => assert!(length <= MAX_READ_BYTES, "it read {length} bytes"),
                Action::Write(address, length) => {
                    assert!(length <= MAX_WRITE_BYTES, "it wrote {length} bytes");
                    let is_this = |report: &Report| match *report {
                        Report::Dma(purpose, at, bytes) if (at, bytes) == (address, length) => Some(purpose),
                        _ => None,
                    };
                    let is_allowed = reports.iter().filter_map(is_this).any(|it| self.was_given(it, address, length));
                    assert!(is_allowed, "it wrote {length} bytes at {address:#x}, which no register names");
                }
                Action::Msix(vector) => assert!(vector < 32),
                Action::Intx(_) => {}
            }
            let is_dma = matches!(action, Action::Read(..) | Action::Write(..));
            assert!(!is_dma || self.rig.config(0x04, 2) & 4 != 0, "DMA with bus mastering off");
        }
        self.history.extend(actions);
        for port in Port::ALL {
            self.has_arbitrated[port.index()] |=
                self.peek(PORT_SEND_CTRL + port.index() as u64 * PORT_2) & 1 << 15 != 0;
        }

        let reported = [Report::Sent, Report::Received, Report::Dropped].map(|kind| count(&reports, &[kind]));
        let counted = self.packet_counts();
        assert_eq!([0, 1, 2].map(|kind| counted[kind] - before[kind]), reported, "the counts differ from the events");
        (result, reports)
    }

    /// A packet that the chip takes from its cable is delivered or dropped.
    pub fn offer(&mut self, port: Port, packet: &Packet, when_full: WhenFull) {
        let (taken, reports) = self.call(|rig| rig.offer(port, packet, when_full).is_ok());
        let can_wait = when_full == WhenFull::Wait && !packet.is_management();
        assert!(taken || can_wait, "it refused a packet that cannot wait");
        let outcomes = count(&reports, &[Report::Received, Report::Dropped]);
        assert_eq!(outcomes, u64::from(taken), "an arriving packet's outcomes");
    }

    /// A packet that the chip takes from a buffer or a ring is sent or dropped.
    pub fn pull(&mut self, port: Port, lanes: Lanes) -> Option<Packet> {
        let (page, generations) = (port.index() as u64 * PORT_2, self.buffer_generations());
        let (packet, reports) = self.call(|rig| rig.chip.transmit(rig.now, &mut rig.host, port, lanes));
        let freed = generations.iter().zip(self.buffer_generations()).map(|(old, new)| (old ^ new).count_ones());
        let last_read = reports.iter().rev().find_map(|report| match *report {
            Report::Dma(DmaPurpose::Descriptor, address, _) => Some(address),
            _ => None,
        });
        let head = self.peek(SDMA_BASE + page).wrapping_add((self.peek(0x1210 + page) & 0xffff) * 16);
        // In loopback, a packet that is sent is also received or dropped.
        let looped = count(&reports, &[Report::Sent]) * (self.peek(IBC_CTRL_A + page) >> 63);
        let outcomes = count(&reports, &[Report::Sent, Report::Received, Report::Dropped]) - looped;
        let has_arbitrated = self.has_arbitrated[port.index()];
        match last_read.filter(|&address| address != head) {
            // The chip's own writes may have changed the descriptor that it has passed.
            Some(passed) if self.history.iter().rev().take(reports.len()).any(|it| covers(*it, passed)) => {}
            // The arbiter may keep a packet that was fetched for a later call.
            Some(_) if has_arbitrated => {}
            None if has_arbitrated => assert!(outcomes <= 1, "one packet at a time"),
            Some(passed) => assert_eq!(outcomes, self.rig.host.word(passed) >> 11 & 1, "a fetched packet's outcomes"),
            None => assert_eq!(outcomes, freed.map(u64::from).sum::<u64>(), "a launched packet's outcomes"),
        }
        assert_eq!(count(&reports, &[Report::Sent]), u64::from(packet.is_some()) + looped);
        packet
    }

    pub fn peek(&self, offset: u64) -> u64 {
        self.rig.chip.peek(offset)
    }

    /// Whether the driver has given the chip this memory for this purpose.
    fn was_given(&self, purpose: DmaPurpose, address: u64, length: usize) -> bool {
        let lies_in = |start: u64, size: u64| address.wrapping_sub(start).saturating_add(length as u64) <= size;
        let of_a_context =
            |first, size| (0..CONTEXTS).any(|context| lies_in(self.peek(first + context * 8) & !3, size));
        let in_an_entry = |array: u64, entries: u64| {
            (0..entries).map(|index| self.peek(array + index * 8)).any(|entry| {
                let size_code = entry >> 37 & 7;
                (1..7).contains(&size_code) && lies_in((entry & ((1 << 37) - 1)) << 11, 1024 << size_code)
            })
        };
        match purpose {
            DmaPurpose::SendBufferShadow => lies_in(self.peek(SEND_BUF_AVAIL_ADDR) & !63, 64),
            DmaPurpose::SendHead => [0, PORT_2].into_iter().any(|page| lies_in(self.peek(SDMA_HEAD_ADDR + page), 8)),
            DmaPurpose::HeaderTail => of_a_context(RCV_HDR_TAIL_ADDR, 4),
            DmaPurpose::HeaderQueue => {
                of_a_context(RCV_HDR_ADDR, self.peek(RCV_HDR_CNT) * self.peek(RCV_HDR_ENT_SIZE) * 4)
            }
            DmaPurpose::EagerBuffer => in_an_entry(EAGER_ARRAY, EAGER_ENTRIES),
            DmaPurpose::ExpectedBuffer => in_an_entry(TID_ARRAY, CONTEXTS * 512),
            DmaPurpose::Descriptor | DmaPurpose::SendData => false,
        }
    }

    fn buffer_generations(&self) -> [u64; 6] {
        std::array::from_fn(|word| self.peek(SEND_BUF_AVAIL + word as u64 * 8) & GENERATION_BITS)
    }

    /// Sent, received and dropped.
    fn packet_counts(&self) -> [u64; 3] {
        let [one, two] = Port::ALL.map(|port| self.rig.chip.port_status(port).traffic);
        let [one, two] =
            [one, two].map(|it| [it.pio_packets + it.sdma_packets, it.received_packets, it.dropped_packets]);
        [0, 1, 2].map(|kind| one[kind] + two[kind])
    }
}

fn count(reports: &[Report], kinds: &[Report]) -> u64 {
    reports.iter().filter(|report| kinds.contains(report)).count() as u64
}

fn covers(action: Action, word: u64) -> bool {
    matches!(action, Action::Write(address, _) if address.abs_diff(word) < 8)
}
