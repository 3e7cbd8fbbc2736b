//! Signs that a net file lacks something. The format asks for little, since people write it too, so most are warnings.

use std::collections::HashMap;

use qibemu_mad::Guid;

use super::Link;
use super::line::Line;
use crate::Error;
use crate::read::draft::Draft;
use crate::read::names::guid_in;
use crate::read::source::Place;

pub(super) const STRAY_WORDS: &str = "words that are no part of the format are ignored";

#[derive(Default)]
pub(super) struct Gaps {
    /// The node on which the tool ran.
    origin: Option<(Guid, Place)>,
    /// Whether a port's line has shown a rate. Early versions of the tool showed none.
    shows_rates: bool,
}

impl Gaps {
    /// `ends_file` is whether the file ends in this line, with no line end.
    pub fn check_line(&mut self, draft: &mut Draft, place: &Place, line: &Line, ends_file: bool) -> Result<(), Error> {
        let (id, comment, is_port) = match line {
            Line::Node(node) => (node.id, &node.comment, false),
            Line::Port(port) => (&*port.peer.id, &port.comment, true),
            Line::Origin(guid) => {
                self.origin = Some((*guid, place.clone()));
                return Ok(());
            }
            _ => return Ok(()),
        };
        let (is_from_tool, last) = (guid_in(id).is_some(), comment.last());
        let has_lid = comment.before.lid.is_some() || last.lid.is_some();
        let lacks_rate = is_from_tool && is_port && has_lid && last.rate.is_none() && self.shows_rates;
        self.shows_rates |= last.rate.is_some();
        if (is_from_tool && comment.breaks_off()) || (lacks_rate && ends_file) {
            return Err(place.error("this line breaks off; is it wrapped, or is the file cut short?"));
        }
        let is_plain = comment.before.is_plain() && last.is_plain();
        if comment.breaks_off() || (!is_plain && (is_from_tool || has_lid)) {
            draft.warn(place, STRAY_WORDS);
        } else if lacks_rate {
            draft.warn(place, "unlike those before it, this port shows no rate; is its line cut short?");
        }
        Ok(())
    }

    /// Call it once the cables are laid.
    pub fn check_links(&self, draft: &mut Draft, links: &[Link]) {
        let listed: HashMap<_, _> = links.iter().map(|link| (link.near, link.shown_rate)).collect();
        let shown = links.iter().filter_map(|link| {
            Some((&link.place, link.shown_rate?, listed.get(&draft.topology.port(link.near).peer?).copied()))
        });
        let shown: Vec<_> = shown.collect();
        let is_dump = self.origin.is_some() || shown.iter().any(|(.., mirror)| mirror.is_some());
        for (place, rate, mirror) in shown {
            if is_dump && mirror.is_none() {
                draft.warn(place, "no line shows this cable from its far end; is the file cut short?");
            }
            if let Some(doubt) = rate.doubt(mirror.flatten().unwrap_or_default()) {
                draft.warn(place, doubt);
            }
        }
        let shows_rate = |port| listed.get(&port).is_some_and(Option::is_some);
        for link in links.iter().filter(|link| link.is_from_tool && link.shown_rate.is_none()) {
            if !draft.topology.port(link.near).peer.is_some_and(shows_rate) {
                draft.warn(&link.place, "neither end shows this cable's rate, so it is 4X QDR; is the line cut short?");
            }
        }
        if let Some((origin, place)) = &self.origin
            && draft.given.iter().all(|given| given.guid != Some(*origin))
        {
            draft.warn(place, "the node on which ibnetdiscover ran is missing; is the file cut short?");
        }
    }
}
