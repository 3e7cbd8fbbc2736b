//! Chips and fabric joined: delivery, back pressure and faults. Internal to qibemu, with no stable interface.
//!
//! Nothing here starts a thread, reads a clock or does I/O. Each call takes the time. Work that must be done later is a
//! [`Task`]: the system asks its [`Scheduler`] to run it by some time, and the owner then calls [`System::run`]. The
//! server gives each task a thread and a timer. A test runs them in turn, in virtual time.
//!
//! Any number of threads may call in at once. Locks are taken in this order, and never two adapters' at a time:
//! the table of faults, the timed faults, the subnet, an adapter or a remote cable.

#![forbid(unsafe_code)]

mod adapter;
mod back_pressure;
mod chip_faults;
mod faults;
mod host;
mod inbox;
mod network;
pub mod remote;
mod scheduler;
mod system;
mod uplink;

pub use adapter::Adapter;
pub use faults::Faults;
pub use host::{AdapterHost, Direction, Observer};
pub use network::{Layout, Network, SubnetGuard};
pub use scheduler::{Scheduler, Task, TaskWaker};
pub use system::System;
pub use uplink::Uplink;
