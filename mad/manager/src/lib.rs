//! The subnet manager and administrator. Internal to qibemu, with no stable interface.
//!
//! The manager keeps a `view` of the subnet, which only answers to its SMPs change (`discovery`). As master
//! (`election`) it compares that view with what it wants, and sends a Set for each difference (`sweep`). So a lost
//! packet, a late answer and a user's order all take the same course.

#![forbid(unsafe_code)]

mod admin;
mod command;
mod discovery;
mod election;
mod exchange;
mod fault;
mod lids;
mod manager;
mod multicast;
mod orders;
mod request;
mod routing;
mod status;
mod sweep;
mod tickets;
mod traps;
mod tree;
mod view;

pub use command::{Command, CommandError, ExpectedPort, Ticket};
pub use manager::{Manager, Settings};
pub use status::{ManagedPort, ManagerStatus};
