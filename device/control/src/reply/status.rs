//! The answer to `status`, part of which also answers a request about a recording.

use std::collections::BTreeMap;
use std::fmt;

use qibemu_chip::{Leds, Traffic};
use qibemu_fabric::Counters;
use qibemu_mad::{Guid, Lid, PortNumber};
use serde::{Deserialize, Serialize};

use crate::values::Prefix;

/// The state of everything in a server.
#[derive(Serialize, Deserialize)]
pub struct Status {
    /// Adapters in the order of their sockets, then the rest in the order of the topology.
    pub nodes: Vec<NodeStatus>,
    /// The built-in subnet managers.
    pub managers: Vec<ManagerStatus>,
    /// The cables to other servers.
    pub cables: Vec<CableStatus>,
    /// The latest capture, if there has been one.
    pub capture: Option<RecordingStatus>,
    /// The latest trace, if there has been one.
    pub trace: Option<RecordingStatus>,
    /// What the server said of its topology as it started.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NodeKind {
    /// An adapter that a guest can attach.
    Adapter,
    Switch,
    /// An adapter with no guest, which only answers MADs.
    StandIn,
}

#[derive(Serialize, Deserialize)]
pub struct NodeStatus {
    pub name: String,
    /// The `nodeN` that also leads to an adapter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alias: Option<String>,
    pub kind: NodeKind,
    pub guid: Guid,
    /// An adapter's board, such as `QLE7340`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub board: Option<String>,
    /// The absolute path of an adapter's vfio-user socket.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub socket: Option<String>,
    /// Whether a client is using that socket.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attached: Option<bool>,
    /// For each cabled port of an adapter that cannot become Active in this topology, why not.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub obstacles: BTreeMap<PortNumber, String>,
    /// Its ports, in order from port 1.
    pub ports: Vec<PortStatus>,
}

#[derive(Serialize, Deserialize)]
pub struct PortStatus {
    pub port: PortNumber,
    pub guid: Guid,
    /// Such as `Active`.
    pub state: String,
    /// Such as `LinkUp`.
    pub physical: String,
    /// Such as `4X QDR`, while the link is up.
    pub rate: Option<String>,
    /// Its base LID.
    pub lid: Lid,
    /// What is at the far end of its cable, if it has one: `NODE:PORT`, or `another server`.
    pub peer: Option<String>,
    /// A number that adapters' ports share if they can become Active, and can then reach one another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subnet: Option<usize>,
    /// Why it is not Active.
    pub why: Option<String>,
    /// Its CapabilityMask in hex, as a built-in manager last saw it.
    pub capability_mask: Option<String>,
    /// How many traps of each number the built-in managers have had from it.
    pub traps: BTreeMap<u16, u64>,
    /// Only an adapter's port has them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leds: Option<Leds>,
    /// What an adapter's port has carried since the server started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traffic: Option<Traffic>,
    /// The same for any other port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counters: Option<Counters>,
}

impl PortStatus {
    /// The packets that it has sent, received and dropped.
    pub fn packets(&self) -> [u64; 3] {
        match (self.traffic, self.counters.unwrap_or_default()) {
            (Some(it), _) => [it.pio_packets + it.sdma_packets, it.received_packets, it.dropped_packets],
            (None, it) => [it.transmit_packets, it.receive_packets, it.dropped()],
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct ManagerStatus {
    /// The `NODE:PORT` that it runs on.
    pub port: String,
    /// Its place in the election, such as `master`.
    pub state: String,
    /// The GUID of its port.
    pub guid: Guid,
    /// The LID of its port.
    pub lid: Lid,
    pub priority: u8,
    /// The port GUID of the master, which may be this one.
    pub master: Option<Guid>,
    /// The subnet prefix that it gives out.
    pub prefix: Prefix,
    /// The sweeps that it has finished.
    pub sweeps: u64,
    /// Whether it has nothing to do but wait.
    pub idle: bool,
}

#[derive(Serialize, Deserialize)]
pub struct CableStatus {
    /// Our port, as `NODE:PORT`.
    pub port: String,
    pub role: Role,
    /// The socket.
    pub path: String,
    /// Whether another server is at the far end.
    pub connected: bool,
    /// That server's port, as `NODE:PORT`.
    pub peer: Option<String>,
    /// Why it is not connected.
    pub why: Option<String>,
    /// Packets put on the socket.
    pub sent_packets: u64,
    /// Packets taken off the socket.
    pub received_packets: u64,
    /// Packets, bound either way, that were lost to a link that fell or a far end that stalled.
    pub dropped_packets: u64,
}

/// Which of the two servers makes the socket. Once they are connected it makes no difference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// We make it.
    Listen,
    /// The other server makes it, or `ssh -L` does.
    Connect,
}

/// The state of a capture or a trace.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordingStatus {
    /// Its file, as an absolute path.
    pub path: String,
    pub state: RecordingState,
    /// The packets or records that have been written.
    pub written: u64,
    /// Those that were lost instead.
    pub lost: u64,
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RecordingState {
    /// Its FIFO has no reader.
    Waiting,
    Running,
    /// It has ended on request.
    Stopped,
    /// A write failed, which ended it.
    Failed,
}

impl RecordingStatus {
    pub fn has_ended(&self) -> bool {
        matches!(self.state, RecordingState::Stopped | RecordingState::Failed)
    }
}

/// What follows "the capture to FILE".
impl fmt::Display for RecordingStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.state {
            RecordingState::Waiting => f.write_str("waits for a reader"),
            RecordingState::Running => f.write_str("is running"),
            RecordingState::Stopped => f.write_str("has stopped"),
            RecordingState::Failed => write!(f, "has failed ({})", self.error.as_deref().unwrap_or_default()),
        }?;
        write!(f, ": {} written, {} lost", self.written, self.lost)
    }
}
