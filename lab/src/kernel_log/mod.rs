//! Parses a kernel's log: its lines, and the reports of bugs that they make up.

mod headlines;
mod line;
mod reports;

pub(crate) use self::headlines::{Cause, HARMLESS};
pub(crate) use self::line::LogLine;
pub(crate) use self::reports::{Report, Reports};
use crate::host::excerpt::{LINES, tail};

/// The start of the console's first report that is not a false alarm, or else the console's [`tail`].
pub(crate) fn console_excerpt(console: &str) -> String {
    let (lines, mut reports) = (Vec::from_iter(console.lines()), Reports::default());
    lines.iter().for_each(|line| _ = reports.add(&LogLine::of_console(line)));
    reports.flush();
    let headlines = reports.ended.iter().filter(|report| report.false_alarm.is_none());
    match headlines.filter_map(|report| lines.iter().position(|line| line.contains(&report.headline))).min() {
        // The lines just before it often say why.
        Some(start) => tail(&lines[start.saturating_sub(5)..lines.len().min(start + LINES - 5)].join("\n")),
        None => tail(console),
    }
}
