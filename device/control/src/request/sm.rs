//! Requests to the built-in subnet manager.

use qibemu_faults::values::{self, number};
use qibemu_mad::link::PortState;
use qibemu_mad::{Guid, Lid, PKey};
use qibemu_manager::Enforcement;
use serde::{Deserialize, Serialize};

use crate::values::{MKey, Prefix, from_string};

/// A request to the built-in subnet manager.
#[derive(Clone, Debug, Serialize, Deserialize, clap::Subcommand)]
#[serde(tag = "action", rename_all = "kebab-case", deny_unknown_fields)]
pub enum SmRequest {
    /// Give a port a base LID
    SetLid {
        /// An adapter's port, or a switch
        #[arg(value_name = "NODE[:PORT]")]
        port: String,
        /// In decimal, or in hex after 0x
        #[arg(value_parser = values::lid)]
        lid: Lid,
    },
    /// Give adapters' ports 2^LMC LIDs each
    SetLmc {
        /// Only this port
        #[arg(long, value_name = "NODE[:PORT]")]
        port: Option<String>,
        /// From 0 to 7
        #[arg(value_parser = number::<u8>)]
        lmc: u8,
    },
    /// Replace a port's P_Key table
    SetPkeys {
        /// An adapter's port, or a switch
        #[arg(value_name = "NODE[:PORT]")]
        port: String,
        /// In hex, such as 0xffff 0x8001. The top bit makes the port a full member
        #[arg(value_name = "KEY", required = true, value_delimiter = ',', value_parser = values::pkey)]
        keys: Vec<PKey>,
    },
    /// Choose which of an adapter's packets its switch checks against the adapter's P_Keys
    SetEnforcement {
        /// Only this adapter's port
        #[arg(long, value_name = "NODE[:PORT]")]
        port: Option<String>,
        /// As in OpenSM's --part_enforce
        #[arg(value_enum, ignore_case = true)]
        direction: EnforcedDirection,
    },
    /// Limit the MTU of links
    SetMtu {
        /// Only this port's link
        #[arg(long, value_name = "NODE[:PORT]")]
        port: Option<String>,
        /// 256, 512, 1024, 2048 or 4096
        #[arg(value_parser = number::<usize>)]
        bytes: usize,
    },
    /// Replace a port's alias GUIDs
    SetGuids {
        /// An adapter's port, or a switch
        #[arg(value_name = "NODE[:PORT]")]
        port: String,
        /// In hex. None removes them all
        #[arg(value_name = "GUID", value_delimiter = ',')]
        #[serde(default)]
        guids: Vec<Guid>,
        /// Send no ClientReregister, which leaves the guest's cache stale
        #[arg(long)]
        #[serde(default, alias = "no-reregister")]
        no_reregister: bool,
    },
    /// Hold a port at Init or Armed, or let it be Active again
    SetState {
        /// An adapter's port
        #[arg(value_name = "NODE[:PORT]")]
        port: String,
        /// The state
        #[arg(value_enum, ignore_case = true)]
        state: HeldState,
    },
    /// Change the subnet prefix
    SetPrefix {
        /// Such as 0xfec0000000000001 or fec0:0:0:1::
        #[arg(value_name = "HEX")]
        #[serde(deserialize_with = "from_string")]
        prefix: Prefix,
        /// Send no ClientReregister, which leaves the guests' caches stale
        #[arg(long)]
        #[serde(default, alias = "no-reregister")]
        no_reregister: bool,
    },
    /// Protect ports with an M_Key
    SetMkey {
        /// Only this port
        #[arg(long, value_name = "NODE[:PORT]")]
        port: Option<String>,
        /// In hex. 0 lifts the protection
        #[serde(deserialize_with = "from_string")]
        key: MKey,
        /// What an SMP without the key may do: 0, read all; 1, read all but the key; 2 or 3, nothing
        #[arg(long, default_value_t = 0, value_name = "LEVEL", value_parser = number::<u8>)]
        #[serde(default)]
        protection: u8,
        /// How long after a violation the protection lapses, unless the manager is heard from; 0 is never
        #[arg(long, default_value_t = 0, value_name = "SECONDS", value_parser = number::<u16>)]
        #[serde(default)]
        lease: u16,
    },
    /// Change the service level on which ports address the manager
    SetSmSl {
        /// Only this port
        #[arg(long, value_name = "NODE[:PORT]")]
        port: Option<String>,
        /// From 0 to 15
        #[arg(value_parser = number::<u8>)]
        sl: u8,
    },
    /// Let ports send one trap in 4.096 us times 2^EXPONENT
    SetSubnetTimeout {
        /// Only this port
        #[arg(long, value_name = "NODE[:PORT]")]
        port: Option<String>,
        /// From 0 to 31. It starts at 18, about a second
        #[arg(value_parser = number::<u8>)]
        exponent: u8,
    },
    /// Replace a port's SL-to-VL table
    SetSl2vl {
        /// An adapter's port
        #[arg(value_name = "NODE[:PORT]")]
        port: String,
        /// The lane of SL0, that of SL1, and so on. The rest use VL0
        #[arg(value_name = "VL", value_delimiter = ',', value_parser = number::<u8>)]
        #[serde(default)]
        lanes: Vec<u8>,
    },
    /// Set how much a port may send at high priority before a lane of low priority has a turn
    SetVlHighLimit {
        /// An adapter's port
        #[arg(value_name = "NODE[:PORT]")]
        port: String,
        /// In units of 4 KiB, from 0 (one packet) to 255 (no limit)
        #[arg(value_parser = number::<u8>)]
        limit: u8,
    },
    /// Send ClientReregister, so that guests join their multicast groups again
    Reregister {
        /// Only this port
        #[arg(value_name = "NODE[:PORT]")]
        port: Option<String>,
    },
    /// Change the manager's priority in elections
    SetPriority {
        /// From 0 to 15. The highest is master
        #[arg(value_parser = number::<u8>)]
        priority: u8,
    },
    /// Read the whole subnet again, and repair what differs
    Sweep {},
}

/// The packets that a switch's port checks.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum EnforcedDirection {
    /// Those from the adapter and those to it, as at the start
    Both,
    /// Those from the adapter. It checks the rest itself, and so sees violations
    In,
    /// Those to the adapter
    Out,
    /// None
    Off,
}

impl From<EnforcedDirection> for Enforcement {
    fn from(direction: EnforcedDirection) -> Self {
        use EnforcedDirection::{Both, In, Out};
        Self { inbound: matches!(direction, Both | In), outbound: matches!(direction, Both | Out) }
    }
}

/// The state at which the manager holds a port.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum HeldState {
    /// Only subnet management passes
    #[serde(alias = "Init")]
    Init,
    /// It receives data, and sends none
    #[serde(alias = "Armed")]
    Armed,
    /// It works
    #[serde(alias = "Active")]
    Active,
}

impl From<HeldState> for PortState {
    fn from(state: HeldState) -> Self {
        match state {
            HeldState::Init => Self::INIT,
            HeldState::Armed => Self::ARMED,
            HeldState::Active => Self::ACTIVE,
        }
    }
}
