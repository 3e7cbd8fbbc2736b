//! An adapter's listening socket, which lets in one client at a time.

use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, thread};

use log::Level;
use parking_lot::{Condvar, Mutex};

use crate::adapter::Adapter;
use crate::network::Network;
use crate::session;

/// How long a second client may wait for the first to go, as when QEMU is restarted. QEMU itself waits 5 s.
const GRACE: Duration = Duration::from_secs(2);
/// The pause after a failed `accept`, which would most likely fail again at once.
pub(crate) const ACCEPT_RETRY: Duration = Duration::from_millis(500);

pub(crate) struct Door {
    listener: UnixListener,
    room: Mutex<Room>,
    changed: Condvar,
}

enum Room {
    Free,
    Entering(UnixStream),
    Taken,
}

impl Door {
    pub fn new(listener: UnixListener) -> Self {
        Self { listener, room: Mutex::new(Room::Free), changed: Condvar::new() }
    }

    /// The door thread. It turns away clients that come while the adapter is taken: they would wait with no word of why.
    pub fn admit(&self, adapter: &Adapter) -> ! {
        let warn = |message: fmt::Arguments<'_>| adapter.with_guest(|guest| guest.log.write(Level::Warn, &message));
        loop {
            match self.listener.accept() {
                Ok((client, _)) => {
                    // The hang-up waits until the incident has been counted.
                    if let Err(_client) = self.let_in(client) {
                        warn(format_args!(
                            "turned a second client away: the socket {:?} is in use. Give each QEMU its own --socket",
                            adapter.socket
                        ));
                    }
                }
                Err(error) => {
                    warn(format_args!("cannot accept a client: {error}"));
                    thread::sleep(ACCEPT_RETRY);
                }
            }
        }
    }

    fn let_in(&self, client: UnixStream) -> Result<(), UnixStream> {
        let mut room = self.room.lock();
        self.changed.wait_while_for(&mut room, |room| !matches!(room, Room::Free), GRACE);
        if !matches!(*room, Room::Free) {
            return Err(client);
        }
        *room = Room::Entering(client);
        self.changed.notify_all();
        Ok(())
    }

    /// The socket thread.
    pub fn serve(&self, adapter: &Adapter, network: &Network) -> ! {
        loop {
            let mut room = self.room.lock();
            if matches!(*room, Room::Taken) {
                *room = Room::Free;
                self.changed.notify_all();
            }
            self.changed.wait_while(&mut room, |room| matches!(room, Room::Free));
            if let Room::Entering(client) = std::mem::replace(&mut *room, Room::Taken) {
                drop(room);
                session::serve(&Arc::new(client), adapter, network);
            }
        }
    }
}
