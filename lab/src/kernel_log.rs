//! One guest's kernel log, as its agent streams it. It is saved, and read for the judge, as it arrives.

mod headlines;
mod line;
mod reports;

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::PathBuf;
use std::time::Duration;

pub(crate) use self::headlines::Cause;
use self::line::Line;
pub(crate) use self::reports::Report;
use self::reports::Reports;
use crate::error::{IoContext, LINES, Result, tail};
use crate::guest::Guest;
use crate::judge::{Complaint, ComplaintKind, Judge};
use crate::log_folder;
use crate::verdict::{Failure, Verdict};

/// How much of a log is saved. The judge hears all of it.
const MAX_SAVED: usize = 256 << 20;
/// How much of the console's end is read for a guest's last words.
const MAX_CONSOLE: u64 = 1 << 20;
/// The bits of the taint that tell of a fault, and what each says.
const TAINTS: [(u32, &str); 5] =
    [(4, "a machine check"), (5, "bad memory"), (7, "an oops"), (9, "a warning"), (14, "a soft lockup")];

/// What a kernel counts of its own faults, whatever becomes of its log.
#[derive(Clone, Copy)]
pub(crate) struct Health {
    taint: u64,
    warnings: u64,
}

impl Health {
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (&[taint, warnings], []) = bytes.as_chunks() else { return None };
        Some(Self { taint: u64::from_le_bytes(taint), warnings: u64::from_le_bytes(warnings) })
    }
}

/// The reader of one guest's kernel.
pub struct KernelLog {
    node: String,
    judge: Judge,
    saved: Option<(File, PathBuf)>,
    room: usize,
    console: PathBuf,
    /// How much of the console belongs to earlier boots.
    console_start: u64,
    boot: Option<Boot>,
    reports: Reports,
}

/// What is known of one boot.
#[derive(Default)]
struct Boot {
    next_record: u64,
    last_time: Option<Duration>,
    /// What a kernel says of the emulated PC comes before this.
    is_up: bool,
    reports: u64,
}

impl KernelLog {
    pub(crate) fn of(guest: &Guest) -> Result<Self> {
        let saved = Some((log_folder::create(&guest.kernel_log())?, guest.kernel_log()));
        Ok(Self { saved, console: guest.console_log(), ..Self::unsaved(&guest.name, guest.judge.clone()) })
    }

    /// One with no files.
    pub fn unsaved(node: &str, judge: Judge) -> Self {
        let (console, reports) = Default::default();
        Self { node: node.into(), judge, saved: None, room: MAX_SAVED, console, console_start: 0, boot: None, reports }
    }

    /// An agent has started, so the records start again from the first.
    pub(crate) fn start_boot(&mut self) {
        if self.boot.is_some() {
            self.end_boot();
        }
        self.boot = Some(Boot::default());
    }

    /// Takes whole records of `/dev/kmsg`.
    pub fn add(&mut self, records: &[u8]) {
        let mut all = Vec::new();
        // A line that starts with a space names the device of the record before it.
        for record in String::from_utf8_lossy(records).lines().filter(|record| !record.starts_with(' ')) {
            let Some((number, lines)) = Line::of_record(record) else { continue };
            let boot = self.boot.get_or_insert_default();
            if number != boot.next_record {
                let lost = format!("{} records of the kernel's log were lost", number.abs_diff(boot.next_record));
                self.judge.hear(Complaint::new(ComplaintKind::Gap, &self.node, &lost));
            }
            boot.next_record = number.saturating_add(1);
            for line in lines {
                boot.last_time = boot.last_time.max(line.time);
                let is_reported = self.reports.add(&line);
                if line.is_loud() && !is_reported && boot.is_up && !headlines::is_harmless(&line.text) {
                    self.judge.hear(Complaint::new(ComplaintKind::Message, &self.node, &line.text));
                }
                self.judge.check_parameters(&line.text);
                all.push(line);
            }
        }
        self.pass_on(&all);
    }

    /// Checks the kernel's own counts against the reports in its log so far.
    pub(crate) fn compare(&mut self, Health { taint, warnings }: Health) {
        self.reports.flush();
        self.pass_on(&[]);
        let boot = self.boot.get_or_insert_default();
        boot.is_up = true;
        let taint = TAINTS.iter().find(|(bit, _)| taint >> bit & 1 == 1);
        let unexplained = match taint {
            _ if warnings > boot.reports => {
                format!("has counted {warnings} warnings, and its log shows {}", boot.reports)
            }
            Some((_, cause)) if boot.reports == 0 => format!("is tainted by {cause}, and its log shows no report"),
            _ => return,
        };
        boot.reports = warnings.max(1);
        self.judge.hear(Complaint::new(ComplaintKind::Report, &self.node, &format!("the kernel {unexplained}")));
    }

    /// Reads from the console what the agent did not live to send, such as a panic.
    pub fn end_boot(&mut self) {
        let mut lines = Vec::from_iter(self.read_console().unwrap_or_default().lines().map(Line::of_console));
        // A console with no times is read whole.
        let last = self.boot.as_ref().and_then(|boot| boot.last_time);
        if last.is_some() && lines.iter().any(|line| line.time.is_some()) {
            lines.drain(..lines.iter().position(|line| line.time > last).unwrap_or(lines.len()));
        }
        lines.iter().for_each(|line| _ = self.reports.add(line));
        self.reports.flush();
        self.pass_on(&lines);
    }

    fn read_console(&mut self) -> io::Result<String> {
        let (mut file, mut bytes) = (File::open(&self.console)?, Vec::new());
        let length = file.metadata()?.len();
        file.seek(io::SeekFrom::Start(self.console_start.max(length.saturating_sub(MAX_CONSOLE))))?;
        file.take(MAX_CONSOLE).read_to_end(&mut bytes)?;
        self.console_start = length;
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    /// Saves new lines, and gives them to the judge with the reports that they have ended.
    fn pass_on(&mut self, lines: &[Line]) {
        let text: String = lines.iter().map(|line| line.to_string() + "\n").collect();
        let bare: String = lines.iter().flat_map(|line| [&line.text, "\n"]).collect();
        // A pattern may be written for either form.
        self.judge.search(&self.node, text.as_bytes());
        self.judge.search(&format!("{}, bare", self.node), bare.as_bytes());
        for report in self.reports.ended.drain(..) {
            self.boot.iter_mut().for_each(|boot| boot.reports = boot.reports.saturating_add(1));
            self.judge.hear_report(&self.node, &report);
        }
        self.room = self.room.saturating_sub(text.len());
        if let Some((file, path)) = self.saved.as_mut().filter(|_| self.room > 0)
            && let Err(error) = file.write_all(text.as_bytes()).at("write", path)
        {
            self.judge.blame(Failure::of(&error, Verdict::RigBroken));
            self.saved = None;
        }
    }
}

/// The start of the console's first report that is no false alarm, where the cause stands, or else its [`tail`].
pub(crate) fn console_excerpt(console: &str) -> String {
    let (lines, mut reports) = (Vec::from_iter(console.lines()), Reports::default());
    lines.iter().for_each(|line| _ = reports.add(&Line::of_console(line)));
    reports.flush();
    let headlines = reports.ended.iter().filter(|report| report.false_alarm.is_none());
    match headlines.filter_map(|report| lines.iter().position(|line| line.contains(&report.headline))).min() {
        // The last words before it often say why.
        Some(start) => tail(&lines[start.saturating_sub(5)..lines.len().min(start + LINES - 5)].join("\n")),
        None => tail(console),
    }
}
