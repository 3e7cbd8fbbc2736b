//! Lines of `ibnetdiscover` that a terminal or a mail program has wrapped.

use super::comment::Facts;
use super::line::{self, Line};
use super::settings::NodeSettings;
use crate::Kind;
use crate::read::cursor::Cursor;
use crate::read::names::guid_in;

/// Enough for the longest line at 60 columns.
const MAX_PIECES: usize = 3;
/// The tool prints no longer line, even with a node-name map.
const MAX_LENGTH: usize = 400;

/// A line with the pieces that were wrapped off it, and their number. Pieces count only if they complete the line.
pub(super) fn rejoin<'a>(first: &str, next: impl Iterator<Item = &'a str>) -> Result<Option<(String, usize)>, String> {
    if first.len() > MAX_LENGTH || !names_a_guid(first) {
        return Ok(None);
    }
    let is_piece = |text: &&str| text.len() <= MAX_LENGTH && !starts_a_line(text);
    let pieces: Vec<_> = next.take(MAX_PIECES).take_while(is_piece).collect();
    let own = pieces.first().and_then(|_| description_if_whole(first));
    // A port's line may be whole and yet go on, as after `4xFDR`. A node's may not.
    if own.is_some() && line::is_node(first) {
        return Ok(None);
    }
    for count in (1..=pieces.len()).rev().filter(|count| !pieces[count - 1].trim().is_empty()) {
        let all = || [first].into_iter().chain(pieces[..count].iter().copied()).filter(|piece| !piece.is_empty());
        // A terminal breaks a line anywhere. A mail program breaks it at a space, which it drops.
        let joins = [all().collect::<String>(), all().map(str::trim).collect::<Vec<_>>().join(" ")];
        let mut whole = joins.iter().filter_map(|text| Some((text, description_if_whole(text)?)));
        match (whole.next(), whole.next()) {
            (Some((_, joined)), _) if own.is_some_and(|own| own != joined) => {}
            (Some((_, one)), Some((_, other))) if one != other => {
                return Err(format!(
                    "this line is wrapped amid a description, which may be {one:?} or {other:?}; join it with the next"
                ));
            }
            (Some((text, _)), _) => return Ok(Some((text.clone(), count))),
            (None, _) => {}
        }
    }
    Ok(None)
}

/// Whether a line that is no part of the format ends as a line of the tool's does.
pub(super) fn is_stray_piece(text: &str) -> bool {
    let end = text.rsplit('"').next().unwrap_or_default();
    // It may start with the number that belongs to a word of the line before.
    [format!("port {end}"), format!("port 0 {end}")]
        .map(|words| Facts::new(&words))
        .iter()
        .any(|facts| facts.is_plain() && facts.has_any())
}

fn names_a_guid(text: &str) -> bool {
    let id = text.split('"').nth(1).filter(|_| starts_a_line(text));
    id.is_some_and(|id| guid_in(id).is_some())
}

/// Whether text starts as a port, a node, a node's first setting or another dump does.
fn starts_a_line(text: &str) -> bool {
    let mut cursor = Cursor(text);
    let starts_dump = cursor.clone().expect(line::ORIGIN).is_some();
    starts_dump || cursor.eat('[') || line::is_node(text) || (cursor.word().ends_with("id") && cursor.eat('='))
}

/// The description in a line that has all that the tool prints, and nothing else.
fn description_if_whole(text: &str) -> Option<&str> {
    let (comment, needs_facts) = match line::parse(text, &mut NodeSettings::default()).ok()?.0 {
        Line::Node(node) => (node.comment, node.kind == Kind::Switch),
        Line::Port(port) => (port.comment, true),
        _ => return None,
    };
    let is_whole =
        comment.before.is_plain() && if needs_facts { comment.after.are_whole() } else { comment.after.is_plain() };
    comment.description.filter(|_| is_whole)
}
