//! A bounded queue to a writer, which can be started and stopped while any thread feeds it.

use std::collections::VecDeque;
use std::path::{self, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};
use qibemu_control::{RecordingState, RecordingStatus};

use super::RecordingError;
use super::outlet::{Outlet, Reserved};
use super::writer::{Format, Writer};

/// How long `stop` waits for a disk. A control client waits longer.
const STOP_TIMEOUT: Duration = Duration::from_secs(8);

/// A recording whose names have been checked.
pub(super) struct Plan<F: Format> {
    pub path: PathBuf,
    pub scope: F::Scope,
    pub format: F,
}

pub(crate) struct Recorder<F: Format> {
    /// Only a hint, which spares the locks while nothing is recorded.
    is_on: Arc<AtomicBool>,
    /// It stays after its end, for its status.
    latest: RwLock<Option<Arc<Run<F>>>>,
    /// Held while a file opens, which may take long. No guest's thread takes it.
    starting: Mutex<()>,
    /// The first that failed, which a later one does not make good.
    failure: Arc<OnceLock<(PathBuf, String)>>,
}

/// A recording that takes items, and has not touched its file yet. Dropping it calls the recording off.
pub(crate) struct Pending<'a> {
    reserved: Reserved,
    writer: mpsc::Sender<io::Result<Option<Outlet>>>,
    _turn: MutexGuard<'a, ()>,
}

impl Pending<'_> {
    /// Empties the file, and lets the writer begin.
    pub fn commit(self) {
        let _ = self.writer.send(self.reserved.take_over());
    }
}

/// One recording, as its feeders and its writer share it.
pub(super) struct Run<F: Format> {
    pub path: PathBuf,
    scope: F::Scope,
    started: Instant,
    is_on: Arc<AtomicBool>,
    failure: Arc<OnceLock<(PathBuf, String)>>,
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

impl<F: Format> Default for Recorder<F> {
    fn default() -> Self {
        Self { is_on: Arc::default(), latest: RwLock::default(), starting: Mutex::default(), failure: Arc::default() }
    }
}

impl<F: Format> Recorder<F> {
    #[inline]
    pub(super) fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    /// Queues the item that `make` gives, if a recording runs. It never waits for the writer.
    #[inline]
    pub(super) fn offer(&self, make: impl FnOnce(&F::Scope) -> Option<F::Item>) {
        if self.is_on() {
            self.queue(make);
        }
    }

    /// Apart, so that the data path holds only the test.
    #[cold]
    fn queue(&self, make: impl FnOnce(&F::Scope) -> Option<F::Item>) {
        if let Some(run) = &*self.latest.read()
            && let Some(item) = make(&run.scope)
        {
            run.push(item);
        }
    }

    pub(super) fn prepare(&self, Plan { path, scope, format }: Plan<F>) -> Result<Pending<'_>, RecordingError> {
        let _turn = self.starting.lock();
        if let Some(path) = self.path_in_use() {
            return Err(RecordingError::Running { name: F::NAME, path });
        }
        let started = Instant::now();
        let refusal = |cause| RecordingError::Open { name: F::NAME, path: path.clone(), cause };
        let (reserved, path) = (Reserved::open(&path).map_err(refusal)?, path::absolute(&path).map_err(refusal)?);
        let state = if reserved.has_reader() { RecordingState::Running } else { RecordingState::Waiting };
        let status = RecordingStatus { path: path.display().to_string(), state, written: 0, lost: 0, error: None };
        let shared = Mutex::new(Shared { items: VecDeque::new(), refused: 0, closed_at: None, status });
        let (is_on, failure) = (Arc::clone(&self.is_on), Arc::clone(&self.failure));
        let run = Arc::new(Run { path, scope, started, is_on, failure, shared, ended: Condvar::new() });

        let (writer, (go, outlet)) = (Writer::new(Arc::clone(&run), format), mpsc::channel());
        let write = move || outlet.recv().map(|outlet| writer.run(outlet));
        thread::Builder::new().name(F::NAME.into()).spawn(write).map_err(refusal)?;
        *self.latest.write() = Some(run);
        self.is_on.store(true, Relaxed);
        Ok(Pending { reserved, writer: go, _turn })
    }

    /// The file of a recording that has not ended.
    pub(super) fn path_in_use(&self) -> Option<PathBuf> {
        let run = self.latest.read().clone()?;
        run.update(|status| !status.has_ended()).then(|| run.path.clone())
    }

    /// Stops for good. It fails if any recording has.
    pub(super) fn finish(&self) -> Result<(), RecordingError> {
        match (self.stop(), self.failure.get().cloned()) {
            (_, Some((path, cause))) => Err(RecordingError::Failed { name: F::NAME, path, cause }),
            (Ok(_) | Err(RecordingError::NotRunning(_)), None) => Ok(()),
            (Err(error), None) => Err(error),
        }
    }

    /// Returns once all that was offered has been written, or counted as lost.
    pub fn stop(&self) -> Result<RecordingStatus, RecordingError> {
        let run = self.latest.read().clone().ok_or(RecordingError::NotRunning(F::NAME))?;
        let (name, path, mut shared) = (F::NAME, run.path.clone(), run.shared.lock());
        if shared.status.state == RecordingState::Stopped {
            return Err(RecordingError::NotRunning(name));
        }
        shared.closed_at.get_or_insert_with(Instant::now);
        run.ended.wait_while_for(&mut shared, |shared| !shared.status.has_ended(), STOP_TIMEOUT);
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

    /// That of the latest recording, if there has been one.
    pub fn status(&self) -> Option<RecordingStatus> {
        self.latest.read().as_ref().map(|run| run.update(|status| status.clone()))
    }
}

impl<F: Format> Run<F> {
    fn push(&self, item: F::Item) {
        let mut shared = self.shared.lock();
        if shared.closed_at.is_some() {
            return;
        }
        if shared.items.len() < F::QUEUE {
            // The time is read under the lock, so that it never goes back in a file.
            shared.items.push_back((self.started.elapsed(), item));
        } else {
            shared.refused += 1;
            shared.status.lost += 1;
        }
    }

    pub fn take(&self) -> Batch<F::Item> {
        let mut shared = self.shared.lock();
        let (items, refused) = (mem::take(&mut shared.items), mem::take(&mut shared.refused));
        Batch { items, refused, time: self.started.elapsed(), is_last: shared.closed_at.is_some() }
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
        self.is_on.store(false, Relaxed);
        shared.closed_at.get_or_insert_with(Instant::now);
        let left = mem::take(&mut shared.items);
        shared.status.lost += left.len() as u64;
        shared.status.state = if error.is_some() { RecordingState::Failed } else { RecordingState::Stopped };
        error.iter().for_each(|cause| _ = self.failure.set((self.path.clone(), cause.clone())));
        shared.status.error = error;
        tell(&shared.status);
        self.ended.notify_all();
        // Freeing the items takes a while.
        drop(shared);
    }
}
