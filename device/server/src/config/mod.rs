//! What the user asks a server to be.

mod specs;

use std::collections::HashSet;
use std::path::PathBuf;

use qibemu_chip::Board;
use qibemu_control::{CaptureSpec, Role, ScenarioFile, TraceSpec};
use qibemu_mad::Guid;

pub use self::specs::{BoardCode, BrokenSpec, CableSpec, SocketGroup, SocketSpec, blind_defect, defect_named};
use crate::error::Error;
use crate::file_id::FileId;
use crate::limits::MAX_ADAPTERS;

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub sockets: Vec<SocketSpec>,
    /// The nodes of the first sockets, as a lab's user has chosen them.
    pub adapters: Vec<String>,
    /// Whether `nodeN` is always the adapter of the Nth socket, even where the topology gives that name to another.
    pub numbered: bool,
    /// The board of every adapter. Without one, each gets the smallest that has its ports.
    pub board: Option<Board>,
    pub broken: Vec<BrokenSpec>,
    /// The file that describes the subnet. Without one, every port is on one switch.
    pub topology: Option<PathBuf>,
    /// The start of the range from which nodes with no GUID of their own get one, if it is not the usual one.
    pub guid_base: Option<Guid>,
    /// Leaves the built-in subnet manager out.
    pub no_manager: bool,
    /// The control socket. Without one, the server takes the default path if that is free.
    pub control: Option<PathBuf>,
    /// Who else may use the adapters' sockets.
    pub socket_group: Option<SocketGroup>,
    pub capture: Option<CaptureSpec>,
    pub trace: Option<TraceSpec>,
    /// Whether to keep the latest packets and events in memory.
    pub keep_recent: bool,
    /// The cables to other servers.
    pub cables: Vec<CableSpec>,
    /// What the random choices of faults follow from.
    pub seed: Option<u64>,
    /// A scenario that begins with the server.
    pub scenario: Option<ScenarioFile>,
    /// Whether the whole process gives up, for good, the system calls that serving does not need.
    pub confine: bool,
}

impl Config {
    /// For each socket, what the user calls its node.
    pub(crate) fn socket_labels(&self) -> Vec<Option<&str>> {
        let sockets = self.sockets.iter().enumerate();
        sockets.map(|(index, socket)| socket.node.as_ref().or(self.adapters.get(index)).map(String::as_str)).collect()
    }

    /// Refuses too many sockets, and a path that is given twice.
    pub(crate) fn check_sockets(&self) -> Result<(), Error> {
        if self.sockets.len() > MAX_ADAPTERS {
            return Err(Error::TooManyAdapters(self.sockets.len()));
        }
        // One role at a time, since a server may be cabled to itself.
        for role in [Role::Listen, Role::Connect] {
            let cables = self.cables.iter().filter(|cable| cable.role == role).map(|cable| &cable.path);
            let mut paths = self.sockets.iter().map(|socket| &socket.path).chain(&self.control).chain(cables);
            let mut seen = HashSet::new();
            if let Some(path) = paths.find(|path| FileId::of(path).is_some_and(|id| !seen.insert(id))) {
                return Err(Error::DuplicatePath(path.clone()));
            }
        }
        Ok(())
    }
}
