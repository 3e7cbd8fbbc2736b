//! The master's work: brings the subnet, a step at a time, to what it should be.
//!
//! A step waits for the answers to the one before, but not for a slow port. That port is passed over, and its answer
//! wakes the sweep again.

use std::mem;

use qibemu_mad::Gid;
use qibemu_mad::link::PortState;
use qibemu_mad::smp::Capabilities;

use super::state::Manager;
use crate::error::PortError;
use crate::lids::Claim;
use crate::routing::Routing;
use crate::smp::SmpKind;
use crate::view::{Port, PortKey};

impl Manager {
    /// Takes the first step that has something to send.
    pub(super) fn step(&mut self) {
        if mem::take(&mut self.sweep.needs_routes) {
            self.view.rebuild_tree();
            self.assign_lids();
            self.sweep.routing = Some(Routing::new(&self.view));
        }
        if let Some(routing) = &mut self.sweep.routing {
            if !routing.step(&mut self.view, &mut self.exchange) {
                self.sweep.routing = None;
                self.route_all_groups();
            }
            return;
        }
        if self.ask_each_port(Self::configure) {
            return;
        }
        if mem::take(&mut self.sweep.admin_is_stale) {
            for port in self.admin.subnet_changed(&self.view) {
                let Some(at) = self.find(port) else { continue };
                self.view[at].needs_reregistration = true;
            }
        }
        if self.ask_each_port(Self::step_state) || self.ask_each_port(Self::reregister) {
            return;
        }
        self.sweep.finish();
        self.admin.sweep_finished(&self.view);
        self.sweeps += 1;
        self.tickets.review(self.now, &self.view, &self.exchange);
    }

    fn assign_lids(&mut self) {
        let is_ready = |&(at, port): &(PortKey, &Port)| port.is_read && at == self.view.end_port(at);
        let claim = |(at, port): (PortKey, &Port)| {
            (at, Claim { port: port.guid, lmc: self.wanted_lmc(port.guid), present: port.info.lid() })
        };
        let (ports, claims): (Vec<_>, Vec<_>) = self.view.ports().filter(is_ready).map(claim).unzip();
        self.lids.settle(&claims);
        self.view.by_lid.clear();
        for (at, claim) in ports.into_iter().zip(claims) {
            match self.lids.range_of(claim.port) {
                Some(range) => self.view.by_lid.extend(range.lids().map(|lid| (lid, at))),
                None => self.suspend(at, PortError::NoLid, true),
            }
        }
    }

    /// Lets `ask` send to each port that is ready for it. Says whether it sent anything.
    fn ask_each_port(&mut self, ask: fn(&mut Self, PortKey) -> bool) -> bool {
        let in_use = self
            .view
            .ports()
            .filter(|(at, port)| port.peer.is_some() || Some(*at) == self.view.own || at.number.0 == 0);
        let ready: Vec<_> = in_use.map(|(at, _)| at).filter(|&at| self.is_ready(at)).collect();
        ready.into_iter().filter(|&at| ask(self, at)).count() > 0
    }

    fn is_ready(&self, at: PortKey) -> bool {
        let port = &self.view[at];
        let has_addresses =
            at != self.view.end_port(at) || self.has_lid(at) && self.view.own.is_some_and(|own| self.has_lid(own));
        port.is_read && has_addresses && !self.suspended.contains(&at) && !self.exchange.is_busy(at)
    }

    fn has_lid(&self, at: PortKey) -> bool {
        self.lids.range_of(self.view[at].guid).is_some_and(|range| self.view.find_lid(range.base) == Some(at))
    }

    fn configure(&mut self, at: PortKey) -> bool {
        let lacks_tables = !mem::replace(&mut self.view[at].has_tables, true);
        let needs_keys = lacks_tables && self.key_holder(at).is_some();
        if needs_keys {
            self.exchange.ask(at, SmpKind::SetPKeys);
        }
        if needs_keys && !self.view.is_switch(at.node) && self.view[at].info.guid_capacity() > 1 {
            self.exchange.ask(at, SmpKind::SetGuids);
        }
        if needs_keys && self.settings.sl_to_vl.contains_key(&self.view[at].guid) {
            self.exchange.ask(at, SmpKind::SetSlToVl);
        }
        let guid = self.view[at].guid;
        if needs_keys && self.view[at].info.state() == PortState::INIT && self.may_have_other_gids(at) {
            self.history_mut(guid).may_know_old_gids = true;
        }
        if at == self.view.end_port(at) && self.histories.get(&guid).is_some_and(|it| it.may_know_old_gids) {
            self.view[at].needs_reregistration = true;
        }
        let differs = self.wanted_info(at) != self.view[at].info;
        if differs {
            self.exchange.ask(at, SmpKind::SetPortInfo(PortState::NO_CHANGE));
        }
        needs_keys || differs
    }

    /// Whether the host of a port that comes up may know other GIDs than it is about to get. Linux reads them again only
    /// at a ClientReregister, and the port may have missed one, or have lost its GIDs with its driver.
    fn may_have_other_gids(&self, at: PortKey) -> bool {
        let (port, is_usual) = (&self.view[at], |prefix| [0, Gid::DEFAULT_PREFIX].contains(&prefix));
        !is_usual(self.settings.prefix)
            || !is_usual(port.info.prefix())
            || !self.settings.aliases.get(port.guid).is_empty()
    }

    /// Moves a port one state towards the one that its link should have (7.2.7).
    fn step_state(&mut self, at: PortKey) -> bool {
        let Some(peer) = self.view[at].peer.filter(|&peer| self.is_ready(peer)) else { return false };
        let (near, far) = (&self.view[at], &self.view[peer]);
        let wanted = *self.settings.state.get(near.guid).min(self.settings.state.get(far.guid));
        // An adapter sends as soon as it is Active, so its switch must be by then.
        let waits_for_switch = !self.view.is_switch(at.node) && self.view.is_switch(peer.node);
        let peer_needs = if waits_for_switch { PortState::ACTIVE } else { PortState::ARMED };
        let next = match near.info.state() {
            // The only way back is through Down. The nearer end takes it, so that the answer can still come.
            state if state > wanted && self.view.upstream(at) != Some(peer) => PortState::DOWN,
            PortState::INIT if wanted > PortState::INIT => PortState::ARMED,
            PortState::ARMED if wanted > PortState::ARMED && far.info.state() >= peer_needs => PortState::ACTIVE,
            _ => return false,
        };
        self.exchange.ask(at, SmpKind::SetPortInfo(next));
        true
    }

    fn reregister(&mut self, at: PortKey) -> bool {
        let port = &mut self.view[at];
        port.needs_reregistration &= port.info.capabilities().contains(Capabilities::CLIENT_REREGISTER);
        if port.needs_reregistration {
            self.exchange.ask(at, SmpKind::Reregister);
        }
        port.needs_reregistration
    }
}
