//! A vfio-user client, written from the protocol's specification. The `vfio_user` crate's own neither posts writes
//! nor sees errors.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use nix::sys::memfd::{MFdFlags, memfd_create};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};
use vmm_sys_util::sock_ctrl_msg::ScmSocket;

use crate::wait::TIMEOUT;

const HEADER_BYTES: usize = 16;

pub const VERSION: u16 = 1;
pub const DMA_MAP: u16 = 2;
pub const DMA_UNMAP: u16 = 3;
pub const GET_INFO: u16 = 4;
pub const GET_REGION_INFO: u16 = 5;
pub const GET_IRQ_INFO: u16 = 7;
pub const SET_IRQS: u16 = 8;
pub const REGION_READ: u16 = 9;
pub const REGION_WRITE: u16 = 10;
pub const DEVICE_RESET: u16 = 13;

pub const REPLY: u32 = 1;
pub const NO_REPLY: u32 = 1 << 4;
pub const ERROR: u32 = 1 << 5;

pub const BAR0: u32 = 0;
pub const CONFIG: u32 = 7;

pub const INTX: u32 = 0;
pub const MSIX: u32 = 2;
pub const IRQ_NONE: u32 = 1 << 0;
pub const IRQ_BOOL: u32 = 1 << 1;
pub const IRQ_EVENTFD: u32 = 1 << 2;
pub const IRQ_UNMASK: u32 = 1 << 4;
pub const IRQ_TRIGGER: u32 = 1 << 5;

/// The reply had the error flag.
#[derive(Debug, PartialEq, Eq)]
pub struct Refused;

pub struct Client {
    pub stream: UnixStream,
    last_id: u16,
    /// That of the latest reply.
    pub errno: u32,
}

/// Joins integers of any widths into a message body.
#[macro_export]
macro_rules! body {
    ($($field:expr),*) => { [$(&$field.to_le_bytes()[..]),*].concat() };
}
pub use body;

/// A file for guest RAM.
pub fn memfd(bytes: u64) -> File {
    let file = File::from(memfd_create("guest-ram", MFdFlags::MFD_CLOEXEC).unwrap());
    file.set_len(bytes).unwrap();
    file
}

impl Client {
    /// Connects, and sends nothing yet.
    pub fn connect(socket: &Path) -> Self {
        let stream = UnixStream::connect(socket).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        Self::over(stream)
    }

    pub fn over(stream: UnixStream) -> Self {
        Self { stream, last_id: 0, errno: 0 }
    }

    /// Connects and agrees on the version.
    pub fn attach(socket: &Path) -> Self {
        let mut client = Self::connect(socket);
        client.call(VERSION, b"\0\0\0\0{\"capabilities\":{}}\0", &[]).unwrap();
        client
    }

    /// Sends a message. If `split` lies inside it, the bytes from there on go in a second write.
    pub fn try_send(&mut self, command: u16, flags: u32, body: &[u8], fds: &[RawFd], split: usize) -> io::Result<()> {
        self.last_id = self.last_id.wrapping_add(1);
        let header = body![self.last_id, command, u32::try_from(HEADER_BYTES + body.len()).unwrap(), flags, 0u32];
        let message = [&header, body].concat();
        let first = message.get(..split).filter(|_| split > 0).unwrap_or(&message);
        loop {
            match self.stream.send_with_fds(&[first], fds).map_err(io::Error::from) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                sent => return self.stream.write_all(&message[sent?..]),
            }
        }
    }

    /// Reads the next message, which must be a well-formed reply to the last one sent, and returns its body.
    pub fn try_read_reply(&mut self, command: u16) -> io::Result<Result<Vec<u8>, Refused>> {
        let mut header = [0; HEADER_BYTES];
        self.stream.read_exact(&mut header)?;
        assert_eq!(header[..4], body![self.last_id, command], "the reply is another request's");
        let [size, flags, errno] = [1, 2, 3].map(|index| word(&header, index));
        let mut body = vec![0; size as usize - HEADER_BYTES];
        self.stream.read_exact(&mut body)?;
        self.errno = errno;
        let is_refusal = errno != 0 && body.is_empty() && flags == REPLY | ERROR;
        assert!(is_refusal || (errno, flags) == (0, REPLY), "a reply of {header:x?}");
        Ok(if is_refusal { Err(Refused) } else { Ok(body) })
    }

    pub fn send(&mut self, command: u16, flags: u32, body: &[u8], fds: &[RawFd]) {
        self.try_send(command, flags, body, fds, 0).unwrap();
    }

    /// Sends a request and returns the body of its reply.
    pub fn call(&mut self, command: u16, body: &[u8], fds: &[RawFd]) -> Result<Vec<u8>, Refused> {
        self.send(command, 0, body, fds);
        self.try_read_reply(command).unwrap()
    }

    /// Waits for the server to hang up.
    pub fn expect_hangup(mut self) {
        if let Err(error) = io::copy(&mut self.stream, &mut io::sink()) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        }
    }

    /// Ends with bytes that need not be a message, and waits for the server to hang up too.
    pub fn hang_up(mut self, last_bytes: &[u8]) {
        if let Err(error) = self.stream.write_all(last_bytes).and_then(|()| self.stream.shutdown(Shutdown::Write)) {
            assert!(is_hangup(&error), "{error}");
        }
        self.expect_hangup();
    }

    pub fn read_region(&mut self, region: u32, offset: u64, count: u32) -> Result<Vec<u8>, Refused> {
        Ok(self.call(REGION_READ, &body![offset, region, count], &[])?.split_off(16))
    }

    /// A posted write: nothing comes back.
    pub fn write_region(&mut self, region: u32, offset: u64, data: &[u8]) {
        let access = body![offset, region, u32::try_from(data.len()).unwrap()];
        self.send(REGION_WRITE, NO_REPLY, &[&access, data].concat(), &[]);
    }

    pub fn read(&mut self, register: u64) -> u64 {
        u64::from_le_bytes(self.read_region(BAR0, register, 8).unwrap().try_into().unwrap())
    }

    pub fn write(&mut self, register: u64, value: u64) {
        self.write_region(BAR0, register, &value.to_le_bytes());
    }

    /// Maps the start of `file` for reading and writing.
    pub fn map(&mut self, address: u64, size: u64, file: Option<&File>) -> Result<(), Refused> {
        let fd = file.map(File::as_raw_fd);
        self.call(DMA_MAP, &body![32u32, 3u32, 0u64, address, size], fd.as_slice()).map(drop)
    }

    pub fn unmap(&mut self, flags: u32, address: u64, size: u64) {
        self.call(DMA_UNMAP, &body![24u32, flags, address, size], &[]).unwrap();
    }

    pub fn reset(&mut self) {
        self.call(DEVICE_RESET, &[], &[]).unwrap();
    }

    pub fn set_irq(&mut self, index: u32, flags: u32, number: u32, fds: &[RawFd]) -> Result<(), Refused> {
        self.call(SET_IRQS, &body![20u32, flags, index, number, 1u32], fds).map(drop)
    }

    /// Hands the server a new eventfd for an action on one interrupt.
    pub fn eventfd(&mut self, index: u32, action: u32, number: u32) -> EventFd {
        let fd = EventFd::new(EFD_NONBLOCK | EFD_CLOEXEC).unwrap();
        self.set_irq(index, IRQ_EVENTFD | action, number, &[fd.as_raw_fd()]).unwrap();
        fd
    }
}

/// The 32-bit word with this index.
pub fn word(bytes: &[u8], index: usize) -> u32 {
    u32::from_le_bytes(bytes.as_chunks().0[index])
}

/// Whether an error means only that the far end has closed the socket.
pub fn is_hangup(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset)
}
