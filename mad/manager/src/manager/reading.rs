//! Asks for the Gets that bring a part of the view up to date.

use std::mem;

use qibemu_mad::link::PortState;

use super::state::Manager;
use crate::smp::SmpKind;
use crate::view::{NodeKey, PortKey};

impl Manager {
    /// Reads a whole switch, or an adapter as far as this port shows it.
    pub(super) fn read_node(&mut self, at: PortKey) {
        let at = self.view.end_port(at);
        self.exchange.ask(at, SmpKind::Description);
        self.exchange.ask(at, SmpKind::SlToVl);
        self.exchange.ask(at, SmpKind::PortInfo);
        if self.view.is_switch(at.node) {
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
        self.sweep.clear_smp_counts();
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
