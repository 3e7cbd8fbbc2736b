//! Nodes, their ports, and the cables between them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;

use qibemu_mad::link::{Offer, Rate, Speeds, Widths};
use qibemu_mad::{Guid, Lid, PortNumber};
use serde::{Deserialize, Serialize};

/// The start of the range of 2^24 GUIDs that nodes draw from, unless they are given another.
pub const DEFAULT_GUID_BASE: Guid = Guid(0x0011_7500_0000_0000);
/// The most cables that one node can have (14.2.5.3).
pub const MAX_PORTS: u8 = 254;
/// The number of unicast LIDs. Each switch needs one, and so does each cabled port of an adapter.
pub const MAX_LIDS: usize = Lid::FIRST_MULTICAST.0 as usize - 1;
/// The rate of a cable that is given no other.
pub const USUAL_RATE: Rate = Rate { width: Widths::X4, speed: Speeds::QDR };
/// Anything up to 4X QDR, which is all that the card can do.
pub const FULL_RATE: Offer = Offer { widths: Widths::X1_OR_X4, speeds: Speeds::UP_TO_QDR };

/// The longest NodeDescription, in bytes (14.2.5.2).
pub(crate) const MAX_DESCRIPTION: usize = 64;
/// Adapters' GUIDs lie this far apart, which leaves room for those of their ports.
const ADAPTER_STRIDE: u64 = 0x10;
/// Switches lie above every adapter, so that a manager in a guest wins an election at equal priority.
const SWITCH_OFFSET: u64 = 0x80_0000;
const QLOGIC: u32 = 0x00_1175;

/// An invalid topology, or a name that is not in one. The message gives the file and line, if any, and the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

/// A node's place in [`Topology::nodes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub usize);

impl NodeId {
    pub fn port(self, number: u8) -> PortId {
        PortId { node: self, number: PortNumber(number) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PortId {
    pub node: NodeId,
    pub number: PortNumber,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Switch,
    Adapter,
    /// It has an adapter's ports, and leads to no other subnet.
    Router,
}

impl Kind {
    /// The generated GUID of the `nth` node of this kind, counting from 1.
    pub(crate) fn guid(self, base: Guid, nth: u64) -> Guid {
        Guid(base.0.wrapping_add(match self {
            Self::Switch => SWITCH_OFFSET + nth,
            Self::Adapter | Self::Router => ADAPTER_STRIDE * nth,
        }))
    }

    /// The GUID that a port has unless it is given one. An adapter's count up as `ib_qib` derives them.
    pub(crate) fn port_guid(self, node: Guid, number: u8) -> Guid {
        match self {
            Self::Switch => node,
            Self::Adapter | Self::Router => Guid(node.0.wrapping_add(number.saturating_sub(1).into())),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    /// Unique, and made of letters, digits, `.`, `_` and `-`.
    pub name: String,
    /// Its NodeDescription, of at most 64 bytes.
    pub description: String,
    pub kind: Kind,
    pub guid: Guid,
    pub system_guid: Guid,
    /// Its maker's OUI, of 24 bits.
    pub vendor_id: u32,
    pub device_id: u16,
    /// Whether it is marked as the host of a built-in subnet manager.
    pub manager: bool,
    /// Whether it is a switch whose port 0 has the settings of an adapter's port (18.2.4.1).
    pub has_enhanced_port0: bool,
    /// By port number. The first is a switch's management port, and is unused on an adapter.
    pub ports: Vec<Port>,
}

impl Node {
    /// A node with no cables, and the default for everything else.
    pub(crate) fn new(name: String, kind: Kind, port_count: u8, guid: Guid) -> Self {
        let port = |number| Port { guid: kind.port_guid(guid, number), lid: None, peer: None, rate: USUAL_RATE };
        Self {
            description: name[..name.floor_char_boundary(MAX_DESCRIPTION)].to_owned(),
            name,
            kind,
            guid,
            system_guid: guid,
            vendor_id: QLOGIC,
            device_id: match kind {
                Kind::Switch => 0x7320,
                Kind::Adapter | Kind::Router => 0x7322,
            },
            manager: false,
            has_enhanced_port0: false,
            ports: (0..=port_count).map(port).collect(),
        }
    }

    /// The number of its ports that can take a cable.
    pub fn port_count(&self) -> u8 {
        u8::try_from(self.ports.len().saturating_sub(1)).unwrap_or(MAX_PORTS)
    }

    /// The numbers of the ports that have a GUID and a LID of their own.
    pub(crate) fn addressed_ports(&self) -> RangeInclusive<u8> {
        if self.kind == Kind::Switch { 0..=0 } else { 1..=self.port_count() }
    }
}

/// A port, and its end of a cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    /// Its PortGUID. All ports of a switch share one.
    pub guid: Guid,
    /// The LID that the file records for it.
    pub lid: Option<Lid>,
    /// The other end of its cable.
    pub peer: Option<PortId>,
    /// The rate that its cable trains to, unless one end can do only less.
    pub rate: Rate,
}

#[derive(Clone, Debug, Default)]
pub struct Topology {
    pub(crate) nodes: Vec<Node>,
    pub(crate) guid_base: Guid,
    /// The second names that a server has given its adapters. No file has them.
    pub(crate) aliases: BTreeMap<NodeId, String>,
    /// What was changed or ignored on loading.
    pub warnings: Vec<String>,
}

impl Topology {
    /// Every node, in the order of the file.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn entries(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        self.nodes.iter().enumerate().map(|(index, node)| (NodeId(index), node))
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }

    pub fn port(&self, id: PortId) -> &Port {
        &self.node(id.node).ports[usize::from(id.number.0)]
    }

    pub(crate) fn port_mut(&mut self, id: PortId) -> &mut Port {
        &mut self.nodes[id.node.0].ports[usize::from(id.number.0)]
    }

    /// The port that holds this one's GUID and LID: itself, or port 0 of its switch.
    pub fn end_port(&self, port: PortId) -> PortId {
        if self.node(port.node).kind == Kind::Switch { port.node.port(0) } else { port }
    }

    /// The ports of a node that can take a cable.
    pub fn ports_of(&self, node: NodeId) -> impl Iterator<Item = PortId> + use<> {
        (1..=self.node(node).port_count()).map(move |number| node.port(number))
    }

    /// A port as `NODE:PORT`.
    pub fn port_name(&self, port: PortId) -> String {
        format!("{}:{}", self.node(port.node).name, port.number)
    }

    /// Each cable once, with its lower end first.
    pub fn cables(&self) -> impl Iterator<Item = (PortId, PortId)> {
        let ports = self.entries().flat_map(|(id, _)| self.ports_of(id));
        ports.filter_map(|near| self.port(near).peer.filter(|far| near < *far).map(|far| (near, far)))
    }

    /// Each rate with its number of cables, from the commonest.
    pub fn cable_rates(&self) -> Vec<(Rate, usize)> {
        let mut counts = BTreeMap::new();
        for Rate { width, speed } in self.cables().map(|(end, _)| self.port(end).rate) {
            *counts.entry((width, speed)).or_insert(0) += 1;
        }
        let mut rates: Vec<_> =
            counts.into_iter().map(|((width, speed), count)| (Rate { width, speed }, count)).collect();
        rates.sort_by_key(|&(rate, count)| Reverse((count, rate.megabits())));
        rates
    }

    /// Cables a new one-port adapter, which stands for the far end of a cable to another server, to `at` or to the
    /// first free switch port. Returns the new adapter's port.
    pub fn add_stub(&mut self, name: &str, at: Option<PortId>) -> Result<PortId, Error> {
        let switches = self.entries().filter(|(_, node)| node.kind == Kind::Switch);
        let free = switches.flat_map(|(id, _)| self.ports_of(id)).find(|&port| self.port(port).peer.is_none());
        let at = at.or(free).ok_or_else(|| Error("no switch has a free port; name a port as NODE:PORT".into()))?;
        let at_name = self.port_name(at);
        if at.number.0 == 0 {
            return Err(Error(format!("{at_name} is a management port and takes no cable; name a port from 1 up")));
        }
        if let Some(peer) = self.port(at).peer {
            return Err(Error(format!("{at_name} is already cabled to {}; name a free port", self.port_name(peer))));
        }
        check_name(name).map_err(Error)?;
        if self.nodes.iter().any(|node| node.name == name) {
            return Err(Error(format!("the name {name} is taken; give that node another")));
        }
        let guids = self.nodes.iter().flat_map(|node| node.ports.iter().map(|port| port.guid).chain([node.guid]));
        let taken: HashSet<Guid> = guids.collect();
        // Past every adapter that a file can hold, so that a stub changes no other node's GUID.
        let mut candidates = (0x7_0000..).map(|nth| Kind::Adapter.guid(self.guid_base, nth));
        let guid = candidates.find(|guid| !taken.contains(guid)).expect("the range is endless");
        let stub = self.push(Node::new(name.to_owned(), Kind::Adapter, 1, guid)).port(1);
        self.connect(at, stub, USUAL_RATE);
        Ok(stub)
    }

    pub(crate) fn push(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        NodeId(self.nodes.len() - 1)
    }

    pub(crate) fn connect(&mut self, a: PortId, b: PortId, rate: Rate) {
        for (near, far) in [(a, b), (b, a)] {
            let port = self.port_mut(near);
            (port.peer, port.rate) = (Some(far), rate);
        }
    }

    /// Refuses a topology with more ports than a subnet can address.
    pub(crate) fn check_size(&self) -> Result<(), String> {
        let lids = |node: &Node| match node.kind {
            Kind::Switch => 1,
            Kind::Adapter | Kind::Router => node.ports.iter().filter(|port| port.peer.is_some()).count(),
        };
        check_lids(self.nodes.iter().map(lids).sum())
    }
}

pub(crate) fn check_lids(needed: usize) -> Result<(), String> {
    if needed > MAX_LIDS {
        return Err(format!("{needed} switches and adapter ports need LIDs, but a subnet has only {MAX_LIDS}"));
    }
    Ok(())
}

pub(crate) fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "._-".contains(character)
}

/// Refuses a name that could not stand in `NODE:PORT=PATH`, or that looks like an option.
pub(crate) fn check_name(name: &str) -> Result<(), String> {
    if name.is_empty() || name.len() > MAX_DESCRIPTION || name.starts_with('-') || !name.chars().all(is_name_character)
    {
        return Err(format!(
            "{name:?} cannot name a node; use 1 to {MAX_DESCRIPTION} ASCII letters, digits, '.', '_' and '-', with no '-' first"
        ));
    }
    Ok(())
}
