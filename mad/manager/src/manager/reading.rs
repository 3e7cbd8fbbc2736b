//! Asks for the Gets that bring a part of the view up to date.

use std::mem;

use qibemu_mad::link::PortState;
use qibemu_mad::smp::{Notice, Smp, Trap, VlArbitration};
use qibemu_mad::{Datagram, Status};

use super::state::Manager;
use crate::smp::{SmpKind, SmpRequest};
use crate::view::{NodeKey, PortKey};

/// A guest chooses the numbers of its traps.
const MAX_TRAP_KINDS_COUNTED: usize = 32;
/// Past this many, a trap is passed on at once.
const MAX_HELD_TRAPS: usize = 64;

impl Manager {
    /// Counts and represses a trap, and reads the port or switch that sent it again (14.4.8).
    pub(super) fn take_trap(&mut self, datagram: &Datagram) {
        let smp = Smp::from(datagram.mad);
        let notice: Notice = smp.attribute();
        // Without a repress the trap comes again, by when its sender may be known.
        let Some(at) = self.view.find_lid(datagram.slid) else { return };
        let (guid, mkey) = (self.view[at].guid, self.view[at].info.mkey());
        self.reply(datagram.reply(smp.response(Status::OK).with_mkey(mkey).into()));
        self.log(log::Level::Debug, notice.to_string());
        if !self.is_master() {
            return;
        }
        if notice.generic() && notice.trap() == Trap::LOCAL_CHANGE && self.held_traps.len() < MAX_HELD_TRAPS {
            self.held_traps.push((guid, notice));
        } else {
            self.admin.forward_trap(&self.view, &self.view[at], notice);
        }
        if !notice.generic() {
            return;
        }
        let counts = &mut self.history_mut(guid).traps;
        if counts.len() < MAX_TRAP_KINDS_COUNTED || counts.contains_key(&notice.trap().0) {
            *counts.entry(notice.trap().0).or_default() += 1;
        }
        match notice.trap() {
            Trap::LINK_CHANGED if self.view.is_switch(at.node) => self.exchange.ask(at, SmpKind::SwitchInfo),
            Trap::LOCAL_CHANGE => {
                self.exchange.ask(at, SmpKind::Refresh);
                self.exchange.ask(at, SmpKind::Description);
            }
            _ => self.exchange.ask(at, SmpKind::Refresh),
        }
    }

    /// A subscriber such as srp_daemon asks for the sender's records as soon as it hears, so they must show the change.
    pub(super) fn forward_held_traps(&mut self) {
        self.held_traps.retain(|&(sender, notice)| {
            let Some(&at) = self.view.by_guid.get(&sender) else { return false };
            let is_open = |kind| self.exchange.is_open(SmpRequest { at, kind });
            let is_stale = is_open(SmpKind::Refresh) || is_open(SmpKind::Description);
            if !is_stale {
                self.admin.forward_trap(&self.view, &self.view[at], notice);
            }
            is_stale
        });
    }

    /// Reads the tables for which queries wait.
    pub(super) fn read_for_administrator(&mut self) {
        while let Some((at, block)) = self.admin.arbitration.poll_unasked() {
            self.exchange.poll(at, SmpKind::Arbitration { block });
        }
    }

    /// A port that refuses has no such block.
    pub(super) fn take_arbitration(&mut self, at: PortKey, block: u8, smp: &Smp) {
        let table = if smp.status() == Status::OK { smp.attribute() } else { VlArbitration::default() };
        self.admin.arbitration.take(self.now, (self.view[at].guid, at.number, block), table);
    }

    /// Reads a whole switch, or an adapter as far as this port shows it.
    pub(super) fn read_node(&mut self, at: PortKey) {
        let at = self.view.end_port(at);
        self.exchange.ask(at, SmpKind::Description);
        self.exchange.ask(at, SmpKind::PortInfo);
        if self.view.is_switch(at.node) {
            self.exchange.ask(at, SmpKind::SlToVl);
            self.exchange.ask(at, SmpKind::SwitchInfo);
        }
    }

    pub(super) fn read_ports(&mut self, switch: NodeKey) {
        let count = self.view.node(switch).map_or(0, |node| node.info.port_count());
        (1..=count).for_each(|number| self.exchange.ask(switch.port(number), SmpKind::PortInfo));
    }

    /// Reads every port again and rewrites every table. Only the nodes and links are kept.
    pub(super) fn read_everything(&mut self) {
        let ports: Vec<_> = self.view.ports().map(|(at, _)| at).collect();
        for at in ports {
            self.view[at].has_tables = false;
            if at == self.view.end_port(at) {
                self.read_node(at);
            } else {
                self.exchange.ask(at, SmpKind::PortInfo);
            }
        }
        self.sweep.stale_switches.extend(self.view.switches());
        self.forget_stale_tables();
    }

    /// The periodic sweep. It finds what a lost trap has hidden, and gives ports that failed another chance.
    pub(super) fn light_sweep(&mut self) {
        self.sweep.smp_counts.clear();
        for switch in self.view.switches() {
            self.exchange.poll(switch.port(0), SmpKind::SwitchInfo);
        }
        for at in mem::take(&mut self.suspended) {
            self.retry(at);
        }
        self.forget_stale_tables();
    }

    pub(super) fn retry(&mut self, at: PortKey) {
        self.suspended.remove(&at);
        if at == self.view.end_port(at) {
            self.read_node(at);
        } else if self.view[at].peer.is_none() && self.view[at].info.state() > PortState::DOWN {
            self.exchange.poll(at, SmpKind::Probe);
        } else {
            self.exchange.ask(at, SmpKind::PortInfo);
        }
    }

    fn forget_stale_tables(&mut self) {
        for key in mem::take(&mut self.sweep.stale_switches) {
            if let Some(switch) = self.view.switch_mut(key) {
                (switch.linear, switch.multicast, switch.multicast_blocks) = Default::default();
                self.sweep.topology_changed();
            }
        }
    }
}
