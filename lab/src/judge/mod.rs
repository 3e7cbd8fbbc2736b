//! Collects what the kernels and the servers report while a lab runs, and gives the verdict. The manual's page on exit
//! codes has the rules.

mod finding;
mod log_reader;
mod refusals;
mod search;
mod sharing;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use qibemu_symbols::Symbols;
use qibemu_trace::{Incident, Incidents};
use regex::Regex;

pub use self::finding::{Finding, FindingKind};
pub use self::log_reader::KernelLog;
pub(crate) use self::log_reader::SavedLog;
use self::search::Search;
use self::sharing::Backlog;
pub use self::verdict::{Failure, Ruling, Verdict};
use crate::host::excerpt::{LINES, tail};
use crate::host::{interrupt, pauses};
use crate::kernel_log::{Cause, Report};

/// How many findings of a kind are quoted. The first is nearly always the cause.
const QUOTED_REPORTS: usize = 3;
const QUOTED_MESSAGES: usize = 20;
const MAX_NOTES: usize = 20;
/// For each of [`Ruling::counted`] and [`Ruling::allowed`].
const MAX_TEXTS: usize = 100;
/// The most memory for findings that wait for a ruling.
const MAX_FINDING_BYTES: usize = 32 << 20;
/// How long after a pause of the host a kernel's watchdogs may still fire because of it.
const PAUSE_GRACE: Duration = Duration::from_secs(30);

/// A stack frame of the InfiniBand code.
static DRIVER_FRAME: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\b(qib|rvt|ib|ipoib)_\w+\+0x").unwrap());
/// A message of the InfiniBand code. These are quoted for a failure that has no report.
static DRIVER_MESSAGE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^(ib_|infiniband |rdma|ib\d)").unwrap());
/// The sizes in a false alarm. They vary, and would make each alarm a new note.
static SIZES: LazyLock<Regex> = LazyLock::new(|| Regex::new(r" \(size \d+\)").unwrap());

#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// Findings that match one of these are let pass.
    pub allowed: Vec<Regex>,
    /// If set, the one thing that makes a kernel bad.
    pub bad_if: Option<Regex>,
    /// The names of the module parameters that were set.
    pub parameters: Vec<String>,
    /// The suite's rule: any warning of a kernel's or of the server's counts.
    pub is_strict: bool,
    /// Whether the kernel has booted before. What cannot be tested is then a skip, which excuses nothing.
    pub is_known_to_boot: bool,
    /// Whether the driver is the extended one, so that nobody is advised to use it.
    pub is_extended: bool,
}

/// The judge of one lab. Its clones are the same judge.
#[derive(Clone)]
pub struct Judge {
    rules: Arc<Rules>,
    record: Arc<Mutex<Record>>,
    backlog: Arc<Mutex<Option<Backlog>>>,
    /// The end of the host's last pause before there was a lab.
    earlier_pause: Option<Instant>,
}

/// What has been collected since the last ruling.
#[derive(Default)]
struct Record {
    since: Option<Instant>,
    findings: Vec<Finding>,
    finding_bytes: usize,
    failures: Vec<Failure>,
    driver_messages: VecDeque<String>,
    ignored_parameter: Option<String>,
    search: Search,
    notes: Vec<String>,
    allowed: Vec<String>,
    has_lost_lockdep: bool,
}

impl Default for Judge {
    fn default() -> Self {
        Self::new(Rules::default())
    }
}

impl Judge {
    pub fn new(rules: Rules) -> Self {
        Self { rules: rules.into(), record: Arc::default(), backlog: Arc::default(), earlier_pause: pauses::latest() }
    }

    /// A new judge with the same rules.
    #[must_use]
    pub fn fresh(&self) -> Self {
        Self::new(Rules::clone(&self.rules))
    }

    /// Records a failure that cannot be returned to a caller, such as one on another thread.
    pub fn add_failure(&self, failure: Failure) {
        self.record.lock().failures.push(failure);
    }

    pub(crate) fn note(&self, line: String) {
        let notes = &mut self.record.lock().notes;
        if notes.len() < MAX_NOTES && !notes.contains(&line) {
            notes.push(line);
        }
    }

    /// Takes the next bytes of one of the texts in which [`Rules::bad_if`] is sought.
    pub(crate) fn search(&self, source: &str, bytes: &[u8]) {
        self.backlog.lock().iter_mut().for_each(|backlog| backlog.add(source, bytes));
        self.rules.bad_if.iter().for_each(|pattern| self.record.lock().search.add(pattern, source, bytes));
    }

    /// Looks for signs that the run has been given the wrong options.
    pub(crate) fn check_options(&self, line: &str) {
        if let Some(advice) = refusals::advice(line).filter(|_| !self.rules.is_extended) {
            self.note(advice);
        }
        let is_ignored = |name: &&String| line.contains(&format!("unknown parameter '{name}' ignored"));
        if let Some(name) = self.rules.parameters.iter().find(is_ignored) {
            self.record.lock().ignored_parameter = Some(name.clone());
        }
    }

    pub(crate) fn add_report(&self, node: &str, report: &Report, symbols: Arc<Symbols>) {
        if report.cause == Cause::Lockdep {
            self.record.lock().has_lost_lockdep = true;
            self.note(format!("{node}: lockdep checks nothing after its first report"));
        }
        match &report.false_alarm {
            Some(message) => self.note(format!("{node}: a known false alarm: {}", SIZES.replace_all(message, ""))),
            None => self.add_finding(Finding::of_report(node, report, symbols)),
        }
    }

    /// Records the incidents that are in `now` and were not counted `before`.
    pub(crate) fn add_incidents(&self, before: &Incidents, now: &Incidents) {
        let new = Vec::from_iter(now.latest.iter().filter(|incident| incident.number > before.total()));
        new.iter().for_each(|incident| self.add_finding(Finding::of_incident(incident)));
        for (&kind, count) in &now.counts {
            let listed =
                before.counts.get(&kind).unwrap_or(&0) + new.iter().filter(|it| it.kind == kind).count() as u64;
            if let unlisted @ 1.. = count.saturating_sub(listed) {
                let text =
                    format!("the server has counted {unlisted} more of the kind {kind:?}, too fast to name them");
                self.add_finding(Finding::of_incident(&Incident { number: 0, kind, text }));
            }
        }
    }

    pub(crate) fn add_finding(&self, finding: Finding) {
        let Finding { kind, text, summary, .. } = &finding;
        let is_minor = matches!(kind, FindingKind::Message | FindingKind::Incident) && !self.rules.is_strict;
        if is_minor && *kind == FindingKind::Incident {
            self.note(format!("the server warned: {summary}"));
        } else if is_minor {
            let words = &mut self.record.lock().driver_messages;
            words.extend(DRIVER_MESSAGE.is_match(text).then(|| summary.clone()));
            words.drain(..words.len().saturating_sub(LINES));
        } else if finding.can_be_allowed() && self.rules.allowed.iter().any(|pattern| pattern.is_match(text)) {
            self.note(format!("allowed by --allow-warning: {summary}"));
            let allowed = &mut self.record.lock().allowed;
            allowed.extend((allowed.len() < MAX_TEXTS).then(|| text.clone()));
        } else if *kind == FindingKind::Hang && self.pause().is_some_and(|end| end.elapsed() < PAUSE_GRACE) {
            self.note(format!("let pass, since the host had paused the lab: {summary}"));
        } else {
            self.record.lock().keep(finding);
        }
    }

    /// The end of the host's last pause, if there was a lab by then.
    fn pause(&self) -> Option<Instant> {
        pauses::latest().filter(|&end| Some(end) != self.earlier_pause)
    }

    /// Drops the findings so far that a test has provoked on purpose.
    pub fn allow(&self, is_allowed: impl Fn(&Finding) -> bool) {
        self.record.lock().findings.retain(|finding| !(finding.can_be_allowed() && is_allowed(finding)));
    }

    /// The text of the first finding so far that matches.
    pub fn find(&self, pattern: &Regex) -> Option<String> {
        self.record.lock().findings.iter().map(|it| &it.text).find(|text| pattern.is_match(text)).cloned()
    }

    /// The first reasons for which [`Self::rule`] would not pass the lab.
    pub fn reasons(&self) -> Vec<String> {
        let record = self.record.lock();
        let reasons = record.findings.iter().map(|it| &it.reason).chain(record.failures.iter().map(|it| &it.reason));
        let mut reasons = Vec::from_iter(reasons.take(QUOTED_MESSAGES).cloned());
        let first = record.first_reports();
        drop(record);
        lengthen(&mut reasons, &first);
        reasons
    }

    /// Whether nothing so far counts against the lab, nor may have been let pass because the host had paused it.
    pub(crate) fn is_clean(&self) -> bool {
        let record = self.record.lock();
        record.findings.is_empty()
            && record.failures.is_empty()
            && record.ignored_parameter.is_none()
            && self.pause().is_none()
    }

    /// Drops all that has been collected.
    pub(crate) fn forget(&self) {
        *self.record.lock() = Record::default();
    }

    /// Whether a report has turned lockdep off in a guest, so that only new guests would show the next.
    pub fn has_lost_lockdep(&self) -> bool {
        self.record.lock().has_lost_lockdep
    }

    /// Rules on how a run or a test has ended, and on all that has been collected since the last ruling.
    pub fn rule(&self, failure: Option<Failure>) -> Ruling {
        let (pause, mut record) = (self.pause(), self.record.lock());
        let was_paused = pause.is_some_and(|end| Some(end + PAUSE_GRACE) > record.since);
        let next =
            Record { since: Some(Instant::now()), has_lost_lockdep: record.has_lost_lockdep, ..Record::default() };
        let collected = mem::replace(&mut *record, next);
        // Guests go on logging while symbols are read.
        drop(record);
        collected.weigh(&self.rules, failure, was_paused)
    }
}

impl Record {
    fn keep(&mut self, finding: Finding) {
        self.finding_bytes = self.finding_bytes.saturating_add(finding.bytes());
        // A flood of one kind must not hide another, nor pass because those that were kept are allowed.
        let is_first = |kind| !self.findings.iter().rev().any(|kept| kept.kind == kind);
        if self.finding_bytes <= MAX_FINDING_BYTES || is_first(finding.kind) {
            self.findings.push(finding);
        } else if is_first(FindingKind::Gap) {
            self.findings.push(Finding::new(FindingKind::Gap, "the lab", "there were too many complaints to keep"));
        }
    }

    fn of_kinds<'a>(&'a self, kinds: &'a [FindingKind]) -> impl Iterator<Item = &'a Finding> {
        self.findings.iter().filter(|finding| kinds.contains(&finding.kind))
    }

    /// Those that are quoted whole: up to the first that has a stack.
    fn first_reports(&self) -> Vec<Finding> {
        let reports = self.findings.iter().filter(|finding| finding.is_report()).take(QUOTED_REPORTS);
        let count = reports.clone().position(|report| report.text.contains("+0x")).map_or(1, |index| index + 1);
        reports.take(count).cloned().collect()
    }

    fn weigh(mut self, rules: &Rules, failure: Option<Failure>, was_paused: bool) -> Ruling {
        let mut ruling = Ruling::of(failure);
        let interruption = interrupt::check().err().map(|error| Failure::of(&error, Verdict::RigBroken));
        if interruption.is_some() {
            // Any failure may be an effect of the interrupt.
            (ruling, self.failures) = (Ruling::of(interruption), Vec::new());
        }
        for Failure { verdict, reason } in mem::take(&mut self.failures) {
            // A kernel that cannot be tested may well fail the final check too.
            if ruling.verdict != Verdict::Untestable || verdict == Verdict::RigBroken || rules.is_known_to_boot {
                ruling.add(verdict, reason);
            }
        }
        self.weigh_findings(rules, &mut ruling);
        let proof = self.of_kinds(&[FindingKind::Report, FindingKind::Hang, FindingKind::StrayDma]);
        ruling.counted = proof.take(MAX_TEXTS).map(|finding| finding.text.clone()).collect();
        let is_proven = !ruling.counted.is_empty();
        if !is_proven && ruling.verdict == Verdict::Bad && !self.driver_messages.is_empty() {
            let words = self.driver_messages.make_contiguous().join("\n");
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
        if let Some(gap) = self.of_kinds(&[FindingKind::Gap]).next().filter(|_| ruling.verdict != Verdict::Bad) {
            ruling.add(Verdict::RigBroken, format!("{}, so a report may be missing", gap.reason));
        }
        if was_paused && !is_proven && ruling.verdict != Verdict::Passed {
            ruling.add(Verdict::RigBroken, "the host paused the lab during the run, which may be the cause".into());
        }
        // Last, so that what `--bad-if` matches does not depend on which symbols this host has.
        lengthen(&mut ruling.reasons, &self.first_reports());
        Ruling { notes: self.notes, allowed: self.allowed.into(), ..ruling }
    }

    fn weigh_findings(&self, rules: &Rules, ruling: &mut Ruling) {
        use FindingKind::{Hang, Incident, Message, Report, ServerFailure, StrayDma};
        let groups: [(&[_], _, _); 4] = [
            (&[Report, Hang], QUOTED_REPORTS, Verdict::Bad),
            (&[StrayDma], QUOTED_REPORTS, Verdict::Bad),
            (&[Message, Incident], QUOTED_MESSAGES, Verdict::Bad),
            (&[ServerFailure], QUOTED_REPORTS, Verdict::RigBroken),
        ];
        for (kinds, quoted, verdict) in groups {
            for (index, finding) in self.of_kinds(kinds).enumerate() {
                // A kernel that cannot boot is bad only if it is the InfiniBand code that stops it.
                let is_unrelated = ruling.verdict == Verdict::Untestable
                    && !rules.is_known_to_boot
                    && (finding.is_report() || finding.kind == Message)
                    && !DRIVER_FRAME.is_match(&finding.text);
                ruling.verdict = ruling.verdict.max(if is_unrelated { Verdict::Untestable } else { verdict });
                ruling.reasons.extend((index < quoted).then(|| finding.reason.clone()));
            }
        }
    }
}

/// Puts the whole of each report in the place of its excerpt.
fn lengthen(reasons: &mut [String], reports: &[Finding]) {
    for report in reports {
        if let Some(reason) = reasons.iter_mut().find(|reason| **reason == report.reason) {
            *reason = report.long_reason();
        }
    }
}
