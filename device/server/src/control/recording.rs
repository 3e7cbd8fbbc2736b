//! Starts and stops the capture and the trace.

use super::{CaptureRequest, Refusal, TraceRequest};
use crate::RecordingStatus;
use crate::network::Network;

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
