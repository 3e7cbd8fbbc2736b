//! Starts and stops the capture and the trace.

use serde::{Deserialize, Serialize};

use super::Refusal;
use crate::network::Network;
use crate::{CaptureSpec, RecordingStatus, TraceSpec};

/// An order for the capture.
#[derive(Clone, Debug, Serialize, Deserialize, clap::Subcommand)]
#[serde(tag = "action", rename_all = "kebab-case", deny_unknown_fields)]
pub enum CaptureRequest {
    /// Write packets to a file or a FIFO, for Wireshark
    Start(CaptureSpec),
    /// Write what waits, close the file, and print the counts
    Stop {},
}

/// An order for the trace.
#[derive(Clone, Debug, Serialize, Deserialize, clap::Subcommand)]
#[serde(tag = "action", rename_all = "kebab-case", deny_unknown_fields)]
pub enum TraceRequest {
    /// Write events to a file or a FIFO, for `qibemu trace`
    Start(TraceSpec),
    /// Write what waits, close the file, and print the counts
    Stop {},
}

pub(crate) fn capture(network: &Network, request: &CaptureRequest) -> Result<Option<RecordingStatus>, Refusal> {
    let recordings = &network.recordings;
    Ok(match request {
        CaptureRequest::Start(spec) => {
            recordings.start(network, Some(spec), None).map(|()| recordings.capture.status())?
        }
        CaptureRequest::Stop {} => Some(recordings.capture.stop()?),
    })
}

pub(crate) fn trace(network: &Network, request: &TraceRequest) -> Result<Option<RecordingStatus>, Refusal> {
    let recordings = &network.recordings;
    Ok(match request {
        TraceRequest::Start(spec) => recordings.start(network, None, Some(spec)).map(|()| recordings.trace.status())?,
        TraceRequest::Stop {} => Some(recordings.trace.stop()?),
    })
}
