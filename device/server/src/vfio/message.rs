//! The messages of the vfio-user specification, field by field. Every number is little-endian.

use std::io;
use std::time::Duration;

use nix::errno::Errno;

/// Declares structs whose fields follow one another on the wire, with no padding.
macro_rules! messages {
    ($($(#[$meta:meta])* $name:ident { $($field:ident: $type:ty,)* })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy)]
        pub struct $name { $(pub $field: $type,)* }

        #[allow(dead_code, reason = "some messages are only received, and some only sent")]
        impl $name {
            pub const SIZE: usize = 0 $(+ size_of::<$type>())*;
            /// Its size, for the field of that name.
            #[allow(clippy::cast_possible_truncation, reason = "it has a few fields")]
            pub const ARGSZ: u32 = Self::SIZE as u32;

            /// It, and the bytes that follow it.
            #[inline]
            pub fn parse(bytes: &[u8]) -> Option<(Self, &[u8])> {
                $(let ($field, bytes) = bytes.split_first_chunk()?;)*
                Some((Self { $($field: <$type>::from_le_bytes(*$field),)* }, bytes))
            }

            pub fn append_to(self, out: &mut Vec<u8>) {
                $(out.extend(self.$field.to_le_bytes());)*
            }
        }
    )*};
}

messages! {
    /// The start of every message. `size` includes it.
    Header { id: u16, command: u16, size: u32, flags: u32, error: u32, }

    /// `VFIO_USER_VERSION`, both ways. Capabilities may follow, as JSON with a final NUL.
    Version { major: u16, minor: u16, }

    /// `VFIO_USER_DMA_MAP`. `offset` is into the file that comes with it.
    DmaMap { argsz: u32, flags: u32, offset: u64, address: u64, size: u64, }

    /// `VFIO_USER_DMA_UNMAP`, both ways.
    DmaUnmap { argsz: u32, flags: u32, address: u64, size: u64, }

    /// The reply to `VFIO_USER_DEVICE_GET_INFO`.
    DeviceInfo { argsz: u32, flags: u32, num_regions: u32, num_irqs: u32, }

    /// How `VFIO_USER_DEVICE_GET_REGION_INFO` and `VFIO_USER_DEVICE_GET_IRQ_INFO` both begin.
    InfoRequest { argsz: u32, flags: u32, index: u32, }

    /// The reply to `VFIO_USER_DEVICE_GET_REGION_INFO`.
    RegionInfo { argsz: u32, flags: u32, index: u32, cap_offset: u32, size: u64, offset: u64, }

    /// The reply to `VFIO_USER_DEVICE_GET_IRQ_INFO`.
    IrqInfo { argsz: u32, flags: u32, index: u32, count: u32, }

    /// `VFIO_USER_DEVICE_SET_IRQS`.
    SetIrqs { argsz: u32, flags: u32, index: u32, start: u32, count: u32, }

    /// `VFIO_USER_REGION_READ` and `VFIO_USER_REGION_WRITE`, both ways. Any data follows.
    RegionAccess { offset: u64, region: u32, count: u32, }
}

pub const MAX_FDS: usize = 16;
/// The longest read or write.
pub const MAX_ACCESS_BYTES: usize = 1 << 20;
pub const MAX_MESSAGE_BYTES: usize = Header::SIZE + RegionAccess::SIZE + MAX_ACCESS_BYTES;

impl Header {
    const TYPE: u32 = 0xf;
    const REPLY: u32 = 1;
    const NO_REPLY: u32 = 1 << 4;
    const ERROR: u32 = 1 << 5;

    pub fn is_request(self) -> bool {
        self.flags & Self::TYPE == 0
    }

    pub fn wants_reply(self) -> bool {
        self.is_request() && self.flags & Self::NO_REPLY == 0
    }

    /// Appends the whole reply to this request. A refusal has no body.
    pub fn append_reply(self, outcome: Result<&[u8], Errno>, out: &mut Vec<u8>) {
        let (flags, error, body) = match outcome {
            Ok(body) => (Self::REPLY, 0, body),
            Err(errno) => (Self::REPLY | Self::ERROR, (errno as i32).cast_unsigned(), &[][..]),
        };
        let size = u32::try_from(Self::SIZE + body.len()).expect("no reply is longer than a request may be");
        Self { size, flags, error, ..self }.append_to(out);
        out.extend(body);
    }
}

/// How long a client may take over its VERSION, or leave a reply unread. QEMU gives us as long.
pub const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a client is dropped.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ProtocolError {
    #[error("it announced a message of {0} bytes, and one has from {min} to {MAX_MESSAGE_BYTES}", min = Header::SIZE)]
    BadSize(u32),
    #[error("it sent more than {MAX_FDS} descriptors with one message, or this process may open no more")]
    TooManyFds,
    #[error("it did not begin with a well-formed VERSION of major version 0; is it a vfio-user client?")]
    NoVersion,
    #[error("it had sent no whole VERSION {CLIENT_TIMEOUT:?} after it connected")]
    HandshakeTimeout,
    #[error("it left a reply unread for {CLIENT_TIMEOUT:?}")]
    WriteTimeout,
    #[error("its last message could not be handled")]
    Unhandled,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl ProtocolError {
    pub(super) fn or_on_timeout(self, timeout: Self) -> Self {
        if matches!(&self, Self::Io(error) if error.kind() == io::ErrorKind::WouldBlock) { timeout } else { self }
    }
}
