//! Why a client is dropped.

use std::io;
use std::time::Duration;

use super::message::{Header, MAX_FDS, MAX_MESSAGE_BYTES};

/// How long a client may take over its VERSION, or leave a reply unread. QEMU gives us as long.
pub const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);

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
