//! What lies between the ports. Internal to qibemu, with no stable interface.
//!
//! Nothing here does I/O or reads a clock.

#![forbid(unsafe_code)]

pub mod cable;
mod report;
mod subnet;

pub use report::{Counters, PortReport};
pub use subnet::{Errand, Fabric, Output, Sink, Subnet};
