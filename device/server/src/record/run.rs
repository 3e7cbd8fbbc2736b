//! One recording: its format, the bounded queue to its writer, and its counts.

use std::collections::VecDeque;
use std::mem;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use qibemu_control::{HostTime, RecordingState, RecordingStatus};

use crate::error::RecordingError;
use crate::host_clock;

/// How long `stop` waits for a disk. A control client waits longer.
const STOP_TIMEOUT: Duration = Duration::from_secs(8);

pub(super) const PROGRAM: &str = concat!("qibemu ", env!("CARGO_PKG_VERSION"));

/// Turns items into bytes. Each time counts from the start of the recording.
pub(crate) trait Format: Send + 'static {
    type Item: Send;
    /// What chooses the items.
    type Scope: Send + Sync;
    /// What users call such a recording, and its items.
    const NAME: &str;
    const ITEMS: &str;
    /// How many items may wait.
    const QUEUE: usize;

    /// How long an item is held back, for earlier ones that are told late.
    fn delay(&self) -> Duration {
        Duration::ZERO
    }

    /// What each reader gets first.
    fn begin(&mut self, out: &mut Vec<u8>);
    fn item(&mut self, time: Duration, item: Self::Item, out: &mut Vec<u8>);
    /// So many items are missing here.
    fn gap(&mut self, time: Duration, lost: u64, out: &mut Vec<u8>);
    fn end(&mut self, _time: Duration, _written: u64, _lost: u64, _out: &mut Vec<u8>) {}
}

/// A recording whose names have been checked.
pub(super) struct Plan<F: Format> {
    pub path: PathBuf,
    pub scope: F::Scope,
    pub format: F,
}

/// What each run leaves for its recorder.
#[derive(Default)]
pub(super) struct Summary {
    /// Only a hint, which spares the locks while nothing is recorded.
    pub is_on: AtomicBool,
    /// The first that failed, which a later one does not make good.
    pub failure: OnceLock<(PathBuf, String)>,
}

/// One recording, as its feeders and its writer share it.
pub(super) struct Run<F: Format> {
    pub path: PathBuf,
    pub scope: F::Scope,
    started: HostTime,
    summary: Arc<Summary>,
    shared: Mutex<Shared<F::Item>>,
    ended: Condvar,
}

struct Shared<Item> {
    items: VecDeque<(Duration, Item)>,
    /// The items that found no room. The queue is emptied all at once, so they came after all that it holds.
    refused: u64,
    closed_at: Option<Instant>,
    status: RecordingStatus,
}

/// All that waited, up to a `time`.
pub(super) struct Batch<Item> {
    pub items: VecDeque<(Duration, Item)>,
    pub refused: u64,
    pub time: Duration,
    pub is_last: bool,
}

impl<F: Format> Run<F> {
    pub fn new(path: PathBuf, scope: F::Scope, state: RecordingState, summary: Arc<Summary>) -> Self {
        let status = RecordingStatus { path: path.display().to_string(), state, written: 0, lost: 0, error: None };
        let shared = Mutex::new(Shared { items: VecDeque::new(), refused: 0, closed_at: None, status });
        Self { path, scope, started: host_clock::now(), summary, shared, ended: Condvar::new() }
    }

    pub fn stop(&self) -> Result<RecordingStatus, RecordingError> {
        let (name, path, mut shared) = (F::NAME, self.path.clone(), self.shared.lock());
        if shared.status.state == RecordingState::Stopped {
            return Err(RecordingError::NotRunning(name));
        }
        shared.closed_at.get_or_insert_with(Instant::now);
        self.ended.wait_while_for(&mut shared, |shared| !shared.status.has_ended(), STOP_TIMEOUT);
        match shared.status.clone() {
            RecordingStatus { error: Some(cause), .. } => Err(RecordingError::Failed { name, path, cause }),
            status if status.has_ended() => Ok(status),
            _ => {
                // The writer cannot tell of this, and the file may never be whole.
                let error = RecordingError::Stuck { name, path };
                log::error!(target: "qibemu", "{error}");
                Err(error)
            }
        }
    }

    /// Takes an item of the present, or one from `earlier` unless the recording had not started then.
    pub fn push(&self, earlier: Option<HostTime>, item: F::Item) {
        let mut shared = self.shared.lock();
        if shared.closed_at.is_some() || earlier.is_some_and(|time| time < self.started) {
            return;
        }
        if shared.items.len() < F::QUEUE {
            // The time is read under the lock, so that the items of the present are in order.
            shared.items.push_back((earlier.unwrap_or_else(host_clock::now).since(self.started), item));
        } else {
            shared.refused += 1;
            shared.status.lost += 1;
        }
    }

    pub fn take(&self) -> Batch<F::Item> {
        let mut shared = self.shared.lock();
        let (items, refused) = (mem::take(&mut shared.items), mem::take(&mut shared.refused));
        Batch { items, refused, time: host_clock::now().since(self.started), is_last: shared.closed_at.is_some() }
    }

    /// When it was told to stop.
    pub fn closed_at(&self) -> Option<Instant> {
        self.shared.lock().closed_at
    }

    pub fn update<R>(&self, change: impl FnOnce(&mut RecordingStatus) -> R) -> R {
        change(&mut self.shared.lock().status)
    }

    /// The writer's last act. What still waits is lost. `tell` hears the outcome before anyone who waits for it.
    pub fn end(&self, error: Option<String>, tell: impl FnOnce(&RecordingStatus)) {
        let mut shared = self.shared.lock();
        self.summary.is_on.store(false, Relaxed);
        shared.closed_at.get_or_insert_with(Instant::now);
        let left = mem::take(&mut shared.items);
        shared.status.lost += left.len() as u64;
        shared.status.state = if error.is_some() { RecordingState::Failed } else { RecordingState::Stopped };
        error.iter().for_each(|cause| _ = self.summary.failure.set((self.path.clone(), cause.clone())));
        shared.status.error = error;
        tell(&shared.status);
        self.ended.notify_all();
        // Freeing the items takes a while.
        drop(shared);
    }
}
