//! What a client can ask. One declaration gives the words of `qibemu ctl`, the JSON of the socket and the steps of a
//! scenario.

mod sm;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use clap::builder::{PathBufValueParser, TypedValueParser};
use qibemu_faults::Fault;
use serde::{Deserialize, Serialize};

pub use self::sm::{EnforcedDirection, HeldState, SmRequest};
use crate::error::Error;
use crate::guests::GuestEvent;
use crate::send::SendRequest;

/// A request. The comments on its variants and fields are the help of `qibemu ctl`.
#[derive(Clone, Debug, Serialize, Deserialize, clap::Subcommand)]
#[serde(tag = "command", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Request {
    /// Show each port: its state, its cable, its traffic, and why it is not Active
    Status {
        /// Only this node
        node: Option<String>,
    },
    /// Read an adapter's registers, without the chip or its driver noticing
    Read {
        /// The adapter
        node: String,
        /// Offsets in BAR0, or names. One without its number, such as IBCStatusA, means every copy
        #[arg(value_name = "NAME|OFFSET", required = true, value_delimiter = ',')]
        registers: Vec<String>,
    },
    /// What `qibemu top` shows
    #[command(skip)]
    Activity {},
    /// Count the guests' mistakes and the server's warnings and failures, and list the latest
    Incidents {
        /// List only those with a higher number
        #[arg(long, value_name = "NUMBER")]
        after: Option<u64>,
    },
    /// Start or stop a capture of packets
    #[command(subcommand)]
    Capture(CaptureRequest),
    /// Start or stop a trace of events, or save the latest
    #[command(subcommand)]
    Trace(TraceRequest),
    /// Pull a cable, or plug it in
    #[command(subcommand)]
    Link(LinkRequest),
    /// Have the built-in subnet manager change the subnet, and wait until it has
    #[command(subcommand)]
    Sm(SmRequest),
    /// Break packets, links and chips on purpose
    #[command(subcommand)]
    Fault(FaultRequest),
    /// Send a hand-made MAD or packet from a stand-in or a switch, and show the reply
    Send(Box<SendRequest>),
    /// Play a file of such commands, each at a time or on an event
    #[command(subcommand)]
    Scenario(ScenarioRequest),
    /// Stop the clock, the tasks and the interrupts
    #[command(skip)]
    Pause {},
    /// Go on after a pause
    #[command(skip)]
    Resume {},
    /// Write the state of a paused server to a file
    #[command(skip)]
    Save { path: PathBuf },
    /// Give a paused server the state in a file
    #[command(skip)]
    Restore { path: PathBuf },
    /// Put what has happened in guests on the timeline
    #[command(skip)]
    Tell { events: Vec<GuestEvent> },
    /// Say whether any guest boots. Its messages come only afterwards, so a trace waits for them
    #[command(skip)]
    Booting { any: bool },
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
    List {},
    /// Take a fault away, or all of them
    Clear {
        /// Its number or its name
        fault: Option<String>,
    },
}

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
    /// Write the latest packets and events, which a lab or `serve --keep-recent` keeps, as a trace
    Save {
        /// A file to replace
        #[arg(value_name = "FILE")]
        path: PathBuf,
    },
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

/// A request about the scenario.
#[derive(Clone, Debug, Serialize, Deserialize, clap::Subcommand)]
#[serde(tag = "action", rename_all = "kebab-case", deny_unknown_fields)]
pub enum ScenarioRequest {
    /// Check a scenario, and start it
    Load(ScenarioFile),
    /// Check a scenario against this server and list its steps, but do none of them
    Check(ScenarioFile),
    /// Show how far the scenario has got
    Status {},
    /// Give up the steps that are left. Faults that are set stay set
    Stop {},
}

/// A scenario's text, and the name of its file for messages. The client reads the file: the server opens none for it.
#[derive(Clone, Debug, Serialize, Deserialize, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct ScenarioFile {
    /// Its TOML
    #[arg(value_parser = PathBufValueParser::new().map(|path| path.display().to_string()))]
    pub file: String,
    /// What the file holds. A command line leaves this empty, for [`ScenarioFile::read`] to supply.
    #[arg(skip)]
    pub text: String,
}

impl ScenarioFile {
    pub(crate) const MAX_BYTES: usize = 256 << 10;

    /// Reads a file in UTF-8, or in the encoding that its byte order mark names.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let fail = |cause| Error::Read { path: path.to_owned(), cause };
        let mut bytes = Vec::new();
        File::open(path).map_err(fail)?.take(Self::MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(fail)?;
        if bytes.len() > Self::MAX_BYTES {
            return Err(fail(io::Error::other(format!("a scenario may have at most {} KiB", Self::MAX_BYTES >> 10))));
        }
        Ok(Self { file: path.display().to_string(), text: encoding_rs::UTF_8.decode(&bytes).0.into() })
    }
}
