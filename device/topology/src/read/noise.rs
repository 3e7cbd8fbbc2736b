//! The lines that a terminal shows around a dump: prompts, and the tools' progress and complaints.

use qibemu_mad::Guid;

use super::draft::Draft;
use super::source::Place;

pub(super) enum Noise {
    /// From `ibnetdiscover -s`, with the GUID of the node that it has reached.
    Progress(Option<Guid>),
    Complaint,
    /// A prompt, or any other line that is no part of the format.
    Other,
}

impl Noise {
    /// The kind of a line that is known not to belong to any format.
    pub fn of(text: &str) -> Option<Self> {
        let unquoted = text.split(['"', '\'', '#']).next().unwrap_or_default().trim();
        let begins = |start: &str| unquoted.get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start));
        // A complaint from the library starts with a place in its source.
        let is_source_place = |word: &str| word.contains(".c:");
        let reached = || unquoted.split_once("->")?.1.split_once('{')?.1.split('}').next();
        if begins("ibwarn:") || begins("iberror:") || unquoted.split(' ').next().is_some_and(is_source_place) {
            Some(Self::Complaint)
        } else if let Some(guid) = reached() {
            Some(Self::Progress(guid.parse().ok()))
        } else if ["dr path", "discovered", "pdebug"].into_iter().any(begins) {
            Some(Self::Progress(None))
        } else {
            (is_prompt(text) || unquoted.contains("->")).then_some(Self::Other)
        }
    }

    pub fn report(&self, draft: &mut Draft, place: &Place) {
        match self {
            Self::Progress(_) => {}
            Self::Complaint => draft.warn(place, "the tool complained, so it may have missed part of the fabric"),
            Self::Other => draft.warn(place, "lines that are no part of the format are ignored"),
        }
    }
}

/// Whether a line begins as `me@host:~$ ` does. The command after that may hold anything.
fn is_prompt(text: &str) -> bool {
    let first = text.split_whitespace().next().unwrap_or_default();
    let names_a_shell = first.find('@').is_some_and(|at| at > 0) || first.contains(":~") || first.contains(":/");
    first == "$" || (names_a_shell && !first.contains('"') && text.contains(['$', '#', '%']))
}
