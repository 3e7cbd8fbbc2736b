//! The kinds of fault that a user can inject. Internal to qibemu, with no stable interface.
//!
//! A [`Fault`] is what the user asks for. Once it is in a [`Table`] it is [`Armed`]: it counts its occasions, and picks
//! those that it hits. Nothing here does I/O or reads a clock.
//!
//! docs/internals/extending.md says how to add one.

#![forbid(unsafe_code)]

#[macro_use]
pub mod values;

mod armed;
pub mod as_json;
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
pub use random::{Hit, Stream};
pub use table::{SavedTable, Table};
pub use wire::WireAction;
