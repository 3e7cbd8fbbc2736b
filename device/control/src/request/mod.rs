//! What a client can ask. One declaration gives both the JSON and the words of `qibemu ctl`.

mod recording;
mod scenario;
mod sm;
mod values;

use qibemu_faults::Fault;
pub use qibemu_faults::send::Handmade;
use serde::{Deserialize, Serialize};

pub use self::recording::{CaptureRequest, CaptureSpec, TraceRequest, TraceSpec};
pub use self::scenario::{ScenarioFile, ScenarioRequest};
pub use self::sm::SmRequest;
pub use self::values::{HeldState, MKey, Prefix};

/// A request.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Request {
    /// Answered by a [`Status`](crate::Status).
    Status {
        /// The only node to list.
        node: Option<String>,
    },
    /// Answered by [`Readings`](crate::Readings).
    Read {
        /// The adapter.
        node: String,
        /// Names, or offsets in BAR0.
        registers: Vec<String>,
    },
    /// Answered by an [`Activity`](crate::Activity).
    Activity {},
    /// Answered by [`Incidents`](qibemu_trace::Incidents).
    Incidents {
        /// List only those with a higher number.
        after: Option<u64>,
    },
    /// Answered by a [`RecordingStatus`](crate::RecordingStatus).
    Capture(CaptureRequest),
    /// Answered by a [`RecordingStatus`](crate::RecordingStatus).
    Trace(TraceRequest),
    /// Answered by [`Done`](crate::Done).
    Link(LinkRequest),
    /// Answered by [`Done`](crate::Done).
    Sm(SmRequest),
    /// Answered by a [`FaultList`](crate::FaultList).
    Fault(FaultRequest),
    /// Answered by [`Sent`](crate::Sent).
    Send(Box<Handmade>),
    /// Answered by a [`ScenarioStatus`](crate::ScenarioStatus).
    Scenario(ScenarioRequest),
}

/// A change to a cable, which either of its ends can name.
#[derive(Clone, Debug, Serialize, Deserialize, clap::Subcommand)]
#[serde(tag = "action", rename_all = "kebab-case", deny_unknown_fields)]
pub enum LinkRequest {
    /// Pull a port's cable
    Down {
        /// Either end of the cable
        #[arg(value_name = "NODE[:PORT]")]
        port: String,
    },
    /// Plug it in again
    Up {
        /// Either end of the cable
        #[arg(value_name = "NODE[:PORT]")]
        port: String,
    },
}

/// A change to the faults, or a look at them.
#[derive(Clone, Debug, Serialize, Deserialize, clap::Subcommand)]
#[serde(tag = "action", rename_all = "kebab-case", deny_unknown_fields)]
pub enum FaultRequest {
    /// Set a fault, and print its number
    Add(Box<Fault>),
    /// Show the faults that are set, and how often each has hit
    List {
        /// Print JSON
        #[arg(long)]
        #[serde(skip)]
        json: bool,
    },
    /// Take a fault away, or all of them
    Clear {
        /// Its number or its name
        fault: Option<String>,
    },
}
