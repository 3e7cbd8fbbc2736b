//! The records that report what the subnet manager has found: most are an SMP attribute after an address (15.2.5).

use crate::smp::{
    GuidInfo, LinearForwarding, MulticastForwarding, NodeDescription, NodeInfo, PKeyTable, PortInfo, SlToVl, SmInfo,
    SwitchInfo, VlArbitration,
};
use crate::{Lid, PortNumber};

embeds! {
    NodeRecord.info: NodeInfo = 4;
    NodeRecord.description: NodeDescription = 44;
    PortInfoRecord.info: PortInfo = 4;
    SlToVlRecord.table: SlToVl = 8;
    SwitchInfoRecord.info: SwitchInfo = 4;
    LinearForwardingRecord.table: LinearForwarding = 8;
    MulticastForwardingRecord.table: MulticastForwarding = 8;
    SmInfoRecord.info: SmInfo = 4;
    GuidInfoRecord.table: GuidInfo = 8;
    PKeyTableRecord.table: PKeyTable = 8;
    VlArbitrationRecord.table: VlArbitration = 8;
}

wire_format! {
    /// A node, as seen through one of its ports that has a LID.
    pub struct NodeRecord[108] {
        /// The port's LID.
        lid: Lid = 0, 16;
    }
    also info, description
}

record! {
    NodeRecord = 0x0011, [16, 16, 8, 8, 8, 8, 64, 64, 64, 16, 16, 32, 8, 24, 512],
    LID = 0, NODE_TYPE = 4, SYSTEM_GUID = 6, NODE_GUID = 7, PORT_GUID = 8, DESCRIPTION = 14
}

wire_format! {
    /// A port.
    pub struct PortInfoRecord[68] {
        /// Its LID, or that of its switch.
        lid: Lid = 0, 16;
        /// Its number.
        port: PortNumber = 16, 8;
        /// In a query, which extended link speeds the requester understands.
        options: u8 = 24, 8;
    }
    also info
}

record! {
    PortInfoRecord = 0x0012,
    [
        16, 8, 8, 64, 64, 16, 16, 32, 16, 16, 8, 8, 8, 8, 4, 4, 4, 4, 2, 3, 3, 4, 4, 4, 4, 4, 4, 8, 8, 8, 4, 4, 3, 5, 4,
        1, 1, 1, 1, 16, 16, 16, 8, 1, 2, 5, 3, 5, 4, 4, 16, 8, 24, 16, 4, 4, 3, 5
    ],
    LID = 0, PORT = 1, OPTIONS = 2, CAPABILITIES = 7
}

impl PortInfoRecord {
    /// A bit of a query's modifier: a port matches if it has the capabilities given, whatever others it has.
    pub const MATCH_CAPABILITY_BITS: u32 = 1 << 31;
}

wire_format! {
    /// The lanes that packets take from one port to another.
    pub struct SlToVlRecord[16] {
        /// The LID of the port, or of its switch.
        lid: Lid = 0, 16;
        /// The port by which packets enter a switch.
        input: PortNumber = 16, 8;
        /// The port by which they leave.
        output: PortNumber = 24, 8;
    }
    also table
}

record! { SlToVlRecord = 0x0013, [16, 8, 8, 32, 64], LID = 0, INPUT = 1, OUTPUT = 2 }

wire_format! {
    /// A switch.
    pub struct SwitchInfoRecord[24] {
        /// Its LID.
        lid: Lid = 0, 16;
    }
    also info
}

record! {
    SwitchInfoRecord = 0x0014, [16, 16, 16, 16, 16, 16, 8, 8, 8, 5, 1, 2, 16, 16, 1, 1, 1, 1, 1, 11, 16],
    LID = 0
}

wire_format! {
    /// A block of a switch's linear forwarding table.
    pub struct LinearForwardingRecord[72] {
        /// The switch.
        lid: Lid = 0, 16;
        /// Which 64 LIDs it is about.
        block: u16 = 16, 16;
    }
    also table
}

record! { LinearForwardingRecord = 0x0015, [16, 16, 32, 512], LID = 0, BLOCK = 1 }

wire_format! {
    /// A block of a switch's multicast forwarding table.
    pub struct MulticastForwardingRecord[72] {
        /// The switch.
        lid: Lid = 0, 16;
        /// Which 16 ports it is about.
        position: u8 = 16, 4;
        /// Which 32 multicast LIDs it is about.
        block: u16 = 23, 9;
    }
    also table
}

record! { MulticastForwardingRecord = 0x0017, [16, 4, 3, 9, 32, 512], LID = 0, POSITION = 1, BLOCK = 3 }

wire_format! {
    /// A subnet manager.
    pub struct SmInfoRecord[25] {
        /// The LID of its port.
        lid: Lid = 0, 16;
    }
    also info
}

record! { SmInfoRecord = 0x0018, [16, 16, 64, 64, 32, 4, 4], LID = 0, GUID = 2, PRIORITY = 5, STATE = 6 }

wire_format! {
    /// A cable, in one direction.
    pub struct LinkRecord[8] {
        /// The LID of the near port, or of its switch.
        from_lid: Lid = 0, 16;
        /// The near port.
        from_port: PortNumber = 16, 8;
        /// The far port.
        to_port: PortNumber = 24, 8;
        /// The LID of the far port, or of its switch.
        to_lid: Lid = 32, 16;
    }
}

record! { LinkRecord = 0x0020, [16, 8, 8, 16], FROM_LID = 0, FROM_PORT = 1, TO_PORT = 2, TO_LID = 3 }

wire_format! {
    /// A block of a port's GUIDs.
    pub struct GuidInfoRecord[72] {
        /// The port.
        lid: Lid = 0, 16;
        /// Which 8 GUIDs it holds.
        block: u8 = 16, 8;
    }
    also table
}

record! { GuidInfoRecord = 0x0030, [16, 8, 8, 32, 64, 64, 64, 64, 64, 64, 64, 64], LID = 0, BLOCK = 1 }

wire_format! {
    /// A block of a port's P_Key table.
    pub struct PKeyTableRecord[72] {
        /// The LID of the port, or of its switch.
        lid: Lid = 0, 16;
        /// Which 32 keys it holds.
        block: u16 = 16, 16;
        /// The port.
        port: PortNumber = 32, 8;
    }
    also table
}

record! { PKeyTableRecord = 0x0033, [16, 16, 8, 24, 512], LID = 0, BLOCK = 1, PORT = 2 }

wire_format! {
    /// A block of the table by which a port's lanes take turns.
    pub struct VlArbitrationRecord[72] {
        /// The LID of the port, or of its switch.
        lid: Lid = 0, 16;
        /// The port.
        output: PortNumber = 16, 8;
        /// 1 and 2 are of low priority, 3 and 4 of high.
        block: u8 = 24, 8;
    }
    also table
}

record! { VlArbitrationRecord = 0x0036, [16, 8, 8, 32, 512], LID = 0, OUTPUT = 1, BLOCK = 2 }
