//! Why a server cannot start, be found, or record. Each message gives the cause and the cure.

use std::io;
use std::path::PathBuf;

use qibemu_trace::format::FilterError;

use crate::limits::{MAX_ADAPTERS, MAX_PATH_BYTES};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Topology(#[from] qibemu_topology::Error),
    #[error(transparent)]
    Recording(#[from] RecordingError),
    #[error("{0}")]
    Scenario(String),
    #[error("{0} has two sockets: name each adapter only once")]
    TwoSockets(String),
    #[error("--broken needs an adapter that has a socket")]
    NoBoard,
    #[error("--broken blind needs a --seed, which chooses the defect: give any number")]
    NoSeed,
    #[error("{0} is given two defects: a board can have one. Name another adapter, with --broken NODE=DEFECT")]
    TwoDefects(String),
    #[error("{0} is given two cables: name another port for one of them")]
    TwoCables(String),
    #[error("{0} is a switch: only an adapter can have a socket")]
    NotAnAdapter(String),
    #[error(
        "the topology has no adapter left for {0}: add one, or ask for fewer. \
         An aggregation node or a router is taken only by name"
    )]
    NoAdapterLeft(String),
    #[error("--adapter chooses among the adapters of a file: give --topology too")]
    NoTopology,
    #[error("the socket {0:?} is given twice: each adapter, each cable and --control needs a path of its own")]
    DuplicatePath(PathBuf),
    #[error("{0} sockets are too many: one server holds at most {MAX_ADAPTERS} adapters")]
    TooManyAdapters(usize),
    #[error("there is no group {0:?}: give a name from `getent group`, or a number")]
    NoSuchGroup(String),
    #[error("cannot give the socket {path:?} to the group {group}: {cause}. Run qibemu as a member of that group")]
    ForeignGroup { path: PathBuf, group: String, cause: io::Error },
    #[error("{0:?} does not end in a file name: give a path such as ./node1.sock")]
    NoFileName(PathBuf),
    #[error(
        "the path {0:?} is too long for a socket: use a shorter or a relative one, of up to {MAX_PATH_BYTES} bytes"
    )]
    PathTooLong(PathBuf),
    #[error("the folder {0:?} does not exist: create it, or put the socket elsewhere")]
    NoFolder(PathBuf),
    #[error("the socket {0:?} is in use by a running server: stop that server, or choose another path")]
    InUse(PathBuf),
    #[error("{0:?} exists and is not a socket: move it away, or choose another path")]
    NotASocket(PathBuf),
    #[error("cannot create the socket {path:?}: {cause}. Choose a path in a folder that you can write to")]
    Listen { path: PathBuf, cause: io::Error },
    #[error("{0:?} is not a folder that only you can write to: remove it, or give --control PATH")]
    ForeignFolder(PathBuf),
    #[error("cannot start a thread or a timer: {0}. Serve fewer sockets, or raise `ulimit -n` and `ulimit -u`")]
    Resources(io::Error),
    #[error("{} servers are running. Which one is meant? Give one of:\n  {}", .0.len(), .0.join("\n  "))]
    WhichServer(Vec<String>),
}

/// Why a capture or a trace cannot start or stop.
#[derive(Debug, thiserror::Error)]
pub enum RecordingError {
    #[error(transparent)]
    Topology(#[from] qibemu_topology::Error),
    #[error(transparent)]
    Filter(#[from] FilterError),
    #[error("cannot write the {name} to {path:?}: {cause}")]
    Open { name: &'static str, path: PathBuf, cause: io::Error },
    #[error("a {name} to {path:?} is running: end it first, with `qibemu ctl {name} stop`")]
    Running { name: &'static str, path: PathBuf },
    #[error("no {0} is running")]
    NotRunning(&'static str),
    #[error("the {name} to {path:?} has failed: {cause}")]
    Failed { name: &'static str, path: PathBuf, cause: String },
    #[error("the {name} has stopped, but a write to {path:?} has not returned yet")]
    Stuck { name: &'static str, path: PathBuf },
}
