//! The client's end of the socket. It frames each message rightly, and judges each reply's header.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

const HEADER_BYTES: usize = 16;
const MAX_FDS: usize = 16;

pub struct Request {
    pub command: u16,
    pub flags: u32,
    pub body: Vec<u8>,
    pub fds: Vec<OwnedFd>,
}

impl Request {
    pub fn new(command: u16, parts: &[&[u8]]) -> Self {
        Self { command, flags: 0, body: parts.concat(), fds: Vec::new() }
    }

    pub fn wants_reply(&self) -> bool {
        self.flags & 0x1f == 0
    }
}

/// The server has dropped the client, as it may.
#[derive(Debug)]
pub struct Gone;

pub struct Client {
    stream: UnixStream,
    id: u16,
    /// Only a client with no version, or with too many descriptors in a message, may be dropped.
    has_agreed: bool,
    has_overstepped: bool,
}

impl Client {
    pub fn new(stream: UnixStream) -> Self {
        Self { stream, id: 0, has_agreed: false, has_overstepped: false }
    }

    /// Sends a request, in two parts if `cut` lies inside it. Gives the body of its reply, if that is no refusal.
    pub fn exchange(&mut self, request: Request, cut: usize) -> Result<Option<Vec<u8>>, Gone> {
        self.has_overstepped |= request.fds.len() > MAX_FDS;
        let reply = self.try_exchange(&request, cut).map_err(|error| {
            assert!(
                is_hangup(&error) && (self.has_overstepped || !self.has_agreed),
                "the client was let down: {error}"
            );
            Gone
        })?;
        self.has_agreed = true;
        Ok(reply)
    }

    fn try_exchange(&mut self, request: &Request, cut: usize) -> io::Result<Option<Vec<u8>>> {
        self.id = self.id.wrapping_add(1);
        let label = u32::from(self.id) | u32::from(request.command) << 16;
        let header = [label, (HEADER_BYTES + request.body.len()) as u32, request.flags, 0].map(u32::to_le_bytes);
        let message = [header.as_flattened(), &request.body].concat();

        let fds: Vec<_> = request.fds.iter().map(AsFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(64))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(fds.is_empty() || control.push(SendAncillaryMessage::ScmRights(&fds)));
        let first = [IoSlice::new(message.get(..cut).filter(|_| cut > 0).unwrap_or(&message))];
        let sent = rustix::io::retry_on_intr(|| sendmsg(&self.stream, &first, &mut control, SendFlags::NOSIGNAL))?;
        self.stream.write_all(&message[sent..])?;
        if !request.wants_reply() {
            return Ok(None);
        }

        let mut header = [[0; 4]; 4];
        self.stream.read_exact(header.as_flattened_mut())?;
        let [echo, size, flags, error] = header.map(u32::from_le_bytes);
        assert_eq!(echo, label, "the reply is another request's");
        let mut body = vec![0; size as usize - HEADER_BYTES];
        self.stream.read_exact(&mut body)?;
        assert!(matches!((flags, error, &body[..]), (0x01, 0, _) | (0x21, 1.., [])), "a reply of {header:x?}");
        Ok((error == 0).then_some(body))
    }

    /// Ends with bytes that need be no message, and waits for the server to hang up too.
    pub fn leave(mut self, last_words: &[u8]) {
        let left = self.stream.write_all(last_words).and_then(|()| self.stream.shutdown(Shutdown::Write));
        let outcomes = [left, io::copy(&mut self.stream, &mut io::sink()).map(drop)];
        outcomes.into_iter().filter_map(Result::err).for_each(|error| assert!(is_hangup(&error), "{error}"));
    }
}

fn is_hangup(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset)
}
