//! The subnet manager and administrator. Internal to qibemu, with no stable interface.
//!
//! The manager keeps a `view` of the subnet, which only answers to its SMPs change (`manager/discovery`). As master
//! (`manager/election`) it compares that view with its `settings`, and sends a Set for each difference
//! (`manager/sweep`). So a lost packet, a late answer and a user's request are all handled in one way.

#![forbid(unsafe_code)]

mod admin;
mod error;
mod exchange;
mod lids;
mod manager;
mod request;
mod routing;
mod settings;
mod smp;
mod sweep_state;
mod tickets;
mod tree;
mod view;

pub use manager::{ManagedPort, Manager, ManagerStatus};
pub use request::{Enforcement, ExpectedPort, Request, RequestError, Ticket};
