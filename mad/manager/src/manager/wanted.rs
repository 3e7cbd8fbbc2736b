//! What each port should be, given the settings and its neighbour.

use qibemu_mad::link::Mtu;
use qibemu_mad::smp::{PortInfo, VlCount};
use qibemu_mad::{Guid, PKey};

use super::state::Manager;
use crate::request::Enforcement;
use crate::view::{Port, PortKey};

impl Manager {
    /// The port's PortInfo as it was read, with all that the manager decides put in.
    pub(super) fn wanted_info(&self, at: PortKey) -> PortInfo {
        let port = &self.view[at];
        let mut info = port.info;
        let addresses = self.lids.range_of(port.guid).zip(self.lids.range_of(self.guid));
        if let Some((own, manager)) = addresses.filter(|_| at == self.view.end_port(at)) {
            let mkey = self.settings.mkey.get(port.guid);
            let high_limit = self.settings.vl_high_limit.get(&port.guid).copied().unwrap_or(info.vl_high_limit());
            let timeout = if port.lacks_subnet_timeout { 0 } else { *self.settings.subnet_timeout.get(port.guid) };
            info = info
                .with_lid(own.base)
                .with_lmc(own.lmc)
                .with_sm_lid(manager.base)
                .with_sm_sl(*self.settings.sm_sl.get(port.guid))
                .with_prefix(self.settings.prefix)
                .with_subnet_timeout(timeout)
                .with_vl_high_limit(high_limit)
                .with_mkey(mkey.key)
                .with_mkey_protection(mkey.protection)
                .with_mkey_lease_seconds(mkey.lease_seconds);
        }
        if let Some(far) = port.peer.map(|peer| &self.view[peer]).filter(|far| far.is_read) {
            let mtu = |port: &Port| port.info.mtu_capacity().min(*self.settings.mtu.get(port.guid)).max(Mtu::B256);
            let lanes = |port: &Port| port.info.vl_capacity().clamp(VlCount::ONE, VlCount::FIFTEEN);
            info = info.with_neighbor_mtu(mtu(port).min(mtu(far))).with_operational_vls(lanes(port).min(lanes(far)));
            if let Some(switch) = self.view.switch(at.node) {
                let wanted = self.key_holder(at).map_or(Enforcement::OFF, |it| *self.settings.enforcement.get(it));
                info = info
                    .with_enforce_inbound(wanted.inbound && switch.info.enforces_inbound())
                    .with_enforce_outbound(wanted.outbound && switch.info.enforces_outbound());
            }
        }
        info
    }

    pub(super) fn wanted_pkeys(&self, at: PortKey) -> &[PKey] {
        self.key_holder(at).map_or(&[PKey::DEFAULT], |holder| self.settings.pkeys.get(holder))
    }

    /// A switch has one LID.
    pub(super) fn wanted_lmc(&self, port: Guid) -> u8 {
        if self.is_switch_guid(port) { 0 } else { *self.settings.lmc.get(port) }
    }

    /// The end port whose P_Keys this one has: itself, or the adapter whose packets it checks.
    pub(super) fn key_holder(&self, at: PortKey) -> Option<Guid> {
        let Some(switch) = self.view.switch(at.node).filter(|_| at.number.0 != 0) else {
            return Some(self.view[at].guid);
        };
        let adapter = self.view[at].peer.filter(|peer| !self.view.is_switch(peer.node))?;
        (switch.info.enforces_inbound() || switch.info.enforces_outbound()).then_some(self.view[adapter].guid)
    }
}
