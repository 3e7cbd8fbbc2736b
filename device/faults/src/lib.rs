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
//!    [`WireAction::effect`]. A link's fault is carried out by the crate `qibemu-system`, in faults/timed.rs. A chip's
//!    fault becomes a `qibemu_chip::Fault` in [`DeviceAction::chip_fault`], and the chip acts on that.

#![forbid(unsafe_code)]

#[macro_use]
pub mod values;

mod armed;
pub mod device;
mod error;
mod fault;
mod filter;
pub mod names;
mod random;
mod seed;
mod table;
mod wire;
mod word;

pub use armed::Armed;
pub use device::DeviceAction;
pub use error::{Error, refuse_unknown_keys, require};
pub use fault::{Action, Fault, Sampling, check_name};
pub use filter::{Filter, Target};
pub use random::Hit;
pub use table::Table;
pub use wire::WireAction;
