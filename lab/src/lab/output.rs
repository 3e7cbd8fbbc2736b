//! A command's output, on its way to our own standard files, the log and the judge.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::attend::Progress;
use crate::error::{IoContext, Result};
use crate::host::log_folder;
use crate::host::stdio::StdWriter;
use crate::judge::Judge;

/// How much is kept with the logs. The reader and the judge get all of it.
const MAX_LOGGED: usize = 64 << 20;

/// `command.log`. Its clones write to the same file.
#[derive(Clone)]
pub struct OutputLog {
    path: PathBuf,
    /// With the room that is left in it.
    file: Arc<Mutex<(File, usize)>>,
}

impl OutputLog {
    pub fn create(log_dir: &Path) -> Result<Self> {
        let path = log_dir.join("command.log");
        Ok(Self { file: Mutex::new((log_folder::create(&path)?, MAX_LOGGED)).into(), path })
    }

    pub(super) fn add(&self, Progress { stdout, stderr, .. }: &Progress, judge: &Judge) -> Result<()> {
        for (source, bytes) in [(StdWriter::Stdout, stdout), (StdWriter::Stderr, stderr)] {
            judge.search(&source.to_string(), bytes);
            let (file, room) = &mut *self.file.lock();
            file.write_all(&bytes[..bytes.len().min(*room)]).at("write", &self.path)?;
            *room = room.saturating_sub(bytes.len());
        }
        Ok(())
    }
}

pub(super) struct Outputs {
    queues: [Queue; 2],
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
    pub fn new() -> Self {
        let queue = |to| Queue { to, bytes: Vec::new(), delivered: 0, has_reader: true, waited: Duration::ZERO };
        Self { queues: [StdWriter::Stdout, StdWriter::Stderr].map(queue) }
    }

    pub fn is_empty(&self) -> bool {
        self.queues.iter().all(Queue::is_empty)
    }

    /// Takes more, once it [is empty](Self::is_empty).
    pub fn add(&mut self, stdout: Vec<u8>, stderr: Vec<u8>) {
        for (queue, bytes) in self.queues.iter_mut().zip([stdout, stderr]) {
            (queue.bytes, queue.delivered) = (bytes, 0);
        }
    }

    /// Writes what the readers take within about `slice` each. `unread` is told of one that has left.
    pub fn deliver(&mut self, slice: Duration, mut unread: impl FnMut(StdWriter)) -> io::Result<()> {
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
