//! Faults as data. Internal to qibemu, with no stable interface.
//!
//! A [`Fault`] is what the user asks for. Once it is in a [`Table`] it is [`Armed`]: it counts its occasions, and picks
//! those that it hits. Nothing here does I/O or reads a clock.
//!
//! # Adding a fault
//!
//! 1. Add a variant to [`WireAction`] (wire.rs) if it acts on packets on a cable, or to [`DeviceAction`] (device.rs) if
//!    it acts on a link or a chip. The variant alone gives the fault its command line, its help, its JSON and its keys
//!    in a scenario. Refuse senseless values in that enum's `check`.
//! 2. Carry it out. A wire fault changes bytes in [`WireAction::alter`], and drops, copies or holds a packet by
//!    [`WireAction::effect`]. A device fault is carried out by the crate `qibemu-system`, in its folder `faults`.

#![forbid(unsafe_code)]

#[macro_use]
pub mod values;

mod armed;
mod cable;
pub mod device;
mod fault;
mod filter;
pub mod keys;
pub mod names;
mod stream;
mod table;
mod wire;
mod word;

pub use armed::{Armed, Hit};
pub use device::DeviceAction;
pub use fault::{Action, Fault, Sampling, Target, check_name};
pub use filter::{Direction, Filter, datagram};
pub use table::Table;
pub use wire::{Crc, WireAction};

/// Why a fault, a packet to send or a scenario is refused, in words for the user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

impl From<qibemu_topology::Error> for Error {
    fn from(error: qibemu_topology::Error) -> Self {
        Self(error.to_string())
    }
}

/// Refuses with this message unless the condition holds.
pub fn require(condition: bool, otherwise: impl Into<String>) -> Result<(), Error> {
    if condition { Ok(()) } else { Err(Error(otherwise.into())) }
}
