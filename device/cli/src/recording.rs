//! The capture and the trace: the options of `serve`, and `ctl capture` and `ctl trace`.

use std::io::Write;
use std::path::{self, Path, PathBuf};

use anyhow::ensure;
use qibemu_control::{CaptureRequest, Client, Status, TraceRequest};
use qibemu_control::{CaptureSpec, RecordingState, RecordingStatus, TraceSpec};
use qibemu_lab::StdWriter;

/// The options of `serve`.
#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Write every packet to this file or FIFO, for Wireshark; - is standard output
    #[arg(long, value_name = "FILE")]
    capture: Option<PathBuf>,
    /// Capture only what enters or leaves this node or port; repeat it for more
    #[arg(long, alias = "capture-node", value_name = "NODE[:PORT]", value_delimiter = ',', requires = "capture")]
    capture_port: Vec<String>,
    /// Write every event to this file or FIFO, for `qibemu trace`; - is standard output
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Trace only this node; repeat it for more
    #[arg(long, value_name = "NODE", value_delimiter = ',', requires = "trace")]
    trace_node: Vec<String>,
    /// Trace only records of these kinds, such as link,drop,mistake
    #[arg(long, value_name = "KIND", value_delimiter = ',', requires = "trace")]
    trace_kind: Vec<String>,
}

impl Options {
    pub fn specs(self) -> (Option<CaptureSpec>, Option<TraceSpec>) {
        let file = |path: PathBuf| if path.as_os_str() == "-" { "/dev/stdout".into() } else { path };
        (
            self.capture.map(|path| CaptureSpec { path: file(path), ports: self.capture_port }),
            self.trace.map(|path| TraceSpec { path: file(path), nodes: self.trace_node, kinds: self.trace_kind }),
        )
    }
}

pub fn capture(client: &Client, mut request: CaptureRequest) -> anyhow::Result<()> {
    if let CaptureRequest::Start(spec) = &mut request {
        spec.path = for_server(&spec.path)?;
    }
    report("capture", &client.capture(request)?)
}

pub fn trace(client: &Client, mut request: TraceRequest) -> anyhow::Result<()> {
    if let TraceRequest::Start(spec) = &mut request {
        spec.path = for_server(&spec.path)?;
    }
    report("trace", &client.trace(request)?)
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
