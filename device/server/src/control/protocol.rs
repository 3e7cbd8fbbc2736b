//! The messages of the control socket. Their JSON is a stable interface: fields may be added, never changed.

use qibemu_chip::Traffic;
use qibemu_mad::{Guid, Lid, PortNumber};
use serde::{Deserialize, Serialize};

/// What a client asks.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Request {
    /// Answered by a [`Status`].
    Status {},
}

/// `ok`, with one of `result` and `error`.
#[derive(Serialize, Deserialize)]
pub(super) struct Reply<T> {
    pub ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// The state of everything in a server.
#[derive(Serialize, Deserialize)]
pub struct Status {
    /// In the order of their sockets.
    pub nodes: Vec<NodeStatus>,
}

/// What a node is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NodeKind {
    /// An adapter that a guest can attach.
    Adapter,
}

/// The state of a node.
#[derive(Serialize, Deserialize)]
pub struct NodeStatus {
    /// Its name.
    pub name: String,
    /// What it is.
    pub kind: NodeKind,
    /// Such as `QLE7340`.
    pub board: String,
    /// Its node GUID.
    pub guid: Guid,
    /// The absolute path of its vfio-user socket.
    pub socket: String,
    /// Whether a client is using that socket.
    pub attached: bool,
    /// Its ports, in order.
    pub ports: Vec<PortStatus>,
}

/// The state of a port.
#[derive(Serialize, Deserialize)]
pub struct PortStatus {
    /// Its number.
    pub port: PortNumber,
    /// Its port GUID.
    pub guid: Guid,
    /// Such as `Active`.
    pub state: String,
    /// Such as `LinkUp`.
    pub physical: String,
    /// Such as `4X QDR`, while the link is up.
    pub rate: Option<String>,
    /// Its base LID.
    pub lid: Lid,
    /// `NODE:PORT` at the far end of its cable, if it has one.
    pub peer: Option<String>,
    /// What it has carried since the server started.
    pub traffic: Traffic,
}
