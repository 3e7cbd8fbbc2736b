//! The state of one node: what its agents report and write, and what packets are checked against.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use qibemu_mad::link::{Offer, PortState, Rate, Widths};
use qibemu_mad::smp::{Capabilities, NodeDescription, NodeInfo, NodeType, Smp};
use qibemu_mad::{Gid, Mad, PortNumber, Time};
use serde::{Deserialize, Serialize};

use crate::counters::{ErrorCounter, Resets};
use crate::port::{GUID_ENTRIES, MANAGEMENT_PORT, PKEY_ENTRIES, Port};
use crate::switch::Switch;

/// About a quarter of a second, as a power of 2 times 4.096 us. Agents share a thread with the managers.
pub(crate) const RESPONSE_TIME: u8 = 16;
/// About a second, in the same form.
const SUBNET_TIMEOUT: u8 = 18;

const SWITCH_PKEY_TRAP: Capabilities = Capabilities(1 << 12);
const VENDOR_CLASSES: Capabilities = Capabilities(1 << 20);

/// A switch, an adapter or a router.
#[derive(Clone, Serialize, Deserialize)]
pub struct Device {
    pub switch: Option<Box<Switch>>,
    /// By port number. An adapter does not use the first.
    ports: Box<[Port]>,
    /// Without the two fields that depend on the port by which a request comes.
    pub(crate) info: NodeInfo,
    pub(crate) description: NodeDescription,
    /// When the M_Key's protection ends, for each port that has seen a wrong key and no right one since.
    pub(crate) leases: BTreeMap<PortNumber, Time>,
    pub(crate) resets: Resets,
}

impl Device {
    /// A node at power-on. `identity` gives its type, its node and system GUIDs, and its vendor and device IDs.
    ///
    /// # Panics
    /// Unless `ports` has a port 0 and at most 255 others. An adapter's port 0 is not used.
    pub fn new(identity: NodeInfo, description: &str, mut ports: Box<[Port]>) -> Self {
        let port_count = u8::try_from(ports.len() - 1).expect("port numbers have 8 bits");
        let is_switch = identity.node_type() == NodeType::SWITCH;
        let (end_ports, own) = if is_switch {
            start_management_port(&mut ports);
            (&mut ports[..1], SWITCH_PKEY_TRAP | Capabilities::MULTICAST_TOP)
        } else {
            (&mut ports[1..], Capabilities::CLIENT_REREGISTER)
        };
        let traps = Capabilities::TRAPS | Capabilities::CAPABILITY_NOTICE;
        for Port { info, .. } in end_ports {
            info.set_capabilities(own | traps | Capabilities::SL_MAPPING | Capabilities::SYSTEM_GUID | VENDOR_CLASSES);
            *info = info.with_capabilities_for(info.supported());
            info.set_prefix(Gid::DEFAULT_PREFIX);
            info.set_guid_capacity(GUID_ENTRIES);
            info.set_response_time(RESPONSE_TIME);
            info.set_subnet_timeout(SUBNET_TIMEOUT);
        }
        Self {
            switch: is_switch.then(|| Box::new(Switch::new(port_count))),
            ports,
            info: identity
                .with_base_version(Mad::BASE_VERSION)
                .with_class_version(Smp::CLASS_VERSION)
                .with_port_count(port_count)
                .with_partition_capacity(PKEY_ENTRIES)
                .with_revision(1),
            description: NodeDescription::new(description),
            leases: BTreeMap::new(),
            resets: Resets::default(),
        }
    }

    /// Has the PMA show a counter's whole count again, as if it had never been reset.
    pub fn forget_reset(&mut self, port: PortNumber, counter: ErrorCounter) {
        self.resets.forget(port, counter.counter);
    }

    /// The port that holds the LID and the keys for packets that come in by `port`.
    #[inline]
    pub fn end_port(&self, port: PortNumber) -> PortNumber {
        if self.switch.is_some() { MANAGEMENT_PORT } else { port }
    }

    /// The port with a number that a MAD gives, if there is one.
    pub fn find(&self, number: impl TryInto<u8>) -> Option<PortNumber> {
        let first = u8::from(self.switch.is_none());
        let number: u8 = number.try_into().ok()?;
        (number >= first && usize::from(number) < self.ports.len()).then_some(PortNumber(number))
    }
}

/// Port 0 has no link to bring up (18.2.4.1). It supports what any port of its switch does, and runs at the fastest speed.
fn start_management_port(ports: &mut [Port]) {
    let offer = ports.iter().map(|port| port.info.supported()).fold(ports[0].info.supported(), Offer::or);
    ports[0].link_up(Rate { width: Widths::X4, speed: offer.speeds.fastest().unwrap_or_default() });
    ports[0].info = ports[0].info.with_offer(offer).with_state(PortState::ACTIVE);
}

impl Index<PortNumber> for Device {
    type Output = Port;

    #[inline]
    fn index(&self, number: PortNumber) -> &Port {
        &self.ports[usize::from(number.0)]
    }
}

impl IndexMut<PortNumber> for Device {
    fn index_mut(&mut self, number: PortNumber) -> &mut Port {
        &mut self.ports[usize::from(number.0)]
    }
}
