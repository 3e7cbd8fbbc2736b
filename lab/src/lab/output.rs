//! A command's output, on its way to our own standard files, the log and the judge.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::error::{IoContext, Result};
use crate::host::log_folder;
use crate::host::stdio::StdWriter;
use crate::judge::Judge;

/// How much is kept with the logs. The reader and the judge get all of it.
const MAX_LOGGED: usize = 64 << 20;

pub(super) struct Outputs {
    queues: [Queue; 2],
    log: File,
    log_path: PathBuf,
    log_room: usize,
    judge: Judge,
}

struct Queue {
    to: StdWriter,
    bytes: Vec<u8>,
    delivered: usize,
    has_reader: bool,
    /// How long its reader has kept it waiting.
    waited: Duration,
}

impl Outputs {
    pub fn new(log_path: PathBuf, judge: Judge) -> Result<Self> {
        let queue = |to| Queue { to, bytes: Vec::new(), delivered: 0, has_reader: true, waited: Duration::ZERO };
        let queues = [StdWriter::Stdout, StdWriter::Stderr].map(queue);
        Ok(Self { queues, log: log_folder::create(&log_path)?, log_path, log_room: MAX_LOGGED, judge })
    }

    pub fn is_empty(&self) -> bool {
        self.queues.iter().all(Queue::is_empty)
    }

    /// Takes more, once it [is empty](Self::is_empty).
    pub fn add(&mut self, stdout: Vec<u8>, stderr: Vec<u8>) -> Result<()> {
        for (queue, bytes) in self.queues.iter_mut().zip([stdout, stderr]) {
            self.judge.search(&queue.to.to_string(), &bytes);
            self.log.write_all(&bytes[..bytes.len().min(self.log_room)]).at("write", &self.log_path)?;
            self.log_room = self.log_room.saturating_sub(bytes.len());
            (queue.bytes, queue.delivered) = (bytes, 0);
        }
        Ok(())
    }

    /// Writes what the readers take within about `slice` each. `unread` is told of one that has left.
    pub fn deliver(&mut self, slice: Duration, unread: impl Fn(StdWriter)) -> io::Result<()> {
        for queue in &mut self.queues {
            let start = Instant::now();
            while !queue.is_empty() && start.elapsed() < slice {
                match queue.to.write_within(&queue.bytes[queue.delivered..], slice) {
                    Ok(length) => queue.delivered += length,
                    Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                        queue.has_reader = false;
                        unread(queue.to);
                    }
                    Err(error) => return Err(error),
                }
            }
            queue.waited += start.elapsed();
        }
        Ok(())
    }

    /// Says so if a reader has left, which breaks the command's pipe.
    pub fn closed_reader(&self) -> Option<String> {
        self.queues.iter().find(|queue| !queue.has_reader).map(|queue| format!("the reader of {} has left", queue.to))
    }

    /// Says so if a reader has left output unread, or has held the command up for most of the time that it had.
    pub fn stall(&self, elapsed: Duration) -> Option<String> {
        let stalled = self.queues.iter().find(|queue| !queue.is_empty() || queue.waited > elapsed / 2);
        stalled.map(|queue| format!("the reader of {} held it up until its time ran out", queue.to))
    }
}

impl Queue {
    fn is_empty(&self) -> bool {
        self.delivered == self.bytes.len() || !self.has_reader
    }
}
