//! A bit-field type for each register that has fields. A mask, status and clear register share one.

mod device;
mod interrupts;
mod link;
mod receive;
mod send;
mod serdes;

pub use device::*;
pub use interrupts::*;
pub use link::*;
pub use receive::*;
pub use send::*;
pub use serdes::*;
