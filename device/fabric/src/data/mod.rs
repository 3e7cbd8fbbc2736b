//! The data path: takes a packet across cables and switches to where it ends, on the sender's thread.

mod directed;
mod fabric;
mod faults;
mod held;
mod hop;
mod port_checks;
mod sink;

pub(crate) use self::fabric::SavedFabric;
pub use self::fabric::{Fabric, is_replicated};
pub use self::faults::{Crossing, Effect, WireFault};
pub(crate) use self::sink::Task;
pub use self::sink::{ControlWork, Sink, Tap, TapEvent};
