//! As much of a guest's subnet management agent as the built-in manager needs to make a port Active.

use std::collections::HashMap;

use qibemu_mad::link::{Change, Mtu, PhysicalState, PortState, Rate, Speeds, Widths};
use qibemu_mad::smp::{Capabilities, GuidInfo, NodeDescription, NodeInfo, NodeType, PKeyTable, PortInfo, Smp, VlCount};
use qibemu_mad::{Attribute, AttributeId, Datagram, Guid, Method, PKey, Packet, PortNumber, Status};
use qibemu_topology::Node;

/// The agent of an adapter with one port. It accepts every Set, and answers a Get with what was last set.
pub struct Agent {
    /// How often the port has been sent ClientReregister.
    pub reregistrations: usize,
    info: PortInfo,
    /// The other attributes, by ID and modifier.
    others: HashMap<(AttributeId, u32), Vec<u8>>,
}

fn entry<A: Attribute>(attribute: A) -> ((AttributeId, u32), Vec<u8>) {
    ((A::ID, 0), attribute.bytes().to_vec())
}

impl Agent {
    pub fn new(guid: Guid, description: &str) -> Self {
        let identity = NodeInfo::parse(&[1; NodeInfo::SIZE]).unwrap().with_node_type(NodeType::ADAPTER);
        let identity = identity.with_node_guid(guid).with_port_guid(guid).with_system_guid(guid);
        let info = PortInfo::default()
            .with_capabilities(Capabilities::CLIENT_REREGISTER | Capabilities::SL_MAPPING)
            .with_local_port(PortNumber(1))
            .with_widths_supported(Widths::X1_OR_X4)
            .with_speeds_supported(Speeds::UP_TO_QDR)
            .with_mtu_capacity(Mtu::B4096)
            .with_neighbor_mtu(Mtu::B256)
            .with_vl_capacity(VlCount::TWO)
            .with_guid_capacity(8);
        let others = [
            entry(identity.with_partition_capacity(32)),
            entry(NodeDescription::new(description)),
            entry(GuidInfo::from_iter([guid])),
            entry(PKeyTable::from_iter([PKey::DEFAULT])),
        ];
        Self { reregistrations: 0, info, others: others.into() }
    }

    pub fn of(node: &Node) -> Self {
        Self::new(node.guid, &node.name)
    }

    pub fn port_info(&self) -> PortInfo {
        self.info
    }

    /// The first block of the port's P_Key table.
    pub fn pkeys(&self) -> PKeyTable {
        PKeyTable::read(&self.others[&(PKeyTable::ID, 0)])
    }

    pub fn set_link(&mut self, state: PortState, rate: Rate) {
        self.info = self.info.with_state(state).with_width(rate.width).with_speed(rate.speed);
    }

    pub fn follow(&mut self, change: Change) {
        match change {
            Change::Trained(rate) => self.set_link(PortState::INIT, rate),
            Change::Lost => self.info = self.info.with_state(PortState::DOWN),
        }
    }

    /// The response to a packet, if that is an SMP request.
    pub fn answer(&mut self, packet: &Packet) -> Option<Packet> {
        let request = Datagram::from_packet(packet).ok().filter(|_| packet.is_management())?;
        let mut smp = Some(Smp::from(request.mad)).filter(|smp| !smp.method().is_response())?;
        let is_set = smp.method() == Method::SET;
        let data = if smp.attribute_id() == PortInfo::ID {
            if is_set {
                let new: PortInfo = smp.attribute();
                let state = if new.state() == PortState::NO_CHANGE { self.info.state() } else { new.state() };
                self.reregistrations += usize::from(new.client_reregister());
                self.info = new.with_state(state).with_client_reregister(false);
            }
            self.info.with_physical_state(PhysicalState::LINK_UP).bytes().to_vec()
        } else {
            let stored = self.others.entry((smp.attribute_id(), smp.modifier())).or_default();
            if is_set {
                *stored = smp.data().to_vec();
            }
            stored.clone()
        };
        smp.as_bytes_mut()[64..128].fill(0);
        smp.as_bytes_mut()[64..][..data.len()].copy_from_slice(&data);
        let last_hop = usize::from(smp.hop_count());
        *smp.return_path_mut().get_mut(last_hop)? = 1;
        Some(request.reply(smp.response(Status::OK).into()).to_packet())
    }
}
