//! What the manager knows of the subnet. Every fact in it came in an SMP.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use qibemu_mad::smp::{
    LinearForwarding, MulticastForwarding, NodeDescription, NodeInfo, PortInfo, SlToVl, SmInfo, SwitchInfo,
};
use qibemu_mad::{Guid, Lid, PKey, PortNumber};
use serde::{Deserialize, Serialize};

use crate::error::PortError;

/// The groups in a block of the multicast table, and the ports in one of its masks.
pub const BLOCK_GROUPS: u16 = 32;
pub const MASK_PORTS: u8 = 16;

/// A node's index in the view. It is valid while the node stays in the subnet, and may then go to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeKey(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PortKey {
    pub node: NodeKey,
    pub number: PortNumber,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    /// Its port GUID and local port are those of the port through which it was first seen.
    pub info: NodeInfo,
    pub description: NodeDescription,
    pub switch: Option<Switch>,
    /// By number. An adapter has only those that lie in this subnet.
    pub ports: Vec<Option<Box<Port>>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Switch {
    pub info: SwitchInfo,
    /// The output port of each LID.
    pub linear: Vec<PortNumber>,
    /// The output ports of each multicast LID that has any, in order.
    pub multicast: BTreeMap<Lid, Vec<PortNumber>>,
    /// How many blocks of the multicast table are in use. What another manager left in the rest lies above the top.
    pub multicast_blocks: u16,
    /// The neighbour's port through which the manager's SMPs come.
    pub upstream: Option<PortKey>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Port {
    /// The port GUID. All ports of a switch have that of port 0.
    pub guid: Guid,
    /// As last read, M_Key included. Only an end port's LID means anything.
    pub info: PortInfo,
    pub peer: Option<PortKey>,
    /// The P_Key table from slot 0. Slots past its end hold 0.
    pub pkeys: Vec<PKey>,
    /// The GUID table from slot 1. Slots past its end hold 0.
    pub aliases: Vec<Guid>,
    /// An end port's SL-to-VL table, or on a switch that of packets which leave by this port.
    pub sl_to_vl: SlToVl,
    /// `info` has been read since the link came up.
    pub is_read: bool,
    /// Its tables need no writing.
    pub has_tables: bool,
    pub needs_reregistration: bool,
    /// It reads 0 there whatever is set, as iPXE does, and works all the same.
    pub lacks_subnet_timeout: bool,
    /// The Sets of PortInfo in a row that had no effect.
    pub failed_sets: u8,
    /// What last went wrong with it.
    pub error: Option<PortError>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct View {
    pub prefix: u64,
    /// The manager's own port, once it has been read.
    pub own: Option<PortKey>,
    /// Every subnet manager, this one included, by the GUID of its port.
    pub managers: BTreeMap<Guid, SmInfo>,
    pub nodes: Vec<Option<Node>>,
    /// The places in `nodes` that are empty.
    pub vacant: Vec<NodeKey>,
    pub by_node_guid: BTreeMap<Guid, NodeKey>,
    /// The switches among the nodes, and all the ports that nodes claim.
    pub switch_count: usize,
    pub port_count: usize,
    /// End ports by port GUID.
    pub by_guid: BTreeMap<Guid, PortKey>,
    pub by_alias: BTreeMap<Guid, PortKey>,
    /// End ports by each LID of their ranges.
    pub by_lid: BTreeMap<Lid, PortKey>,
}

impl NodeKey {
    pub fn port(self, number: u8) -> PortKey {
        PortKey { node: self, number: PortNumber(number) }
    }
}

impl Node {
    pub fn port(&self, number: PortNumber) -> Option<&Port> {
        self.ports.get(usize::from(number.0))?.as_deref()
    }

    pub fn ports(&self) -> impl Iterator<Item = (PortNumber, &Port)> {
        (0..=u8::MAX).zip(&self.ports).filter_map(|(number, port)| Some((PortNumber(number), port.as_deref()?)))
    }
}

impl Switch {
    pub fn linear_block(&self, block: u16) -> LinearForwarding {
        let entries = self.linear.get(usize::from(block) * LinearForwarding::ENTRIES..).unwrap_or_default();
        entries.iter().copied().chain(std::iter::repeat(LinearForwarding::NO_ROUTE)).collect()
    }

    pub fn multicast_block(&self, block: u16, position: u8) -> MulticastForwarding {
        let first = Lid::FIRST_MULTICAST.0 + block * BLOCK_GROUPS;
        let mask = |offset: u16| {
            let ports = self.multicast.get(&Lid(first + offset)).into_iter().flatten();
            ports.filter(|port| port.0 / MASK_PORTS == position).fold(0, |mask, port| mask | 1 << (port.0 % MASK_PORTS))
        };
        (0..BLOCK_GROUPS).map(mask).collect()
    }
}

impl Index<PortKey> for View {
    type Output = Port;

    fn index(&self, key: PortKey) -> &Port {
        self.port(key).expect("all that refers to a port goes when the port does")
    }
}

impl IndexMut<PortKey> for View {
    fn index_mut(&mut self, key: PortKey) -> &mut Port {
        self.port_mut(key).expect("all that refers to a port goes when the port does")
    }
}

impl View {
    pub fn node(&self, key: NodeKey) -> Option<&Node> {
        self.nodes.get(key.0)?.as_ref()
    }

    pub fn nodes(&self) -> impl Iterator<Item = (NodeKey, &Node)> {
        self.nodes.iter().enumerate().filter_map(|(index, node)| Some((NodeKey(index), node.as_ref()?)))
    }

    pub fn port(&self, key: PortKey) -> Option<&Port> {
        self.node(key.node)?.port(key.number)
    }

    pub fn node_mut(&mut self, key: NodeKey) -> Option<&mut Node> {
        self.nodes.get_mut(key.0)?.as_mut()
    }

    pub fn port_mut(&mut self, key: PortKey) -> Option<&mut Port> {
        self.node_mut(key.node)?.ports.get_mut(usize::from(key.number.0))?.as_deref_mut()
    }

    pub fn ports(&self) -> impl Iterator<Item = (PortKey, &Port)> {
        self.nodes().flat_map(|(key, node)| node.ports().map(move |(number, port)| (key.port(number.0), port)))
    }

    pub fn switch(&self, key: NodeKey) -> Option<&Switch> {
        self.node(key)?.switch.as_ref()
    }

    pub fn switch_mut(&mut self, key: NodeKey) -> Option<&mut Switch> {
        self.node_mut(key)?.switch.as_mut()
    }

    pub fn switches(&self) -> Vec<NodeKey> {
        self.nodes().filter(|(_, node)| node.switch.is_some()).map(|(key, _)| key).collect()
    }

    pub fn is_switch(&self, key: NodeKey) -> bool {
        self.switch(key).is_some()
    }

    /// The port that holds this one's LID and M_Key: itself, or port 0 of its switch.
    pub fn end_port(&self, key: PortKey) -> PortKey {
        if self.is_switch(key.node) { key.node.port(0) } else { key }
    }

    /// The ports that have a LID, in its order: adapters' ports, and port 0 of switches.
    pub fn end_ports(&self) -> impl Iterator<Item = (PortKey, &Port)> {
        self.by_lid.iter().filter_map(|(&lid, &key)| Some((key, self.port(key).filter(|port| port.info.lid() == lid)?)))
    }

    /// The end port that has `lid` in its range.
    pub fn find_lid(&self, lid: Lid) -> Option<PortKey> {
        self.by_lid.get(&lid).copied()
    }

    /// The end port with this GUID or alias GUID.
    pub fn find_guid(&self, guid: Guid) -> Option<PortKey> {
        self.by_guid.get(&guid).or_else(|| self.by_alias.get(&guid)).copied()
    }

    /// Each port that a packet from the end port `from` leaves or enters on its way to `to`, by the forwarding
    /// tables, both ends included. `None` if it does not arrive.
    pub fn trace(&self, from: PortKey, to: Lid) -> Option<Vec<PortKey>> {
        let destination = self.find_lid(to)?;
        let (mut path, mut at) = (vec![from], from);
        for _ in 0..=u8::MAX {
            if at == destination {
                return Some(path);
            }
            if let Some(switch) = &self.node(at.node)?.switch {
                at.number =
                    *switch.linear.get(usize::from(to.0)).filter(|&&port| port != LinearForwarding::NO_ROUTE)?;
                path.push(at);
            } else if path.len() > 1 {
                return None;
            }
            if at != destination {
                at = self.port(at)?.peer?;
                path.push(at);
            }
        }
        None
    }
}
