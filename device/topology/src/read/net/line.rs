//! The grammar of one line of `ibnetdiscover` output or of an ibsim net file. The second is a superset of the first.

use qibemu_mad::Guid;

use super::comment::Comment;
use super::cursor::{Cursor, End};
use super::settings::{Limits, NodeSettings, NodeType, node_type};
use crate::rate::Limit;

/// How the lines begin that `ibnetdiscover` prints besides the topology: headings, progress and complaints.
const IGNORED_PREFIXES: [&str; 9] =
    ["non-chassis", "hostname:", "dr path", "ibwarn:", "iberror:", "src/", "libibnetdisc/", "discovered", "pdebug"];

pub(super) enum Line<'a> {
    /// Blank, a comment, progress output, or a setting.
    Nothing,
    Unknown,
    Chassis,
    Node(NodeLine<'a>),
    Port(PortLine<'a>),
    /// `@[PORT] "NAME"`: a name by which other modules reach this port.
    Alias(u64, &'a str),
    Include(&'a str),
    /// A console command, or `None` if it has no bearing here.
    Do(Option<Command>),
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
    pub peer: End,
    pub peer_guid: Option<Guid>,
    pub limits: Limits,
    pub comment: Comment<'a>,
}

pub(super) enum Command {
    Link(End, End),
    Unlink(End),
    BaseLid(End, u64),
}

/// Whether a line begins like a node's: a type and a port count.
pub(in crate::read) fn starts_node(text: &str) -> bool {
    let mut cursor = Cursor(text);
    node_type(&cursor.word()).is_some() && cursor.number().is_some()
}

/// A line that is a setting goes into `settings`.
pub(super) fn parse<'a>(text: &'a str, settings: &mut NodeSettings) -> Result<Line<'a>, String> {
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
            port_line(number, cursor, &settings.module).map(Line::Port)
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
        "do" => return command(cursor, &settings.module).map(Line::Do),
        _ => {}
    }
    if settings.set(&word, cursor.clone())? {
        return Ok(Line::Nothing);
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

fn port_line<'a>(number: u64, mut cursor: Cursor<'a>, module: &str) -> Result<PortLine<'a>, String> {
    let guid = cursor.port_details()?;
    let (peer, peer_guid) = (cursor.end(module)?, cursor.port_details()?);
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

fn command(mut cursor: Cursor, module: &str) -> Result<Option<Command>, String> {
    Ok(Some(match cursor.word().as_str() {
        "link" => Command::Link(cursor.end(module)?, cursor.end(module)?),
        "unlink" => Command::Unlink(cursor.end(module)?),
        "baselid" => Command::BaseLid(cursor.end(module)?, cursor.number().ok_or("expected a LID after the port")?),
        _ => return Ok(None),
    }))
}
