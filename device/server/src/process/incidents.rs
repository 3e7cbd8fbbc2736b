//! Counts what goes wrong. Like the log that feeds it, the count belongs to the whole process.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;

use log::Level;
use parking_lot::Mutex;
use qibemu_trace::{Incident, IncidentKind, Incidents};

/// Of each kind, so that a flood of one cannot push out another.
const KEPT: usize = 1000;
const MAX_TEXT_BYTES: usize = 2000;

static COUNTS: Mutex<BTreeMap<IncidentKind, OfKind>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct OfKind {
    count: u64,
    latest: VecDeque<Incident>,
}

/// What a line of the log counts as, unless it is a guest's mistake.
#[inline]
pub(crate) fn kind_of(level: Level) -> Option<IncidentKind> {
    match level {
        Level::Error => Some(IncidentKind::Failure),
        Level::Warn => Some(IncidentKind::Warning),
        _ => None,
    }
}

pub(crate) fn count(kind: IncidentKind, text: &dyn Display) {
    let text = text.to_string();
    let text = text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned();
    let mut kinds = COUNTS.lock();
    let number = 1 + kinds.values().map(|of_kind| of_kind.count).sum::<u64>();
    let of_kind = kinds.entry(kind).or_default();
    of_kind.count += 1;
    if of_kind.latest.len() == KEPT {
        of_kind.latest.pop_front();
    }
    of_kind.latest.push_back(Incident { number, kind, text });
}

/// All the counts, and the incidents with a number above `after` that still have their words.
pub(crate) fn report(after: u64) -> Incidents {
    let kinds = COUNTS.lock();
    let counts = kinds.iter().map(|(&kind, of_kind)| (kind, of_kind.count)).collect();
    let kept = kinds.values().flat_map(|of_kind| &of_kind.latest);
    let mut latest: Vec<_> = kept.filter(|incident| incident.number > after).cloned().collect();
    drop(kinds);
    latest.sort_by_key(|incident| incident.number);
    Incidents { counts, latest }
}
