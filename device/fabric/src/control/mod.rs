//! The control path: link training, the agents, the built-in managers and all timers.

mod links;
mod managers;
mod queues;
mod replies;
mod report;
mod subnet;

pub use self::links::NO_SIGNAL;
pub use self::queues::Output;
pub use self::replies::ReplyId;
pub use self::report::{Counters, PortReport};
pub use self::subnet::{SavedSubnet, Subnet};
