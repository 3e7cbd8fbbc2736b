//! What the manager can ask of a port, and the SMP that asks it.
//!
//! A request holds no data and no route. Both are filled in for each copy that is sent, so neither is ever stale.

use qibemu_mad::link::{PhysicalState, PortState, Speeds, Widths};
use qibemu_mad::smp::{
    GuidInfo, LinearForwarding, MulticastForwarding, NodeDescription, NodeInfo, PKeyTable, PortInfo, SlToVl, SmControl,
    SmInfo, SmState, Smp, SwitchInfo,
};
use qibemu_mad::{Attribute, AttributeId, Guid, Method};

use crate::Manager;
use crate::exchange::Attempt;
use crate::view::PortKey;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    pub at: PortKey,
    pub what: What,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum What {
    /// The NodeInfo of whatever lies beyond the port.
    Probe,
    /// The NodeInfo of the manager's own node, which is not yet in the view.
    OwnNode,
    Description,
    PortInfo,
    /// PortInfo again, because the port has news of itself.
    Refresh,
    SlToVl,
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

impl What {
    pub const FIRST: Self = Self::Probe;

    pub fn is_set(self) -> bool {
        self > Self::Watch
    }

    /// A guest can cause the others at will, and must not hold up the rest of the subnet that way.
    pub fn holds_sweep(self) -> bool {
        !matches!(self, Self::Refresh | Self::Description | Self::Watch | Self::Control(_) | Self::SetMulticast { .. })
    }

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
            Self::SwitchInfo | Self::SetTops | Self::ClearChange => SwitchInfo::ID,
            Self::Manager | Self::Watch | Self::Control(_) => SmInfo::ID,
            Self::SetPKeys => PKeyTable::ID,
            Self::SetGuids => GuidInfo::ID,
            Self::SetLinear { .. } => LinearForwarding::ID,
            Self::SetMulticast { .. } => MulticastForwarding::ID,
        }
    }
}

impl Manager {
    /// `None` if no directed route is long enough.
    pub(crate) fn build(&self, Attempt { request, transaction, earlier }: &Attempt) -> Option<Smp> {
        let Request { at, what } = *request;
        let mut route = if what == What::OwnNode { Vec::new() } else { self.view.route_to(at)? };
        route.extend((what == What::Probe).then_some(at.number));
        let method = if what.is_set() { Method::SET } else { Method::GET };
        let smp = Smp::directed(method, what.attribute(), self.modifier(at, what), &route)?;
        let smp = smp.with_transaction(*transaction).with_mkey(self.mkey_for(*request, *earlier));
        Some(match what {
            What::SetPortInfo(state) => smp.with_attribute(&as_set(self.wanted_info(at)).with_state(state)),
            What::Reregister => smp.with_attribute(&as_set(self.wanted_info(at)).with_client_reregister(true)),
            What::SetPKeys => smp.with_attribute(&self.wanted_pkeys(at).iter().copied().collect::<PKeyTable>()),
            What::SetGuids => {
                let guid = self.view[at].guid;
                smp.with_attribute(&[&guid].into_iter().chain(self.orders.aliases(guid)).copied().collect::<GuidInfo>())
            }
            What::SetSlToVl => smp.with_attribute(self.orders.sl_to_vl(self.view[at].guid)?),
            What::SetTops | What::ClearChange => {
                let info = self.view.switch(at.node)?.wanted_info();
                smp.with_attribute(&info.with_port_state_changed(what == What::ClearChange))
            }
            What::SetLinear { block } => smp.with_attribute(&self.view.switch(at.node)?.linear_block(block)),
            What::SetMulticast { block, position } => {
                smp.with_attribute(&self.view.switch(at.node)?.multicast_block(block, position))
            }
            // It is the last thing that a manager says as a standby (14.4.1.2).
            What::Control(SmControl::ACKNOWLEDGE) => smp.with_attribute(&self.sm_info().with_state(SmState::STANDBY)),
            What::Manager | What::Watch | What::Control(_) => smp.with_attribute(&self.sm_info()),
            _ => smp,
        })
    }

    fn modifier(&self, at: PortKey, what: What) -> u32 {
        // An adapter means the port by which it was reached.
        let port = if self.view.is_switch(at.node) { at.number.0.into() } else { 0 };
        match what {
            What::PortInfo | What::Refresh | What::SetPortInfo(_) | What::Reregister => at.number.0.into(),
            What::SlToVl => port,
            What::SetPKeys => port << 16,
            What::SetLinear { block } => block.into(),
            What::SetMulticast { block, position } => u32::from(position) << 28 | u32::from(block),
            What::Control(control) => control.0,
            _ => 0,
        }
    }

    /// Copies take turns with the port's old key and its new one, since a Set may have worked and its answer been lost.
    fn mkey_for(&self, Request { at, what }: Request, earlier: u8) -> u64 {
        let guid = match what {
            What::OwnNode => self.guid,
            What::Probe => self.last_beyond.get(&(self.view[at].guid, at.number)).copied().unwrap_or(Guid(0)),
            _ => self.view[at].guid,
        };
        let known = self.records.get(&guid).map(|record| record.mkey).filter(|_| earlier.is_multiple_of(2));
        known.unwrap_or_else(|| self.orders.mkey(guid).key)
    }
}

/// With "no change" in each field that has it, which keeps what others have set since the port was read.
fn as_set(info: PortInfo) -> PortInfo {
    info.with_state(PortState::NO_CHANGE)
        .with_physical_state(PhysicalState::NO_CHANGE)
        .with_link_down_state(PhysicalState::NO_CHANGE)
        .with_widths_enabled(Widths(0))
        .with_speeds_enabled(Speeds(0))
        .with_extended_speeds_enabled(0)
}
