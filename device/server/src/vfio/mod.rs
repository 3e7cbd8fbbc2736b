//! The server's side of vfio-user: its messages, and the guest memory and eventfds that a client hands over.
//!
//! The `vfio_user` crate gives the interface to the device. Its own loop is not used: that makes three system calls
//! for each posted write, allocates whatever length a client names, and waits for a client for ever.

mod commands;
mod connection;
mod inbox;
pub mod interrupts;
mod mapping;
pub mod memory;
mod message;
pub mod sharing;

pub(crate) use self::commands::{Device, region_size};
pub(crate) use self::connection::{Connection, Rounds, serve};
pub(crate) use self::message::ProtocolError;
