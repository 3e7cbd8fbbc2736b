//! The grammar of one line of `ibnetdiscover` output or of an ibsim net file. The second is a superset of the first.

use qibemu_mad::Guid;

use super::comment::Comment;
use super::cursor::{Cursor, End};
use crate::rate::Limit;

/// How the lines begin that `ibnetdiscover` prints besides the topology: headings, progress and complaints.
const IGNORED_PREFIXES: [&str; 9] =
    ["non-chassis", "hostname:", "dr path", "ibwarn:", "iberror:", "src/", "libibnetdisc/", "discovered", "pdebug"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NodeType {
    Switch,
    Adapter,
    Router,
}

pub(super) enum Line<'a> {
    /// Blank, a comment, or progress output.
    Nothing,
    Unknown,
    Chassis,
    Node(NodeLine<'a>),
    Port(PortLine<'a>),
    /// `@[PORT] "NAME"`: a name by which other modules reach this port.
    Alias(u64, &'a str),
    Setting(Setting<'a>),
    Include(&'a str),
    /// A console command, or `None` if it has no bearing here.
    Do(Option<Command<&'a str>>),
}

pub(super) struct NodeLine<'a> {
    pub node_type: NodeType,
    pub ports: u64,
    pub id: &'a str,
    pub comment: Comment<'a>,
}

pub(super) struct PortLine<'a> {
    pub number: u64,
    pub guid: Option<Guid>,
    pub peer: End<&'a str>,
    pub peer_guid: Option<Guid>,
    pub limits: Limits,
    pub comment: Comment<'a>,
}

pub(super) enum Command<Id> {
    Link(End<Id>, End<Id>),
    Unlink(End<Id>),
    BaseLid(End<Id>, u64),
}

pub(super) enum Setting<'a> {
    VendorId(u32),
    DeviceId(u16),
    SystemGuid(Guid),
    /// The GUID of the next node of this type, and of a switch's port 0.
    Guid(NodeType, Guid, Option<Guid>),
    /// The same, counted from the last one that was set.
    GuidOffset(NodeType, u64),
    Limits(Limits),
    Module(&'a str),
}

/// A width, a speed and an extended speed, where they are stated.
#[derive(Clone, Copy, Default)]
pub(super) struct Limits([Option<Limit>; 3]);

impl Limits {
    /// These, with `defaults` for those that are not stated.
    pub fn or(self, defaults: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index].or(defaults.0[index])))
    }

    pub fn combined(self) -> Limit {
        self.0.into_iter().flatten().fold(Limit::NONE, Limit::and)
    }

    /// Sets one from PortInfo's bits. Returns whether `key` names one.
    fn set(&mut self, key: &str, value: &mut Cursor) -> Result<bool, String> {
        let (index, read, name): (_, fn(u64) -> Option<Limit>, _) = match key {
            "w" | "width" => (0, Limit::width_bits, "width: 1 is 1X and 2 is 4X"),
            "s" | "speed" => (1, Limit::speed_bits, "speed: 1 is SDR, 2 is DDR and 4 is QDR"),
            "e" | "extspeed" => (2, Limit::extended_speed_bits, "extended speed"),
            _ => return Ok(false),
        };
        self.0[index] = Some(value.number().and_then(read).ok_or(format!("{key}= is not followed by a {name}"))?);
        Ok(true)
    }
}

fn node_type(word: &str) -> Option<NodeType> {
    match word {
        "switch" => Some(NodeType::Switch),
        "ca" | "hca" => Some(NodeType::Adapter),
        "rt" | "router" => Some(NodeType::Router),
        _ => None,
    }
}

/// Whether a line begins like a node's: a type and a port count.
pub(in crate::read) fn starts_node(text: &str) -> bool {
    let mut cursor = Cursor(text);
    node_type(&cursor.word()).is_some() && cursor.number().is_some()
}

pub(super) fn parse(text: &str) -> Result<Line<'_>, String> {
    let mut cursor = Cursor(text);
    let is_progress = text.split(['"', '#']).next().is_some_and(|start| start.contains("->"));
    let begins = |start: &&str| text.trim_start().get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start));
    if cursor.at_end() || is_progress || IGNORED_PREFIXES.iter().any(begins) {
        return Ok(Line::Nothing);
    }
    let is_alias = cursor.eat('@');
    if let Some(number) = cursor.port() {
        return if is_alias {
            Ok(Line::Alias(number, cursor.id()?))
        } else {
            port_line(number, cursor).map(Line::Port)
        };
    }
    let word = cursor.word();
    if let Some(node_type) = node_type(&word) {
        let expected =
            "expected a port count and a name, as in `Switch 36 \"name\"`; run ibnetdiscover without -l or -p";
        let ports = cursor.number().filter(|_| cursor.clone().number().is_none()).ok_or(expected)?;
        let id = cursor.id()?;
        let comment = cursor.0.split_once('#').map(|(_, text)| Comment::new(text)).unwrap_or_default();
        return Ok(Line::Node(NodeLine { node_type, ports, id, comment }));
    }
    match word.as_str() {
        "chassis" => return Ok(Line::Chassis),
        "include" => return cursor.id().map(Line::Include),
        "do" => return command(cursor).map(Line::Do),
        _ => {}
    }
    if let Some(setting) = setting(&word, cursor.clone())? {
        return Ok(Line::Setting(setting));
    }
    // To pass over either of these would lose a cable, or give a node's ports to the node before it.
    let is_misspelt = ["switch", "hca", "router"].iter().any(|known| strsim::osa_distance(&word, known) == 1);
    if !word.is_empty() && cursor.number().is_some() && (is_misspelt || cursor.id().is_ok()) {
        return Err(format!("{word:?} is not a type of node; write Switch, Ca, Hca or Rt"));
    }
    let start = text.split('#').next().unwrap_or_default();
    let is_numbered = |(before, _): (&str, _)| before.contains(|character: char| character.is_ascii_digit());
    if start.split_once('"').is_some_and(|parts| is_numbered(parts) || start.contains(['[', ']'])) {
        // Quoting the line shows what a terminal hides, such as colour codes.
        let shown = start.trim();
        return Err(format!(
            "cannot read {shown:?}; expected a port line, as in `[1] \"peer\"[2]`, or a node, as in `Switch 36 \"name\"`"
        ));
    }
    Ok(Line::Unknown)
}

fn port_line(number: u64, mut cursor: Cursor) -> Result<PortLine, String> {
    let guid = cursor.port_details()?;
    let (peer, peer_guid) = (cursor.end()?, cursor.port_details()?);
    let mut limits = Limits::default();
    while !cursor.at_end() {
        let (rest, key) = (cursor.0, cursor.word());
        if !cursor.eat('=') || !(limits.set(&key, &mut cursor)? || cursor.number().is_some()) {
            return Err(format!("cannot read {:?}; expected [PORT], an option such as w=1, or a comment", rest.trim()));
        }
    }
    let comment = Comment::new(cursor.0.strip_prefix('#').unwrap_or_default());
    let shown = comment.rate().map(|[width, speed]| Limits([width, speed, Some(Limit::NONE)]));
    Ok(PortLine { number, guid, peer, peer_guid, limits: limits.or(shown.unwrap_or_default()), comment })
}

fn setting<'a>(key: &str, mut cursor: Cursor<'a>) -> Result<Option<Setting<'a>>, String> {
    let relative = cursor.eat('+');
    if !cursor.eat('=') && !relative {
        return Ok(None);
    }
    let mut number = |bits: u32| {
        let fitting = cursor.number().filter(|number| number.checked_shr(bits).unwrap_or(0) == 0);
        fitting.ok_or(format!("{key}= is not followed by a number of up to {bits} bits, such as 0x2c9"))
    };
    let guid_of = key.trim_end_matches('s').strip_suffix("guid").and_then(node_type);
    Ok(Some(match (key, guid_of) {
        (_, Some(node_type)) if relative => Setting::GuidOffset(node_type, number(64)?),
        (_, Some(node_type)) => Setting::Guid(node_type, Guid(number(64)?), cursor.port_details()?),
        ("sysimgguid", _) => Setting::SystemGuid(Guid(number(64)?)),
        ("vendid", _) => Setting::VendorId(number(24)?.try_into().unwrap_or_default()),
        ("devid", _) => Setting::DeviceId(number(16)?.try_into().unwrap_or_default()),
        ("module", _) => Setting::Module(cursor.id()?),
        _ => {
            let mut limits = Limits::default();
            return Ok(limits.set(key, &mut cursor)?.then_some(Setting::Limits(limits)));
        }
    }))
}

fn command(mut cursor: Cursor<'_>) -> Result<Option<Command<&str>>, String> {
    Ok(Some(match cursor.word().as_str() {
        "link" => Command::Link(cursor.end()?, cursor.end()?),
        "unlink" => Command::Unlink(cursor.end()?),
        "baselid" => Command::BaseLid(cursor.end()?, cursor.number().ok_or("expected a LID after the port")?),
        _ => return Ok(None),
    }))
}
