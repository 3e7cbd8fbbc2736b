//! Starts the server's threads, and ends them.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::net::{Shutdown, shutdown};

/// A client can hold a thread for long, as with a descriptor that is slow to close. Such a thread is left behind.
const JOIN_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Threads {
    is_stopping: AtomicBool,
    handles: Mutex<Vec<JoinHandle<()>>>,
    /// Those on which a thread may be blocked.
    sockets: Mutex<Vec<Weak<dyn AsFd + Send + Sync>>>,
    /// Waited for with `sockets`.
    stopped: Condvar,
}

impl Threads {
    pub fn spawn(&self, name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let mut handles = self.handles.lock();
        handles.extract_if(.., |handle| handle.is_finished()).for_each(|handle| _ = handle.join());
        handles.push(thread::Builder::new().name(name.into()).spawn(work)?);
        Ok(())
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }

    /// False if the server stops first.
    pub fn sleep(&self, time: Duration) -> bool {
        self.stopped.wait_while_for(&mut self.sockets.lock(), |_| !self.is_stopping(), time);
        !self.is_stopping()
    }

    /// Has [`Self::stop`] shut a socket down, which ends any call that blocks on it.
    pub fn watch<S: AsFd + Send + Sync + 'static>(&self, socket: S) -> Arc<S> {
        let (socket, mut sockets) = (Arc::new(socket), self.sockets.lock());
        sockets.retain(|socket| socket.strong_count() > 0);
        sockets.push(Arc::<S>::downgrade(&socket));
        if self.is_stopping() {
            let _ = shutdown(&socket, Shutdown::Both);
        }
        socket
    }

    /// Tells every thread to end. Those that wait for a timer must be woken too.
    pub fn stop(&self) {
        self.is_stopping.store(true, SeqCst);
        let sockets: Vec<_> = self.sockets.lock().iter().filter_map(Weak::upgrade).collect();
        sockets.iter().for_each(|socket| _ = shutdown(socket.as_fd(), Shutdown::Both));
        self.stopped.notify_all();
    }

    pub fn join(&self) {
        let started = Instant::now();
        while started.elapsed() < JOIN_TIMEOUT && !self.handles.lock().iter().all(JoinHandle::is_finished) {
            thread::sleep(Duration::from_millis(1));
        }
        self.handles.lock().extract_if(.., |handle| handle.is_finished()).for_each(|handle| _ = handle.join());
    }
}
