//! The grammar of one line of `iblinkinfo`.

use qibemu_mad::Guid;

use crate::Kind;
use crate::read::cursor::Cursor;
use crate::read::shown_rate::ShownRate;
use crate::read::survey::End;

/// `CA: DESCRIPTION:`, `Router: DESCRIPTION:`, or `Switch: GUID DESCRIPTION:`, whose first colon is newer than the rest.
pub(super) struct Heading<'a> {
    kind: Kind,
    /// An adapter's is inferred from its first port.
    guid: Option<Guid>,
    description: &'a str,
}

impl<'a> Heading<'a> {
    pub fn new(mut cursor: Cursor<'a>) -> Option<Self> {
        let (kind, guid) = match (cursor.word().as_str(), cursor.eat(':')) {
            ("switch", _) => (Kind::Switch, Some(cursor.guid()?)),
            ("ca", true) => (Kind::Adapter, None),
            ("router", true) => (Kind::Router, None),
            _ => return None,
        };
        let description = cursor.until_last(':', |after| after.at_end())?;
        Some(Self { kind, guid, description: description.strip_prefix(' ').unwrap_or(description) })
    }
}

pub(super) enum Peer<'a> {
    Found(End<'a>),
    /// The link is down.
    None,
    /// The link is up, but nothing answered through it.
    Silent,
}

/// A port's line. Unless it is one of `-l`, it needs a heading.
pub(super) fn port<'a>(
    mut cursor: Cursor<'a>,
    heading: Option<&mut Heading<'a>>,
) -> Option<(End<'a>, ShownRate, Peer<'a>)> {
    let guid = cursor.guid();
    let near = if guid.is_some() && cursor.eat('"') {
        let padded = cursor.until_first('"', |after| end(&mut after.clone(), None).is_some())?;
        End { description: padded.trim_start(), ..end(&mut cursor, guid)? }
    } else {
        let Heading { kind, guid: node_guid, description } =
            heading.filter(|heading| (heading.kind == Kind::Switch) == guid.is_none())?;
        let own = end(&mut cursor, guid.or(*node_guid))?;
        *node_guid = node_guid.or(own.first_port_guid());
        End { kind: *kind, node_guid: *node_guid, description, ..own }
    };
    let link = cursor.expect("==(")?.until_first(')', |after| after.expect("==>").is_some())?;
    let (rate, is_down) = rate_and_state(link)?;
    let has_no_peer = |rest: &str| {
        let mut cursor = cursor.clone();
        rest.split(' ').all(|word| cursor.expect(word).is_some()) && cursor.at_end()
    };
    if has_no_peer("[ ] \"\" ( )") || has_no_peer("\"Port not available\"") {
        return Some((near, rate, if is_down { Peer::None } else { Peer::Silent }));
    }
    let guid = cursor.guid();
    let mut far = end(&mut cursor, guid)?;
    far.description = cursor.expect("\"")?.until_last('"', is_remark).filter(|text| !text.contains("==("))?;
    Some((near, rate, Peer::Found(far)))
}

/// `LID PORT[LABEL]`, where the label is the port's number on the outside of a chassis.
fn end<'a>(cursor: &mut Cursor, port_guid: Option<Guid>) -> Option<End<'a>> {
    let (lid, number) = (cursor.fitting()?, cursor.fitting()?);
    cursor.expect("[")?.number();
    cursor.expect("]")?;
    Some(End { kind: Kind::Adapter, node_guid: None, port_guid, lid, number, description: "", info: None })
}

/// Reads `4X 10.0 Gbps Active/ LinkUp`, and tells whether the link is down. The option `-p` adds the port's settings.
fn rate_and_state(link: &str) -> Option<(ShownRate, bool)> {
    let link = link.split_once('/')?.0.to_ascii_lowercase();
    let words: Vec<_> = link.split_whitespace().collect();
    let (width, speed) = match words[..] {
        [.., "down"] => return Some((ShownRate::default(), true)),
        ["undefined", _, ref speed @ .., _] => ("?", speed),
        [width, ref speed @ .., _] => (width, speed),
        _ => return None,
    };
    let speed = match speed {
        [figure, "gbps"] => figure,
        [_, "gbps", "(fdr10)"] => "FDR10",
        ["undefined", _] | ["extended", "speed"] => "?",
        _ => return None,
    };
    Some((ShownRate::new(width, speed)?, false))
}

/// Whether only the brackets are left that tell what a link could do better, as in `(Could be 4X )`.
fn is_remark(cursor: &mut Cursor) -> bool {
    let mut remark = Cursor(cursor.0.split(['"', '#']).next().unwrap_or_default().trim_end());
    cursor.0 = &cursor.0[remark.0.len()..];
    let is_paired = remark.0.matches('(').count() == remark.0.matches(')').count();
    is_paired && remark.0.ends_with(')') && remark.eat('(') && cursor.at_end()
}
