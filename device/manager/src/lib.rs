//! The subnet manager and administrator. Internal to qibemu, with no stable interface.
#![allow(dead_code)]

mod admin;
mod command;
mod manager;
mod status;
mod view;

pub use command::{Command, CommandError, Ticket};
pub use manager::{Manager, Settings};
pub use status::{ManagedPort, ManagerStatus};
