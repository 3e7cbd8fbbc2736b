//! Keeps the log from stalling a guest, and a guest from burying the log. Each warning and error is an incident.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{fmt, mem, panic, thread};

use log::{Level, LevelFilter, Log, Metadata, Record, SetLoggerError};
use parking_lot::{Condvar, Mutex};
use qibemu_trace::IncidentKind;

use super::incidents;

const QUEUED_LINES: usize = 8192;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
const WARNINGS_PER_WINDOW: u32 = 50;
const WARNING_WINDOW: Duration = Duration::from_secs(10);

/// The logger that filters and prints. What goes straight to it is not counted.
static PRINTER: OnceLock<Box<dyn Log>> = OnceLock::new();

/// Has the process count each warning, error and panic, before `printer` shows those that reach its `level`.
pub fn install_logger(printer: impl Log + 'static, level: LevelFilter) -> Result<(), SetLoggerError> {
    log::set_logger(&Counter)?;
    PRINTER.get_or_init(|| Box::new(printer));
    log::set_max_level(level.max(LevelFilter::Warn));
    panic::set_hook(Box::new(|panic| match Backtrace::capture() {
        backtrace if backtrace.status() == BacktraceStatus::Captured => {
            log::error!(target: "qibemu", "{panic}\n{backtrace}")
        }
        _ => log::error!(target: "qibemu", "{panic}"),
    }));
    Ok(())
}

struct Counter;

impl Log for Counter {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.level() <= Level::Warn || PRINTER.get().is_some_and(|printer| printer.enabled(metadata))
    }

    fn log(&self, record: &Record<'_>) {
        if let Some(kind) = incidents::kind_of(record.level()) {
            incidents::count(kind, record.args());
        }
        PRINTER.get().inspect(|printer| printer.log(record));
    }

    fn flush(&self) {}
}

pub(crate) fn print_uncounted(level: Level, line: fmt::Arguments<'_>) {
    PRINTER.get().inspect(|printer| printer.log(&Record::builder().target("qibemu").level(level).args(line).build()));
}

/// A log target that never blocks. A thread of its own writes the lines, and says how many it had no room for.
#[derive(Clone)]
pub struct LogQueue {
    lines: SyncSender<Vec<u8>>,
    tally: Arc<Tally>,
}

#[derive(Default)]
struct Tally {
    lost: AtomicU64,
    unwritten: Mutex<usize>,
    written: Condvar,
}

impl LogQueue {
    pub fn start(mut output: impl Write + Send + 'static) -> io::Result<Self> {
        let (lines, queue) = mpsc::sync_channel::<Vec<u8>>(QUEUED_LINES);
        let this = Self { lines, tally: Arc::default() };
        let tally = Arc::clone(&this.tally);
        thread::Builder::new().name("log".into()).spawn(move || {
            for line in queue {
                // If the log itself fails, there is nowhere to say so.
                let _ = output.write_all(&line);
                let lost = tally.lost.swap(0, Ordering::Relaxed);
                if lost > 0 {
                    let _ = writeln!(output, "qibemu: {lost} log lines were lost: the log is read too slowly");
                }
                *tally.unwritten.lock() -= 1;
                tally.written.notify_all();
            }
        })?;
        Ok(this)
    }

    /// Waits for the queued lines to be written, but only briefly: the reader may never come back.
    pub fn drain(&self) {
        self.tally.written.wait_while_for(&mut self.tally.unwritten.lock(), |lines| *lines > 0, FLUSH_TIMEOUT);
    }
}

impl Write for LogQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut unwritten = self.tally.unwritten.lock();
        match self.lines.try_send(line.to_vec()) {
            Ok(()) => *unwritten += 1,
            Err(_) => _ = self.tally.lost.fetch_add(1, Ordering::Relaxed),
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The log of one node. It names the node, and limits the rate of the warnings that a guest can provoke.
pub(crate) struct NodeLog {
    pub name: String,
    window_start: Instant,
    warnings: u32,
}

impl NodeLog {
    pub fn new(name: String) -> Self {
        Self { name, window_start: Instant::now(), warnings: 0 }
    }

    #[inline]
    pub fn write(&mut self, level: Level, message: &dyn fmt::Display) {
        match incidents::kind_of(level) {
            Some(kind) => self.incident(kind, message),
            None => log::log!(target: "qibemu", level, "{}: {message}", self.name),
        }
    }

    /// It is counted even when the rate limit keeps it from the log.
    #[cold]
    pub fn incident(&mut self, kind: IncidentKind, message: &dyn fmt::Display) {
        let line = format!("{}: {message}", self.name);
        incidents::count(kind, &line);
        if self.admits_warning() {
            let level = if kind == IncidentKind::Failure { Level::Error } else { Level::Warn };
            print_uncounted(level, format_args!("{line}"));
        }
    }

    fn admits_warning(&mut self) -> bool {
        let name = &self.name;
        if self.window_start.elapsed() >= WARNING_WINDOW {
            self.window_start = Instant::now();
            let withheld = mem::take(&mut self.warnings).saturating_sub(WARNINGS_PER_WINDOW);
            if withheld > 0 {
                print_uncounted(Level::Warn, format_args!("{name}: {withheld} warnings were left out"));
            }
        }
        self.warnings = self.warnings.saturating_add(1);
        if self.warnings == WARNINGS_PER_WINDOW + 1 {
            let notice = format_args!("{name}: too many warnings; leaving them out for up to {WARNING_WINDOW:?}");
            print_uncounted(Level::Warn, notice);
        }
        self.warnings <= WARNINGS_PER_WINDOW
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    #[test]
    fn a_panic_is_a_failure_even_with_the_log_off() {
        let usual_hook = panic::take_hook();
        install_logger(log::logger(), LevelFilter::Off).unwrap();
        let outcome = thread::spawn(|| panic!("planted")).join();
        panic::set_hook(usual_hook);
        let is_it = |it: &qibemu_trace::Incident| it.kind == IncidentKind::Failure && it.text.contains("planted");
        assert!(outcome.is_err() && incidents::report(0).latest.iter().any(is_it));
    }

    #[test]
    fn an_unread_log_loses_lines_and_counts_them() {
        const LINES: usize = 4 * QUEUED_LINES;
        let (reader, writer) = io::pipe().unwrap();
        let mut queue = LogQueue::start(writer).unwrap();
        for _ in 0..LINES {
            queue.write_all(b"a line of the log\n").unwrap();
        }
        drop(queue);
        let (mut written, mut lost) = (0, 0);
        for line in BufReader::new(reader).lines().map(Result::unwrap) {
            match line.strip_prefix("qibemu: ") {
                Some(note) => lost += note.split(' ').next().unwrap().parse::<usize>().unwrap(),
                None => written += 1,
            }
        }
        assert!(lost > 0);
        assert_eq!(written + lost, LINES);
    }
}
