//! The server's side of the control socket.

pub(crate) mod commands;
mod inspect;
mod moment;
mod path;
pub(crate) mod recording;
mod service;
mod status;
mod why;

pub use path::default_path;
pub(crate) use path::listen_by_default;
pub(crate) use qibemu_control::*;
pub(crate) use service::serve;

/// Why a well-formed request was not carried out, in words for the user.
pub(crate) type Refusal = Box<dyn std::error::Error>;
