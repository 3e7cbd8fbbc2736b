//! The thread that writes one recording, and accounts for every item that it cannot.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, thread};

use log::Level;
use nix::sys::signal::{SigSet, Signal};
use qibemu_control::RecordingState;

use super::outlet::{Outlet, TICK_MILLIS};
use super::run::{Format, Run};

const CHUNK_BYTES: usize = 64 * 1024;
/// After a batch with fewer items the writer pauses, so that feeders never need to wake it.
const SMALL_BATCH: usize = 256;
/// How long a FIFO's reader may go without reading, after the stop.
const READER_TIMEOUT: Duration = Duration::from_secs(2);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Writer<F: Format> {
    run: Arc<Run<F>>,
    format: F,
    /// Taken from the queue, and not yet in `chunk`. They are in the order of their times.
    taken_items: VecDeque<(Duration, F::Item)>,
    /// The time of the last that went into `chunk`. It never goes back in a file.
    reached: Duration,
    chunk: Vec<u8>,
    /// Where each item in `chunk` ends.
    ends: Vec<usize>,
    /// Lost items that no reader has been told of, and a time after them.
    gap: (u64, Duration),
    /// The count of lost items that the log last gave, and when.
    warned: Option<(u64, Instant)>,
}

impl<F: Format> Writer<F> {
    /// The thread. It begins with the `first` reader, if there is one yet.
    pub fn run(run: Arc<Run<F>>, format: F, first: io::Result<Option<Outlet>>) {
        let (taken_items, reached, chunk, ends, gap, warned) = Default::default();
        let mut writer = Self { run, format, taken_items, reached, chunk, ends, gap, warned };
        // Past `ulimit -f` a write then fails, where it would have killed the server.
        let _ = SigSet::from(Signal::SIGXFSZ).thread_block();
        let error = first.and_then(|first| writer.serve_readers(first)).err().map(|error| error.to_string());
        writer.run.end(error, |status| {
            let usual = if status.lost > 0 { Level::Warn } else { Level::Info };
            let level = if status.error.is_some() { Level::Error } else { usual };
            log::log!(target: "qibemu", level, "the {} to {:?} {status}", F::NAME, status.path);
        });
    }

    fn serve_readers(&mut self, mut first: Option<Outlet>) -> io::Result<()> {
        loop {
            let next = if first.is_some() { first.take() } else { self.await_reader()? };
            let Some(mut outlet) = next else { return Ok(()) };
            self.enter(RecordingState::Running);
            let Err(error) = self.serve(&mut outlet) else { return Ok(()) };
            let unwritten = mem::take(&mut self.taken_items).len() + mem::take(&mut self.ends).len();
            self.run.update(|status| status.lost += unwritten as u64);
            self.gap.0 += unwritten as u64;
            self.chunk.clear();
            if error.kind() != ErrorKind::BrokenPipe {
                return Err(error);
            }
        }
    }

    /// `None` if the stop comes first. Meanwhile the queue keeps what it can for the reader.
    fn await_reader(&mut self) -> io::Result<Option<Outlet>> {
        self.enter(RecordingState::Waiting);
        loop {
            let is_last_try = self.run.closed_at().is_some();
            let outlet = Outlet::reopen(&self.run.path)?;
            if outlet.is_some() || is_last_try {
                return Ok(outlet);
            }
            self.warn_of_losses("nothing reads it");
            thread::sleep(Duration::from_millis(TICK_MILLIS.into()));
        }
    }

    fn enter(&self, state: RecordingState) {
        let status = self.run.update(|status| {
            status.state = state;
            status.clone()
        });
        log::info!(target: "qibemu", "the {} to {:?} {status}", F::NAME, status.path);
    }

    /// Writes to one reader, until the stop.
    fn serve(&mut self, outlet: &mut Outlet) -> io::Result<()> {
        self.format.begin(&mut self.chunk);
        self.close_gap(outlet)?;
        loop {
            let batch = self.run.take();
            let is_small = batch.items.len() < SMALL_BATCH;
            self.gap = (batch.refused, batch.time);
            batch.items.into_iter().for_each(|(time, item)| self.put_in_order(time, item));
            // A gap and the end come after all that waits.
            let delay = if batch.is_last || batch.refused > 0 { Duration::ZERO } else { self.format.delay() };
            while let Some((time, item)) = self.take_due(batch.time, delay) {
                self.reached = self.reached.max(time);
                self.format.item(self.reached, item, &mut self.chunk);
                self.ends.push(self.chunk.len());
                if self.chunk.len() >= CHUNK_BYTES {
                    self.flush(outlet)?;
                }
            }
            self.close_gap(outlet)?;
            if batch.is_last {
                let (written, lost) = self.run.update(|status| (status.written, status.lost));
                self.format.end(batch.time, written, lost, &mut self.chunk);
                return self.flush(outlet);
            }
            self.warn_of_losses("they come faster than they can be written");
            if is_small {
                outlet.pause()?;
            }
        }
    }

    fn put_in_order(&mut self, time: Duration, item: F::Item) {
        if self.taken_items.back().is_none_or(|last| last.0 <= time) {
            self.taken_items.push_back((time, item));
        } else {
            self.taken_items.insert(self.taken_items.partition_point(|other| other.0 <= time), (time, item));
        }
    }

    /// The oldest item, if it has waited for `delay` or too many wait.
    fn take_due(&mut self, now: Duration, delay: Duration) -> Option<(Duration, F::Item)> {
        let is_crowded = self.taken_items.len() > F::QUEUE;
        self.taken_items.pop_front_if(|(time, _)| is_crowded || now.saturating_sub(*time) >= delay)
    }

    /// Writes the chunk, and then tells of what was lost after it.
    fn close_gap(&mut self, outlet: &mut Outlet) -> io::Result<()> {
        self.flush(outlet)?;
        if let (lost @ 1.., time) = self.gap {
            self.reached = time;
            self.format.gap(time, lost, &mut self.chunk);
            self.flush(outlet)?;
            self.gap.0 = 0;
        }
        Ok(())
    }

    /// After a failure, `ends` keeps the items that were not written whole.
    fn flush(&mut self, outlet: &mut Outlet) -> io::Result<()> {
        let (mut sent, mut whole, mut moved) = (0, 0, Instant::now());
        while sent < self.chunk.len() {
            let taken = outlet.write(&self.chunk[sent..]).inspect_err(|_| _ = outlet.take_back(sent - whole))?;
            if taken > 0 {
                (sent, moved) = (sent + taken, Instant::now());
            }
            let finished = self.ends.partition_point(|&end| end <= sent);
            whole = self.ends.drain(..finished).next_back().unwrap_or(whole);
            self.run.update(|status| status.written += finished as u64);
            if sent < self.chunk.len() {
                self.warn_of_losses("it is read too slowly");
                if self.run.closed_at().is_some_and(|closed| closed.max(moved).elapsed() > READER_TIMEOUT)
                    && !outlet.is_file
                {
                    return Err(io::Error::other("its reader has stalled"));
                }
            }
        }
        self.chunk.clear();
        Ok(())
    }

    fn warn_of_losses(&mut self, cause: &str) {
        let lost = self.run.update(|status| status.lost);
        if self.warned.map_or(lost > 0, |(told, when)| lost > told && when.elapsed() >= WARNING_INTERVAL) {
            self.warned = Some((lost, Instant::now()));
            let (name, items, path) = (F::NAME, F::ITEMS, &self.run.path);
            log::warn!(target: "qibemu", "the {name} to {path:?} has lost {lost} {items} so far: {cause}");
        }
    }
}
