//! PortInfo, through which a subnet manager reads and drives a port.

use std::fmt;

use crate::link::{Mtu, PhysicalState, PortState, Speeds, Widths};
use crate::{Lid, PortNumber};

attributes! {
    PortInfo = 0x0015;
}

/// The optional features of a port, one bit each.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Capabilities(pub u32);

newtype_bits!(Capabilities);

impl Capabilities {
    /// A subnet manager runs behind the port.
    pub const IS_SM: Self = Self(1 << 1);
    /// It sends traps.
    pub const TRAPS: Self = Self(1 << 3);
    /// It has an SL-to-VL table.
    pub const SL_MAPPING: Self = Self(1 << 6);
    /// Its subnet manager is switched off.
    pub const SM_DISABLED: Self = Self(1 << 10);
    /// It has a system image GUID.
    pub const SYSTEM_GUID: Self = Self(1 << 11);
    /// PortInfo's extended speeds are in use.
    pub const EXTENDED_SPEEDS: Self = Self(1 << 14);
    /// [`PortInfo::capabilities_2`] is in use.
    pub const SECOND_MASK: Self = Self(1 << 15);
    /// A connection manager runs behind it.
    pub const CONNECTION_MANAGER: Self = Self(1 << 16);
    /// It sends trap 144 when these bits change.
    pub const CAPABILITY_NOTICE: Self = Self(1 << 22);
    /// It obeys [`PortInfo::client_reregister`].
    pub const CLIENT_REREGISTER: Self = Self(1 << 25);
    /// It sends trap 144 for other local changes too.
    pub const OTHER_CHANGES_NOTICE: Self = Self(1 << 26);
    /// Its switch obeys [`SwitchInfo::multicast_top`](super::SwitchInfo::multicast_top).
    pub const MULTICAST_TOP: Self = Self(1 << 30);

    /// Whether it has every bit of `other`.
    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl std::ops::BitOr for Capabilities {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl fmt::Debug for Capabilities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#010x}", self.0)
    }
}

wire_code! {
    /// A number of data lanes.
    pub struct VlCount(u8) {
        NO_CHANGE = 0, "NoChange";
        ONE = 1, "VL0";
        TWO = 2, "VL0-1";
        FOUR = 3, "VL0-3";
        EIGHT = 4, "VL0-7";
        FIFTEEN = 5, "VL0-14";
    }
}

impl VlCount {
    /// How many lanes that is, or `None` for a code that names no number.
    pub fn lanes(self) -> Option<u8> {
        (Self::ONE..=Self::FIFTEEN).contains(&self).then(|| (1 << (self.0 - 1)).min(15))
    }
}

wire_format! {
    /// The state and settings of a port (14.2.5.6). In a Set, 0 in a state, width, speed or lane count changes nothing.
    pub struct PortInfo[64] {
        /// The key that SMPs must carry, or 0 for none.
        mkey: u64 = 0, 64, hex;
        /// The upper half of the port's GIDs.
        prefix: u64 = 64, 64, hex;
        /// The base LID.
        lid: Lid = 128, 16;
        /// The master subnet manager's LID.
        sm_lid: Lid = 144, 16;
        /// The port's optional features.
        capabilities: Capabilities = 160, 32;
        /// A diagnostic code for an error of the node.
        diagnostic_code: u16 = 192, 16;
        /// The seconds for which the key's protection outlasts a wrong key, or 0 for ever.
        mkey_lease_seconds: u16 = 208, 16;
        /// The port through which the question came.
        local_port: PortNumber = 224, 8;
        /// The widths that it may train to.
        widths_enabled: Widths = 232, 8;
        /// The widths that it can do.
        widths_supported: Widths = 240, 8;
        /// The link's width.
        width: Widths = 248, 8;
        /// The speeds that it can do.
        speeds_supported: Speeds = 256, 4;
        /// The logical state.
        state: PortState = 260, 4;
        /// The physical state.
        physical_state: PhysicalState = 264, 4;
        /// Where a fallen link goes: Sleep or Polling.
        link_down_state: PhysicalState = 268, 4;
        /// Without the key: at 0 a Get shows it, at 1 hides it, and from 2 fails.
        mkey_protection: u8 = 272, 2;
        /// The port has 2 to this power of LIDs.
        lmc: u8 = 277, 3;
        /// The link's speed.
        speed: Speeds = 280, 4;
        /// The speeds that it may train to.
        speeds_enabled: Speeds = 284, 4;
        /// The MTU in use on the link.
        neighbor_mtu: Mtu = 288, 4;
        /// The service level on which to reach the subnet manager.
        sm_sl: u8 = 292, 4;
        /// The data lanes that it has.
        vl_capacity: VlCount = 296, 4;
        /// The ways in which it asks to be initialised.
        init_type: u8 = 300, 4;
        /// How much high priority may send before low gets a turn, in 4 KiB.
        vl_high_limit: u8 = 304, 8;
        /// The entries in its high-priority arbitration table.
        high_arbitration_capacity: u8 = 312, 8;
        /// The entries in its low-priority arbitration table.
        low_arbitration_capacity: u8 = 320, 8;
        /// The way in which it was initialised.
        init_type_reply: u8 = 328, 4;
        /// The largest MTU that it can do.
        mtu_capacity: Mtu = 332, 4;
        /// The packets in a row that may time out before a lane counts as stalled.
        vl_stall_count: u8 = 336, 3;
        /// A packet may head its queue for 4.096 us times 2 to this power.
        head_of_queue_life: u8 = 339, 5;
        /// The data lanes in use.
        operational_vls: VlCount = 344, 4;
        /// A switch checks the partitions of packets that come in here.
        enforce_inbound: bool = 348, 1;
        /// A switch checks the partitions of packets that go out here.
        enforce_outbound: bool = 349, 1;
        /// A switch discards raw packets that come in here.
        filter_raw_inbound: bool = 350, 1;
        /// A switch discards raw packets that go out here.
        filter_raw_outbound: bool = 351, 1;
        /// The SMPs that came with a wrong M_Key.
        mkey_violations: u16 = 352, 16;
        /// The packets that came with a wrong P_Key.
        pkey_violations: u16 = 368, 16;
        /// The packets that came with a wrong Q_Key.
        qkey_violations: u16 = 384, 16;
        /// The GUIDs that it can hold, its own included.
        guid_capacity: u8 = 400, 8;
        /// In a Set: asks the port's users to register with the administrator again.
        client_reregister: bool = 408, 1;
        /// A multicast packet with a wrong P_Key causes no trap.
        suppress_multicast_pkey_trap: u8 = 409, 2;
        /// A packet crosses the subnet within 4.096 us times 2 to this power.
        subnet_timeout: u8 = 411, 5;
        /// The agent answers within 4.096 us times 2 to this power.
        response_time: u8 = 419, 5;
        /// The physical errors that make one integrity error.
        physical_error_limit: u8 = 424, 4;
        /// The buffer overruns that make one excessive-overrun error.
        overrun_limit: u8 = 428, 4;
        /// The most credit that the port gives, in 64-byte units.
        max_credit_hint: u16 = 432, 16;
        /// The link's speed, if it is above NDR.
        extended_speed_2: u8 = 449, 2;
        /// The speeds above NDR that it can do.
        extended_speeds_supported_2: u8 = 451, 2;
        /// The speeds above NDR that it may train to.
        extended_speeds_enabled_2: u8 = 453, 3;
        /// The link's round trip, in 4 ns units.
        round_trip: u32 = 456, 24;
        /// More optional features.
        capabilities_2: u16 = 480, 16, hex;
        /// The link's speed, if it is from FDR to NDR.
        extended_speed: u8 = 496, 4;
        /// The speeds from FDR to NDR that it can do.
        extended_speeds_supported: u8 = 500, 4;
        /// The speeds from FDR to NDR that it may train to.
        extended_speeds_enabled: u8 = 507, 5;
    }
}
