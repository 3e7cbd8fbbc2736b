//! In a lab that stays up, each command has a judge of its own, to which the lab's judge passes on what it collects.

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use regex::Regex;

use super::{Failure, Judge, Record, Rules, Verdict};

/// The most of the kernels' logs that waits for a command's `--bad-if`.
const MAX_BACKLOG: usize = 32 << 20;

/// Text that has not been passed on yet. The pattern that will be sought in it is not known.
#[derive(Default)]
pub(super) struct Backlog {
    /// Each after its source.
    pieces: Vec<(String, Vec<u8>)>,
    /// It counts those that did not fit too.
    bytes: usize,
}

impl Backlog {
    pub fn add(&mut self, source: &str, text: &[u8]) {
        if !text.is_empty() {
            self.bytes = self.bytes.saturating_add(size_of::<(String, Vec<u8>)>() + source.len() + text.len());
            self.pieces.extend((self.bytes <= MAX_BACKLOG).then(|| (source.into(), text.into())));
        }
    }
}

impl Judge {
    /// From now on, [`Self::pass_on`] includes the text of the kernels' logs.
    pub fn keep_backlog(&self) {
        *self.backlog.lock() = Some(Backlog::default());
    }

    /// A judge for a command that starts now. It allows more than this one, and may seek another pattern.
    #[must_use]
    pub fn for_command(&self, allowed: Vec<Regex>, bad_if: Option<Regex>) -> Self {
        let mut rules = Rules::clone(&self.rules);
        rules.allowed.extend(allowed);
        rules.bad_if = bad_if.or(rules.bad_if);
        let record = Mutex::new(Record { since: Some(Instant::now()), ..Record::default() }).into();
        Self { rules: rules.into(), record, backlog: Arc::default(), ..self.clone() }
    }

    /// Moves all that has been collected since the last ruling to each of `judges`. With none, it stays here.
    pub fn pass_on<'a>(&self, judges: impl IntoIterator<Item = &'a Self>) {
        let mut judges = judges.into_iter().peekable();
        if judges.peek().is_none() {
            return;
        }
        let backlog = self.backlog.lock().as_mut().map(mem::take).unwrap_or_default();
        let mut ours = self.record.lock();
        let next = Record { since: Some(Instant::now()), has_lost_lockdep: ours.has_lost_lockdep, ..Record::default() };
        let record = mem::replace(&mut *ours, next);
        drop(ours);
        judges.for_each(|judge| judge.receive(&record, &backlog));
    }

    fn receive(&self, record: &Record, backlog: &Backlog) {
        backlog.pieces.iter().for_each(|(source, text)| self.search(source, text));
        if backlog.bytes > MAX_BACKLOG && self.rules.bad_if.is_some() {
            let reason = "the kernels have logged too much since the last command for --bad-if to search".into();
            self.add_failure(Failure { verdict: Verdict::RigBroken, reason });
        }
        record.notes.iter().for_each(|note| self.note(note.clone()));
        for finding in &record.findings {
            if finding.can_be_allowed() && self.rules.allowed.iter().any(|pattern| pattern.is_match(&finding.text)) {
                self.note(format!("allowed by --allow-warning: {}", finding.summary));
            } else {
                self.record.lock().keep(finding.clone());
            }
        }
        let mut ours = self.record.lock();
        ours.failures.extend_from_slice(&record.failures);
        ours.driver_messages.extend(record.driver_messages.iter().cloned());
        let surplus = ours.driver_messages.len().saturating_sub(super::LINES);
        ours.driver_messages.drain(..surplus);
        ours.ignored_parameter = ours.ignored_parameter.take().or_else(|| record.ignored_parameter.clone());
    }
}
