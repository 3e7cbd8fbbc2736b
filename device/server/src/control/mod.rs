//! The control socket: one JSON request on a line, one JSON reply on a line.
//!
//! The JSON of `request`, `report` and `inspect` is a stable interface: fields may be added, never changed.

mod client;
pub(crate) mod commands;
mod faults;
mod inspect;
mod moment;
mod path;
pub(crate) mod recording;
mod report;
mod request;
mod scenario;
mod sent;
mod service;
mod status;
mod values;
mod why;

pub use client::ask;
pub use faults::{FaultList, FaultRequest, FaultStatus};
pub use inspect::{Activity, AdapterActivity, Drops, News, Reading, Readings};
pub use path::default_path;
pub(crate) use path::listen_by_default;
pub use qibemu_faults::send::Handmade;
pub use recording::{CaptureRequest, TraceRequest};
pub use report::{CableStatus, Done, ManagerStatus, NodeKind, NodeStatus, PortStatus, Status};
pub use request::{LinkRequest, Request, SmRequest};
pub use scenario::{ScenarioFile, ScenarioRequest, ScenarioStatus, StepStatus};
pub use sent::{Seen, Sent};
pub(crate) use service::serve;

/// Why a well-formed request was not carried out, in words for the user.
pub(crate) type Refusal = Box<dyn std::error::Error>;
