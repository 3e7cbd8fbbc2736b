//! Finds a kernel's reports of its own faults in its log: an oops, a panic, a WARN, or one from lockdep or a sanitizer.

use std::sync::LazyLock;

use regex::Regex;

/// The most lines of a report whose end is not recognised.
const MAX_LINES: usize = 500;
const START: &str = "------------[ cut here ]------------";
const END: &str = "---[ end ";

/// The level of `dmesg -r`, the time and the caller, each if it is there.
static PREFIX: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^(<\d+>)?(\[ *[\d.]+\])?(\[ *[CT]\d+\])? ?").unwrap());

/// An oops has its cause, an error code and a count in one line. Older kernels put no word before the cause.
const OOPS: &str = r"Oops|\S.*: [0-9a-f]{4} \[#\d+\]";

static HEADLINE: LazyLock<Regex> = LazyLock::new(|| {
    let kinds = [
        "WARNING: ",
        "(watchdog: )?BUG: ",
        "kernel BUG at ",
        OOPS,
        "(general protection fault|invalid opcode|divide error|stack segment|double fault)[:,]",
        "Kernel panic - ",
        "UBSAN: ",
        r"INFO: (task \S.* blocked for more than|trying to register non-static key)",
        "rcu: INFO: .* stall",
        "unregister_netdevice: waiting for ",
        r"irq \d+: nobody cared",
    ];
    Regex::new(&format!("^({})", kinds.join("|"))).unwrap()
});

/// The fortified `memcpy` raises these two on a real card too. Each is the first line of a WARN.
pub static FALSE_ALARM: LazyLock<Regex> = LazyLock::new(|| {
    let sites = r#""&wqe->wr" at \S*drivers/infiniband/sw/rdmavt/qp\.c|"data" at (\S*/)?qib_verbs\.c"#;
    Regex::new(&format!(r"^memcpy: detected field-spanning write \(size [0-9]+\) of single field ({sites}):")).unwrap()
});

/// The lines of one report, without their prefixes.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Report<'log> {
    pub lines: Vec<&'log str>,
    pub headline: Option<&'log str>,
    /// Its message, if it is one of the known false alarms.
    pub false_alarm: Option<&'log str>,
}

fn is_oops(line: &str) -> bool {
    static LINE: LazyLock<Regex> = LazyLock::new(|| Regex::new(&format!("^({OOPS})")).unwrap());
    LINE.is_match(line)
}

/// lockdep and KASAN draw one above their reports, and KASAN one below.
fn is_rule(line: &str) -> bool {
    line.len() >= 16 && line.bytes().all(|byte| byte == b'=')
}

impl Report<'_> {
    /// A WARN, an oops and a panic go on to an end mark, and KASAN to a rule. The rest end with their stack.
    fn ends_with(&self, line: &str) -> bool {
        let has = |words: &[&str]| self.lines.iter().any(|line| words.iter().any(|word| line.starts_with(word)));
        // Newer kernels name the CPU at the end of a WARN's headline.
        let is_warn = self.headline.is_some_and(|line| line.starts_with("WARNING: CPU") || line.contains(", CPU#"));
        match line.trim() {
            "</TASK>" if is_warn || self.lines.iter().any(|line| is_oops(line)) => false,
            "</TASK>" => !has(&["Kernel panic", "kernel BUG", "BUG: KASAN", "UBSAN"]),
            line => line.starts_with(END) || is_rule(line) && has(&["BUG: KASAN"]),
        }
    }
}

/// Whether a WARN's headline names the same file and line as a false alarm's message.
fn announces(alarm: &str, headline: &str) -> bool {
    let site = alarm.rsplit_once(" (size").and_then(|(start, _)| start.rsplit(['/', ' ']).next());
    headline.starts_with("WARNING: ") && headline.split(['/', ' ']).any(|word| Some(word) == site)
}

/// A line of a kernel's log, without its prefix.
pub fn message_of(line: &str) -> &str {
    line[PREFIX.find(line).map_or(0, |it| it.end())..].trim_end()
}

/// The lines of a log that belong to a report which one of `patterns` matches.
pub fn lines_of_reports<'log>(log: &'log str, patterns: &[Regex]) -> Vec<&'log str> {
    let matches = |report: &Report| patterns.iter().any(|pattern| pattern.is_match(&report.lines.join("\n")));
    let rules = || log.lines().map(message_of).filter(|line| is_rule(line)).chain([START]);
    reports(log).into_iter().filter(matches).flat_map(|report| report.lines.into_iter().chain(rules())).collect()
}

pub(crate) fn reports(log: &str) -> Vec<Report<'_>> {
    let (mut reports, mut is_open) = (Vec::<Report>::new(), false);
    // Two CPUs that raise an alarm at once mix their lines, so a message need not lie next to its headline.
    let mut alarms = Vec::new();
    for line in log.lines().map(message_of) {
        let headline = Some(line).filter(|line| HEADLINE.is_match(line));
        if alarms.len() < MAX_LINES && FALSE_ALARM.is_match(line) {
            alarms.push(line);
        }
        let current = reports.last().filter(|_| is_open);
        // An oops goes on after its BUG line.
        let continues = |it: &Report| it.headline.is_none_or(|first| is_oops(line) && first.contains("BUG"));
        if line == START || headline.is_some() && !current.is_some_and(continues) {
            reports.push(Report::default());
            is_open = true;
        }
        if let Some(report) = reports.last_mut().filter(|_| is_open) {
            report.headline = report.headline.or(headline);
            if let Some(index) = headline.and_then(|it| alarms.iter().position(|&alarm| announces(alarm, it))) {
                report.false_alarm = Some(alarms.remove(index));
            }
            report.lines.extend(Some(line).filter(|&line| line != START));
            is_open = !report.ends_with(line) && report.lines.len() < MAX_LINES;
        }
    }
    reports.retain(|report| report.headline.is_some());
    reports
}

#[cfg(test)]
mod tests {
    use super::*;

    fn warning(field: &str) -> String {
        format!(
            "[    9.1] {START}\n[    9.1] memcpy: detected field-spanning write (size 72) of single field \"{field}\" at \
             drivers/infiniband/sw/rdmavt/qp.c:2043 (size 40)\r\n[    9.1] WARNING: CPU: 0 PID: 9 at qp.c:2043\n"
        )
    }

    #[test]
    fn each_kind_of_report_is_found_under_any_prefix() {
        for headline in [
            "WARNING: possible circular locking dependency detected",
            "BUG: KASAN: slab-use-after-free in rvt_destroy_qp+0x1/0x2 [rdmavt]",
            "BUG: sleeping function called from invalid context at mm/slab.h:1",
            "general protection fault, probably for non-canonical address 0xdead: 0000 [#1]",
            "watchdog: BUG: soft lockup - CPU#0 stuck for 26s!",
            "INFO: task rmmod:7 blocked for more than 120 seconds.",
            "Kernel panic - not syncing: sysrq triggered crash",
        ] {
            for prefix in ["", "[   12.000001] ", "<4>[   12.000001][  T7] "] {
                let log = format!("{prefix}ib0: up\n{prefix}{headline}\n{prefix}Call Trace:\n");
                let lines = vec![headline, "Call Trace:"];
                assert_eq!(reports(&log), [Report { lines, headline: Some(headline), false_alarm: None }]);
            }
        }
    }

    #[test]
    fn a_long_report_is_allowed_whole_and_nothing_after_it() {
        let (rule, stack) = ("=".repeat(54), " rvt_ruc_loopback+0x1/0x2\n".repeat(200));
        let lockdep = format!("{rule}\nWARNING: possible circular locking dependency detected\n{stack} </TASK>\n");
        let kasan = format!("{rule}\nBUG: KASAN: use-after-free\n{stack} </TASK>\nFreed by task 1:\n{rule}\n");
        let pattern = [Regex::new("rvt_ruc_loopback").unwrap()];
        for report in [lockdep, kasan] {
            let log = report + "ib0: transmit timeout\n";
            let allowed = lines_of_reports(&log, &pattern);
            assert_eq!(
                Vec::from_iter(log.lines().map(message_of).filter(|line| !allowed.contains(line))),
                ["ib0: transmit timeout"]
            );
        }
    }

    #[test]
    fn a_warn_of_either_form_goes_on_to_its_end_mark() {
        for headline in ["WARNING: CPU: 0 PID: 9 at qp.c:1 f+0x1/0x2", "WARNING: qp.c:1 at f+0x1/0x2, CPU#0: rmmod/9"] {
            let log = format!("{START}\n{headline}\n </TASK>\nirq event stamp: 1\n{END}trace 0 ]---\nib0: up\n");
            assert_eq!(reports(&log)[0].lines.len(), 4, "{headline}");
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
            assert_eq!(Vec::from_iter(reports(&log).iter().map(|found| found.lines.join("\n"))), [report]);
        }
    }

    #[test]
    fn words_in_the_middle_of_a_line_are_no_report() {
        assert_eq!(reports("[ 1.0] Spectre V2 : WARNING: Unprivileged eBPF\n[ 1.1] DEBUG: BUG: none\n"), []);
    }

    #[test]
    fn a_false_alarm_excuses_neither_its_neighbour_nor_what_interrupts_it() {
        let log = warning("&wqe->wr")
            + "[    9.2] BUG: kernel NULL pointer dereference\n[    9.2] Oops: 0000\n"
            + &warning("hdr");
        let excused: Vec<_> = reports(&log).iter().map(|report| report.false_alarm.is_some()).collect();
        assert_eq!(excused, [true, false, false]);
    }

    #[test]
    fn of_two_warnings_with_mixed_lines_each_is_judged_alone() {
        for (second, excused) in [("&wqe->wr", [true, true]), ("hdr", [true, false])] {
            let [first, second] = ["&wqe->wr", second].map(warning);
            let log: String = first.lines().zip(second.lines()).map(|(one, two)| format!("{one}\n{two}\n")).collect();
            assert_eq!(Vec::from_iter(reports(&log).iter().map(|report| report.false_alarm.is_some())), excused);
        }
    }
}
