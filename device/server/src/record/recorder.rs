//! Starts and stops one kind of recording, while any thread feeds it.

use std::path::{self, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::{io, thread};

use parking_lot::{Mutex, MutexGuard, RwLock};
use qibemu_control::{HostTime, RecordingState, RecordingStatus};

use super::outlet::{Outlet, Reserved};
use super::run::{Format, Plan, Run, Summary};
use super::writer::Writer;
use crate::error::RecordingError;

pub(crate) struct Recorder<F: Format> {
    summary: Arc<Summary>,
    /// It stays after its end, for its status.
    latest: RwLock<Option<Arc<Run<F>>>>,
    /// Held while a file opens, which may take long. No guest's thread takes it.
    starting: Mutex<()>,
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

impl<F: Format> Default for Recorder<F> {
    fn default() -> Self {
        Self { summary: Arc::default(), latest: RwLock::default(), starting: Mutex::default() }
    }
}

impl<F: Format> Recorder<F> {
    #[inline]
    pub fn is_on(&self) -> bool {
        self.summary.is_on.load(Relaxed)
    }

    /// Queues the item that `make` gives, if a recording runs. It never waits for the writer.
    #[inline]
    pub(super) fn offer(&self, make: impl FnOnce(&F::Scope) -> Option<F::Item>) {
        if self.is_on() {
            self.queue(None, make);
        }
    }

    /// The same for an item from an earlier time.
    pub(super) fn offer_late(&self, time: HostTime, make: impl FnOnce(&F::Scope) -> Option<F::Item>) {
        self.queue(Some(time), make);
    }

    /// Apart, so that the data path holds only the test.
    #[cold]
    fn queue(&self, earlier: Option<HostTime>, make: impl FnOnce(&F::Scope) -> Option<F::Item>) {
        if let Some(run) = &*self.latest.read()
            && let Some(item) = make(&run.scope)
        {
            run.push(earlier, item);
        }
    }

    pub(super) fn prepare(&self, Plan { path, scope, format }: Plan<F>) -> Result<Pending<'_>, RecordingError> {
        let _turn = self.starting.lock();
        if let Some(path) = self.path_in_use() {
            return Err(RecordingError::Running { name: F::NAME, path });
        }
        let refusal = |cause| RecordingError::Open { name: F::NAME, path: path.clone(), cause };
        let (reserved, path) = (Reserved::open(&path).map_err(refusal)?, path::absolute(&path).map_err(refusal)?);
        let state = if reserved.outlet.is_some() { RecordingState::Running } else { RecordingState::Waiting };
        let run = Arc::new(Run::new(path, scope, state, Arc::clone(&self.summary)));

        let (shared, (writer, outlet)) = (Arc::clone(&run), mpsc::channel());
        let write = move || outlet.recv().map(|outlet| Writer::run(shared, format, outlet));
        thread::Builder::new().name(F::NAME.into()).spawn(write).map_err(refusal)?;
        *self.latest.write() = Some(run);
        self.summary.is_on.store(true, Relaxed);
        Ok(Pending { reserved, writer, _turn })
    }

    /// The file of a recording that has not ended.
    pub(super) fn path_in_use(&self) -> Option<PathBuf> {
        let run = self.latest.read().clone()?;
        run.update(|status| !status.has_ended()).then(|| run.path.clone())
    }

    /// Stops for good. It fails if any recording has.
    pub(super) fn finish(&self) -> Result<(), RecordingError> {
        match (self.stop(), self.summary.failure.get().cloned()) {
            (_, Some((path, cause))) => Err(RecordingError::Failed { name: F::NAME, path, cause }),
            (Ok(_) | Err(RecordingError::NotRunning(_)), None) => Ok(()),
            (Err(error), None) => Err(error),
        }
    }

    /// Returns once all that was offered has been written, or counted as lost.
    pub(super) fn stop(&self) -> Result<RecordingStatus, RecordingError> {
        let latest = self.latest.read().clone();
        latest.ok_or(RecordingError::NotRunning(F::NAME))?.stop()
    }

    /// That of the latest recording, if there has been one.
    pub fn status(&self) -> Option<RecordingStatus> {
        self.latest.read().as_ref().map(|run| run.update(|status| status.clone()))
    }
}
