//! The control protocol: requests, replies, scenarios and the client. Internal to qibemu, with no stable interface.
//!
//! A [`Request`] is a command of `qibemu ctl`, a line of JSON on the control socket, or a step of a [`scenario`]. A
//! [`Client`] sends one and returns its reply. That JSON is a promise: fields may be added, never changed. [`execute`] and
//! the [`Player`] carry requests out on a system, and [`saved`] gives the state of both as bytes. Nothing here starts a
//! thread or reads a clock.

#![forbid(unsafe_code)]

mod client;
mod error;
pub mod execute;
mod guests;
mod player;
mod reply;
mod request;
pub mod saved;
pub mod scenario;
mod send;
mod values;

pub use client::{Client, send_line};
pub use error::{Error, Refusal};
pub use guests::{GuestEvent, HostTime};
pub use player::{Player, RecordingStep};
pub use reply::*;
pub use request::*;
pub use send::SendRequest;
pub use values::{Bytes, Prefix};
