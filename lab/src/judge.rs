//! Hears each kernel and the server while a lab runs, and gives the verdict. docs/reference/exit-codes.md has its rules.

mod complaint;
mod search;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use parking_lot::Mutex;
use qibemu_trace::{Incident, Incidents};
use regex::Regex;

pub use self::complaint::{Complaint, ComplaintKind};
use self::search::Search;
use crate::error::{LINES, tail};
use crate::kernel_log::{Cause, Report};
use crate::verdict::{Failure, Ruling, Verdict};
use crate::{interrupt, pauses};

/// How many complaints of a kind are quoted. The first is nearly always the cause.
const QUOTED_REPORTS: usize = 3;
const QUOTED_MESSAGES: usize = 20;
const MAX_NOTES: usize = 20;
/// The room for complaints that wait for a ruling.
const MAX_COMPLAINT_BYTES: usize = 32 << 20;
/// How long after a pause of the host a kernel's watchdogs may still be answering it.
const AFTERMATH: Duration = Duration::from_secs(30);

/// Lines of a stack that show the InfiniBand code at work.
static DRIVER_AT_WORK: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\b(qib|rvt|ib|ipoib)_\w+\+0x").unwrap());
/// The driver's own words when it gives up, which matter when there is no report.
static DRIVERS_WORDS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^(ib_|infiniband |rdma|ib\d)").unwrap());
/// They would make each boot's false alarm a new note.
static SIZES: LazyLock<Regex> = LazyLock::new(|| Regex::new(r" \(size \d+\)").unwrap());

/// The user's rules.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// Complaints that match one of these are let pass.
    pub allowed: Vec<Regex>,
    /// If set, the one thing that makes a kernel bad.
    pub bad_if: Option<Regex>,
    /// The names of the module parameters that were set.
    pub parameters: Vec<String>,
    /// The suite's rule: any warning of a kernel's or of the server's counts.
    pub is_strict: bool,
}

/// The judge of one lab. Its clones are the same judge.
#[derive(Clone)]
pub struct Judge {
    rules: Arc<Rules>,
    heard: Arc<Mutex<Heard>>,
    /// The end of the host's last pause before there was a lab.
    earlier_pause: Option<Instant>,
}

/// What has been heard since the last ruling.
#[derive(Default)]
struct Heard {
    since: Option<Instant>,
    complaints: Vec<Complaint>,
    complaint_bytes: usize,
    failures: Vec<Failure>,
    drivers_words: VecDeque<String>,
    ignored_parameter: Option<String>,
    search: Search,
    notes: Vec<String>,
    has_lost_lockdep: bool,
}

impl Default for Judge {
    fn default() -> Self {
        Self::new(Rules::default())
    }
}

impl fmt::Debug for Judge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rules.fmt(f)
    }
}

impl Judge {
    /// One that has heard nothing.
    pub fn new(rules: Rules) -> Self {
        Self { rules: rules.into(), heard: Arc::default(), earlier_pause: pauses::latest() }
    }

    /// Another such, with the same rules.
    #[must_use]
    pub fn fresh(&self) -> Self {
        Self::new(Rules::clone(&self.rules))
    }

    /// Takes a failure that nobody is waiting to hear of.
    pub fn blame(&self, failure: Failure) {
        self.heard.lock().failures.push(failure);
    }

    pub(crate) fn note(&self, line: String) {
        let notes = &mut self.heard.lock().notes;
        if notes.len() < MAX_NOTES && !notes.contains(&line) {
            notes.push(line);
        }
    }

    /// Takes the next bytes of one of the texts in which [`Rules::bad_if`] is sought.
    pub(crate) fn search(&self, source: &str, bytes: &[u8]) {
        self.rules.bad_if.iter().for_each(|pattern| self.heard.lock().search.add(pattern, source, bytes));
    }

    pub(crate) fn check_parameters(&self, line: &str) {
        let is_ignored = |name: &&String| line.contains(&format!("unknown parameter '{name}' ignored"));
        if let Some(name) = self.rules.parameters.iter().find(is_ignored) {
            self.heard.lock().ignored_parameter = Some(name.clone());
        }
    }

    pub(crate) fn hear_report(&self, node: &str, report: &Report) {
        if report.cause == Cause::Lockdep {
            self.heard.lock().has_lost_lockdep = true;
            self.note(format!("{node}: lockdep checks nothing after its first report"));
        }
        match &report.false_alarm {
            Some(message) => self.note(format!("{node}: a known false alarm: {}", SIZES.replace_all(message, ""))),
            None => self.hear(Complaint::of_report(node, report)),
        }
    }

    /// Takes what is in `now` and was not counted `before`.
    pub(crate) fn hear_incidents(&self, before: &Incidents, now: &Incidents) {
        let new = Vec::from_iter(now.latest.iter().filter(|incident| incident.number > before.total()));
        new.iter().for_each(|incident| self.hear(Complaint::of_incident(incident)));
        for (&kind, count) in &now.counts {
            let told = before.counts.get(&kind).unwrap_or(&0) + new.iter().filter(|it| it.kind == kind).count() as u64;
            if let untold @ 1.. = count.saturating_sub(told) {
                let text = format!("the server has counted {untold} more of the kind {kind:?}, too fast to name them");
                self.hear(Complaint::of_incident(&Incident { number: 0, kind, text }));
            }
        }
    }

    pub(crate) fn hear(&self, complaint: Complaint) {
        let Complaint { kind, text, summary, .. } = &complaint;
        let is_minor = matches!(kind, ComplaintKind::Message | ComplaintKind::Incident) && !self.rules.is_strict;
        if is_minor && *kind == ComplaintKind::Incident {
            self.note(format!("the server warned: {summary}"));
        } else if is_minor {
            let words = &mut self.heard.lock().drivers_words;
            words.extend(DRIVERS_WORDS.is_match(text).then(|| summary.clone()));
            words.drain(..words.len().saturating_sub(LINES));
        } else if complaint.can_be_allowed() && self.rules.allowed.iter().any(|pattern| pattern.is_match(text)) {
            self.note(format!("allowed by --allow-warning: {summary}"));
        } else if *kind == ComplaintKind::Hang && self.pause().is_some_and(|end| end.elapsed() < AFTERMATH) {
            self.note(format!("let pass, since the host had paused the lab: {summary}"));
        } else {
            self.heard.lock().keep(complaint);
        }
    }

    /// The end of the host's last pause, if there was a lab by then.
    fn pause(&self) -> Option<Instant> {
        pauses::latest().filter(|&end| Some(end) != self.earlier_pause)
    }

    /// Lets those of the complaints so far pass that a test has provoked.
    pub fn allow(&self, is_allowed: impl Fn(&Complaint) -> bool) {
        self.heard.lock().complaints.retain(|complaint| !(complaint.can_be_allowed() && is_allowed(complaint)));
    }

    /// The text of the first complaint so far that matches.
    pub fn find(&self, pattern: &Regex) -> Option<String> {
        self.heard.lock().complaints.iter().map(|it| &it.text).find(|text| pattern.is_match(text)).cloned()
    }

    /// The first things that [`Self::rule`] would hold against the lab.
    pub fn grounds(&self) -> Vec<String> {
        let heard = self.heard.lock();
        let reasons = heard.complaints.iter().map(|it| &it.reason).chain(heard.failures.iter().map(|it| &it.reason));
        reasons.take(QUOTED_MESSAGES).cloned().collect()
    }

    /// Whether a report has turned lockdep off in a guest, so that only new guests would show the next.
    pub fn has_lost_lockdep(&self) -> bool {
        self.heard.lock().has_lost_lockdep
    }

    /// Rules on how a run or a test has ended, and on all that has been heard since the last ruling.
    pub fn rule(&self, failure: Option<Failure>) -> Ruling {
        let (pause, mut heard) = (self.pause(), self.heard.lock());
        let was_paused = pause.is_some_and(|end| Some(end + AFTERMATH) > heard.since);
        let next = Heard { since: Some(Instant::now()), has_lost_lockdep: heard.has_lost_lockdep, ..Heard::default() };
        mem::replace(&mut *heard, next).weigh(&self.rules, failure, was_paused)
    }
}

impl Heard {
    fn keep(&mut self, complaint: Complaint) {
        self.complaint_bytes = self.complaint_bytes.saturating_add(complaint.text.len() + size_of::<Complaint>());
        // A flood of one kind must not hide another, nor pass because those that were kept are allowed.
        let is_first = |kind| !self.complaints.iter().rev().any(|kept| kept.kind == kind);
        if self.complaint_bytes <= MAX_COMPLAINT_BYTES || is_first(complaint.kind) {
            self.complaints.push(complaint);
        } else if is_first(ComplaintKind::Gap) {
            self.complaints.push(Complaint::new(
                ComplaintKind::Gap,
                "the lab",
                "there were too many complaints to keep",
            ));
        }
    }

    fn of_kinds<'a>(&'a self, kinds: &'a [ComplaintKind]) -> impl Iterator<Item = &'a Complaint> {
        self.complaints.iter().filter(|complaint| kinds.contains(&complaint.kind))
    }

    fn weigh(mut self, rules: &Rules, failure: Option<Failure>, was_paused: bool) -> Ruling {
        let mut ruling = Ruling::of(failure);
        let interruption = interrupt::check().err().map(|error| Failure::of(&error, Verdict::RigBroken));
        if interruption.is_some() {
            // Whatever has failed since then is its doing.
            (ruling, self.failures) = (Ruling::of(interruption), Vec::new());
        }
        for Failure { verdict, reason } in mem::take(&mut self.failures) {
            // A kernel that cannot be tested may well fail the last look too.
            if ruling.verdict != Verdict::Untestable || verdict == Verdict::RigBroken || rules.is_strict {
                ruling.add(verdict, reason);
            }
        }
        self.weigh_complaints(rules, &mut ruling);
        let is_proven =
            self.of_kinds(&[ComplaintKind::Report, ComplaintKind::Hang, ComplaintKind::StrayDma]).count() > 0;
        if !is_proven && ruling.verdict == Verdict::Bad && !self.drivers_words.is_empty() {
            let words = self.drivers_words.make_contiguous().join("\n");
            ruling.reasons.push(format!("the InfiniBand code complained:\n{}", tail(&words)));
        }
        if let Some(pattern) = rules.bad_if.as_ref().filter(|_| ruling.verdict != Verdict::RigBroken) {
            self.search.add(pattern, "the reasons", ruling.reasons.join("\n").as_bytes());
            match mem::take(&mut self.search).finish(pattern) {
                Some(text) => ruling.add(Verdict::Bad, format!("--bad-if matches {text:?}")),
                None if ruling.verdict == Verdict::Bad => {
                    ruling.overrule("--bad-if matches nothing, so this is another failure".into());
                }
                None => {}
            }
        }
        // Without the parameter, the run was not the one that was asked for.
        if let Some(name) = self.ignored_parameter.as_ref().filter(|_| ruling.verdict != Verdict::RigBroken) {
            ruling.overrule(format!("this kernel has no module parameter {name:?}"));
        }
        if let Some(gap) = self.of_kinds(&[ComplaintKind::Gap]).next().filter(|_| ruling.verdict != Verdict::Bad) {
            ruling.add(Verdict::RigBroken, format!("{}, so a report may be missing", gap.reason));
        }
        if was_paused && !is_proven && ruling.verdict != Verdict::Passed {
            ruling.add(Verdict::RigBroken, "the host paused the lab during the run, which may be the cause".into());
        }
        Ruling { notes: self.notes, ..ruling }
    }

    fn weigh_complaints(&self, rules: &Rules, ruling: &mut Ruling) {
        use ComplaintKind::{Hang, Incident, Message, Report, ServerFailure, StrayDma};
        let groups: [(&[_], _, _); 4] = [
            (&[Report, Hang], QUOTED_REPORTS, Verdict::Bad),
            (&[StrayDma], QUOTED_REPORTS, Verdict::Bad),
            (&[Message, Incident], QUOTED_MESSAGES, Verdict::Bad),
            (&[ServerFailure], QUOTED_REPORTS, Verdict::RigBroken),
        ];
        for (kinds, quoted, verdict) in groups {
            for (index, complaint) in self.of_kinds(kinds).enumerate() {
                // A kernel that cannot boot is bad only if it is the InfiniBand code that stops it.
                let is_beside_the_point = ruling.verdict == Verdict::Untestable
                    && !rules.is_strict
                    && complaint.is_report()
                    && !DRIVER_AT_WORK.is_match(&complaint.text);
                ruling.verdict = ruling.verdict.max(if is_beside_the_point { Verdict::Untestable } else { verdict });
                ruling.reasons.extend((index < quoted).then(|| complaint.reason.clone()));
            }
        }
    }
}
