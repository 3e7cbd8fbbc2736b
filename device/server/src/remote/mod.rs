//! The socket of a cable to another server. The cable's own thread is the only one that touches it.
//!
//! `handshake` has the greeting, and `transport` moves the bytes of [`qibemu_system::remote`].

mod error;
mod handshake;
mod socket;
mod transport;

pub(crate) use self::socket::CableSocket;
