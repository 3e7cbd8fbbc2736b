//! One guest's kernel log, as its agent streams it. It is saved, and read for the judge, as it arrives.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use qibemu_control::HostTime;
use qibemu_symbols::SharedSymbols;
use serde::{Deserialize, Serialize};

use super::Judge;
use super::finding::{Finding, FindingKind};
use super::verdict::{Failure, Verdict};
use crate::error::{Error, IoContext, Result};
use crate::host;
use crate::host::excerpt::read_end;
use crate::host::log_folder;
use crate::kernel_log::{HARMLESS, LogLine, Reports};
use crate::timeline::GuestTimeline;

/// How much of a log is saved. The judge gets all of it.
const MAX_SAVED: usize = 256 << 20;
/// How much of the console's end is read after a guest has ended.
const MAX_CONSOLE: u64 = 1 << 20;
/// How much of a log a warm start can replay.
const MAX_JOURNAL: usize = 16 << 20;
/// How far a file's time may be behind the write that set it: a tick of the host's kernel.
const FILE_TIME_ERROR: Duration = Duration::from_millis(10);
/// The bits of the taint that show a bug, and what each means.
const TAINTS: [(u32, &str); 5] =
    [(4, "a machine check"), (5, "bad memory"), (7, "an oops"), (9, "a warning"), (14, "a soft lockup")];

pub struct KernelLog {
    node: String,
    judge: Judge,
    symbols: SharedSymbols,
    saved: Option<(File, PathBuf)>,
    room: usize,
    console: PathBuf,
    /// How much of the console belongs to earlier boots.
    console_start: u64,
    boot: Option<Boot>,
    reports: Reports,
    /// What the agent has sent in this boot, up to [`MAX_JOURNAL`].
    journal: Vec<Entry>,
    journal_bytes: usize,
    pub(crate) timeline: Arc<GuestTimeline>,
}

#[derive(Clone, Serialize, Deserialize)]
enum Entry {
    Records(String),
    Health { taint: u64, warnings: u64 },
}

/// A log as it was when its guest was saved.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedLog {
    journal: Vec<Entry>,
    boot: Option<Boot>,
}

/// What is known of one boot.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Boot {
    next_record: u64,
    last_time: Option<Duration>,
    /// Whether the boot has finished. Earlier warnings are about the emulated PC, and do not count.
    is_up: bool,
    reports: u64,
}

impl KernelLog {
    /// A reader that adds the log to the file `path`. `console` is the file to which QEMU writes the guest's console.
    pub(crate) fn new(
        node: &str,
        judge: Judge,
        symbols: SharedSymbols,
        path: PathBuf,
        console: PathBuf,
    ) -> Result<Self> {
        let console_start = console.metadata().map_or(0, |file| file.len());
        Ok(Self {
            saved: Some((log_folder::append(&path)?, path)),
            console,
            console_start,
            symbols,
            ..Self::unsaved(node, judge)
        })
    }

    /// A reader that saves nothing and has no console.
    pub fn unsaved(node: &str, judge: Judge) -> Self {
        let (console, console_start, reports, journal, journal_bytes) = Default::default();
        Self {
            node: node.into(),
            judge,
            symbols: SharedSymbols::default(),
            saved: None,
            room: MAX_SAVED,
            console,
            console_start,
            boot: None,
            reports,
            journal,
            journal_bytes,
            timeline: Arc::default(),
        }
    }

    /// An agent has started, so the records start again from the first.
    pub(crate) fn start_boot(&mut self) {
        if self.boot.is_some() {
            self.end_boot();
        }
        (self.boot, self.journal, self.journal_bytes) = (Some(Boot::default()), Vec::new(), 0);
    }

    fn keep(&mut self, entry: Entry, bytes: usize) {
        self.journal_bytes = self.journal_bytes.saturating_add(size_of::<Entry>() + bytes);
        self.journal.extend((self.journal_bytes <= MAX_JOURNAL).then_some(entry));
    }

    pub(crate) fn save(&self) -> SavedLog {
        SavedLog { journal: self.journal.clone(), boot: self.boot.clone() }
    }

    /// Reads a saved log as if it came now, so that this run's rules judge the boot too. It fails if the log is not whole.
    pub(crate) fn replay(&mut self, saved: &SavedLog) -> Result<()> {
        self.start_boot();
        for entry in &saved.journal {
            match entry {
                Entry::Records(records) => self.add(records.as_bytes()),
                &Entry::Health { taint, warnings } => self.compare(taint, warnings),
            }
        }
        let [replayed, whole] = [&self.boot, &saved.boot].map(|boot| boot.as_ref().map(|boot| boot.next_record));
        if replayed == whole { Ok(()) } else { Err(Error::NotSaved("its kernel logs too much at boot".into())) }
    }

    /// Goes on from the end of a saved log, which has been judged already.
    pub(crate) fn rewind(&mut self, saved: &SavedLog) {
        self.boot.clone_from(&saved.boot);
    }

    /// Takes whole records of `/dev/kmsg`.
    pub fn add(&mut self, records: &[u8]) {
        self.read(records);
    }

    /// The same for records that came at the time `at`, and were sent when the log's clock showed `clock`.
    pub(crate) fn add_live(&mut self, records: &[u8], clock: Duration, at: HostTime) {
        let lines = self.read(records);
        self.timeline.add_messages(&lines, clock, at);
    }

    fn read(&mut self, records: &[u8]) -> Vec<LogLine> {
        let (mut all, records) = (Vec::new(), String::from_utf8_lossy(records));
        self.keep(Entry::Records(records.to_string()), records.len());
        // A line that starts with a space names the device of the record before it.
        for record in records.lines().filter(|record| !record.starts_with(' ')) {
            let Some((number, lines)) = LogLine::of_record(record) else { continue };
            let boot = self.boot.get_or_insert_default();
            if number != boot.next_record {
                let lost = format!("{} records of the kernel's log were lost", number.abs_diff(boot.next_record));
                self.judge.add_finding(Finding::new(FindingKind::Gap, &self.node, &lost));
            }
            boot.next_record = number.saturating_add(1);
            for line in lines {
                boot.last_time = boot.last_time.max(line.time);
                let is_reported = self.reports.add(&line);
                if line.is_warning() && !is_reported && boot.is_up && !HARMLESS.is_match(&line.text) {
                    self.judge.add_finding(Finding::new(FindingKind::Message, &self.node, &line.text));
                }
                self.judge.check_options(&line.text);
                all.push(line);
            }
        }
        self.pass_on(&all);
        all
    }

    /// Checks the kernel's taint and its count of warnings, which show a bug even if its log is lost, against the
    /// reports in its log so far.
    pub(crate) fn compare(&mut self, taint: u64, warnings: u64) {
        self.keep(Entry::Health { taint, warnings }, 0);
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
        self.judge.add_finding(Finding::new(FindingKind::Report, &self.node, &format!("the kernel {unexplained}")));
    }

    /// Reads from the console what the agent could no longer send, such as a panic.
    pub fn end_boot(&mut self) {
        let console;
        (console, self.console_start) = read_end(&self.console, self.console_start, MAX_CONSOLE).unwrap_or_default();
        let mut lines = Vec::from_iter(console.lines().map(LogLine::of_console));
        // A console with no times is read whole.
        let last = self.boot.as_ref().and_then(|boot| boot.last_time);
        if last.is_some() && lines.iter().any(|line| line.time.is_some()) {
            lines.drain(..lines.iter().position(|line| line.time > last).unwrap_or(lines.len()));
        }
        lines.iter().for_each(|line| _ = self.reports.add(line));
        self.reports.flush();
        self.pass_on(&lines);
        if let Some(clock) = lines.iter().rev().find_map(|line| line.time) {
            self.timeline.add_messages(&lines, clock, self.last_console_write());
        }
    }

    /// A time by which the console's last line had been written.
    fn last_console_write(&self) -> HostTime {
        let written = self.console.metadata().and_then(|file| file.modified()).ok();
        let age = written.and_then(|time| time.elapsed().ok()).unwrap_or_default();
        host::clock::now().minus(age.saturating_sub(FILE_TIME_ERROR))
    }

    /// Saves new lines, and gives them to the judge with the reports that they have ended.
    fn pass_on(&mut self, lines: &[LogLine]) {
        let text: String = lines.iter().map(|line| line.to_string() + "\n").collect();
        let bare: String = lines.iter().flat_map(|line| [&line.text, "\n"]).collect();
        // A pattern may be written for either form.
        self.judge.search(&self.node, text.as_bytes());
        self.judge.search(&format!("{}, bare", self.node), bare.as_bytes());
        for report in self.reports.ended.drain(..) {
            self.boot.iter_mut().for_each(|boot| boot.reports = boot.reports.saturating_add(1));
            self.judge.add_report(&self.node, &report, self.symbols.get());
        }
        self.room = self.room.saturating_sub(text.len());
        if let Some((file, path)) = self.saved.as_mut().filter(|_| self.room > 0)
            && let Err(error) = file.write_all(text.as_bytes()).at("write", path)
        {
            self.judge.add_failure(Failure::of(&error, Verdict::RigBroken));
            self.saved = None;
        }
    }
}
