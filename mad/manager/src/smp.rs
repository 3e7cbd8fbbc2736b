//! What the manager can ask of a port.
//!
//! A request holds no data and no route. Both are filled in for each copy that is sent, so neither is ever stale.

use qibemu_mad::link::PortState;
use qibemu_mad::smp::{
    GuidInfo, LinearForwarding, MulticastForwarding, NodeDescription, NodeInfo, PKeyTable, PortInfo, SlToVl, SmControl,
    SmInfo, SwitchInfo, VlArbitration,
};
use qibemu_mad::{Attribute, AttributeId};
use serde::{Deserialize, Serialize};

use crate::view::PortKey;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SmpRequest {
    pub at: PortKey,
    pub kind: SmpKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SmpKind {
    /// The NodeInfo of whatever lies beyond the port.
    Probe,
    /// The NodeInfo of the manager's own node, which is not yet in the view.
    OwnNode,
    Description,
    PortInfo,
    /// PortInfo again, because the port has reported a change.
    Refresh,
    SlToVl,
    /// A block of the VL arbitration table, for which a query waits.
    Arbitration {
        block: u8,
    },
    SwitchInfo,
    /// The SMInfo of a manager that has just been found.
    Manager,
    /// The same, for one that is being watched.
    Watch,

    SetPortInfo(PortState),
    Reregister,
    SetPKeys,
    SetGuids,
    SetSlToVl,
    /// SwitchInfo, with the tops of the tables.
    SetTops,
    /// SwitchInfo, to clear PortStateChange before the ports are read.
    ClearChange,
    SetLinear {
        block: u16,
    },
    SetMulticast {
        block: u16,
        position: u8,
    },
    Control(SmControl),
}

impl SmpKind {
    pub const FIRST: Self = Self::Probe;

    pub fn is_set(self) -> bool {
        self > Self::Watch
    }

    /// Whether a sweep waits for the answer. A guest can cause the other kinds at will, and must not delay
    /// the rest of the subnet that way.
    pub fn holds_sweep(self) -> bool {
        !matches!(
            self,
            Self::Refresh
                | Self::Description
                | Self::Arbitration { .. }
                | Self::Watch
                | Self::Control(_)
                | Self::SetMulticast { .. }
        )
    }

    /// Whether the answer to a multicast join waits for it.
    pub fn holds_joins(self) -> bool {
        matches!(self, Self::SetMulticast { .. } | Self::SetTops)
    }

    pub fn concerns_port(self) -> bool {
        matches!(
            self,
            Self::PortInfo
                | Self::SetPortInfo(_)
                | Self::Reregister
                | Self::SetPKeys
                | Self::SetGuids
                | Self::SetSlToVl
        )
    }

    pub fn attribute(self) -> AttributeId {
        match self {
            Self::Probe | Self::OwnNode => NodeInfo::ID,
            Self::Description => NodeDescription::ID,
            Self::PortInfo | Self::Refresh | Self::SetPortInfo(_) | Self::Reregister => PortInfo::ID,
            Self::SlToVl | Self::SetSlToVl => SlToVl::ID,
            Self::Arbitration { .. } => VlArbitration::ID,
            Self::SwitchInfo | Self::SetTops | Self::ClearChange => SwitchInfo::ID,
            Self::Manager | Self::Watch | Self::Control(_) => SmInfo::ID,
            Self::SetPKeys => PKeyTable::ID,
            Self::SetGuids => GuidInfo::ID,
            Self::SetLinear { .. } => LinearForwarding::ID,
            Self::SetMulticast { .. } => MulticastForwarding::ID,
        }
    }
}
