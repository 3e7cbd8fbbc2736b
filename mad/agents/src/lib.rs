//! The management agents of a switch or an adapter. Internal to qibemu, with no stable interface.
//!
//! A [`Device`] holds a node's attributes and tables, and a [`CounterSet`] the counters of one port. [`Agents`] answers
//! the MADs that read and write them, as the SMA, the PMA or the server of `ibping`. The caller moves the packets.
//! Nothing here does I/O or reads a clock.

#![forbid(unsafe_code)]

mod counters;
mod device;
mod dispatch;
mod drop;
mod mkey;
pub mod notices;
mod ping;
mod pma;
mod port;
mod port_info;
mod sma;
mod switch;
mod traps;

pub use counters::{Counter, CounterSet, ErrorCounter};
pub use device::Device;
pub use dispatch::{Agents, Outcome};
pub use drop::{FabricDrop, require};
pub use pma::Samples;
pub use port::{GUID_ENTRIES, MANAGEMENT_PORT, PKEY_ENTRIES, Port};
pub use sma::LinkUpdate;
pub use switch::Switch;
pub use traps::{TrapId, Traps};
