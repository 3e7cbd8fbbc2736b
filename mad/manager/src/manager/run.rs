//! What the manager's host calls: MADs in and out, timers, and status.

use std::collections::BTreeMap;
use std::time::Duration;

use qibemu_mad::link::PortState;
use qibemu_mad::smp::{Notice, SmInfo, SmState, Smp};
use qibemu_mad::{Attribute, Class, Datagram, Guid, Lid, Method, PortNumber, Time};

use super::state::{Manager, Role};
use crate::error::PortError;
use crate::lids::Lids;
use crate::smp::SmpKind;

/// How often other managers are polled.
const TICK: Duration = Duration::from_secs(1);
const TICKS_PER_SWEEP: u64 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ManagerStatus {
    /// Its place in the election. It prints as `discovering`, `standby`, `master` or `not-active`.
    pub state: SmState,
    /// The GUID of its port.
    pub guid: Guid,
    /// The LID of its port, or 0.
    pub lid: Lid,
    pub priority: u8,
    /// The port GUID of the master, which may be this one.
    pub master: Option<Guid>,
    /// The sweeps that it has finished, not counting the periodic ones that found nothing.
    pub sweeps: u64,
    /// It has nothing to do but wait for timers and silent ports.
    pub idle: bool,
    pub nodes: usize,
    pub prefix: u64,
}

/// What the manager last saw of an end port.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ManagedPort {
    pub capability_mask: u32,
    /// How many traps of each number it has sent.
    pub traps: BTreeMap<u16, u64>,
    /// Why the manager has not made it Active.
    pub why: Option<String>,
}

impl Manager {
    /// A manager of priority 0 on the port `guid`, which starts by discovering. `preferred_lids` go by port GUID.
    pub fn new(guid: Guid, preferred_lids: &[(Guid, Lid)], now: Time) -> Self {
        let mut manager = Self { guid, now, next_tick: now + TICK, lids: Lids::new(preferred_lids), ..Self::default() };
        manager.start_over(Role::Discovering);
        manager
    }

    /// Accepts only an adapter beyond this port. Posing as a switch, a guest could invent an endless subnet, and delay
    /// every sweep by answering slowly for it.
    pub fn expect_adapter(&mut self, guid: Guid, port: PortNumber) {
        self.before_adapters.insert((guid, port));
    }

    /// Takes an SMP response, a trap, an SMInfo request or a MAD of class SubnAdm that reached its port.
    pub fn receive(&mut self, now: Time, datagram: Datagram) {
        self.now = now;
        let mad = &datagram.mad;
        match (mad.class(), mad.method(), mad.attribute_id()) {
            (Class::ADMINISTRATION, ..) if self.is_master() => {
                self.view.managers.insert(self.guid, self.sm_info().with_key(0));
                self.admin.receive(now, &self.view, datagram);
                self.read_for_administrator();
            }
            (Class::SUBNET_DIRECTED, Method::GET_RESPONSE, attribute) => {
                let request = self.exchange.request_of(mad.transaction());
                if let Some(request) = request.filter(|request| request.kind.attribute() == attribute) {
                    self.exchange.answered(request);
                    self.take_answer(request, &Smp::from(*mad));
                }
            }
            (Class::SUBNET, Method::TRAP, Notice::ID) => self.take_trap(&datagram),
            (Class::SUBNET | Class::SUBNET_DIRECTED, Method::GET | Method::SET, SmInfo::ID) => {
                self.answer_sm_info(&datagram);
            }
            _ => {}
        }
    }

    /// A link of its own node has come up or gone down. An adapter sends no trap for that, and no trap goes to a standby.
    pub fn link_changed(&mut self) {
        match self.view.own {
            Some(own) if !self.view.is_switch(own.node) => self.exchange.ask(own, SmpKind::PortInfo),
            Some(own) if !self.is_master() => self.read_ports(own.node),
            _ => {}
        }
    }

    /// The next datagram to send. A directed-route request has hop pointer 0; a response is as `Smp::response` made it.
    pub fn poll_transmit(&mut self, now: Time) -> Option<Datagram> {
        self.now = now;
        self.route_changed_groups();
        self.forward_held_traps();
        if let Some(smp) = self.replies.pop_front() {
            self.activity = self.activity.wrapping_add(1);
            return Some(smp);
        }
        let answer = (!self.exchange.has_multicast_under_way()).then(|| self.admin.poll_transmit(now, &self.view));
        answer.flatten().or_else(|| self.next_request())
    }

    fn next_request(&mut self) -> Option<Datagram> {
        loop {
            let attempt = self.exchange.next_attempt(self.now)?;
            if let Some(smp) = self.build(&attempt) {
                self.activity = self.activity.wrapping_add(1);
                return Some(Datagram::new(Lid::PERMISSIVE, Lid::PERMISSIVE, smp.into()));
            }
            self.exchange.abandon(attempt.request);
            self.give_up(attempt.request, PortError::TooFar);
        }
    }

    /// Runs timers, and a bounded batch of work.
    pub fn advance(&mut self, now: Time) {
        self.now = now;
        while let Some(request) = self.exchange.next_lost(now) {
            self.give_up(request, PortError::Timeout);
        }
        self.admin.advance(now, &self.view);
        self.read_for_administrator();
        if self.next_tick <= now {
            self.tick();
        }
        if self.has_work() {
            match self.role {
                Role::Discovering => self.elect(),
                _ => self.step(),
            }
        }
    }

    fn tick(&mut self) {
        (self.ticks, self.next_tick) = (self.ticks + 1, self.now + TICK);
        self.poll_managers();
        match (self.role, self.view.own) {
            (Role::Master { .. }, _) if !self.sweep.is_awake => {
                self.tickets.review(self.now, &self.view, &self.exchange);
                if self.ticks >= TICKS_PER_SWEEP {
                    self.ticks = 0;
                    self.light_sweep();
                }
            }
            // The master may have given it another LID.
            (Role::Standby { .. }, Some(own)) => self.exchange.poll(own, SmpKind::Refresh),
            _ => {}
        }
    }

    fn has_work(&self) -> bool {
        self.exchange.is_settled()
            && match self.role {
                Role::Discovering => self.exchange.open().all(|request| request.kind != SmpKind::Manager),
                Role::Master { .. } => self.sweep.is_awake && self.pause_end().is_none(),
                Role::Standby { .. } | Role::NotActive => false,
            }
    }

    /// When to call [`Self::advance`]. It may change with any other call, and is in the past while work is left.
    pub fn deadline(&self) -> Option<Time> {
        let timers = [self.exchange.deadline(), self.admin.deadline(), self.has_work().then_some(self.now)];
        timers.into_iter().flatten().chain([self.next_tick]).min()
    }

    pub fn status(&self) -> ManagerStatus {
        let own = self.view.own.map(|own| &self.view[own].info);
        let is_working = self.role == Role::Discovering || self.is_master() && self.sweep.is_awake;
        ManagerStatus {
            state: self.role.state(),
            guid: self.guid,
            lid: own.map_or(Lid(0), |info| info.lid()),
            priority: self.priority,
            master: match self.role {
                Role::Master { .. } => Some(self.guid),
                Role::Standby { master, .. } => Some(master),
                Role::Discovering | Role::NotActive => None,
            },
            sweeps: self.sweeps,
            idle: !is_working && self.exchange.is_settled(),
            nodes: self.view.by_node_guid.len(),
            prefix: own.filter(|_| !self.is_master()).map_or(self.settings.prefix, |info| info.prefix()),
        }
    }

    /// What it last saw of the end port with this GUID.
    pub fn port(&self, guid: Guid) -> Option<ManagedPort> {
        let port = self.view.port(self.find(guid)?).filter(|port| port.is_read)?;
        let far = port.peer.map(|peer| &self.view[peer]);
        let held = |guid: Guid| {
            let state = Some(*self.settings.state.get(guid)).filter(|&state| state != PortState::ACTIVE)?;
            Some(format!("`qibemu ctl sm set-state` holds its link at {state}"))
        };
        let why = port.error.map(|error| error.to_string()).or_else(|| held(guid)).or_else(|| held(far?.guid));
        Some(ManagedPort {
            capability_mask: port.info.capabilities().0,
            traps: self.histories.get(&guid).map(|history| history.traps.clone()).unwrap_or_default(),
            why: why.filter(|_| port.info.state() != PortState::ACTIVE),
        })
    }

    pub fn poll_log(&mut self) -> Option<(log::Level, String)> {
        self.log_lines.pop_front()
    }
}
