//! A cable from a port of this server to a port of another, over a Unix socket.
//!
//! In our subnet the far port is a stub, whose end of the cable mirrors the real one. `frame`, `handshake`, `link` and
//! `line` are the protocol, with no I/O. The cable's own thread, in `connection`, is the only one that touches the
//! socket.

mod connection;
mod frame;
mod handshake;
mod line;
mod link;
mod problem;
mod spec;

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags};
use parking_lot::Mutex;
use qibemu_mad::Packet;
use qibemu_mad::link::{Change, End};
use qibemu_topology::{PortId, Topology};

use self::connection::Connection;
pub(crate) use self::handshake::Roster;
use self::line::Line;
use self::problem::Problem;
pub use self::spec::CableSpec;
use crate::Error;
use crate::Role;
use crate::alarm::Alarm;
use crate::control::CableStatus;
use crate::inbound::Credit;
use crate::network::Network;
use crate::socket::{self, SocketFile};

/// The pause between attempts to connect doubles from the first to the last.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LAST_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct RemoteCable {
    spec: CableSpec,
    /// Our real port.
    port: PortId,
    stub: PortId,
    roster: Arc<Roster>,
    /// Never held across a call to the socket or the network.
    line: Mutex<Line>,
    /// The far port's name, or why there is none.
    peer: Mutex<Result<String, Problem>>,
    /// Wakes the cable's thread.
    alarm: Arc<Alarm>,
    /// The cable's leave to send into our subnet.
    credit: Arc<Credit>,
}

impl RemoteCable {
    pub fn new(spec: CableSpec, stub: PortId, topology: &Topology, roster: Arc<Roster>) -> io::Result<Self> {
        let alarm = Arc::new(Alarm::new()?);
        Ok(Self {
            spec,
            port: topology.port(stub).peer.expect("a stub has a cable"),
            stub,
            roster,
            line: Mutex::new(Line::new()),
            peer: Mutex::new(Err(Problem::NotYet)),
            credit: Arc::new(Credit::new(Arc::clone(&alarm))),
            alarm,
        })
    }

    /// Makes the socket, if that is our role.
    pub fn listen(&self) -> Result<Option<(UnixListener, SocketFile)>, Error> {
        if self.spec.role == Role::Connect {
            return Ok(None);
        }
        let (listener, file) = socket::listen(&self.spec.path, None)?;
        listener.set_nonblocking(true).map_err(Error::Resources)?;
        Ok(Some((listener, file)))
    }

    pub fn port(&self) -> PortId {
        self.port
    }

    pub fn stub(&self) -> PortId {
        self.stub
    }

    /// The cable's thread: serves one connection after another, for ever. `door` is what [`Self::listen`] made.
    pub fn run(&self, door: Option<&UnixListener>, network: &Network) {
        let mut pause = FIRST_PAUSE;
        // The thread starts again here after a panic.
        self.disconnect(network);
        loop {
            let started = crate::clock::now();
            let problem = match self.open(door) {
                Ok(stream) => Connection::serve(self, stream, door, network),
                Err(error) => Problem::of_socket(error.kind()),
            };
            self.disconnect(network);
            self.note_peer(Err(problem));
            if door.is_some() || crate::clock::now() - started > LAST_PAUSE {
                pause = FIRST_PAUSE;
            }
            thread::sleep(pause);
            pause = LAST_PAUSE.min(2 * pause);
        }
    }

    fn open(&self, door: Option<&UnixListener>) -> io::Result<UnixStream> {
        let Some(listener) = door else { return UnixStream::connect(&self.spec.path) };
        loop {
            match listener.accept() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.alarm.wait_for_any(&mut vec![PollFd::new(listener.as_fd(), PollFlags::POLLIN)]);
                }
                result => return result.map(|(stream, _)| stream),
            }
        }
    }

    fn disconnect(&self, network: &Network) {
        self.roster.dismiss(self.port);
        self.line.lock().disconnect();
        self.tell_subnet(network);
    }

    /// Passes on what the subnet does not know yet: the stub's end, and the packets that were lost.
    fn tell_subnet(&self, network: &Network) {
        let (end_changed, discards) = self.line.lock().take_news();
        if end_changed {
            network.end_changed(self.stub);
        }
        if discards > 0 {
            network.fabric.count_discards(self.stub, discards);
        }
    }

    /// Logs a change, and keeps quiet about an attempt that ends as the last one did.
    fn note_peer(&self, peer: Result<String, Problem>) {
        let (port, path) = (self.roster.port_name(self.port), &self.spec.path);
        if std::mem::replace(&mut *self.peer.lock(), peer.clone()) != peer {
            match peer {
                Ok(peer) => log::info!(target: "qibemu", "{port}: cable {path:?} is connected to the far {peer}"),
                Err(problem) => log::log!(target: "qibemu", problem.level(), "{port}: cable {path:?}: {problem}"),
            }
        }
    }

    pub fn link_end(&self) -> End {
        self.line.lock().end()
    }

    pub fn change_link(&self, change: Change) {
        self.line.lock().change_link(change);
        self.alarm.ring();
    }

    /// Takes what our real port shows to the cable, which is `Silent` while that is unplugged.
    ///
    /// It must be called after each `change_link` too. True if the end is news, which may have changed the stub's.
    pub fn set_near_end(&self, end: End) -> bool {
        let is_news = self.line.lock().set_near_end(end);
        if is_news {
            self.alarm.ring();
        }
        is_news
    }

    pub fn deliver(&self, sender: &Arc<Credit>, packets: impl Iterator<Item = Packet>) {
        let now = crate::clock::now();
        let mut line = self.line.lock();
        packets.for_each(|packet| line.send(now, packet, sender));
        drop(line);
        self.alarm.ring_by(now);
    }

    /// The far port's name, while there is a connection.
    pub fn peer(&self) -> Option<String> {
        self.peer.lock().clone().ok()
    }

    pub fn status(&self) -> CableStatus {
        let (peer, counts) = (self.peer.lock().clone(), self.line.lock().counts());
        let path = path::absolute(&self.spec.path).unwrap_or_else(|_| self.spec.path.clone());
        CableStatus {
            port: self.roster.port_name(self.port),
            role: self.spec.role,
            path: path.display().to_string(),
            connected: peer.is_ok(),
            why: peer.as_ref().err().map(Problem::to_string),
            peer: peer.ok(),
            sent_packets: counts.sent,
            received_packets: counts.received,
            dropped_packets: counts.dropped,
        }
    }
}
