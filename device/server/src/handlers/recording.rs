//! Starts and stops the capture and the trace.

use qibemu_control::{CaptureRequest, RecordingStatus, Refusal, Request, TraceRequest};

use crate::record::Recordings;

/// Refuses a recording that could never start.
pub(super) fn check(recordings: &Recordings, request: &Request) -> Result<(), Refusal> {
    match request {
        Request::Capture(CaptureRequest::Start(spec)) => Ok(recordings.check_capture(spec)?),
        Request::Trace(TraceRequest::Start(spec)) => Ok(recordings.check_trace(spec)?),
        _ => Ok(()),
    }
}

pub(super) fn execute(recordings: &Recordings, request: &Request) -> Result<Option<RecordingStatus>, Refusal> {
    let Recordings { capture, trace, .. } = recordings;
    Ok(match request {
        Request::Capture(CaptureRequest::Start(spec)) => {
            recordings.start(Some(spec), None).map(|()| capture.status())?
        }
        Request::Capture(CaptureRequest::Stop {}) => Some(capture.stop()?),
        Request::Trace(TraceRequest::Start(spec)) => recordings.start(None, Some(spec)).map(|()| trace.status())?,
        Request::Trace(TraceRequest::Stop {}) => Some(trace.stop()?),
        _ => return Err("that is no request about a recording".into()),
    })
}
