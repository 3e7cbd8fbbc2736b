//! What lies between the ports. Internal to qibemu, with no stable interface.
//!
//! Nothing here does I/O or reads a clock.

#![forbid(unsafe_code)]

pub mod cable;
mod wiring;

pub use wiring::{NodeId, PortId, Wiring};
