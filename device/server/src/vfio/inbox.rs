//! Cuts a client's stream into messages. One system call takes in all that have arrived.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::unix::net::UnixStream;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, recvmsg};

use super::message::{Header, MAX_FDS, MAX_MESSAGE_BYTES, ProtocolError};

/// What Linux lets one call send. Any that found no room would be closed inside the read, and closing can block.
const MOST_FDS_PER_READ: usize = 253;
/// More register writes than a socket holds.
const USUAL_CAPACITY: usize = 16 * 1024;

pub struct Message<'a> {
    pub header: Header,
    pub body: &'a [u8],
    pub fds: Vec<File>,
}

#[derive(Default)]
pub struct Inbox {
    buffer: Vec<u8>,
    /// What has arrived and is not yet taken lies between these.
    start: usize,
    end: usize,
    /// Each with the value of `end` after the read that brought it. Linux ends a read with the bytes that came with
    /// descriptors, so they belong to the message that holds the byte before that place.
    fds: VecDeque<(usize, File)>,
}

impl Inbox {
    pub fn new() -> Self {
        Self { buffer: vec![0; USUAL_CAPACITY], ..Self::default() }
    }

    /// Takes in more, once [`Self::take_if`] has found no whole message. False if the client has left.
    pub fn fill(&mut self, stream: &UnixStream, may_wait: bool) -> Result<bool, ProtocolError> {
        // What is left is the start of one message, to which all the descriptors that are left belong.
        self.buffer.copy_within(self.start..self.end, 0);
        self.fds.iter_mut().for_each(|(place, _)| *place = 0);
        (self.start, self.end) = (0, self.end - self.start);

        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_FDS_PER_READ))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let room = &mut [IoSliceMut::new(&mut self.buffer[self.end..])];
        let flags = RecvFlags::CMSG_CLOEXEC | if may_wait { RecvFlags::empty() } else { RecvFlags::DONTWAIT };
        let received = match rustix::io::retry_on_intr(|| recvmsg(stream, room, &mut control, flags)) {
            Err(rustix::io::Errno::AGAIN) if !may_wait => return Ok(true),
            received => received.map_err(io::Error::from)?,
        };
        self.end += received.bytes;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(fds) = message {
                self.fds.extend(fds.map(|fd| (self.end, fd.into())));
            }
        }
        if received.flags.contains(ReturnFlags::CTRUNC) {
            Err(ProtocolError::TooManyFds)
        } else {
            Ok(received.bytes > 0)
        }
    }

    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    /// The next message, if all of it has arrived and it is `wanted` with that number of descriptors.
    #[inline]
    pub fn take_if(
        &mut self,
        wanted: impl FnOnce(Header, usize) -> bool,
    ) -> Result<Option<Message<'_>>, ProtocolError> {
        let header = Header::parse(&self.buffer[self.start..self.end]).map(|(header, _)| header);
        let size = header.map_or(Header::SIZE, |header| header.size as usize);
        if let Some(header) = header.filter(|_| !(Header::SIZE..=MAX_MESSAGE_BYTES).contains(&size)) {
            return Err(ProtocolError::BadSize(header.size));
        }
        let (start, end) = (self.start, self.start + size);
        let fd_count = self.fds.iter().take_while(|(place, _)| *place <= end).count();
        if fd_count > MAX_FDS {
            return Err(ProtocolError::TooManyFds);
        }
        let Some(header) = header.filter(|&header| end <= self.end && wanted(header, fd_count)) else {
            self.buffer.resize(self.buffer.len().max(size), 0);
            return Ok(None);
        };
        self.start = end;
        let fds = if fd_count == 0 { Vec::new() } else { self.fds.drain(..fd_count).map(|(_, fd)| fd).collect() };
        Ok(Some(Message { header, body: &self.buffer[start + Header::SIZE..end], fds }))
    }
}
