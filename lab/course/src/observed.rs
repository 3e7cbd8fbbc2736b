//! What the chip and the kernel's log show of a learner's driver, gathered from a trace in bounded memory.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::ops::RangeInclusive;

use qibemu_mad::smp::Smp;
use qibemu_mad::{Datagram, Packet};
use qibemu_regs::layout::{ExtCtrl, Pins};
use qibemu_regs::{Location, Reg};
use qibemu_trace::format::i2c::{Decoder, Transfer};
use qibemu_trace::format::{PacketFacts, What};

use crate::{Lesson, MODULE, Track};

/// What the kit writes to `Scratch` as the program ends.
const END_MARK: u64 = u64::from_le_bytes(*b"THE END!");
/// Of each list. No lesson needs as many.
const MAX_KEPT: usize = 1024;
const MAX_MISTAKES: usize = 5;
/// In these lessons, a packet that the chip could not take in is the learner's loss. Later ones lose some on purpose.
const RECEIVING: RangeInclusive<usize> = 7..=9;
/// What the kit of a module logs before each of its complaints.
const MISTAKE: &str = "mistake: ";
const MAX_LOGGED: usize = 20;

#[derive(Default)]
pub(crate) struct Observed {
    is_module: bool,
    counts_losses: bool,
    pub has_ended: bool,
    pub guid: u64,
    /// Each register's last value, as written.
    written: HashMap<Location, u64>,
    pub read: HashSet<Reg>,
    /// The bits that were written to `Scratch` alone, and read back.
    pub walked: u64,
    pub i2c: Decoder,
    pub transfers: Vec<Transfer>,
    pub pins_moved: bool,
    scl_is_low: bool,
    /// Whether the pins were read while SCL was high, once they had moved.
    pub has_sampled_sda: bool,
    /// The vector of each MSI-X message for the GPIO pins.
    pub gpio_messages: Vec<u8>,
    /// After the first of those: a read of `IntStatus`, and each register that was written, in order of first use.
    pub handled_with: Vec<Reg>,
    /// The rate of the link when it last came up.
    pub rate: Option<String>,
    /// How many SMPs had come when the link became Active.
    pub smps_until_active: Option<usize>,
    pub buffer_stores: usize,
    /// Whether the buffers' states were read after the last of those.
    pub has_awaited_buffer: bool,
    pub sent_smps: Vec<Smp>,
    pub received_smps: Vec<Smp>,
    pub sdma_packets: usize,
    /// By purpose.
    pub transfers_by_dma: BTreeMap<String, usize>,
    /// The start of the capture, which has the payloads that a trace lacks.
    pub capture: Vec<u8>,
    /// The module's last lines in the kernel's log.
    pub logged: VecDeque<String>,
    /// Whether the chip itself has named a mistake.
    pub has_broken_a_rule: bool,
    mistakes: Vec<String>,
    unreceived: BTreeSet<String>,
}

fn keep<T>(list: &mut Vec<T>, item: impl IntoIterator<Item = T>) {
    list.extend(item.into_iter().take(MAX_KEPT - list.len()));
}

fn smp_in(facts: &PacketFacts) -> Option<Smp> {
    let datagram = Datagram::from_packet(&Packet::new(facts.head.0.clone())).ok()?;
    datagram.mad.class().is_subnet_management().then(|| datagram.mad.into())
}

impl Observed {
    pub fn of(lesson: Lesson) -> Self {
        let (is_module, counts_losses) = (lesson.track() == Track::Module, RECEIVING.contains(&lesson.number));
        Self { is_module, counts_losses, ..Self::default() }
    }

    pub fn add(&mut self, what: What) {
        match what {
            What::Start(start) => {
                self.guid = start.adapters.first().and_then(|it| qibemu_mad::parse_number(&it.guid)).unwrap_or(0);
            }
            What::Read(access) => access.location().into_iter().for_each(|at| self.was_read(at, access.in_place())),
            What::Write(access) => access.location().into_iter().for_each(|at| self.was_written(at, access.in_place())),
            // A program that crashes leaves no mark, but vfio-pci then resets the chip.
            What::Reset => self.has_ended = self.rate.is_some() && !self.is_module,
            What::Buffer { .. } => (self.buffer_stores, self.has_awaited_buffer) = (self.buffer_stores + 1, false),
            What::Pins { levels } => {
                (self.pins_moved, self.scl_is_low) = (true, !Pins(levels.0).scl());
                keep(&mut self.transfers, self.i2c.follow(Pins(levels.0)));
            }
            What::Msix { vector, causes } if causes.contains_key("AssertGPIO") => {
                keep(&mut self.gpio_messages, [vector])
            }
            What::Dma { purpose, .. } => *self.transfers_by_dma.entry(purpose.into()).or_default() += 1,
            What::Link { state, rate: rate @ Some(_), .. } => {
                self.rate = rate;
                if state == "Active" {
                    self.smps_until_active.get_or_insert(self.received_smps.len());
                }
            }
            What::Send { path, .. } if path == "sdma" => self.sdma_packets += 1,
            What::Send { packet, .. } => keep(&mut self.sent_smps, smp_in(&packet)),
            What::Receive { packet, .. } => keep(&mut self.received_smps, smp_in(&packet)),
            What::Drop { stage, text, .. } if stage == "receive" => _ = self.unreceived.insert(text),
            // The judge pulls the cable under a module at any moment.
            What::Drop { .. } if self.is_module => {}
            What::Drop { stage, text, .. } if stage == "send" => {
                self.add_mistake(format!("a packet did not leave, because {text}"))
            }
            What::Drop { reason, text, packet, .. } if packet.vl == Some(15) && reason != "link-down" => {
                self.add_mistake(format!("the switch dropped your SMP, because {text}"));
            }
            What::Mistake { text, .. } => {
                self.has_broken_a_rule = true;
                self.add_mistake(text);
            }
            What::Kernel { text, .. } => self.was_logged(&text),
            What::Lost { .. } => {
                self.add_mistake("the program touches the chip faster than the judge can follow".into())
            }
            _ => {}
        }
    }

    fn was_read(&mut self, location: Location, value: u64) {
        if location.reg() == Reg::IntStatus {
            self.used(Reg::IntStatus);
        }
        self.read.insert(location.reg());
        self.has_awaited_buffer |= location.reg() == Reg::SendBufAvail && self.buffer_stores > 0;
        self.has_sampled_sda |= location.reg() == Reg::ExtStatus && self.pins_moved && !self.scl_is_low;
        if location.reg() == Reg::Scratch && value.is_power_of_two() {
            self.walked |= value;
        }
    }

    fn was_written(&mut self, location: Location, value: u64) {
        self.has_ended = location.reg() == Reg::Scratch && value == END_MARK;
        if !self.has_ended {
            self.used(location.reg());
            self.written.insert(location, value);
        }
        let driven_high = u64::from(ExtCtrl(self.value(Reg::ExtCtrl)).driven()) & self.value(Reg::GpioOut);
        if Pins(driven_high).any(Pins::SCL | Pins::SDA) {
            self.add_mistake(
                "an I2C line is driven high, which shorts it when the EEPROM pulls it low; let it go instead".into(),
            );
        }
    }

    /// The kernel itself says that a module taints it, and logs each probe that the judge makes fail.
    fn was_logged(&mut self, text: &str) {
        match text.strip_prefix(MODULE).and_then(|rest| rest.split_once(": ")).map(|(_, words)| words) {
            Some(words) if words.starts_with(MISTAKE) => self.add_mistake(words[MISTAKE.len()..].into()),
            Some(words) if !words.contains("taint") && !words.starts_with("probe with driver") => {
                self.logged.push_back(words.into())
            }
            _ => {}
        }
        self.logged.drain(..self.logged.len().saturating_sub(MAX_LOGGED));
    }

    fn used(&mut self, reg: Reg) {
        if !self.gpio_messages.is_empty() && !self.handled_with.contains(&reg) {
            self.handled_with.push(reg);
        }
    }

    fn add_mistake(&mut self, text: String) {
        if self.mistakes.len() < MAX_MISTAKES && !self.mistakes.contains(&text) {
            self.mistakes.push(text);
        }
    }

    /// The first few. Later ones mostly follow from those.
    pub fn mistakes(&self) -> Vec<String> {
        let lost = self.unreceived.iter().filter(|_| self.counts_losses);
        let lost = lost.map(|text| format!("a packet was lost, because {text}"));
        self.mistakes.iter().cloned().chain(lost).take(MAX_MISTAKES).collect()
    }

    /// What was last written to a register, or to its first copy.
    pub fn value(&self, reg: Reg) -> u64 {
        self.written.get(&reg.into()).copied().unwrap_or(0)
    }

    pub fn carries(&self, bytes: &[u8]) -> bool {
        self.capture.windows(bytes.len()).any(|window| window == bytes)
    }

    pub fn has_touched(&self) -> bool {
        self.has_ended || !self.written.is_empty() || !self.read.is_empty()
    }

    /// What `report` was last given.
    pub fn answer(&self) -> Option<u64> {
        self.written.get(&Reg::Scratch.into()).copied()
    }
}
