//! Keeps the log from stalling a guest, and a guest from burying the log.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};
use std::{fmt, mem, thread};

use log::Level;
use parking_lot::{Condvar, Mutex};

const QUEUED_LINES: usize = 8192;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
const WARNINGS_PER_WINDOW: u32 = 50;
const WARNING_WINDOW: Duration = Duration::from_secs(10);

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
    /// Starts the thread that writes to `output`.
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

/// The log of one node. It names the node, and rations the warnings that a guest can provoke.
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
        if log::log_enabled!(target: "qibemu", level) && (level > Level::Warn || self.admits_warning()) {
            log::log!(target: "qibemu", level, "{}: {message}", self.name);
        }
    }

    fn admits_warning(&mut self) -> bool {
        let name = &self.name;
        if self.window_start.elapsed() >= WARNING_WINDOW {
            self.window_start = Instant::now();
            let withheld = mem::take(&mut self.warnings).saturating_sub(WARNINGS_PER_WINDOW);
            if withheld > 0 {
                log::warn!(target: "qibemu", "{name}: {withheld} warnings were left out");
            }
        }
        self.warnings = self.warnings.saturating_add(1);
        if self.warnings == WARNINGS_PER_WINDOW + 1 {
            log::warn!(target: "qibemu", "{name}: too many warnings; leaving them out for up to {WARNING_WINDOW:?}");
        }
        self.warnings <= WARNINGS_PER_WINDOW
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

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
