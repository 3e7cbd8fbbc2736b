//! What a server answers.

mod faults;
mod inspect;
mod recording;
mod scenario;
mod sent;
mod status;

use serde::{Deserialize, Serialize};

pub use self::faults::{FaultList, FaultStatus};
pub use self::inspect::{Activity, AdapterActivity, Drops, Reading, Readings, RecentEvent};
pub use self::recording::{RecordingState, RecordingStatus};
pub use self::scenario::{ScenarioStatus, StepStatus};
pub use self::sent::{PacketView, Sent};
pub use self::status::{CableStatus, ManagerStatus, NodeKind, NodeStatus, PortStatus, Role, Status};

/// `ok`, with one of `result` and `error`.
#[derive(Serialize, Deserialize)]
pub struct Reply<T> {
    /// Whether the request was carried out.
    pub ok: bool,
    /// The answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<T>,
    /// Why it was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// A change has been made.
#[derive(Serialize, Deserialize)]
pub struct Done {}
