//! Takes each answer into the view, and asks what follows from it.

use std::collections::HashSet;

use qibemu_mad::link::PortState;
use qibemu_mad::smp::{GuidInfo, NodeInfo, NodeType, PKeyTable, PortInfo, Smp, SwitchInfo};
use qibemu_mad::{Guid, PKey, Status};

use crate::Manager;
use crate::fault::Fault;
use crate::request::{Request, What};
use crate::tree::MAX_PORTS;
use crate::view::{NodeKey, PortKey};

/// The driver answers with the old state if the chip has not changed within 10 ms, and then needs asking again.
const MAX_VAIN_SETS: u8 = 8;

impl Manager {
    pub(crate) fn take_answer(&mut self, request @ Request { at, what }: Request, smp: &Smp) {
        if matches!(what, What::Probe | What::Manager) || what.is_set() && what.concerns_port() {
            self.sweep.count_turn(at);
            if !self.sweep.has_turns_left(at) {
                return self.give_up(request, Fault::Restless);
            }
        }
        let refusal = Some(smp.status()).filter(|&status| status != Status::OK).map(Fault::Refused);
        match (what, refusal) {
            (What::Manager | What::Watch | What::Control(_), _) => {
                self.take_sm_info(request, refusal.is_none().then(|| smp.attribute()));
            }
            // A port may have only one lane, and so no such table.
            (What::SlToVl, Some(_)) => {}
            // The link may have fallen and risen since the port was read.
            (What::SetPortInfo(_) | What::Reregister, Some(fault)) => {
                self.exchange.ask(at, What::PortInfo);
                self.note_vain_set(at, fault);
            }
            (_, Some(fault)) => self.give_up(request, fault),
            (What::OwnNode, None) => self.take_own_node(&smp.attribute()),
            (What::Probe, None) => self.take_neighbour(at, &smp.attribute()),
            (What::Description, None) => {
                self.view.node_mut(at.node).into_iter().for_each(|node| node.description = smp.attribute());
            }
            (What::PortInfo | What::Refresh | What::SetPortInfo(_) | What::Reregister, None) => {
                self.take_port_info(request, smp.attribute::<PortInfo>().with_client_reregister(false));
            }
            (What::SlToVl | What::SetSlToVl, None) => self.view[at].sl_to_vl = smp.attribute(),
            (What::SwitchInfo | What::SetTops | What::ClearChange, None) => {
                self.take_switch_info(request, smp.attribute());
            }
            (What::SetPKeys, None) => {
                self.view[at].pkeys = trimmed(&smp.attribute::<PKeyTable>().entries(), PKey(0));
                self.sweep.subnet_changed();
            }
            (What::SetGuids, None) => self.take_aliases(at, &smp.attribute()),
            (What::SetLinear { .. } | What::SetMulticast { .. }, None) => {}
        }
    }

    /// A request has failed for good.
    pub(crate) fn give_up(&mut self, request @ Request { at, what }: Request, fault: Fault) {
        match what {
            What::Manager | What::Watch | What::Control(_) => return self.take_sm_info(request, None),
            What::OwnNode => return self.exchange.ask(at, what),
            What::Probe => self.unlink(at),
            // A table that the port has refused would only be refused again.
            What::SetPKeys | What::SetGuids | What::SetSlToVl => self.view[at].has_tables &= fault != Fault::Silent,
            What::SetLinear { .. } | What::SetMulticast { .. } | What::SetTops => self.sweep.mistrust(at.node),
            _ => {}
        }
        self.set_aside(at, fault, what != What::Probe);
    }

    /// Leaves a port until the next periodic sweep. `is_own_fault` is false if the trouble lies beyond it.
    pub(crate) fn set_aside(&mut self, at: PortKey, fault: Fault, is_own_fault: bool) {
        let Some(port) = self.view.port_mut(at) else { return };
        let (guid, is_news) = (port.guid, port.fault.replace(fault) != Some(fault));
        port.vain_sets = 0;
        self.resting.insert(at);
        if is_own_fault {
            let facing = port.peer.map(|peer| self.view[peer].guid);
            self.tickets.fail(guid, facing, fault);
            self.sweep.wake();
        }
        if is_news {
            self.note(fault.level(), format!("port {} of {guid}: {fault}", at.number));
        }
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
            return self.give_up(Request { at: near, what: What::Probe }, Fault::NotAnAdapter);
        }
        let (far, is_new) = match self.view.admit(info, Some(near)) {
            Ok(found) => found,
            Err(fault) => return self.give_up(Request { at: near, what: What::Probe }, fault),
        };
        if self.last_beyond.len() >= MAX_PORTS {
            self.last_beyond.clear();
        }
        self.last_beyond.insert((self.view[near].guid, near.number), info.port_guid());
        self.view[near].fault = None;
        if self.view[near].peer != Some(far) {
            self.view.link(near, far);
            self.view[near].has_tables = false;
            self.sweep.shape_changed();
        }
        if is_new || !self.view.is_switch(far.node) {
            // A port that is short of Active may have been reset without the manager seeing its link fall.
            self.view[far].has_tables = false;
            self.read_node(far);
        } else if self.view[far].is_read && self.view[far].info.state() == PortState::DOWN {
            self.exchange.ask(far, What::PortInfo);
        }
    }

    /// Reads a whole switch, or an adapter as far as this port shows it.
    pub(crate) fn read_node(&mut self, at: PortKey) {
        let at = self.view.end_port(at);
        self.exchange.ask(at, What::Description);
        self.exchange.ask(at, What::SlToVl);
        self.exchange.ask(at, What::PortInfo);
        if self.view.is_switch(at.node) {
            self.exchange.ask(at, What::SwitchInfo);
        }
    }

    fn take_switch_info(&mut self, Request { at, what }: Request, info: SwitchInfo) {
        let Some(switch) = self.view.switch_mut(at.node) else { return };
        switch.info = info;
        // The bit is the master's to clear. It does so first, so that no change falls between that and the reading.
        if info.port_state_changed() && self.is_master() && what != What::ClearChange {
            self.exchange.ask(at, What::ClearChange);
        } else if what == What::ClearChange || self.view.port(at.node.port(1)).is_some_and(|port| !port.is_read) {
            self.read_ports(at.node);
        }
    }

    pub(crate) fn read_ports(&mut self, switch: NodeKey) {
        let count = self.view.node(switch).map_or(0, |node| node.info.port_count());
        (1..=count).for_each(|number| self.exchange.ask(switch.port(number), What::PortInfo));
    }

    fn take_port_info(&mut self, Request { at, what }: Request, info: PortInfo) {
        let port = &mut self.view[at];
        let old = std::mem::replace(&mut port.info, info);
        let was_read = std::mem::replace(&mut port.is_read, true);
        let has_fallen = info.state() == PortState::DOWN || was_read && info.state() < old.state();
        port.owes_reregistration &= what != What::Reregister;
        if info != old {
            port.fault = None;
            self.sweep.subnet_changed();
        }
        if let What::SetPortInfo(state) = what {
            if self.wanted_info(at) == info && (state == PortState::NO_CHANGE || state == info.state()) {
                self.view[at].vain_sets = 0;
            } else {
                self.note_vain_set(at, Fault::Unchanged);
            }
        }
        // The sweep passes over a port while it is being asked.
        if what != What::Refresh {
            self.sweep.wake();
        }

        let is_switch = self.view.is_switch(at.node);
        if at == self.view.end_port(at) {
            self.take_end_port(Request { at, what }, was_read.then_some(&old), has_fallen);
        }
        let leads_on = if is_switch { at.number.0 != 0 } else { Some(at) == self.view.own };
        if !leads_on {
            return;
        } else if has_fallen {
            self.unlink(at);
        }
        let Some(port) = self.view.port(at).filter(|_| info.state() > PortState::DOWN) else { return };
        let may_be_new = port.peer.is_none() || what == What::PortInfo && was_read && info.state() != PortState::ACTIVE;
        if may_be_new && self.sweep.has_turns_left(at) {
            self.exchange.ask(at, What::Probe);
        }
        if is_switch && what == What::PortInfo && (!was_read || old.state() == PortState::DOWN) {
            self.exchange.ask(at, What::SlToVl);
        }
    }

    fn take_end_port(&mut self, Request { at, what }: Request, old: Option<&PortInfo>, has_fallen: bool) {
        let (is_master, port) = (self.is_master(), &mut self.view[at]);
        let (guid, info) = (port.guid, port.info);
        // What an Active port registered with another administrator, or before it was cut off, is not known here.
        let is_stranger = !what.is_set() && old.is_none_or(|old| old.sm_lid() != info.sm_lid());
        port.owes_reregistration |= is_master && is_stranger && info.state() == PortState::ACTIVE;
        if has_fallen {
            port.has_tables = false;
            self.admin.port_lost(guid);
        }
        // A link that changed before the switch knew where to send traps has raised none.
        if what.is_set() && old.is_some_and(|old| old.sm_lid() != info.sm_lid()) && self.view.is_switch(at.node) {
            self.exchange.ask(at, What::SwitchInfo);
        }
        if old.is_none() {
            self.sweep.shape_changed();
        }
        self.record(guid).mkey = info.mkey();
        self.look_for_manager(at);
    }

    fn note_vain_set(&mut self, at: PortKey, fault: Fault) {
        self.view[at].vain_sets += 1;
        if self.view[at].vain_sets >= MAX_VAIN_SETS {
            self.set_aside(at, fault, true);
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
            self.resting.remove(at);
            self.admin.port_lost(port.guid);
        }
        if !lost.is_empty() {
            let lost: HashSet<_> = lost.iter().map(|(at, _)| at).collect();
            self.view.by_lid.retain(|_, at| !lost.contains(at));
        }
        if self.view.port(far).is_some() {
            self.exchange.ask(far, What::PortInfo);
        }
        self.sweep.shape_changed();
    }
}

fn trimmed<T: Copy + PartialEq>(entries: &[T], empty: T) -> Vec<T> {
    entries[..entries.iter().rposition(|&entry| entry != empty).map_or(0, |last| last + 1)].to_vec()
}
