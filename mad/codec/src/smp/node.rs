//! The attributes that describe a whole node, or a subnet manager.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Guid, Lid, PortNumber};

attributes! {
    NodeDescription = 0x0010;
    NodeInfo = 0x0011;
    SwitchInfo = 0x0012;
    SmInfo = 0x0020;
}

/// A node's name for people: UTF-8, padded with NUL (14.2.5.2).
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NodeDescription(#[serde(with = "serde_big_array::BigArray")] [u8; NodeDescription::SIZE]);

impl NodeDescription {
    /// Its length on the wire, in bytes.
    pub const SIZE: usize = 64;

    /// As many whole characters of `text` as fit.
    pub fn new(text: &str) -> Self {
        crate::Attribute::read(&text.as_bytes()[..text.floor_char_boundary(Self::SIZE)])
    }

    /// Its text. Whoever runs the node chose it, so it may hold any character.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.0.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
    }
}

impl Default for NodeDescription {
    fn default() -> Self {
        Self([0; Self::SIZE])
    }
}

/// In quotes, with control characters escaped.
impl fmt::Debug for NodeDescription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text().fmt(f)
    }
}

wire_code! {
    /// What kind of thing a node is.
    pub struct NodeType(u8) {
        ADAPTER = 1, "Channel Adapter";
        SWITCH = 2, "Switch";
        ROUTER = 3, "Router";
    }
}

wire_format! {
    /// What a node is, and through which port the question reached it (14.2.5.3).
    pub struct NodeInfo[40] {
        /// The version of MADs that it speaks.
        base_version: u8 = 0, 8;
        /// The version of subnet management that it speaks.
        class_version: u8 = 8, 8;
        /// Its kind.
        node_type: NodeType = 16, 8;
        /// Its ports that take a cable.
        port_count: u8 = 24, 8;
        /// Shared by the nodes of one machine.
        system_guid: Guid = 32, 64;
        /// The node's GUID.
        node_guid: Guid = 96, 64;
        /// The GUID of the port that was asked; on a switch, of port 0.
        port_guid: Guid = 160, 64;
        /// The entries in the P_Key table of an adapter's port, or of a switch's port 0.
        partition_capacity: u16 = 224, 16;
        /// The vendor's number for the device.
        device_id: u16 = 240, 16, hex;
        /// The device's revision.
        revision: u32 = 256, 32;
        /// The port through which the question came.
        local_port: PortNumber = 288, 8;
        /// The vendor's OUI.
        vendor_id: u32 = 296, 24, hex;
    }
}

wire_format! {
    /// What a switch can do, and how much of its tables is in use (14.2.5.4).
    pub struct SwitchInfo[20] {
        /// The entries that its linear forwarding table can have.
        linear_capacity: u16 = 0, 16;
        /// The entries that its random forwarding table can have.
        random_capacity: u16 = 16, 16;
        /// The entries that its multicast forwarding table can have.
        multicast_capacity: u16 = 32, 16;
        /// The highest LID in the linear table. Packets above it are discarded.
        linear_top: Lid = 48, 16;
        /// Where packets go that the random table does not list.
        default_port: PortNumber = 64, 8;
        /// Where multicast goes that the table does not list.
        default_multicast_primary_port: PortNumber = 72, 8;
        /// Where such multicast goes that came through the primary port.
        default_multicast_other_port: PortNumber = 80, 8;
        /// A packet may stay in the switch for 4.096 us times 2 to this power.
        life_time: u8 = 88, 5;
        /// A port has gone to or from Down. A Set with this bit clears it.
        port_state_changed: bool = 93, 1;
        /// Whether one Set can program many SL-to-VL tables.
        optimized_sl_to_vl: u8 = 94, 2;
        /// The LID ranges that each port can have in the random table.
        lids_per_port: u16 = 96, 16;
        /// The entries in the P_Key table of each port that takes a cable.
        enforcement_capacity: u16 = 112, 16;
        /// It can check the partitions of packets that come in.
        enforces_inbound: bool = 128, 1;
        /// It can check the partitions of packets that go out.
        enforces_outbound: bool = 129, 1;
        /// It can discard raw packets that come in.
        filters_raw_inbound: bool = 130, 1;
        /// It can discard raw packets that go out.
        filters_raw_outbound: bool = 131, 1;
        /// Port 0 has the state and tables of an adapter's port.
        enhanced_port_0: bool = 132, 1;
        /// The highest LID in the multicast table, or 0 for no limit.
        multicast_top: Lid = 144, 16;
    }
}

wire_code! {
    /// The state of a subnet manager (14.4.1).
    pub struct SmState(u8) {
        NOT_ACTIVE = 0, "not-active";
        DISCOVERING = 1, "discovering";
        STANDBY = 2, "standby";
        MASTER = 3, "master";
    }
}

wire_code! {
    /// What one subnet manager tells another, in the modifier of a Set of [`SmInfo`].
    pub struct SmControl(u32) {
        HANDOVER = 1, "Handover";
        ACKNOWLEDGE = 2, "Acknowledge";
        DISABLE = 3, "Disable";
        STANDBY = 4, "Standby";
        DISCOVER = 5, "Discover";
    }
}

wire_format! {
    /// What a subnet manager tells others of itself (14.2.5.13).
    pub struct SmInfo[21] {
        /// The GUID of its port.
        guid: Guid = 0, 64;
        /// The key by which managers know one another.
        key: u64 = 64, 64, hex;
        /// Rises while it works, so that a standby can tell that it is running.
        activity: u32 = 128, 32;
        /// The highest priority becomes master, and among equals the lowest GUID.
        priority: u8 = 160, 4;
        /// Its state.
        state: SmState = 164, 4;
    }
}
