//! The control socket: one JSON request on a line, one JSON reply on a line.

mod client;
mod path;
mod protocol;
mod service;

pub use client::ask;
pub(crate) use path::create_default_folder;
pub use path::default_path;
pub use protocol::{NodeKind, NodeStatus, PortStatus, Request, Status};
pub(crate) use service::serve;
