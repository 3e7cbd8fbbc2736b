//! Builds the SMP for each request.

use qibemu_mad::link::{PhysicalState, PortState, Speeds, Widths};
use qibemu_mad::smp::{GuidInfo, PKeyTable, PortInfo, SmControl, SmState, Smp};
use qibemu_mad::{Guid, Method};

use super::state::Manager;
use crate::exchange::Attempt;
use crate::smp::{SmpKind, SmpRequest};
use crate::view::PortKey;

impl Manager {
    /// `None` if no directed route is long enough.
    pub(super) fn build(&self, Attempt { request, transaction, earlier }: &Attempt) -> Option<Smp> {
        let SmpRequest { at, kind } = *request;
        let mut route = if kind == SmpKind::OwnNode { Vec::new() } else { self.view.route_to(at)? };
        route.extend((kind == SmpKind::Probe).then_some(at.number));
        let method = if kind.is_set() { Method::SET } else { Method::GET };
        let smp = Smp::directed(method, kind.attribute(), self.modifier(at, kind), &route)?;
        let smp = smp.with_transaction(*transaction).with_mkey(self.mkey_for(*request, *earlier));
        Some(match kind {
            SmpKind::SetPortInfo(state) => smp.with_attribute(&as_set(self.wanted_info(at)).with_state(state)),
            SmpKind::Reregister => smp.with_attribute(&as_set(self.wanted_info(at)).with_client_reregister(true)),
            SmpKind::SetPKeys => smp.with_attribute(&self.wanted_pkeys(at).iter().copied().collect::<PKeyTable>()),
            SmpKind::SetGuids => {
                let guid = self.view[at].guid;
                let aliases = self.settings.aliases.get(guid).iter().copied();
                smp.with_attribute(&[guid].into_iter().chain(aliases).collect::<GuidInfo>())
            }
            SmpKind::SetSlToVl => smp.with_attribute(self.settings.sl_to_vl.get(&self.view[at].guid)?),
            SmpKind::SetTops | SmpKind::ClearChange => {
                let info = self.view.switch(at.node)?.wanted_info();
                smp.with_attribute(&info.with_port_state_changed(kind == SmpKind::ClearChange))
            }
            SmpKind::SetLinear { block } => smp.with_attribute(&self.view.switch(at.node)?.linear_block(block)),
            SmpKind::SetMulticast { block, position } => {
                smp.with_attribute(&self.view.switch(at.node)?.multicast_block(block, position))
            }
            // A manager still sends this one as a standby (14.4.1.2).
            SmpKind::Control(SmControl::ACKNOWLEDGE) => {
                smp.with_attribute(&self.sm_info().with_state(SmState::STANDBY))
            }
            SmpKind::Manager | SmpKind::Watch | SmpKind::Control(_) => smp.with_attribute(&self.sm_info()),
            _ => smp,
        })
    }

    fn modifier(&self, at: PortKey, kind: SmpKind) -> u32 {
        // An adapter means the port by which it was reached.
        let port = if self.view.is_switch(at.node) { at.number.0.into() } else { 0 };
        match kind {
            SmpKind::PortInfo | SmpKind::Refresh | SmpKind::SetPortInfo(_) | SmpKind::Reregister => at.number.0.into(),
            SmpKind::SlToVl => port,
            SmpKind::Arbitration { block } => u32::from(block) << 16 | port,
            SmpKind::SetPKeys => port << 16,
            SmpKind::SetLinear { block } => block.into(),
            SmpKind::SetMulticast { block, position } => u32::from(position) << 28 | u32::from(block),
            SmpKind::Control(control) => control.0,
            _ => 0,
        }
    }

    /// Copies alternate between the port's old key and its new one, since a Set may have worked and its answer been lost.
    fn mkey_for(&self, SmpRequest { at, kind }: SmpRequest, earlier: u8) -> u64 {
        let guid = match kind {
            SmpKind::OwnNode => self.guid,
            SmpKind::Probe => self.last_beyond.get(&(self.view[at].guid, at.number)).copied().unwrap_or(Guid(0)),
            _ => self.view[at].guid,
        };
        let known = self.histories.get(&guid).map(|history| history.mkey).filter(|_| earlier.is_multiple_of(2));
        known.unwrap_or_else(|| self.settings.mkey.get(guid).key)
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
        .with_extended_speeds_enabled_2(0)
}
