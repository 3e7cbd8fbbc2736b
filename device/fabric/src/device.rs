//! The state of a switch or a stand-in: what its agent writes, and what packets pass through.

use std::ops::{Index, IndexMut};

use qibemu_mad::link::PortState;
use qibemu_mad::smp::{Capabilities, NodeType};
use qibemu_mad::{Gid, PortNumber};
use qibemu_topology::{FULL_RATE, Kind, Node};

use crate::port::Port;
use crate::switch::Switch;

/// The port by which a switch's agents and manager reach the switch.
pub(crate) const MANAGEMENT_PORT: PortNumber = PortNumber(0);
/// The entries in every P_Key table: one block.
pub const PKEY_ENTRIES: u16 = 32;
/// The entries in every GUID table: one block.
pub const GUID_ENTRIES: u8 = 8;
/// About a quarter of a second, as a power of 2 times 4.096 us. Agents share a thread with the managers.
pub(crate) const RESPONSE_TIME: u8 = 16;
/// About a second, in the same form.
const SUBNET_TIMEOUT: u8 = 18;

const SWITCH_PKEY_TRAP: Capabilities = Capabilities(1 << 12);
const VENDOR_CLASSES: Capabilities = Capabilities(1 << 20);

pub(crate) struct Device {
    /// By port number. An adapter does not use the first.
    ports: Box<[Port]>,
    pub switch: Option<Box<Switch>>,
}

impl Device {
    pub fn new(node: &Node) -> Self {
        let mut ports: Box<[Port]> = node.ports.iter().map(|port| Port::new(port.offer)).collect();
        let (end_ports, own) = match node.kind {
            Kind::Switch => (&mut ports[..1], SWITCH_PKEY_TRAP | Capabilities::MULTICAST_TOP),
            Kind::Adapter => (&mut ports[1..], Capabilities::CLIENT_REREGISTER),
        };
        let traps = Capabilities::TRAPS | Capabilities::CAPABILITY_NOTICE;
        for Port { info, .. } in end_ports {
            info.set_capabilities(own | traps | Capabilities::SL_MAPPING | Capabilities::SYSTEM_GUID | VENDOR_CLASSES);
            info.set_prefix(Gid::DEFAULT_PREFIX);
            info.set_guid_capacity(GUID_ENTRIES);
            info.set_response_time(RESPONSE_TIME);
            info.set_subnet_timeout(SUBNET_TIMEOUT);
        }
        let switch = (node.kind == Kind::Switch).then(|| Box::new(Switch::new(node.port_count())));
        if switch.is_some() {
            // A base port 0 has no link to bring up (18.2.4.1).
            ports[0].rise(FULL_RATE.agree(FULL_RATE).expect("an offer agrees with itself"));
            ports[0].info.set_state(PortState::ACTIVE);
        }
        Self { ports, switch }
    }

    pub fn node_type(&self) -> NodeType {
        if self.switch.is_some() { NodeType::SWITCH } else { NodeType::ADAPTER }
    }

    /// The port that holds the LID and the keys for packets that come in by `port`.
    pub fn end_port(&self, port: PortNumber) -> PortNumber {
        if self.switch.is_some() { MANAGEMENT_PORT } else { port }
    }

    /// The port with a number that a MAD gives, if there is one.
    pub fn find(&self, number: impl TryInto<u8>) -> Option<PortNumber> {
        let first = u8::from(self.switch.is_none());
        number
            .try_into()
            .ok()
            .filter(|&number| number >= first && usize::from(number) < self.ports.len())
            .map(PortNumber)
    }
}

impl Index<PortNumber> for Device {
    type Output = Port;

    fn index(&self, number: PortNumber) -> &Port {
        &self.ports[usize::from(number.0)]
    }
}

impl IndexMut<PortNumber> for Device {
    fn index_mut(&mut self, number: PortNumber) -> &mut Port {
        &mut self.ports[usize::from(number.0)]
    }
}
