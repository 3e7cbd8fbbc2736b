//! What counts as a complaint in a kernel's log, or in the server's.

use std::fs;
use std::io;
use std::sync::LazyLock;

use qibemu_lab::{FALSE_ALARM, Server};
use regex::{Regex, RegexSet};

const WARNING_LEVEL: u8 = 4;
const REPORT_START: &str = "------------[ cut here ]------------";
const REPORT_END: &str = "---[ end trace ";

static LINE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^<([0-7])>\[ *[0-9.]+\] ?(.*)").unwrap());

static HARMLESS_LINES: LazyLock<RegexSet> = LazyLock::new(|| {
    RegexSet::new([
        // `qib_verify_pioperf` wants 1 GiB/s, which no trapped BAR can give.
        r"^ib_qib [0-9a-f:.]+: qib[0-9]+: Performance problem: bandwidth to PIO buffers is only [0-9]+ MiB/sec$",
        // The network core says this when four packets reach `ipoib_rx_poll` just as it is finishing, on any adapter.
        r"^ib[0-9]+: Budget exhausted after napi rescheduled$",
        // A carried driver draws this, and so does each module of the suite or of the user.
        r"^\w+: loading out-of-tree module taints kernel\.$",
        // These say only that the host took a vCPU away for a while.
        r"^hrtimer: interrupt took [0-9]+ ns$",
        r"^(clocksource: |tsc: Marking TSC unstable |TSC found unstable after boot)",
        r"^workqueue: \S+( \[\w+\])? hogged CPU for >[0-9]+us ",
    ])
    .unwrap()
});

/// The lines of `dmesg -r` at warning level or worse, less those that no model could prevent.
pub(crate) fn kernel_complaints(log: &str) -> Vec<&str> {
    let parsed = log.lines().filter_map(|line| LINE.captures(line)).map(|parts| parts.extract());
    let lines: Vec<_> = parsed.map(|(line, [level, text])| (line, level.as_bytes()[0] - b'0', text)).collect();
    // Reports that overlap, as when two CPUs raise them at once, are judged together.
    let mut open_reports = 0_usize;
    let spans = lines.split_inclusive(|&(_, _, text)| {
        open_reports += usize::from(text == REPORT_START);
        open_reports = open_reports.saturating_sub(text.starts_with(REPORT_END).into());
        open_reports == 0
    });
    let mut complaints = Vec::new();
    for span in spans {
        let reports = span.iter().filter(|(_, _, text)| *text == REPORT_START).count();
        let is_false = reports > 0 && reports == span.iter().filter(|(_, _, text)| FALSE_ALARM.is_match(text)).count();
        let is_excused = |level, text| (is_false && level == WARNING_LEVEL) || HARMLESS_LINES.is_match(text);
        let loud = span.iter().filter(|&&(_, level, text)| level <= WARNING_LEVEL && !is_excused(level, text));
        complaints.extend(loud.map(|&(line, _, _)| line));
    }
    complaints
}

/// The lines of the server's log that are neither information nor debugging: warnings, errors and panics.
pub fn server_complaints(server: &Server) -> io::Result<Vec<String>> {
    Ok(fs::read_to_string(server.log())?.lines().filter(|line| is_server_complaint(line)).map(Into::into).collect())
}

pub(crate) fn is_server_complaint(line: &str) -> bool {
    static LOUD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^\[(\S+ )?(WARN|ERROR)\b|panicked at").unwrap());
    LOUD.is_match(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log(lines: &[(u8, &str)]) -> String {
        lines.iter().map(|(level, text)| format!("<{level}>[   12.345678] {text}\n")).collect()
    }

    fn report(field: &str, file: &str, inside: (u8, &str)) -> String {
        let alarm = format!(
            "memcpy: detected field-spanning write (size 72) of single field \"{field}\" at \
             drivers/infiniband/{file}:2043 (size 40)"
        );
        log(&[(4, REPORT_START), (4, &alarm), inside, (4, "---[ end trace 0000000000000000 ]---")])
    }

    #[test]
    fn the_three_known_messages_pass() {
        let slow = "ib_qib 0000:01:00.0: qib0: Performance problem: bandwidth to PIO buffers is only 2 MiB/sec";
        let known = log(&[(3, slow), (6, "ib_qib: anything at all")])
            + &report("&wqe->wr", "sw/rdmavt/qp.c", (4, "Call Trace:"))
            + &report("data", "hw/qib/qib_verbs.c", (4, "Call Trace:"));
        assert_eq!(kernel_complaints(&known), [""; 0]);
    }

    #[test]
    fn their_near_misses_do_not() {
        let known = |inside| report("data", "hw/qib/qib_verbs.c", inside);
        assert_eq!(kernel_complaints(&report("hdr", "hw/qib/qib_verbs.c", (4, "Call Trace:"))).len(), 4);
        assert_eq!(kernel_complaints(&report("data", "hw/qib/qib_sdma.c", (4, "Call Trace:"))).len(), 4);
        assert_eq!(kernel_complaints(&known((3, "ib_qib 0000:01:00.0: qib0: hardware error"))).len(), 1);
        assert_eq!(kernel_complaints(&(known((4, "RIP:")) + &log(&[(4, "ib0: transmit timeout")]))).len(), 1);
    }

    #[test]
    fn reports_with_mixed_lines_pass_only_if_each_would() {
        for (second, complaints) in [("data", 0), ("hdr", 8)] {
            let [first, second] = ["data", second].map(|it| report(it, "hw/qib/qib_verbs.c", (4, "Call Trace:")));
            let log: String = first.lines().zip(second.lines()).map(|(one, two)| format!("{one}\n{two}\n")).collect();
            assert_eq!(kernel_complaints(&log).len(), complaints);
        }
    }

    #[test]
    fn the_servers_warnings_errors_and_panics_are_complaints() {
        for line in ["[2026-01-01T00:00:00Z WARN  a] b", "[ERROR a] b", "thread 'node1' panicked at a.rs:1:1:"] {
            assert!(is_server_complaint(line), "{line}");
        }
        assert!(!is_server_complaint("[2026-01-01T00:00:00Z INFO  a] no ERROR here"));
    }
}
