//! Faults and scenarios as data. Internal to qibemu, with no stable interface.
//!
//! A [`Fault`] is what the user says, and one declaration gives its words for `qibemu ctl`, its JSON and its keys in a
//! scenario. Once set it is [`Armed`], and chooses its hits. Nothing here does I/O or reads a clock.

#![forbid(unsafe_code)]

#[macro_use]
pub mod values;

mod armed;
pub mod device;
mod fault;
mod filter;
mod keys;
pub mod names;
pub mod scenario;
pub mod send;
mod table;
mod wire;

pub use armed::{Armed, Hit};
pub use device::DeviceAction;
pub use fault::{Action, Choice, Fault, Target};
pub use filter::{Crossing, Direction, Filter, datagram};
pub use table::Table;
pub use wire::{Crc, Effect, WireAction};

/// Why a fault or a scenario is refused, in words for the user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

impl From<qibemu_topology::Error> for Error {
    fn from(error: qibemu_topology::Error) -> Self {
        Self(error.to_string())
    }
}

/// Refuses with this message unless the condition holds.
fn require(condition: bool, otherwise: impl Into<String>) -> Result<(), Error> {
    if condition { Ok(()) } else { Err(Error(otherwise.into())) }
}
