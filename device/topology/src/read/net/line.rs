//! The grammar of one line of `ibnetdiscover` output or of an ibsim net file. The second is a superset of the first.

use qibemu_mad::Guid;

use super::comment::Comment;
use super::ends::End;
use super::settings::{Limits, NodeSettings, node_type};
use crate::Kind;
use crate::rate::Limit;
use crate::read::cursor::Cursor;
use crate::read::noise::Noise;

pub(super) const ORIGIN: &str = "# Initiated from node";

pub(super) enum Line<'a> {
    /// Blank, a comment, a heading, or a setting.
    Nothing,
    Noise(Noise),
    /// The comment that names the node on which `ibnetdiscover` ran.
    Origin(Guid),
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
    pub kind: Kind,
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

/// Whether a name follows those.
pub(in crate::read) fn is_node(text: &str) -> bool {
    let mut cursor = Cursor(text);
    node_type(&cursor.word()).is_some() && cursor.number().is_some() && cursor.eat('"')
}

/// A line, and whether it has more words than it needs. One that is a setting goes into `settings`.
pub(super) fn parse<'a>(text: &'a str, settings: &mut NodeSettings) -> Result<(Line<'a>, bool), String> {
    let mut cursor = Cursor(text);
    if cursor.at_end() {
        let origin = cursor.expect(ORIGIN).and_then(Cursor::hex);
        return Ok((origin.map(Guid).map_or(Line::Nothing, Line::Origin), false));
    }
    if let Some(noise) = Noise::of(text) {
        return Ok((Line::Noise(noise), false));
    }
    let is_alias = cursor.eat('@');
    let line = match cursor.port() {
        Some(number) if is_alias => Line::Alias(number, cursor.id()?),
        Some(number) => {
            let (port, has_unknown_option) = port_line(number, cursor, &settings.module)?;
            return Ok((Line::Port(port), has_unknown_option));
        }
        None => match keyword_line(&mut cursor, settings)? {
            Some(line) => line,
            None => return check_harmless(text).map(|()| (Line::Noise(Noise::Other), false)),
        },
    };
    Ok((line, !cursor.at_end()))
}

fn keyword_line<'a>(cursor: &mut Cursor<'a>, settings: &mut NodeSettings) -> Result<Option<Line<'a>>, String> {
    let word = cursor.word();
    if let Some(kind) = node_type(&word) {
        if cursor.eat(':') {
            return Err("this lists nodes but no cables; run ibnetdiscover without -l, -H, -S or -R".to_owned());
        }
        let ports = cursor.number().ok_or("expected a port count and a name, as in `Switch 36 \"name\"`")?;
        let id = cursor.id()?;
        let comment = cursor.0.split_once('#').map(|(_, text)| Comment::new(text)).unwrap_or_default();
        return Ok(Some(Line::Node(NodeLine { kind, ports, id, comment })));
    }
    let line = match word.as_str() {
        "include" => return Ok(Some(Line::Include(cursor.id()?))),
        "do" => match command(cursor, &settings.module)? {
            None => Line::Do(None),
            known => return Ok(Some(Line::Do(known))),
        },
        "chassis" => Line::Chassis,
        "non" if cursor.expect("-chassis").is_some() => Line::Nothing,
        "hostname" if cursor.eat(':') => Line::Nothing,
        _ => return Ok(settings.set(&word, cursor)?.then_some(Line::Nothing)),
    };
    // The rest is that of a chassis's heading, or of a command that is reported as a whole.
    cursor.0 = "";
    Ok(Some(line))
}

/// Refuses a line that is no part of the format, if it looks like a damaged node or port.
fn check_harmless(text: &str) -> Result<(), String> {
    let mut cursor = Cursor(text);
    let word = cursor.word();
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
    Ok(())
}

/// Also tells whether it has an option that is unknown.
fn port_line<'a>(number: u64, mut cursor: Cursor<'a>, module: &str) -> Result<(PortLine<'a>, bool), String> {
    let guid = cursor.port_details()?;
    let (peer, peer_guid) = (cursor.end(module)?, cursor.port_details()?);
    let (mut limits, mut has_unknown_option) = (Limits::default(), false);
    while !cursor.at_end() {
        let (rest, key) = (cursor.0, cursor.word());
        let has_value = cursor.eat('=');
        if has_value && limits.set(&key, &mut cursor)? {
            continue;
        }
        has_unknown_option = true;
        if !has_value || cursor.number().is_none() {
            return Err(format!("cannot read {:?}; expected [PORT], an option such as w=1, or a comment", rest.trim()));
        }
    }
    let comment = Comment::new(cursor.0.strip_prefix('#').unwrap_or_default());
    let shown = comment.last().rate.map(|rate| Limits([rate.width, rate.speed, Some(Limit::NONE)]));
    let limits = limits.or(shown.unwrap_or_default());
    Ok((PortLine { number, guid, peer, peer_guid, limits, comment }, has_unknown_option))
}

fn command(cursor: &mut Cursor, module: &str) -> Result<Option<Command>, String> {
    Ok(Some(match cursor.word().as_str() {
        "link" => Command::Link(cursor.end(module)?, cursor.end(module)?),
        "unlink" => Command::Unlink(cursor.end(module)?),
        "baselid" => Command::BaseLid(cursor.end(module)?, cursor.number().ok_or("expected a LID after the port")?),
        _ => return Ok(None),
    }))
}
