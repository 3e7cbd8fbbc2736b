//! One connection, from the greeting to its end. No call on its socket ever blocks.

use std::convert::Infallible;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags};
use qibemu_mad::Time;
use qibemu_system::Task;
use qibemu_system::remote::RemoteCable;
use qibemu_system::remote::frame::{self, Decoder, Frame, ProtocolError};

use super::error::{CableError, PEER_TIMEOUT};
use super::handshake::{Peer, Roster};
use crate::runtime::Runtime;
use crate::runtime::clock::Timer;

/// A side that has nothing to say still speaks this often.
const HEARTBEAT: Duration = Duration::from_secs(1);
const READ_BYTES: usize = 64 << 10;

struct Transport<'a> {
    runtime: &'a Runtime,
    cable: &'a RemoteCable,
    timer: &'a Timer,
    roster: &'a Roster,
    stream: UnixStream,
    /// Where a second server may connect, only to be turned away.
    listener: Option<&'a UnixListener>,
    buffer: Vec<u8>,
    decoder: Decoder,
    /// What the socket has not taken yet.
    output: Vec<u8>,
    last_read: Time,
    last_written: Time,
}

/// Serves a connection of the system's cable with this index, and tells what ended it. `connected` gets the far
/// port's name.
pub(super) fn serve(
    runtime: &Runtime,
    index: usize,
    stream: UnixStream,
    listener: Option<&UnixListener>,
    roster: &Roster,
    connected: impl FnOnce(String),
) -> CableError {
    if let Err(error) = stream.set_nonblocking(true) {
        return CableError::of_socket(error.kind());
    }
    let cable = &runtime.system.network.cables[index];
    let mut transport = Transport {
        runtime,
        cable,
        timer: runtime.timers.of(Task::Cable(index)),
        roster,
        stream,
        listener,
        buffer: vec![0; READ_BYTES],
        decoder: Decoder::default(),
        output: roster.greeting(cable.port),
        last_read: runtime.clock.now(),
        last_written: runtime.clock.now(),
    };
    let Err(error) = transport.greet().map(connected).and_then(|()| transport.carry());
    error
}

impl Transport<'_> {
    /// Returns the name of the far port once both sides have accepted.
    fn greet(&mut self) -> Result<String, CableError> {
        let deadline = self.runtime.clock.now() + PEER_TIMEOUT;
        let peer = Peer::read(|| self.await_frame(deadline))?;
        let name = peer.port.clone();
        self.cable.tell_hops(peer.counts_hops);
        let verdict = self.roster.admit(self.cable.port, peer);
        verdict.as_ref().map_or_else(|why| Frame::Refuse(why.to_string()), |()| Frame::Accept).encode(&mut self.output);
        // Hanging up before the far end has given its own verdict could cut our greeting short.
        let answer = self.await_frame(deadline);
        self.write();
        match verdict.and(answer)? {
            Frame::Accept => Ok(name),
            Frame::Refuse(reason) => Err(CableError::Refused(reason)),
            _ => Err(ProtocolError::Violation("a greeting that ends in no verdict").into()),
        }
    }

    fn await_frame(&mut self, deadline: Time) -> Result<Frame, CableError> {
        loop {
            if let Some(frame) = self.decoder.next_frame()? {
                return Ok(frame);
            }
            if self.runtime.clock.now() >= deadline {
                return Err(CableError::HandshakeTimeout);
            }
            self.write();
            self.wait(deadline);
            self.read().map_err(|_| CableError::HungUpEarly)?;
        }
    }

    fn carry(&mut self) -> Result<Infallible, CableError> {
        let (cable, network) = (self.cable, &self.runtime.system.network);
        loop {
            while let Some(frame) = self.decoder.next_frame()? {
                cable.receive(frame)?;
            }
            let mut busy = cable.forward(network, self.runtime.clock.now());
            let (now, was_idle) = (self.runtime.clock.now(), self.output.is_empty());
            cable.advance(network, now, now >= self.last_written + HEARTBEAT, &mut self.output);
            if was_idle && !self.output.is_empty() {
                self.last_written = now;
            }
            busy |= self.write();

            let writing = self.last_written + if self.output.is_empty() { HEARTBEAT } else { PEER_TIMEOUT };
            self.wait(if busy { now } else { writing.min(self.last_read + PEER_TIMEOUT) });
            // Each timeout follows a try that began after `now`, so a pause of our own is not blamed on the far end.
            self.read()?;
            if now >= self.last_read + PEER_TIMEOUT {
                return Err(CableError::ReadTimeout);
            }
            if now >= self.last_written + PEER_TIMEOUT {
                return Err(CableError::WriteTimeout);
            }
        }
    }

    fn read(&mut self) -> Result<(), CableError> {
        match self.stream.read(&mut self.buffer) {
            _ if self.runtime.threads.is_stopping() => Err(CableError::Lost),
            Ok(count @ 1..) => {
                self.decoder.feed(&self.buffer[..count]);
                self.last_read = self.runtime.clock.now();
                Ok(())
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(()),
            _ => Err(CableError::Lost),
        }
    }

    /// True if the socket took something. A failure is left for `read` to find, after the far end's last words.
    fn write(&mut self) -> bool {
        let count = if self.output.is_empty() { 0 } else { self.stream.write(&self.output).unwrap_or(0) };
        if count > 0 {
            self.output.drain(..count);
            self.last_written = self.runtime.clock.now();
        }
        count > 0
    }

    /// Sleeps until there may be something to do.
    fn wait(&mut self, deadline: Time) {
        let events = if self.output.is_empty() { PollFlags::POLLIN } else { PollFlags::POLLIN | PollFlags::POLLOUT };
        let mut fds = vec![PollFd::new(self.stream.as_fd(), events)];
        fds.extend(self.listener.map(|listener| PollFd::new(listener.as_fd(), PollFlags::POLLIN)));
        self.timer.expire_by(deadline);
        self.timer.wait_for_any(&mut fds);
        // If our far end has just hung up, it may be the one that connects.
        let hung_up = fds[0].revents().is_some_and(|events| events.contains(PollFlags::POLLHUP));
        if !hung_up && fds.get(1).is_some_and(|listener| listener.any() == Some(true)) {
            self.turn_away();
        }
    }

    fn turn_away(&mut self) {
        match self.listener.map(UnixListener::accept) {
            Some(Ok((mut other, _))) => {
                let (mut refusal, port) = (frame::preamble(), self.roster.topology.port_name(self.cable.port));
                Frame::Refuse(format!("{port} has a cable already; give each cable a socket of its own"))
                    .encode(&mut refusal);
                // A new socket has room for this much, and whether the other reads it is its own affair.
                let _ = other.write_all(&refusal);
            }
            Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => {}
            // With no descriptor to spare, the listener would stay readable for ever. The other server must wait.
            _ => self.listener = None,
        }
    }
}
