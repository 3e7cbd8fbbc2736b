//! Cables, switches and stand-ins. Internal to qibemu, with no stable interface.
//!
//! [`Fabric`] is the data path: it forwards packets, on any number of threads. [`Subnet`] is the control path: it trains
//! links and runs the agents and the built-in managers, on one thread at a time. The second uses the first.
//!
//! The fabric models its internal nodes itself. An external node, such as a guest's adapter, is the caller's.
//! Nothing here does I/O or reads a clock.

#![forbid(unsafe_code)]

pub mod cable;
mod control;
mod data;

pub use qibemu_agents::{ErrorCounter, FabricDrop, GUID_ENTRIES, PKEY_ENTRIES};

pub use control::{Counters, NO_SIGNAL, Output, PortReport, ReplyId, SavedSubnet, Subnet};
pub use data::{ControlWork, Crossing, Effect, Fabric, Sink, Tap, TapEvent, WireFault, is_replicated};
