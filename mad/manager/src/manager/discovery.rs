//! Takes each answer into the view, and asks what follows from it.

use std::collections::HashSet;

use qibemu_mad::link::PortState;
use qibemu_mad::smp::{Capabilities, GuidInfo, NodeInfo, NodeType, PKeyTable, PortInfo, Smp, SwitchInfo};
use qibemu_mad::{Guid, PKey, Status};

use super::state::Manager;
use crate::error::{MAX_PORTS, PortError};
use crate::smp::{SmpKind, SmpRequest};
use crate::view::PortKey;

/// The driver answers with the old state if the chip has not changed within 10 ms, and then needs asking again.
const MAX_FAILED_SETS: u8 = 8;

impl Manager {
    pub(super) fn take_answer(&mut self, request @ SmpRequest { at, kind }: SmpRequest, smp: &Smp) {
        if matches!(kind, SmpKind::Probe | SmpKind::Manager) || kind.is_set() && kind.concerns_port() {
            self.sweep.count_smp(at);
            if !self.sweep.has_smps_left(at) {
                return self.give_up(request, PortError::Unstable);
            }
        }
        let refusal = Some(smp.status()).filter(|&status| status != Status::OK).map(PortError::Refused);
        match (kind, refusal) {
            (SmpKind::Manager | SmpKind::Watch | SmpKind::Control(_), _) => {
                self.take_sm_info(request, refusal.is_none().then(|| smp.attribute()));
            }
            (SmpKind::Arbitration { block }, _) => self.take_arbitration(at, block, smp),
            // A port may have only one lane, and so no such table.
            (SmpKind::SlToVl, Some(_)) => {}
            // The link may have gone down and come up since the port was read.
            (SmpKind::SetPortInfo(_) | SmpKind::Reregister, Some(error)) => {
                self.exchange.ask(at, SmpKind::PortInfo);
                self.count_failed_set(at, error);
            }
            (_, Some(error)) => self.give_up(request, error),
            (SmpKind::OwnNode, None) => self.take_own_node(&smp.attribute()),
            (SmpKind::Probe, None) => self.take_neighbour(at, &smp.attribute()),
            (SmpKind::Description, None) => {
                self.view.node_mut(at.node).into_iter().for_each(|node| node.description = smp.attribute());
            }
            (SmpKind::PortInfo | SmpKind::Refresh | SmpKind::SetPortInfo(_) | SmpKind::Reregister, None) => {
                self.take_port_info(request, smp.attribute::<PortInfo>().with_client_reregister(false));
            }
            (SmpKind::SlToVl | SmpKind::SetSlToVl, None) => self.view[at].sl_to_vl = smp.attribute(),
            (SmpKind::SwitchInfo | SmpKind::SetTops | SmpKind::ClearChange, None) => {
                self.take_switch_info(request, smp.attribute());
            }
            (SmpKind::SetPKeys, None) => {
                self.view[at].pkeys = trimmed(&smp.attribute::<PKeyTable>().entries(), PKey(0));
                self.sweep.subnet_changed();
            }
            (SmpKind::SetGuids, None) => self.take_aliases(at, &smp.attribute()),
            (SmpKind::SetLinear { .. } | SmpKind::SetMulticast { .. }, None) => {}
        }
    }

    /// A request has failed for good.
    pub(super) fn give_up(&mut self, request @ SmpRequest { at, kind }: SmpRequest, error: PortError) {
        match kind {
            SmpKind::Manager | SmpKind::Watch | SmpKind::Control(_) => return self.take_sm_info(request, None),
            SmpKind::OwnNode => return self.exchange.ask(at, kind),
            SmpKind::Arbitration { .. } => return,
            SmpKind::Probe => self.unlink(at),
            // A table that the port has refused would only be refused again.
            SmpKind::SetPKeys | SmpKind::SetGuids | SmpKind::SetSlToVl => {
                self.view[at].has_tables &= error != PortError::Timeout
            }
            SmpKind::SetLinear { .. } | SmpKind::SetMulticast { .. } | SmpKind::SetTops => {
                self.sweep.stale_switches.insert(at.node);
            }
            _ => {}
        }
        self.suspend(at, error, kind != SmpKind::Probe);
    }

    fn take_own_node(&mut self, info: &NodeInfo) {
        if let Ok((at, _)) = self.view.admit(info, None) {
            self.view.own = Some(self.view.end_port(at));
            self.read_node(at);
        }
    }

    fn take_neighbour(&mut self, near: PortKey, info: &NodeInfo) {
        let is_another = |peer: PortKey| (self.view[peer].guid, peer.number) != (info.port_guid(), info.local_port());
        if self.view[near].peer.is_some_and(is_another) {
            self.unlink(near);
        }
        let Some(port) = self.view.port(near) else { return };
        if info.node_type() != NodeType::ADAPTER && self.before_adapters.contains(&(port.guid, near.number)) {
            return self.give_up(SmpRequest { at: near, kind: SmpKind::Probe }, PortError::NotAnAdapter);
        }
        let (far, is_new) = match self.view.admit(info, Some(near)) {
            Ok(found) => found,
            Err(error) => return self.give_up(SmpRequest { at: near, kind: SmpKind::Probe }, error),
        };
        if self.last_beyond.len() >= MAX_PORTS {
            self.last_beyond.clear();
        }
        self.last_beyond.insert((self.view[near].guid, near.number), info.port_guid());
        self.view[near].error = None;
        if self.view[near].peer != Some(far) {
            (self.view[near].peer, self.view[far].peer) = (Some(far), Some(near));
            self.view[near].has_tables = false;
            self.sweep.topology_changed();
        }
        if is_new || !self.view.is_switch(far.node) {
            // A port that is short of Active may have been reset without the manager seeing its link go down.
            self.view[far].has_tables = false;
            self.read_node(far);
        } else if self.view[far].is_read && self.view[far].info.state() == PortState::DOWN {
            self.exchange.ask(far, SmpKind::PortInfo);
        }
    }

    fn take_switch_info(&mut self, SmpRequest { at, kind }: SmpRequest, info: SwitchInfo) {
        let Some(switch) = self.view.switch_mut(at.node) else { return };
        switch.info = info;
        // The bit is the master's to clear. It does so first, so that no change between that and the reading is missed.
        if info.port_state_changed() && self.is_master() && kind != SmpKind::ClearChange {
            self.exchange.ask(at, SmpKind::ClearChange);
        } else if kind == SmpKind::ClearChange || self.view.port(at.node.port(1)).is_some_and(|port| !port.is_read) {
            self.read_ports(at.node);
        }
    }

    fn take_port_info(&mut self, SmpRequest { at, kind }: SmpRequest, info: PortInfo) {
        let port = &mut self.view[at];
        let old = std::mem::replace(&mut port.info, info);
        let was_read = std::mem::replace(&mut port.is_read, true);
        let went_down = info.state() == PortState::DOWN || was_read && info.state() < old.state();
        port.needs_reregistration &= kind != SmpKind::Reregister;
        if info != old {
            port.error = None;
            self.sweep.subnet_changed();
        }
        if let SmpKind::SetPortInfo(state) = kind {
            // One miss may be a setting that changed while the Set was under way.
            let timeout_missed = info.subnet_timeout() == 0 && self.wanted_info(at).subnet_timeout() != 0;
            self.view[at].lacks_subnet_timeout |= timeout_missed && self.view[at].failed_sets > 0;
            if self.wanted_info(at) == info && (state == PortState::NO_CHANGE || state == info.state()) {
                self.view[at].failed_sets = 0;
            } else {
                self.count_failed_set(at, PortError::Unchanged);
            }
        }
        // The sweep passes over a port while it is being asked.
        if kind != SmpKind::Refresh {
            self.sweep.wake();
        }

        let is_switch = self.view.is_switch(at.node);
        if at == self.view.end_port(at) {
            self.take_end_port(SmpRequest { at, kind }, was_read.then_some(&old), went_down);
        }
        let leads_on = if is_switch { at.number.0 != 0 } else { Some(at) == self.view.own };
        if !leads_on {
            return;
        } else if went_down {
            self.unlink(at);
        }
        let Some(port) = self.view.port(at).filter(|_| info.state() > PortState::DOWN) else { return };
        let may_be_new =
            port.peer.is_none() || kind == SmpKind::PortInfo && was_read && info.state() != PortState::ACTIVE;
        if may_be_new && self.sweep.has_smps_left(at) {
            self.exchange.ask(at, SmpKind::Probe);
        }
        if is_switch && kind == SmpKind::PortInfo && (!was_read || old.state() == PortState::DOWN) {
            self.exchange.ask(at, SmpKind::SlToVl);
        }
    }

    fn take_end_port(&mut self, SmpRequest { at, kind }: SmpRequest, old: Option<&PortInfo>, went_down: bool) {
        let (is_master, port) = (self.is_master(), &mut self.view[at]);
        let (guid, info) = (port.guid, port.info);
        // What an Active port registered with another administrator, or before it was cut off, is not known here.
        let had_other_manager = !kind.is_set() && old.is_none_or(|old| old.sm_lid() != info.sm_lid());
        port.needs_reregistration |= is_master && had_other_manager && info.state() == PortState::ACTIVE;
        if went_down {
            port.has_tables = false;
            self.admin.remove_port(&self.view, guid);
        }
        // A link that changed before the switch knew where to send traps has raised none.
        if kind.is_set() && old.is_some_and(|old| old.sm_lid() != info.sm_lid()) && self.view.is_switch(at.node) {
            self.exchange.ask(at, SmpKind::SwitchInfo);
        }
        // An adapter without the table need not answer, and iPXE's does not.
        let has_sl_to_vl = info.capabilities().contains(Capabilities::SL_MAPPING);
        if kind == SmpKind::PortInfo && has_sl_to_vl && !self.view.is_switch(at.node) {
            self.exchange.ask(at, SmpKind::SlToVl);
        }
        if old.is_none() {
            self.sweep.topology_changed();
        }
        // The GIDs may have changed again while the request was under way.
        let has_read_gids =
            kind == SmpKind::Reregister && self.view[at].has_tables && info.prefix() == self.settings.prefix;
        let history = self.history_mut(guid);
        history.mkey = info.mkey();
        history.may_know_old_gids &= !has_read_gids;
        self.look_for_manager(at);
    }

    fn count_failed_set(&mut self, at: PortKey, error: PortError) {
        self.view[at].failed_sets += 1;
        if self.view[at].failed_sets >= MAX_FAILED_SETS {
            self.suspend(at, error, true);
        }
    }

    fn take_aliases(&mut self, at: PortKey, table: &GuidInfo) {
        let aliases = trimmed(&table.entries()[1..], Guid(0));
        for old in std::mem::replace(&mut self.view[at].aliases, aliases.clone()) {
            self.view.by_alias.remove(&old);
        }
        self.view.by_alias.extend(aliases.into_iter().filter(|&alias| alias != Guid(0)).map(|alias| (alias, at)));
        self.sweep.subnet_changed();
    }

    fn unlink(&mut self, near: PortKey) {
        let Some(far) = self.view[near].peer else { return };
        let lost = self.view.unlink(near);
        for (at, port) in &lost {
            self.exchange.abandon_port(*at);
            self.suspended.remove(at);
            self.admin.remove_port(&self.view, port.guid);
        }
        if !lost.is_empty() {
            let lost: HashSet<_> = lost.iter().map(|(at, _)| at).collect();
            self.view.by_lid.retain(|_, at| !lost.contains(at));
        }
        if self.view.port(far).is_some() {
            self.exchange.ask(far, SmpKind::PortInfo);
        }
        self.sweep.topology_changed();
    }
}

fn trimmed<T: Copy + PartialEq>(entries: &[T], empty: T) -> Vec<T> {
    entries[..entries.iter().rposition(|&entry| entry != empty).map_or(0, |last| last + 1)].to_vec()
}
