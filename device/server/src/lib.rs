//! The threads and sockets round a [`qibemu_system::System`]. Internal to qibemu, with no stable interface.
//!
//! Each folder uses only those above it.
//!
//! | Folder | Job |
//! |---|---|
//! | `config` | What the user asks for |
//! | `process` | What belongs to the whole process: the log, confinement, socket files |
//! | `vfio` | The vfio-user protocol, guest memory and interrupts |
//! | `record` | The capture, the trace, and the journal that `qibemu top` shows |
//! | `runtime` | The clock, the threads and their timers, and each QEMU's session |
//! | `remote` | The sockets of cables to other servers |
//! | `handlers` | The control socket |

mod config;
mod error;
mod file_id;
mod handlers;
pub mod host_clock;
mod layout;
mod limits;
mod process;
mod record;
mod remote;
mod runtime;
mod server;
mod vfio;

pub use config::{BoardCode, BrokenSpec, CableSpec, Config, SocketGroup, SocketSpec, blind_defect, defect_named};
pub use error::{Error, RecordingError};
pub use file_id::FileId;
pub use process::control_path;
pub use process::logging::{LogQueue, install_logger};
pub use qibemu_chip::{Board, Defect, Ring};
pub use server::Server;
