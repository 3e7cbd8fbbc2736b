//! One connection, from the greeting to its end. No call on its socket ever blocks.

use std::convert::Infallible;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags};

use qibemu_mad::Time;

use super::RemoteCable;
use super::frame::{self, Decoder, Frame};
use super::handshake::Greeting;
use super::problem::Problem;
use crate::network::Network;

/// A side that has nothing to say still speaks this often.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// A far end that takes this long to greet us, to speak or to read is given up.
pub const SILENCE: Duration = Duration::from_secs(5);
const READ_BYTES: usize = 64 << 10;

pub(super) struct Connection<'a> {
    cable: &'a RemoteCable,
    stream: UnixStream,
    /// Where others may knock.
    door: Option<&'a UnixListener>,
    buffer: Vec<u8>,
    decoder: Decoder,
    /// What the socket has not taken yet.
    output: Vec<u8>,
    last_read: Time,
    last_written: Time,
    /// What the end of the stream means by now.
    hangup: Problem,
}

impl<'a> Connection<'a> {
    /// Serves `stream` for as long as it lasts, and tells what ended it.
    pub fn serve(
        cable: &'a RemoteCable,
        stream: UnixStream,
        door: Option<&'a UnixListener>,
        network: &Network,
    ) -> Problem {
        if let Err(error) = stream.set_nonblocking(true) {
            return Problem::of_socket(error.kind());
        }
        let mut connection = Self {
            cable,
            stream,
            door,
            buffer: vec![0; READ_BYTES],
            decoder: Decoder::default(),
            output: cable.roster.greeting(cable.port),
            last_read: crate::clock::now(),
            last_written: crate::clock::now(),
            hangup: Problem::HungUpEarly,
        };
        let Err(problem) = connection.greet().and_then(|peer| {
            connection.hangup = Problem::Lost;
            cable.note_peer(Ok(peer));
            connection.carry(network)
        });
        problem
    }

    /// Returns the name of the far port once both sides have accepted.
    fn greet(&mut self) -> Result<String, Problem> {
        let (deadline, mut greeting) = (crate::clock::now() + SILENCE, Greeting::default());
        let peer = loop {
            if let Some(peer) = greeting.hear(self.await_frame(deadline)?)? {
                break peer;
            }
        };
        let name = peer.port.clone();
        self.cable.line.lock().tell_hops(peer.counts_hops);
        let verdict = self.cable.roster.admit(self.cable.port, peer);
        verdict.as_ref().map_or_else(|why| Frame::Refuse(why.to_string()), |()| Frame::Accept).encode(&mut self.output);
        // Hanging up before the far end has given its own verdict could cut our greeting short.
        let answer = self.await_frame(deadline);
        self.write();
        match verdict.and(answer)? {
            Frame::Accept => Ok(name),
            Frame::Refuse(reason) => Err(Problem::Refused(reason)),
            _ => Err(Problem::Violation("a greeting that ends in no verdict")),
        }
    }

    fn await_frame(&mut self, deadline: Time) -> Result<Frame, Problem> {
        loop {
            if let Some(frame) = self.decoder.next_frame()? {
                return Ok(frame);
            }
            if crate::clock::now() >= deadline {
                return Err(Problem::NoGreeting);
            }
            self.write();
            self.wait(deadline);
            self.read()?;
        }
    }

    fn carry(&mut self, network: &Network) -> Result<Infallible, Problem> {
        let (cable, mut batch) = (self.cable, Vec::new());
        loop {
            while let Some(frame) = self.decoder.next_frame()? {
                cable.line.lock().hear(frame)?;
            }
            cable.line.lock().take_arrivals(cable.credit.lanes(), &mut batch);
            let mut busy = !batch.is_empty();
            if busy {
                network.carry(cable.stub, &cable.credit, batch.drain(..));
            }

            let now = crate::clock::now();
            let mut line = cable.line.lock();
            line.advance(now);
            if self.output.is_empty() {
                line.take_output(now >= self.last_written + HEARTBEAT, &mut self.output);
                if !self.output.is_empty() {
                    self.last_written = now;
                }
            }
            let patience = line.deadline();
            drop(line);
            busy |= self.write();
            cable.tell_subnet(network);

            let writing = self.last_written + if self.output.is_empty() { HEARTBEAT } else { SILENCE };
            let deadline = writing.min(self.last_read + SILENCE);
            self.wait(if busy { now } else { patience.map_or(deadline, |patience| patience.min(deadline)) });
            // Each verdict follows a try that began after `now`, so a pause of our own is not blamed on the far end.
            self.read()?;
            if now >= self.last_read + SILENCE {
                return Err(Problem::Silent);
            }
            if now >= self.last_written + SILENCE {
                return Err(Problem::Deaf);
            }
        }
    }

    fn read(&mut self) -> Result<(), Problem> {
        match self.stream.read(&mut self.buffer) {
            Ok(count @ 1..) => {
                self.decoder.feed(&self.buffer[..count]);
                self.last_read = crate::clock::now();
                Ok(())
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(()),
            _ => Err(self.hangup.clone()),
        }
    }

    /// True if the socket took something. A failure is left for `read` to find, after the far end's last words.
    fn write(&mut self) -> bool {
        let count = if self.output.is_empty() { 0 } else { self.stream.write(&self.output).unwrap_or(0) };
        if count > 0 {
            self.output.drain(..count);
            self.last_written = crate::clock::now();
        }
        count > 0
    }

    /// Sleeps until there may be something to do.
    fn wait(&mut self, deadline: Time) {
        let events = if self.output.is_empty() { PollFlags::POLLIN } else { PollFlags::POLLIN | PollFlags::POLLOUT };
        let mut fds = vec![PollFd::new(self.stream.as_fd(), events)];
        fds.extend(self.door.map(|door| PollFd::new(door.as_fd(), PollFlags::POLLIN)));
        self.cable.alarm.ring_by(deadline);
        self.cable.alarm.wait_for_any(&mut fds);
        // If our far end has just hung up, it may be the one that knocks.
        let hung_up = fds[0].revents().is_some_and(|events| events.contains(PollFlags::POLLHUP));
        if !hung_up && fds.get(1).is_some_and(|door| door.any() == Some(true)) {
            self.turn_away();
        }
    }

    fn turn_away(&mut self) {
        match self.door.map(UnixListener::accept) {
            Some(Ok((mut other, _))) => {
                let (mut refusal, port) = (frame::preamble(), self.cable.roster.port_name(self.cable.port));
                Frame::Refuse(format!("{port} has a cable already; give each cable a socket of its own"))
                    .encode(&mut refusal);
                // A new socket has room for this much, and whether the other reads it is its own affair.
                let _ = other.write_all(&refusal);
            }
            Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => {}
            // With no descriptor to spare, the knocking would never end. It can wait for this connection to.
            _ => self.door = None,
        }
    }
}
