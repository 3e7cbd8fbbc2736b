//! The vfio-user server. Internal to qibemu, with no stable interface.
//!
//! A `session` serves one QEMU, by `vfio`, for one `adapter`. The adapter's chip reaches its `guest` through `memory` and
//! `interrupts`, and other adapters through the `network`. Switches' agents and subnet managers run on the thread
//! of the `subnet`. A `remote` cable leads to another server. The capture and the trace are each a `recording`.

mod adapter;
mod alarm;
mod broken;
mod clock;
mod config;
mod confinement;
mod control;
mod door;
mod error;
mod faults;
mod file_id;
mod guest;
mod inbound;
mod incidents;
mod interrupts;
mod journal;
mod layout;
mod lending;
mod logging;
mod mapping;
mod memory;
mod network;
mod pace;
mod prefetch;
mod recording;
mod remote;
mod scheduling;
mod server;
mod session;
mod sharing;
mod socket;
mod subnet;
mod vfio;

pub use broken::{BrokenSpec, blind_defect, defect_named};
pub use config::{Config, SocketGroup, SocketSpec};
pub use control::default_path;
pub use error::Error;
pub use file_id::FileId;
pub use logging::{LogQueue, install_logger};
pub use qibemu_chip::{Board, Defect, Ring};
use qibemu_control::{CaptureSpec, RecordingStatus, Role, TraceSpec};
pub use recording::RecordingError;
pub use remote::CableSpec;
pub use server::Server;
pub use session::Plug;
