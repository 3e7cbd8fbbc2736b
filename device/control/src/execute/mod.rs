//! Carries out the requests that change a system.
//!
//! Those that wait for the subnet are jobs. The caller polls a job until it has an answer, and runs the system meanwhile.

mod faults;
mod link;
mod send;
mod sm;

pub use self::faults::fault;
pub(crate) use self::link::cable_of;
pub use self::link::link;
pub use self::send::SendJob;
pub use self::sm::SmJob;
