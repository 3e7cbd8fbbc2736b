//! Gathers the lines of a kernel's log into reports, such as an oops or a WARN.

use std::time::Duration;

use super::headlines::{Cause, End, FALSE_ALARM, OOPS, SITE, classify};
use super::line::{LogLine, WARNING_LEVEL};

/// The most lines of a report whose end is not recognised, and the most reports under way at once.
const MAX_LINES: usize = 500;
const MAX_OPEN: usize = 64;
/// A kernel writes a report without a break, so a gap this long ends one.
const QUIET_TIME: Duration = Duration::from_millis(500);
const START: &str = "------------[ cut here ]------------";
const END: &str = "---[ end ";

/// The lines of one report, without their prefixes.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Report {
    pub headline: String,
    pub lines: Vec<String>,
    pub cause: Cause,
    /// Its message, if it is one of the known false alarms.
    pub false_alarm: Option<String>,
}

/// A report that is still being written.
struct Open {
    report: Report,
    end: End,
    caller: String,
    last: Option<Duration>,
    /// It began with [`START`], and has yet to name its place.
    awaits_site: bool,
}

#[derive(Default)]
pub(crate) struct Reports {
    /// An interrupt or another CPU can start a report in the middle of one.
    open: Vec<Open>,
    /// Two CPUs that raise an alarm at once mix their lines, so a message need not lie next to its place.
    alarms: Vec<String>,
    /// The finished reports. The caller drains them.
    pub ended: Vec<Report>,
}

impl Reports {
    /// Takes the next line, and says whether it is part of a report.
    pub fn add(&mut self, line: &LogLine) -> bool {
        self.end_where(|open| open.is_over_at(line.time));
        if self.alarms.len() < MAX_OPEN && FALSE_ALARM.is_match(&line.text) {
            self.alarms.push(line.text.clone());
        }
        let index = match classify(&line.text) {
            _ if line.text == START => self.start(line, End::Mark, Cause::Bug),
            Some((end, cause)) => self.place_headline(line, end, cause),
            None => match self.innermost(line).filter(|&index| self.open[index].takes(line)) {
                Some(index) => index,
                None => return false,
            },
        };
        let open = &mut self.open[index];
        open.last = line.time;
        open.report.lines.extend(Some(line.text.clone()).filter(|text| text != START));
        if open.ends_with(&line.text) || open.report.lines.len() >= MAX_LINES {
            self.end(index);
        }
        if self.open.len() > MAX_OPEN {
            self.end(0);
        }
        true
    }

    /// Ends those that are under way.
    pub fn flush(&mut self) {
        self.end_where(|_| true);
    }

    fn innermost(&self, line: &LogLine) -> Option<usize> {
        self.open.iter().rposition(|open| open.caller == line.caller)
    }

    /// The report that a headline belongs to, which is a new one unless it carries on what has begun.
    fn place_headline(&mut self, line: &LogLine, end: End, cause: Cause) -> usize {
        let awaiting = self.open.iter().position(|open| open.awaits_site && open.caller == line.caller);
        let index = match (awaiting, self.innermost(line)) {
            (Some(index), _) => index,
            (None, Some(index)) if OOPS.is_match(&line.text) && self.open[index].leads_to_an_oops() => {
                self.open[index].end = End::Mark;
                return index;
            }
            _ => self.start(line, end, cause),
        };
        let open = &mut self.open[index];
        let has_only_begun = std::mem::replace(&mut open.report.headline, line.text.clone()) == START;
        open.awaits_site &= !SITE.is_match(&line.text);
        // An older kernel gives a watchdog's words as the message of a WARN.
        if cause != Cause::Bug {
            open.report.cause = cause;
        }
        if let Some(alarm) = self.alarms.iter().position(|alarm| announces(alarm, &line.text)) {
            open.report.false_alarm = Some(self.alarms.remove(alarm)).filter(|_| has_only_begun);
        }
        index
    }

    fn start(&mut self, line: &LogLine, end: End, cause: Cause) -> usize {
        if end != End::AtOnce {
            self.end_where(|open| open.caller == line.caller && !open.has_sure_end());
        }
        let report = Report { headline: line.text.clone(), cause, ..Report::default() };
        self.open.push(Open { report, end, caller: line.caller.clone(), last: None, awaits_site: line.text == START });
        self.open.len() - 1
    }

    fn end(&mut self, index: usize) {
        self.ended.push(self.open.remove(index).report);
    }

    fn end_where(&mut self, is_over: impl Fn(&Open) -> bool) {
        self.ended.extend(self.open.extract_if(.., |open| is_over(open)).map(|open| open.report));
    }
}

impl Open {
    fn has_sure_end(&self) -> bool {
        matches!(self.end, End::Mark | End::Rule)
    }

    /// Even a sure end may never come, as when a program has written the headline.
    fn is_over_at(&self, time: Option<Duration>) -> bool {
        let timeout = if self.has_sure_end() { 20 * QUIET_TIME } else { QUIET_TIME };
        time.zip(self.last).is_some_and(|(time, last)| time.saturating_sub(last) > timeout)
    }

    /// A WARN has one level throughout. An error in the middle of it is somebody else's.
    fn takes(&self, line: &LogLine) -> bool {
        !(self.report.headline.starts_with("WARNING: ")
            && self.end == End::Mark
            && line.priority < WARNING_LEVEL.into())
    }

    fn leads_to_an_oops(&self) -> bool {
        let Report { headline, lines, cause, false_alarm } = &self.report;
        let has_stack_or_oops = lines.iter().any(|line| line.contains("Call Trace:") || OOPS.is_match(line));
        headline.contains("BUG") && *cause == Cause::Bug && !has_stack_or_oops && false_alarm.is_none()
    }

    fn ends_with(&self, text: &str) -> bool {
        match self.end {
            End::AtOnce => true,
            End::Stack => text.trim() == "</TASK>",
            End::Mark => text.starts_with(END),
            End::Rule => text.len() >= 16 && text.bytes().all(|byte| byte == b'='),
            End::Quiet => false,
        }
    }
}

/// Whether a WARN's headline names the same file and line as a false alarm's message.
fn announces(alarm: &str, headline: &str) -> bool {
    let site = alarm.rsplit_once(" (size").and_then(|(start, _)| start.rsplit(['/', ' ']).next());
    let is_warn = SITE.is_match(headline) && headline.starts_with("WARNING: ");
    is_warn && headline.split(['/', ' ']).any(|word| Some(word) == site)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The reports in a console's text, and the lines that belong to none.
    fn read(log: &str) -> (Vec<Report>, Vec<String>) {
        let mut reports = Reports::default();
        let rest =
            log.lines().map(LogLine::of_console).filter(|line| !reports.add(line)).map(|line| line.text).collect();
        reports.flush();
        (reports.ended, rest)
    }

    fn warning(field: &str) -> String {
        format!(
            "{START}\nmemcpy: detected field-spanning write (size 72) of single field \"{field}\" at \
             drivers/infiniband/sw/rdmavt/qp.c:2043 (size 40)\r\nWARNING: CPU: 0 PID: 9 at qp.c:2043\n"
        )
    }

    fn false_alarms(log: &str) -> usize {
        read(log).0.iter().filter(|report| report.false_alarm.is_some()).count()
    }

    #[test]
    fn each_kind_of_report_is_found_under_any_prefix() {
        let samples = include_str!("headlines.txt").lines().filter(|line| !line.starts_with('#'));
        for (cause, headline) in samples.map(|line| line.split_once(' ').unwrap()) {
            for prefix in ["", "[   12.000001] ", "[   12.000001][  T7] "] {
                let (reports, rest) = read(&format!("{prefix}ib0: up\n{prefix}{headline}\n"));
                let found = Vec::from_iter(reports.iter().map(|it| (format!("{:?}", it.cause), it.headline.as_str())));
                assert_eq!(found, Vec::from_iter((cause != "None").then(|| (cause.to_owned(), headline))));
                assert_eq!(rest[0], "ib0: up");
            }
        }
    }

    #[test]
    fn a_long_report_is_taken_whole_and_nothing_after_it() {
        let (rule, stack) = ("=".repeat(54), " rvt_ruc_loopback+0x1/0x2\n".repeat(200));
        let lockdep = format!("WARNING: possible circular locking dependency detected\n{rule}\n{stack} </TASK>\n");
        let kasan = format!("BUG: KASAN: use-after-free\n{stack} </TASK>\nFreed by task 1:\n{rule}\n");
        let old = format!("[    1.000000] BUG: scheduling while atomic\n[    1.000100] {stack}[    2.000000] ");
        for report in [lockdep, kasan, old.replace("\n rvt", "\n[    1.000100]  rvt")] {
            assert_eq!(read(&(report + "ib0: transmit timeout\n")).1, ["ib0: transmit timeout"]);
        }
    }

    #[test]
    fn a_warn_of_either_form_goes_on_to_its_end_mark() {
        for headline in ["WARNING: CPU: 0 PID: 9 at qp.c:1 f+0x1/0x2", "WARNING: qp.c:1 at f+0x1/0x2, CPU#0: rmmod/9"] {
            let message = "NETDEV WATCHDOG: ib0 (ib_qib): transmit queue 0 timed out";
            let (reports, rest) = read(&format!(
                "{START}\n{message}\n{headline}\n </TASK>\nirq event stamp: 1\n{END}trace 0 ]---\nib0: up\n"
            ));
            assert_eq!((reports.len(), reports[0].lines.len(), reports[0].cause), (1, 5, Cause::Time), "{headline}");
            assert_eq!(rest, ["ib0: up"]);
        }
    }

    #[test]
    fn an_oops_of_any_cause_is_one_report_up_to_its_end_mark() {
        for start in [
            "Bad pagetable: 000c [#1] PREEMPT SMP NOPTI",
            "Oops: Bad pagetable: 000c [#1] PREEMPT SMP NOPTI",
            "int3: 0000 [#2] SMP",
            "general protection fault, maybe for address 0x1: 0000 [#1] SMP",
            "kernel BUG at mm/slub.c:1!\ninvalid opcode: 0000 [#1] SMP",
            "BUG: TASK stack guard page was hit at 0 (stack is 1..2)\nstack guard page: 0000 [#1] SMP",
        ] {
            let report = format!("{start}\n</TASK>\nModules linked in: ib_qib\n{END}trace 0 ]---");
            let log = format!("ib0: up\n{report}\nib0: down\n");
            assert_eq!(Vec::from_iter(read(&log).0.iter().map(|found| found.lines.join("\n"))), [report]);
        }
    }

    #[test]
    fn lines_go_to_the_report_of_their_own_caller() {
        let lines = ["T1] BUG: one", "C0] BUG: two", "T1]  first+0x1/0x2", "T9] bystander", "C0]  second+0x1/0x2"];
        let (reports, rest) = read(&lines.map(|line| format!("[    1.000000][    {line}\n")).concat());
        assert_eq!(
            [&reports[0].lines, &reports[1].lines],
            [&["BUG: one", " first+0x1/0x2"], &["BUG: two", " second+0x1/0x2"]]
        );
        assert_eq!(rest, ["bystander"]);
    }

    #[test]
    fn a_false_alarm_excuses_neither_its_neighbour_nor_what_interrupts_it() {
        let log = warning("&wqe->wr") + "BUG: kernel NULL pointer dereference\nOops: 0000\n" + &warning("hdr");
        assert_eq!((read(&log).0.len(), false_alarms(&log)), (3, 1));
    }

    #[test]
    fn a_false_alarm_takes_in_no_later_report() {
        for (site, next) in [("WARNING: at", "BUG: bad page"), ("WARNING: CPU: 0 BUG at", "Oops: 0000")] {
            let reports = read(&(warning("&wqe->wr").replace("WARNING: CPU: 0 PID: 9 at", site) + next)).0;
            assert!(reports.iter().any(|report| report.headline == next && report.false_alarm.is_none()), "{site}");
        }
    }

    #[test]
    fn of_two_warnings_with_mixed_lines_each_is_judged_alone() {
        for (second, excused) in [("&wqe->wr", 2), ("hdr", 1)] {
            let [first, second] = ["&wqe->wr", second].map(warning);
            let log: String = first.lines().zip(second.lines()).map(|(one, two)| format!("{one}\n{two}\n")).collect();
            assert_eq!((read(&log).0.len(), false_alarms(&log)), (2, excused));
        }
    }
}
