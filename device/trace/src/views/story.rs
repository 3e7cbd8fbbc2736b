//! Groups a trace into chapters. A chapter is one adapter's work on one topic, up to a pause.

use std::collections::BTreeMap;
use std::fmt;

use qibemu_mad::smp::Smp;
use qibemu_mad::{Class, Datagram, Mad, Packet, Status};
use qibemu_regs::layout::Pins;

use super::topic::Topic;
use crate::format::i2c::{Decoder, Transfer};
use crate::format::{PacketFacts, Record, What, printable};
use crate::names::family;

/// Longer than the sleeps within any step of a probe, and shorter than those between its parts.
const PAUSE_NS: u64 = 700_000_000;
/// A chapter with fewer accesses, and no details, is left out unless it is its topic's first.
const MINOR_ACCESSES: u64 = 64;
const MAX_CHAPTERS: usize = 100_000;
const MAX_NODES: usize = 4096;
const MAX_DETAILS: usize = 12;
pub(crate) const MAX_DETAIL_CHARS: usize = 240;
const NAMED_REGISTERS: usize = 3;

/// A view would need more memory than it may take.
#[derive(Debug, thiserror::Error)]
#[error("this view holds at most {limit} {what}; choose a part of the trace with --node, --from and --to")]
pub struct TooLarge {
    pub(super) limit: usize,
    pub(super) what: &'static str,
}

/// Takes records, and prints as text.
#[derive(Default)]
pub struct Story {
    pub(crate) nodes: BTreeMap<String, NodeStory>,
    chapter_count: usize,
    lost: u64,
}

#[derive(Default)]
pub(crate) struct NodeStory {
    pub chapters: Vec<Chapter>,
    /// Each topic's latest chapter.
    latest: BTreeMap<Topic, usize>,
    i2c: Decoder,
    accesses: u64,
    interrupts: u64,
}

pub(crate) struct Chapter {
    pub topic: Topic,
    pub from_ns: u64,
    pub to_ns: u64,
    pub accesses: u64,
    is_first: bool,
    /// How often each register was used.
    registers: BTreeMap<String, u64>,
    /// Each with how often it happened.
    details: Vec<(Detail, u64)>,
    /// The details beyond [`MAX_DETAILS`].
    omitted: u64,
}

#[derive(PartialEq)]
enum Detail {
    Text(String),
    Transfer(Transfer),
}

impl Story {
    pub fn add(&mut self, Record { ns, node, port, what }: &Record) -> Result<(), TooLarge> {
        if let What::Lost { count, .. } = what {
            self.lost = self.lost.saturating_add(*count);
        }
        let Some(node) = node else { return Ok(()) };
        let node: String = node.chars().take(MAX_DETAIL_CHARS).collect();
        if self.nodes.len() == MAX_NODES && !self.nodes.contains_key(&node) {
            return Err(TooLarge { limit: MAX_NODES, what: "nodes" });
        }
        let story = self.nodes.entry(node).or_default();
        let is_access = matches!(what, What::Read(_) | What::Write(_) | What::Buffer { .. } | What::Config { .. });
        story.accesses += u64::from(is_access);
        story.interrupts += u64::from(matches!(what, What::Msix { .. } | What::Intx { asserted: true, .. }));
        let Some(topic) = Topic::of(what) else { return Ok(()) };

        let detail = story.detail(*port, what);
        let before = story.chapters.len();
        let chapter = story.chapter(topic, *ns);
        chapter.accesses += u64::from(is_access);
        if let What::Read(access) | What::Write(access) = what
            && let Some(location) = access.location()
        {
            *chapter.registers.entry(family(location.reg())).or_default() += 1;
        }
        detail.into_iter().for_each(|detail| chapter.add_detail(detail));
        self.chapter_count += story.chapters.len() - before;
        if self.chapter_count > MAX_CHAPTERS { Err(TooLarge { limit: MAX_CHAPTERS, what: "chapters" }) } else { Ok(()) }
    }
}

impl NodeStory {
    fn chapter(&mut self, topic: Topic, ns: u64) -> &mut Chapter {
        let latest = self.latest.get(&topic).copied();
        let index = match latest {
            Some(index) if ns.saturating_sub(self.chapters[index].to_ns) < PAUSE_NS => index,
            _ => {
                self.chapters.push(Chapter {
                    topic,
                    from_ns: ns,
                    to_ns: ns,
                    accesses: 0,
                    is_first: latest.is_none(),
                    registers: BTreeMap::new(),
                    details: Vec::new(),
                    omitted: 0,
                });
                self.chapters.len() - 1
            }
        };
        self.latest.insert(topic, index);
        let chapter = &mut self.chapters[index];
        chapter.to_ns = chapter.to_ns.max(ns);
        chapter
    }

    fn detail(&mut self, port: Option<u8>, what: &What) -> Option<Detail> {
        let text = match what {
            What::Pins { levels } => return self.i2c.follow(Pins(levels.0)).map(Detail::Transfer),
            What::Link { .. } => format!("port {} is {what}", port.unwrap_or(1)),
            What::Reset => "the chip is reset".into(),
            What::Send { packet, .. } => describe(packet, true)?,
            What::Receive { packet, .. } => describe(packet, false)?,
            What::Drop { text, .. } => format!("dropped a packet because {text}"),
            What::Mistake { text, .. } => format!("mistake: {text}"),
            What::Freeze { .. } => format!("frozen {what}"),
            _ => return None,
        };
        Some(Detail::Text(printable(&text.chars().take(MAX_DETAIL_CHARS).collect::<String>())))
    }
}

/// A MAD response is left out unless it has an error status.
fn describe(facts: &PacketFacts, is_sent: bool) -> Option<String> {
    let packet = Packet::new(facts.head.0.clone());
    let way = if is_sent { "sent" } else { "got" };
    match facts.mad.and_then(|_| Datagram::from_packet(&packet).ok()) {
        Some(Datagram { mad, .. }) if mad.method().is_response() && status_of(mad) == Status::OK => None,
        Some(Datagram { mad, .. }) => Some(format!("{way} {}", mad.to_string().split(", path").next()?)),
        None => Some(format!("{way} {}", packet.bth().map_or("a raw packet".into(), |bth| bth.opcode().to_string()))),
    }
}

/// In a directed-route SMP, the status field also holds the direction bit.
fn status_of(mad: Mad) -> Status {
    if mad.class() == Class::SUBNET_DIRECTED { Smp::from(mad).status() } else { mad.status() }
}

impl Chapter {
    fn add_detail(&mut self, detail: Detail) {
        if let (Some((Detail::Transfer(last), 1)), Detail::Transfer(next)) = (self.details.last_mut(), &detail)
            && last.extend(next)
        {
            return;
        }
        // A link's states must stay in order, so only a repeat of the last one is merged.
        let recent = if self.topic == Topic::Link { self.details.len().saturating_sub(1) } else { 0 };
        if let Some((_, count)) = self.details[recent..].iter_mut().find(|(known, _)| *known == detail) {
            *count += 1;
        } else if self.details.len() < MAX_DETAILS {
            self.details.push((detail, 1));
        } else {
            self.omitted += 1;
        }
    }

    fn is_minor(&self) -> bool {
        // Stores into send buffers show up as the packets that they send.
        let is_routine = self.accesses < MINOR_ACCESSES || self.topic == Topic::SendBuffers;
        is_routine && self.details.is_empty() && !self.is_first
    }

    pub fn details(&self) -> Vec<String> {
        let line = |(detail, count): &(Detail, u64)| {
            let times = if *count > 1 { format!(", {count} times") } else { String::new() };
            match detail {
                Detail::Text(text) => format!("{text}{times}"),
                Detail::Transfer(transfer) => format!("{transfer}{times}"),
            }
        };
        self.details.iter().map(line).chain((self.omitted > 0).then(|| format!("and {} more", self.omitted))).collect()
    }

    /// The registers that it used most.
    fn registers(&self) -> String {
        let mut used: Vec<_> = self.registers.iter().collect();
        used.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let named: Vec<_> = used.iter().take(NAMED_REGISTERS).map(|(name, _)| name.as_str()).collect();
        let more = if used.len() > NAMED_REGISTERS { ", ..." } else { "" };
        if named.is_empty() { String::new() } else { format!(" ({}{more})", named.join(", ")) }
    }
}

impl fmt::Display for Story {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let adapters: Vec<_> = self.nodes.iter().filter(|(_, story)| !story.chapters.is_empty()).collect();
        if adapters.is_empty() {
            writeln!(f, "Nothing happened in this part of the trace.")?;
        }
        for (index, (node, story)) in adapters.into_iter().enumerate() {
            let (node, gap) = (printable(node), if index == 0 { "" } else { "\n" });
            writeln!(f, "{gap}{node}: {} accesses, {} interrupts", story.accesses, story.interrupts)?;
            writeln!(f, "  FROM s     FOR ms  ACCESSES")?;
            let mut shown = 0;
            for chapter in story.chapters.iter().filter(|chapter| !chapter.is_minor()) {
                let Chapter { topic, from_ns, to_ns, accesses, .. } = *chapter;
                let (seconds, millis) = (from_ns / 1_000_000_000, from_ns / 1_000_000 % 1000);
                let (span, title) = ((to_ns - from_ns).div_ceil(1_000_000), <&str>::from(topic));
                let count = if accesses == 0 { String::new() } else { accesses.to_string() };
                writeln!(f, "{seconds:4}.{millis:03} {span:10} {count:>9}  {title}{}", chapter.registers())?;
                chapter.details().iter().try_for_each(|detail| writeln!(f, "{:33}{detail}", ""))?;
                shown += accesses;
            }
            if let Some(transfer) = story.i2c.unfinished() {
                writeln!(f, "{:29}  An I2C transfer has no STOP: {transfer}", "")?;
            }
            writeln!(f, "{:29}  The rest: flushes, interrupts, doorbells and housekeeping", story.accesses - shown)?;
        }
        if self.lost > 0 { writeln!(f, "\nThe trace lacks {} records.", self.lost) } else { Ok(()) }
    }
}
