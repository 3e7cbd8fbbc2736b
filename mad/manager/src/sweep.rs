//! The master's work: brings the subnet, a step at a time, to what it should be.
//!
//! A step waits for the answers to the one before, but not for a slow port. That port is passed over, and its answer
//! wakes the sweep again.

use std::collections::{BTreeSet, HashMap};
use std::mem;

use qibemu_mad::link::{Mtu, PortState};
use qibemu_mad::smp::{Capabilities, PortInfo, VlCount};
use qibemu_mad::{Guid, PKey};

use crate::Manager;
use crate::fault::Fault;
use crate::lids::Claim;
use crate::request::What;
use crate::routing::Routing;
use crate::tickets::Progress;
use crate::view::{NodeKey, Port, PortKey};

/// The probes and Sets that one port may draw in one sweep. A sound one needs fewer than ten, and one that answers
/// at once but never settles would keep the sweep from its later steps for good.
const MAX_TURNS: u8 = 24;

/// The work that is owed.
#[derive(Default)]
pub struct Sweep {
    is_awake: bool,
    /// Links or LIDs have changed since the routes were worked out.
    needs_routes: bool,
    routing: Option<Routing>,
    /// The administrator has yet to hear of a change.
    has_news: bool,
    /// Switches whose tables may not be what the view says.
    mistrusted: BTreeSet<NodeKey>,
    turns: HashMap<PortKey, u8>,
}

impl Sweep {
    pub fn is_awake(&self) -> bool {
        self.is_awake
    }

    pub fn wake(&mut self) {
        self.is_awake = true;
    }

    pub fn subnet_changed(&mut self) {
        (self.is_awake, self.has_news) = (true, true);
    }

    pub fn shape_changed(&mut self) {
        (self.needs_routes, self.routing) = (true, None);
        self.subnet_changed();
    }

    pub fn count_turn(&mut self, at: PortKey) {
        let turns = self.turns.entry(at).or_default();
        *turns = turns.saturating_add(1);
    }

    pub fn has_turns_left(&self, at: PortKey) -> bool {
        self.turns.get(&at).is_none_or(|&turns| turns < MAX_TURNS)
    }

    pub fn mistrust(&mut self, switch: NodeKey) {
        self.mistrusted.insert(switch);
    }
}

impl Manager {
    /// Takes the first step that has something to send.
    pub(crate) fn step(&mut self) {
        if mem::take(&mut self.sweep.needs_routes) {
            self.view.regrow();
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
        if mem::take(&mut self.sweep.has_news) {
            self.admin.subnet_changed(&self.view);
            while let Some(port) = self.admin.poll_reregistration() {
                self.find(port).into_iter().for_each(|at| self.view[at].owes_reregistration = true);
            }
        }
        if self.ask_each_port(Self::raise) || self.ask_each_port(Self::reregister) {
            return;
        }
        (self.sweep.is_awake, self.sweep.turns) = (false, HashMap::new());
        self.sweeps += 1;
        self.review_tickets();
    }

    /// Gives up what the view says, short of the nodes and links themselves.
    pub(crate) fn read_everything(&mut self) {
        let ports: Vec<_> = self.view.ports().map(|(at, _)| at).collect();
        for at in ports {
            self.view[at].has_tables = false;
            if at == self.view.end_port(at) {
                self.read_node(at);
            } else {
                self.exchange.ask(at, What::PortInfo);
            }
        }
        self.sweep.mistrusted.extend(self.view.switches());
        self.forget_mistrusted_tables();
    }

    /// The periodic sweep. It finds what a lost trap has hidden, and gives ports that failed another chance.
    pub(crate) fn light_sweep(&mut self) {
        self.sweep.turns.clear();
        for switch in self.view.switches() {
            self.exchange.poll(switch.port(0), What::SwitchInfo);
        }
        for at in mem::take(&mut self.resting) {
            self.retry(at);
        }
        self.forget_mistrusted_tables();
    }

    pub(crate) fn retry(&mut self, at: PortKey) {
        self.resting.remove(&at);
        if at == self.view.end_port(at) {
            self.read_node(at);
        } else if self.view[at].peer.is_none() && self.view[at].info.state() > PortState::DOWN {
            self.exchange.poll(at, What::Probe);
        } else {
            self.exchange.ask(at, What::PortInfo);
        }
    }

    fn forget_mistrusted_tables(&mut self) {
        for key in mem::take(&mut self.sweep.mistrusted) {
            if let Some(switch) = self.view.switch_mut(key) {
                (switch.linear, switch.multicast, switch.multicast_blocks) = Default::default();
                self.sweep.shape_changed();
            }
        }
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
                None => self.set_aside(at, Fault::NoLid, true),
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
        port.is_read && has_addresses && !self.resting.contains(&at) && !self.exchange.is_busy(at)
    }

    fn has_lid(&self, at: PortKey) -> bool {
        self.lids.range_of(self.view[at].guid).is_some_and(|range| self.view.find_lid(range.base) == Some(at))
    }

    fn configure(&mut self, at: PortKey) -> bool {
        let lacks_tables = !mem::replace(&mut self.view[at].has_tables, true);
        let needs_keys = lacks_tables && self.key_holder(at).is_some();
        if needs_keys {
            self.exchange.ask(at, What::SetPKeys);
        }
        if needs_keys && !self.view.is_switch(at.node) && self.view[at].info.guid_capacity() > 1 {
            self.exchange.ask(at, What::SetGuids);
        }
        if needs_keys && self.orders.sl_to_vl(self.view[at].guid).is_some() {
            self.exchange.ask(at, What::SetSlToVl);
        }
        let differs = self.wanted_info(at) != self.view[at].info;
        if differs {
            self.exchange.ask(at, What::SetPortInfo(PortState::NO_CHANGE));
        }
        needs_keys || differs
    }

    /// Moves a port one state towards the one that its link should have (7.2.7).
    fn raise(&mut self, at: PortKey) -> bool {
        let Some(peer) = self.view[at].peer.filter(|&peer| self.is_ready(peer)) else { return false };
        let (near, far) = (&self.view[at], &self.view[peer]);
        let wanted = self.orders.state(near.guid).min(self.orders.state(far.guid));
        // An adapter speaks as soon as it is Active, so its switch must be by then.
        let waits_for_switch = !self.view.is_switch(at.node) && self.view.is_switch(peer.node);
        let peer_needs = if waits_for_switch { PortState::ACTIVE } else { PortState::ARMED };
        let next = match near.info.state() {
            // The only way back is through Down. The nearer end takes it, so that the answer can still come.
            state if state > wanted && self.view.upstream(at) != Some(peer) => PortState::DOWN,
            PortState::INIT if wanted > PortState::INIT => PortState::ARMED,
            PortState::ARMED if wanted > PortState::ARMED && far.info.state() >= peer_needs => PortState::ACTIVE,
            _ => return false,
        };
        self.exchange.ask(at, What::SetPortInfo(next));
        true
    }

    fn reregister(&mut self, at: PortKey) -> bool {
        let port = &mut self.view[at];
        port.owes_reregistration &= port.info.capabilities().contains(Capabilities::CLIENT_REREGISTER);
        if port.owes_reregistration {
            self.exchange.ask(at, What::Reregister);
        }
        port.owes_reregistration
    }

    /// The port's PortInfo as it was read, with all that the manager decides put in.
    pub(crate) fn wanted_info(&self, at: PortKey) -> PortInfo {
        let port = &self.view[at];
        let mut info = port.info;
        let addresses = self.lids.range_of(port.guid).zip(self.lids.range_of(self.guid));
        if let Some((own, manager)) = addresses.filter(|_| at == self.view.end_port(at)) {
            let mkey = self.orders.mkey(port.guid);
            info = info
                .with_lid(own.base)
                .with_lmc(own.lmc)
                .with_sm_lid(manager.base)
                .with_sm_sl(self.orders.sm_sl(port.guid))
                .with_prefix(self.orders.prefix)
                .with_subnet_timeout(self.orders.subnet_timeout(port.guid))
                .with_vl_high_limit(self.orders.vl_high_limit(port.guid).unwrap_or(info.vl_high_limit()))
                .with_mkey(mkey.key)
                .with_mkey_protection(mkey.protection)
                .with_mkey_lease_seconds(mkey.lease_seconds);
        }
        if let Some(far) = port.peer.map(|peer| &self.view[peer]).filter(|far| far.is_read) {
            let mtu = |port: &Port| port.info.mtu_capacity().min(self.orders.mtu(port.guid)).max(Mtu::B256);
            let lanes = |port: &Port| port.info.vl_capacity().clamp(VlCount::ONE, VlCount::FIFTEEN);
            info = info.with_neighbor_mtu(mtu(port).min(mtu(far))).with_operational_vls(lanes(port).min(lanes(far)));
            if self.view.is_switch(at.node) {
                // A switch stops forged keys. What comes to an adapter is left to that adapter's own check.
                info = info.with_enforce_inbound(self.key_holder(at).is_some()).with_enforce_outbound(false);
            }
        }
        info
    }

    pub(crate) fn wanted_pkeys(&self, at: PortKey) -> &[PKey] {
        self.key_holder(at).map_or(&[PKey::DEFAULT], |holder| self.orders.pkeys(holder))
    }

    /// The end port whose P_Keys this one has: itself, or the adapter whose packets it checks.
    fn key_holder(&self, at: PortKey) -> Option<Guid> {
        let Some(switch) = self.view.switch(at.node).filter(|_| at.number.0 != 0) else {
            return Some(self.view[at].guid);
        };
        let adapter = self.view[at].peer.filter(|peer| !self.view.is_switch(peer.node))?;
        switch.info.enforces_inbound().then_some(self.view[adapter].guid)
    }

    pub(crate) fn review_tickets(&mut self) {
        if self.tickets.is_empty() {
            return;
        }
        let mut tickets = mem::take(&mut self.tickets);
        tickets.review(self.now, |port| {
            let is_busy = match port.map(|port| self.find(port)) {
                Some(None) => return Progress::Absent,
                Some(Some(at)) => self.view[at].peer.into_iter().chain([at]).any(|end| self.exchange.is_busy(end)),
                None => self.exchange.open().any(|request| request.what.concerns_port()),
            };
            if is_busy { Progress::Busy } else { Progress::Done }
        });
        self.tickets = tickets;
    }
}
