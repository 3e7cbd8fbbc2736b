//! What lies between the ports. Internal to qibemu, with no stable interface.
//!
//! Nothing here does I/O or reads a clock.

#![forbid(unsafe_code)]

mod agent;
pub mod cable;
mod device;
mod directed;
mod faults;
mod handmade;
mod held;
mod hosts;
mod impair;
mod links;
mod path;
mod port;
mod report;
mod subnet;
mod switch;
mod tally;
mod tap;
mod train;
mod visit;

pub use device::{GUID_ENTRIES, PKEY_ENTRIES};
pub use handmade::Listening;
pub use impair::{ErrorCounter, NO_SIGNAL};
pub use path::{ControlWork, Fabric, Sink, spreads};
pub use report::{Counters, PortReport};
pub use subnet::{Output, Subnet};
pub use tap::{Sighting, Tap};
