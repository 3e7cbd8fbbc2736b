//! `qibemu ctl capture` and `ctl trace`.

use std::io::Write;
use std::path::{self, Path, PathBuf};

use anyhow::ensure;
use qibemu_control::{CaptureRequest, Client, RecordingState, RecordingStatus, Status, TraceRequest, TraceSpec};
use qibemu_lab::StdWriter;

pub fn capture(client: &Client, mut request: CaptureRequest) -> anyhow::Result<()> {
    if let CaptureRequest::Start(spec) = &mut request {
        spec.path = for_server(&spec.path)?;
    }
    report("capture", &client.capture(request)?)
}

pub fn trace(client: &Client, mut request: TraceRequest) -> anyhow::Result<()> {
    if let TraceRequest::Start(TraceSpec { path, .. }) | TraceRequest::Save { path } = &mut request {
        *path = for_server(path)?;
    }
    let (is_save, status) = (matches!(request, TraceRequest::Save { .. }), client.trace(request)?);
    if !is_save {
        return report("trace", &status);
    }
    let RecordingStatus { path, written, lost, .. } = status;
    Ok(writeln!(StdWriter::Stdout, "Saved {written} records in {path:?}; {lost} earlier ones were not kept.")?)
}

/// The server opens the file, and has a working folder and a standard output of its own.
fn for_server(path: &Path) -> anyhow::Result<PathBuf> {
    let is_ours = crate::files::descriptor(path).is_some() || path.starts_with("/proc/self");
    ensure!(!is_ours, "the server cannot write to this command's {path:?}: give it a FIFO, made with mkfifo");
    ensure!(path.to_str().is_some(), "the path {path:?} is not UTF-8, which the control socket needs");
    Ok(path::absolute(path)?)
}

/// Says nothing of a recording that has simply started.
fn report(name: &str, status: &RecordingStatus) -> anyhow::Result<()> {
    if status.state != RecordingState::Running {
        writeln!(StdWriter::Stdout, "{}", describe(name, status))?;
    }
    Ok(())
}

/// A line for each recording that has been started.
pub fn notes(status: &Status) -> impl Iterator<Item = String> {
    let recordings = [("capture", &status.capture), ("trace", &status.trace)];
    recordings.into_iter().filter_map(|(name, status)| Some(describe(name, status.as_ref()?)))
}

fn describe(name: &str, status: &RecordingStatus) -> String {
    format!("The {name} to {:?} {status}.", status.path)
}
