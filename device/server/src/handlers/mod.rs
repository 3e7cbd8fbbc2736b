//! The control socket, and the requests that need more than the system: its sockets, its recordings and its log.

mod inspect;
mod scenario;
mod service;
mod snapshot;
mod status;
mod why;

pub(crate) use self::scenario::{play_scenarios, scenario};
pub(crate) use self::service::serve;
