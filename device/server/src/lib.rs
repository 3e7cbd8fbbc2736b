//! The vfio-user server. Internal to qibemu, with no stable interface.
//!
//! `session` speaks to one QEMU for one `adapter`. The adapter's chip reaches its `guest` through `memory` and
//! `interrupts`, and other adapters through the `network`.

mod adapter;
mod alarm;
mod config;
pub mod control;
mod error;
mod guest;
mod inbound;
mod interrupts;
mod logging;
mod memory;
mod network;
mod server;
mod session;
mod sharing;
mod socket;

pub use config::{Config, NodeName, SocketGroup, SocketSpec};
pub use error::Error;
pub use logging::LogQueue;
pub use qibemu_chip::Board;
pub use server::Server;
