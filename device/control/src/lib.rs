//! The control protocol: requests, replies, scenarios and the client. Internal to qibemu, with no stable interface.
//!
//! A request is one line of JSON, and so is its reply. That JSON is a promise: fields may be added, never changed.

#![forbid(unsafe_code)]

mod client;
mod error;
mod reply;
mod request;

pub use client::{MANAGER_TIMEOUT, ask, send_line};
pub use error::Error;
pub use reply::*;
pub use request::*;
