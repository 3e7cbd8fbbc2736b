//! What an agent tells its subnet manager unasked.

use std::fmt;

use super::{Capabilities, NodeType};
use crate::{AttributeId, Gid, Lid, Method, PortNumber, Qpn};

attributes! {
    Notice = 0x0002;
}

wire_code! {
    /// The number of a generic trap (14.2.5.1).
    pub struct Trap(u16) {
        GID_IN_SERVICE = 64, "GID in service";
        GID_OUT_OF_SERVICE = 65, "GID out of service";
        GROUP_CREATED = 66, "multicast group created";
        GROUP_DELETED = 67, "multicast group deleted";
        LINK_CHANGED = 128, "link state changed";
        LINK_INTEGRITY = 129, "link integrity threshold reached";
        BUFFER_OVERRUN = 130, "buffer overrun threshold reached";
        FLOW_CONTROL = 131, "flow control watchdog expired";
        LOCAL_CHANGE = 144, "capabilities or description changed";
        SYSTEM_GUID_CHANGED = 145, "system image GUID changed";
        BAD_MKEY = 256, "bad M_Key";
        BAD_PKEY = 257, "bad P_Key";
        BAD_QKEY = 258, "bad Q_Key";
        SWITCH_BAD_PKEY = 259, "bad P_Key at a switch";
    }
}

wire_format! {
    /// The data of a trap (13.4.8.2). Each trap lays its details out in its own way, so those fields overlap.
    pub struct Notice[64] {
        /// The trap is the specification's, not a vendor's.
        generic: bool = 0, 1;
        /// 0 fatal, 1 urgent, 2 security, 3 subnet management, 4 informational.
        severity: u8 = 1, 7;
        /// The kind of node that sent it. For a vendor's trap, this is the last byte of the vendor's ID.
        producer: NodeType = 24, 8;
        /// That field whole: the kind of node, 4 for a manager, or the vendor's ID.
        producer_id: u32 = 8, 24, hex;
        /// What happened.
        trap: Trap = 32, 16;
        /// The LID of the port that sent it.
        issuer: Lid = 48, 16;
        /// Traps 64 to 67: the port or the group.
        gid: Gid = 128, 128;
        /// Trap 128: the switch whose link changed.
        switch_lid: Lid = 80, 16;
        /// Traps 129 to 145: the port concerned. Traps 256 to 259: the source of the offending packet.
        lid: Lid = 96, 16;
        /// Traps 257 to 259: the destination of the offending packet.
        destination_lid: Lid = 112, 16;
        /// Trap 144: something other than the capabilities has changed.
        other_changes: bool = 127, 1;
        /// Trap 144: the port's capabilities now.
        capabilities: Capabilities = 128, 32;
        /// Trap 144: the node's description has changed.
        description_changed: bool = 175, 1;
        /// Trap 256: the method of the offending SMP.
        method: Method = 128, 8;
        /// Trap 256: its attribute.
        attribute_id: AttributeId = 144, 16;
        /// Trap 256: its modifier.
        modifier: u32 = 160, 32;
        /// Trap 256: its M_Key.
        mkey: u64 = 192, 64, hex;
        /// Traps 257 and 258: the offending key.
        key: u32 = 128, 32, hex;
        /// Traps 257 and 258: the packet's service level.
        sl: u8 = 160, 4;
        /// Traps 257 and 258: its source queue pair.
        source_qp: Qpn = 168, 24;
        /// Traps 257 and 258: its destination queue pair.
        destination_qp: Qpn = 200, 24;
        /// Traps 257 and 258: its source GID, or 0.
        source_gid: Gid = 224, 128;
        /// Traps 257 and 258: its destination GID, or 0.
        destination_gid: Gid = 352, 128;
        /// Trap 259: which of the details hold, one bit each from the top.
        switch_valid: u16 = 80, 16, hex;
        /// Trap 259: the offending key.
        switch_pkey: u16 = 128, 16, hex;
        /// Trap 259: the switch that saw it.
        enforcing_lid: Lid = 464, 16;
        /// Trap 259: the port at which it did.
        enforcing_port: PortNumber = 480, 8;
    }
}

/// The trap, its sender and the details that it has.
impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.generic() {
            return write!(f, "a vendor's trap from LID {}", self.issuer());
        }
        write!(f, "trap {} ({}) from LID {}", self.trap().0, self.trap(), self.issuer())?;
        match self.trap() {
            Trap::GID_IN_SERVICE | Trap::GID_OUT_OF_SERVICE | Trap::GROUP_CREATED | Trap::GROUP_DELETED => {
                write!(f, ": {}", self.gid())
            }
            Trap::LOCAL_CHANGE => write!(f, ": capabilities {:?}", self.capabilities()),
            Trap::BAD_MKEY => write!(f, ": {} of {} from LID {}", self.method(), self.attribute_id(), self.lid()),
            Trap::BAD_PKEY | Trap::BAD_QKEY => write!(f, ": key {:#x} from LID {}", self.key(), self.lid()),
            Trap::SWITCH_BAD_PKEY => write!(f, ": key {:#x} from LID {}", self.switch_pkey(), self.lid()),
            _ => Ok(()),
        }
    }
}
