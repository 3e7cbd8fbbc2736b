//! The socket of a cable to another server. The cable's own thread is the only one that touches it.
//!
//! `handshake` has the greeting, and `transport` moves the bytes of [`qibemu_system::remote`].

mod error;
mod handshake;
mod transport;

use std::cell::LazyCell;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Duration;
use std::{mem, path};

use parking_lot::Mutex;
use qibemu_control::{CableStatus, Role};
use qibemu_system::Task;
use qibemu_system::remote::RemoteCable;

use self::error::CableError;
use self::handshake::Roster;
use crate::config::CableSpec;
use crate::error::Error;
use crate::process::socket::{self, SocketFile};
use crate::runtime::Runtime;

/// The pause between attempts to connect doubles from the first to the last.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LAST_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct CableSocket {
    spec: CableSpec,
    /// Among the system's cables.
    index: usize,
    /// `None` if the other server listens.
    listener: Option<UnixListener>,
    roster: Arc<Roster>,
    /// The far port's name, or why there is none.
    peer: Mutex<Result<String, CableError>>,
}

impl CableSocket {
    /// One for each of the system's cables. The file of each socket that we make is added to `files`.
    pub fn open_all(runtime: &Runtime, specs: &[CableSpec], files: &mut Vec<SocketFile>) -> Result<Vec<Self>, Error> {
        let network = &runtime.system.network;
        let stubs: Vec<_> = network.cables.iter().map(|cable| cable.stub).collect();
        let roster = LazyCell::new(|| Arc::new(Roster::new(Arc::clone(&network.topology), &stubs)));
        let mut cables = Vec::new();
        for (index, spec) in specs.iter().enumerate() {
            let (listener, file) =
                (spec.role == Role::Listen).then(|| socket::listen(&spec.path, None)).transpose()?.unzip();
            files.extend(file);
            if let Some(listener) = &listener {
                listener.set_nonblocking(true).map_err(Error::Resources)?;
            }
            let (roster, peer) = (Arc::clone(&roster), Mutex::new(Err(CableError::NotYet)));
            cables.push(Self { spec: spec.clone(), index, listener, roster, peer });
        }
        Ok(cables)
    }

    /// The cable's thread.
    pub fn run(&self, runtime: &Runtime) {
        let (network, mut pause) = (&runtime.system.network, FIRST_PAUSE);
        let cable = &network.cables[self.index];
        let disconnect = || {
            self.roster.dismiss(cable.port);
            cable.disconnect(network);
        };
        // The thread starts again here after a panic.
        disconnect();
        loop {
            let started = runtime.clock.now();
            let error = match self.open(runtime) {
                Ok(stream) => {
                    let connected = |peer| self.note_peer(cable, Ok(peer));
                    transport::serve(runtime, self.index, stream, self.listener.as_ref(), &self.roster, connected)
                }
                Err(error) => CableError::of_socket(error.kind()),
            };
            if runtime.threads.is_stopping() {
                return;
            }
            disconnect();
            self.note_peer(cable, Err(error));
            if self.listener.is_some() || runtime.clock.now() - started > LAST_PAUSE {
                pause = FIRST_PAUSE;
            }
            if !runtime.threads.sleep(pause) {
                return;
            }
            pause = LAST_PAUSE.min(2 * pause);
        }
    }

    fn open(&self, runtime: &Runtime) -> io::Result<UnixStream> {
        let Some(listener) = &self.listener else { return UnixStream::connect(&self.spec.path) };
        loop {
            match listener.accept() {
                Err(error) if error.kind() == ErrorKind::WouldBlock && !runtime.threads.is_stopping() => {
                    runtime.timers.of(Task::Cable(self.index)).wait(Some(listener.as_fd()));
                }
                result => return result.map(|(stream, _)| stream),
            }
        }
    }

    /// Logs a change, and keeps quiet about an attempt that ends as the last one did.
    fn note_peer(&self, cable: &RemoteCable, peer: Result<String, CableError>) {
        let (port, path) = (self.roster.topology.port_name(cable.port), &self.spec.path);
        if mem::replace(&mut *self.peer.lock(), peer.clone()) != peer {
            match peer {
                Ok(peer) => log::info!(target: "qibemu", "{port}: cable {path:?} is connected to the far {peer}"),
                Err(error) => log::log!(target: "qibemu", error.level(), "{port}: cable {path:?}: {error}"),
            }
        }
    }

    /// The far port's name, while there is a connection.
    pub fn peer(&self) -> Option<String> {
        self.peer.lock().clone().ok()
    }

    pub fn status(&self, cable: &RemoteCable) -> CableStatus {
        let (peer, counts) = (self.peer.lock().clone(), cable.counts());
        let path = path::absolute(&self.spec.path).unwrap_or_else(|_| self.spec.path.clone());
        CableStatus {
            port: self.roster.topology.port_name(cable.port),
            role: self.spec.role,
            path: path.display().to_string(),
            connected: peer.is_ok(),
            why: peer.as_ref().err().map(CableError::to_string),
            peer: peer.ok(),
            sent_packets: counts.sent,
            received_packets: counts.received,
            dropped_packets: counts.dropped,
        }
    }
}
