//! An adapter's listening socket, which serves one client at a time.

use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, mem};

use log::Level;
use parking_lot::{Condvar, Mutex};

use super::session;
use super::state::Runtime;
use crate::limits::ACCEPT_RETRY;

/// How long a second client may wait for the first to go, as when QEMU is restarted. QEMU itself waits 5 s.
const TAKEOVER_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Listener {
    socket: Arc<UnixListener>,
    /// The index of its adapter.
    adapter: usize,
    client: Mutex<Client>,
    changed: Condvar,
}

enum Client {
    None,
    Accepted(UnixStream),
    Served,
}

impl Listener {
    pub fn new(runtime: &Runtime, adapter: usize, socket: UnixListener) -> Self {
        let socket = runtime.threads.watch(socket);
        Self { socket, adapter, client: Mutex::new(Client::None), changed: Condvar::new() }
    }

    /// The listener's thread. It turns away clients that come while the adapter is taken, since they would wait with no
    /// word of why.
    pub fn accept(&self, runtime: &Runtime) {
        let adapter = &runtime.system.network.adapters[self.adapter];
        let path = &runtime.sockets[&adapter.id].path;
        let warn = |message: fmt::Arguments<'_>| adapter.with_host(|bus| bus.log.write(Level::Warn, &message));
        loop {
            // The hang-up waits until the incident has been counted.
            match self.socket.accept().map(|(stream, _)| self.hand_over(runtime, stream)) {
                _ if runtime.threads.is_stopping() => break,
                Ok(Ok(())) => {}
                Ok(Err(_stream)) => warn(format_args!(
                    "turned a second client away: the socket {path:?} is in use. Give each QEMU its own --socket"
                )),
                Err(error) => {
                    warn(format_args!("cannot accept a client: {error}"));
                    runtime.threads.sleep(ACCEPT_RETRY);
                }
            }
        }
        let _client = self.client.lock();
        self.changed.notify_all();
    }

    /// Gives the stream back if another client stays.
    fn hand_over(&self, runtime: &Runtime, stream: UnixStream) -> Result<(), UnixStream> {
        let mut client = self.client.lock();
        let must_wait = |client: &mut Client| !matches!(client, Client::None) && !runtime.threads.is_stopping();
        self.changed.wait_while_for(&mut client, must_wait, TAKEOVER_TIMEOUT);
        if !matches!(*client, Client::None) {
            return Err(stream);
        }
        *client = Client::Accepted(stream);
        self.changed.notify_all();
        Ok(())
    }

    /// The socket thread.
    pub fn serve(&self, runtime: &Runtime) {
        loop {
            let mut client = self.client.lock();
            if matches!(*client, Client::Served) {
                *client = Client::None;
                self.changed.notify_all();
            }
            self.changed.wait_while(&mut client, |it| matches!(it, Client::None) && !runtime.threads.is_stopping());
            let Client::Accepted(stream) = mem::replace(&mut *client, Client::Served) else { return };
            drop(client);
            session::serve(runtime, &runtime.system.network.adapters[self.adapter], &runtime.threads.watch(stream));
        }
    }
}
