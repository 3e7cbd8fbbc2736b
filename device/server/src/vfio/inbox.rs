//! Cuts a client's stream into messages. One system call takes in all that have arrived.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, recvmsg};

use super::{Breach, MAX_ACCESS_BYTES};

pub const MAX_FDS: usize = 16;
/// What Linux lets one call send. Any that found no room would be closed inside the read, and closing can block.
const MOST_FDS_PER_READ: usize = 253;
/// The largest write, with its headers.
pub const MAX_MESSAGE_BYTES: usize = 2 * Header::SIZE + MAX_ACCESS_BYTES;
/// More register writes than a socket holds.
const USUAL_CAPACITY: usize = 16 * 1024;

/// The start of every message.
#[derive(Clone, Copy)]
pub struct Header {
    id: u16,
    pub command: u16,
    pub size: u32,
    flags: u32,
}

impl Header {
    pub const SIZE: usize = 16;
    const TYPE: u32 = 0xf;
    const REPLY: u32 = 1;
    const NO_REPLY: u32 = 1 << 4;
    const ERROR: u32 = 1 << 5;

    fn parse(bytes: &[u8]) -> Option<Self> {
        let mut fields = Fields(bytes.get(..Self::SIZE)?);
        Some(Self { id: fields.u16()?, command: fields.u16()?, size: fields.u32()?, flags: fields.u32()? })
    }

    pub fn is_request(self) -> bool {
        self.flags & Self::TYPE == 0
    }

    pub fn wants_reply(self) -> bool {
        self.is_request() && self.flags & Self::NO_REPLY == 0
    }

    /// Fills in the header for which `reply` has left room. A refusal has no body.
    pub fn answer(self, outcome: Result<(), Errno>, reply: &mut Vec<u8>) {
        let (flags, error) = match outcome {
            Ok(()) => (Self::REPLY, 0),
            Err(errno) => {
                reply.truncate(Self::SIZE);
                (Self::REPLY | Self::ERROR, (errno as i32).cast_unsigned())
            }
        };
        let size = u32::try_from(reply.len()).expect("no reply is longer than a request may be");
        let words = [u32::from(self.id) | u32::from(self.command) << 16, size, flags, error];
        reply[..Self::SIZE].copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
    }
}

/// Reads the fields of a message in turn.
pub struct Fields<'a>(pub &'a [u8]);

impl Fields<'_> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*field)
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.take().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.take().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.take().map(u64::from_le_bytes)
    }
}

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

    /// Takes in more, once [`Self::take`] has found no whole message. False if the client has left.
    pub fn fill(&mut self, stream: &UnixStream, may_wait: bool) -> Result<bool, Breach> {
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
        if received.flags.contains(ReturnFlags::CTRUNC) { Err(Breach::TooManyFds) } else { Ok(received.bytes > 0) }
    }

    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    /// The next message, if all of it has arrived.
    #[inline]
    pub fn take(&mut self) -> Result<Option<Message<'_>>, Breach> {
        self.take_if(|_, _| true)
    }

    /// The same, if it is also `wanted` with that number of descriptors.
    #[inline]
    pub fn take_if(&mut self, wanted: impl FnOnce(Header, usize) -> bool) -> Result<Option<Message<'_>>, Breach> {
        let header = Header::parse(&self.buffer[self.start..self.end]);
        let size = header.map_or(Header::SIZE, |header| header.size as usize);
        if let Some(header) = header.filter(|_| !(Header::SIZE..=MAX_MESSAGE_BYTES).contains(&size)) {
            return Err(Breach::BadSize(header.size));
        }
        let (start, end) = (self.start, self.start + size);
        let fd_count = self.fds.iter().take_while(|(place, _)| *place <= end).count();
        if fd_count > MAX_FDS {
            return Err(Breach::TooManyFds);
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
