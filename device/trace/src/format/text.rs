//! Records as lines for people.

use std::fmt::{self, Display, Formatter};

use qibemu_mad::{Packet, is_plain};
use qibemu_regs::layout::Pins;
use serde_json::{Map, Value};

use super::read::Line;
use super::record::{Access, Fields, Kind, PacketFacts, Record, Start, What};

const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// Seconds, place, kind and the rest. `{:#}` adds a packet's headers and its MAD's fields, on lines of their own.
impl Display for Line<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Record { ns, node, port, what } = &self.record;
        let place = match (node.as_deref().unwrap_or("-"), port) {
            (node, Some(port)) => format!("{node}:{port}"),
            (node, None) => node.to_owned(),
        };
        let (kind, rest) = match what {
            What::Unknown => unknown(self.json),
            _ => (<&str>::from(Kind::from(what)).to_owned(), what.to_string()),
        };
        let (seconds, micros) = (ns / NANOS_PER_SECOND, ns % NANOS_PER_SECOND / 1000);
        f.write_str(&printable(format!("{seconds:4}.{micros:06} {place:9} {kind:7} {rest}").trim_end()))?;
        match what.packet() {
            Some(packet) if f.alternate() => details(packet, f),
            _ => Ok(()),
        }
    }
}

/// Escapes the characters that could control a terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|it| if is_plain(it) { it.into() } else { it.escape_default().to_string() }).collect()
}

/// [`printable`] for text of several lines, which keeps its line feeds and tabs.
pub fn printable_lines(text: &str) -> String {
    let line = |line: &str| line.split('\t').map(printable).collect::<Vec<_>>().join("\t");
    text.lines().map(line).collect::<Vec<_>>().join("\n")
}

/// The kind of a record that this program does not know, and its own fields as they are.
fn unknown(json: &str) -> (String, String) {
    let mut fields: Map<_, _> = serde_json::from_str(json).unwrap_or_default();
    let [kind, ..] = ["kind", "ns", "node", "port"].map(|name| fields.remove(name).unwrap_or_default());
    (kind.as_str().unwrap_or_default().to_owned(), Value::Object(fields).to_string())
}

fn details(packet: &PacketFacts, f: &mut Formatter<'_>) -> fmt::Result {
    // The first line would give the length of the head, not of the packet.
    let text = format!("{:#}", Packet::new(packet.head.0.clone()));
    text.lines().skip(1).try_for_each(|line| {
        f.write_str("\n            ")?;
        f.write_str(&printable(line))
    })
}

/// The text after the kind.
impl Display for What {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Start(start) => start.fmt(f),
            Self::Read(access) | Self::Write(access) => access.fmt(f),
            Self::Buffer { direction, buffer, byte, size, value, .. } => {
                write!(f, "{direction} SendBuf{buffer}+{byte:#x} ({size} bytes) = {value}")
            }
            Self::Config { direction, offset, data } => write!(f, "{direction} at {offset}: {:02x?}", data.0),
            Self::Dma { direction, purpose, address, length } => {
                write!(f, "{direction} {purpose}: {length} bytes at {address}")
            }
            Self::Msix { vector, causes } => write!(f, "vector {vector}{}", listed(causes)),
            Self::Intx { asserted, causes } => {
                write!(f, "{}{}", if *asserted { "rises" } else { "falls" }, listed(causes))
            }
            Self::Pins { levels } => {
                let pins = Pins(levels.0);
                write!(f, "{levels} [SCL={} SDA={}]", u8::from(pins.scl()), u8::from(pins.sda()))
            }
            Self::Link { state, rate: Some(rate), .. } => write!(f, "{state} at {rate}"),
            Self::Link { state, physical, rate: None } => write!(f, "{state} ({physical})"),
            Self::Send { path, packet } => write!(f, "by {}: {}", path.to_uppercase(), packet.text),
            Self::Receive { context, packet } => write!(f, "into context {context}: {}", packet.text),
            Self::Drop { stage, reason, text, packet } => write!(f, "{stage}/{reason}, as {text}: {}", packet.text),
            Self::Mistake { text, .. } | Self::Unmodelled { text, .. } | Self::Note { text } => f.write_str(text),
            Self::Freeze { errors } => write!(f, "by hardware errors{}", listed(errors)),
            Self::Fault { action, id: Some(id), text } => write!(f, "{action} {id}: {text}"),
            Self::Fault { action, id: None, text } => write!(f, "{action} {text}"),
            Self::Kernel { level, uptime_us, text } => {
                write!(f, "<{level}>[{:5}.{:06}] {text}", uptime_us / 1_000_000, uptime_us % 1_000_000)
            }
            Self::Command { action, id, text, code: Some(code) } => {
                write!(f, "{action} {id}, exit code {code}: {text}")
            }
            Self::Command { action, id, text, code: None } => write!(f, "{action} {id}: {text}"),
            Self::Restore => f.write_str("the subnet goes back to a saved state"),
            Self::Lost { count, of } => write!(f, "{count} {} are missing here", of.as_deref().unwrap_or("records")),
            Self::End { written, lost } => write!(f, "{written} records written, {lost} lost"),
            Self::Reset | Self::Unknown => Ok(()),
        }
    }
}

impl Display for Start {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "format {}, by {}", self.version, self.program)?;
        self.adapters.iter().try_for_each(|it| write!(f, "; {} is {} {}", it.name, it.board, it.guid))?;
        let limits = [self.only_nodes.join(", "), self.only_kinds.join(", ")];
        limits.iter().filter(|names| !names.is_empty()).try_for_each(|names| write!(f, "; only {names}"))
    }
}

impl Display for Access {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.register)?;
        match (self.offset.0 % 8, self.size) {
            (0, 8) => {}
            (0, size) => write!(f, " ({size} bytes)")?,
            (byte, size) => write!(f, "+{byte} ({size} bytes)")?,
        }
        write!(f, " = {}{}", self.value, listed(&self.fields))
    }
}

/// Fields as ` [IBLinkEn LinkCmd=0x2]`, or nothing. One that is 1 shows only its name.
fn listed(fields: &Fields) -> String {
    let each =
        fields.iter().map(|(name, &value)| if value == 1 { name.to_string() } else { format!("{name}={value:#x}") });
    if fields.is_empty() { String::new() } else { format!(" [{}]", each.collect::<Vec<_>>().join(" ")) }
}
