//! Requests about the capture and the trace.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// A request about the capture.
#[derive(Clone, Debug, Serialize, Deserialize, clap::Subcommand)]
#[serde(tag = "action", rename_all = "kebab-case", deny_unknown_fields)]
pub enum CaptureRequest {
    /// Write packets to a file or a FIFO, for Wireshark
    Start(CaptureSpec),
    /// Write what waits, close the file, and print the counts
    Stop {},
}

/// A request about the trace.
#[derive(Clone, Debug, Serialize, Deserialize, clap::Subcommand)]
#[serde(tag = "action", rename_all = "kebab-case", deny_unknown_fields)]
pub enum TraceRequest {
    /// Write events to a file or a FIFO, for `qibemu trace`
    Start(TraceSpec),
    /// Write what waits, close the file, and print the counts
    Stop {},
}

/// What to capture, and where.
#[derive(Clone, Debug, Serialize, Deserialize, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct CaptureSpec {
    /// A file to replace, or a FIFO
    #[arg(value_name = "FILE")]
    pub path: PathBuf,
    /// Only what enters or leaves this node or port; repeat it for more [default: every packet, once]
    #[arg(long = "port", visible_alias = "node", value_name = "NODE[:PORT]", value_delimiter = ',')]
    #[serde(default)]
    pub ports: Vec<String>,
}

/// What to trace, and where.
#[derive(Clone, Debug, Serialize, Deserialize, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct TraceSpec {
    /// A file to replace, or a FIFO
    #[arg(value_name = "FILE")]
    pub path: PathBuf,
    /// Only this node; repeat it for more
    #[arg(long = "node", value_name = "NODE", value_delimiter = ',')]
    #[serde(default)]
    pub nodes: Vec<String>,
    /// Only records of these kinds, such as link,drop,mistake
    #[arg(long = "kind", value_name = "KIND", value_delimiter = ',')]
    #[serde(default)]
    pub kinds: Vec<String>,
}
