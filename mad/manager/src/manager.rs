//! A subnet manager with its administrator, as its host node sees it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::time::Duration;

use qibemu_mad::link::PortState;
use qibemu_mad::smp::{Notice, SmInfo, Smp};
use qibemu_mad::{Attribute, Class, Datagram, Guid, Lid, Method, PortNumber, Time};

use crate::admin::Administrator;
use crate::election::{Failed, Role};
use crate::exchange::Exchange;
use crate::fault::Fault;
use crate::lids::Lids;
use crate::orders::Orders;
use crate::request::What;
use crate::sweep::Sweep;
use crate::tickets::Tickets;
use crate::view::{PortKey, View};
use crate::{Command, CommandError, ManagedPort, ManagerStatus, Ticket};

/// How often other managers are polled.
const TICK: Duration = Duration::from_secs(1);
const TICKS_PER_SWEEP: u64 = 5;
/// The replies and notes that may wait. Their number is up to guests.
const MAX_WAITING: usize = 4096;
/// Twice as many ports as have LIDs. Past that, those that have left are forgotten.
const MAX_RECORDS: usize = 2 * Lid::FIRST_MULTICAST.0 as usize;

/// How a manager starts.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The GUID of its port.
    pub guid: Guid,
    /// Its priority in elections, from 0 to 15.
    pub priority: u8,
    /// The LID that each port should get, by port GUID.
    pub preferred_lids: Vec<(Guid, Lid)>,
}

/// What outlasts an end port's stay in the view.
#[derive(Default)]
pub(crate) struct Record {
    pub mkey: u64,
    pub traps: BTreeMap<u16, u64>,
}

/// A subnet manager. It knows the subnet only through MADs, does no I/O and reads no clock.
pub struct Manager {
    pub(crate) guid: Guid,
    pub(crate) priority: u8,
    pub(crate) role: Role,
    pub(crate) last_master: Option<Guid>,
    pub(crate) failed: Option<Failed>,
    /// Another manager's Get of SMInfo, which is answered once that manager's state is known.
    pub(crate) held_poll: Option<Datagram>,
    /// Counts the SMPs that it sends.
    pub(crate) activity: u32,
    /// The last time that a caller gave.
    pub(crate) now: Time,

    pub(crate) view: View,
    pub(crate) records: HashMap<Guid, Record>,
    /// The GUID last found beyond each port, which tells what M_Key to try there.
    pub(crate) last_beyond: HashMap<(Guid, PortNumber), Guid>,
    /// The ports that are known to lead to an adapter.
    pub(crate) before_adapters: HashSet<(Guid, PortNumber)>,
    pub(crate) lids: Lids,
    pub(crate) orders: Orders,

    pub(crate) exchange: Exchange,
    pub(crate) sweep: Sweep,
    pub(crate) sweeps: u64,
    /// Ports that are left alone until the next periodic sweep.
    pub(crate) resting: BTreeSet<PortKey>,
    pub(crate) tickets: Tickets,
    pub(crate) admin: Administrator,
    ticks: u64,
    next_tick: Time,
    replies: VecDeque<Datagram>,
    notes: VecDeque<(log::Level, String)>,
}

impl Manager {
    /// A manager that starts by discovering.
    pub fn new(Settings { guid, priority, preferred_lids }: Settings, now: Time) -> Self {
        let mut manager = Self {
            guid,
            priority,
            role: Role::Discovering,
            last_master: None,
            failed: None,
            held_poll: None,
            activity: 0,
            now,
            view: View::default(),
            records: HashMap::new(),
            last_beyond: HashMap::new(),
            before_adapters: HashSet::new(),
            lids: Lids::new(&preferred_lids),
            orders: Orders::default(),
            exchange: Exchange::default(),
            sweep: Sweep::default(),
            sweeps: 0,
            resting: BTreeSet::new(),
            tickets: Tickets::default(),
            admin: Administrator::default(),
            ticks: 0,
            next_tick: now + TICK,
            replies: VecDeque::new(),
            notes: VecDeque::new(),
        };
        manager.start_over(Role::Discovering);
        manager
    }

    /// Takes nothing but an adapter beyond this port. As a switch, a guest could make up a subnet without end, and hold
    /// every sweep up by being slow to answer for it.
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
            }
            (Class::SUBNET_DIRECTED, Method::GET_RESPONSE, attribute) => {
                let request = self.exchange.request_of(mad.transaction());
                if let Some(request) = request.filter(|request| request.what.attribute() == attribute) {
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

    /// A link of its own node has risen or fallen. An adapter sends no trap for that, and no trap goes to a standby.
    pub fn link_changed(&mut self) {
        match self.view.own {
            Some(own) if !self.view.is_switch(own.node) => self.exchange.ask(own, What::PortInfo),
            Some(own) if !self.is_master() => self.read_ports(own.node),
            _ => {}
        }
    }

    /// The next datagram to send. A directed-route request has hop pointer 0; a response is as `Smp::response` made it.
    pub fn poll_transmit(&mut self, now: Time) -> Option<Datagram> {
        self.now = now;
        self.route_changed_groups();
        if let Some(smp) = self.replies.pop_front() {
            self.activity = self.activity.wrapping_add(1);
            return Some(smp);
        }
        let answer = (!self.exchange.has_multicast_under_way()).then(|| self.admin.poll_transmit(now));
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
            self.give_up(attempt.request, Fault::TooFar);
        }
    }

    /// Runs timers, and a bounded batch of work.
    pub fn advance(&mut self, now: Time) {
        self.now = now;
        while let Some(request) = self.exchange.next_lost(now) {
            self.give_up(request, Fault::Silent);
        }
        self.admin.advance(now);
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
            (Role::Master { .. }, _) if !self.sweep.is_awake() => {
                self.review_tickets();
                if self.ticks >= TICKS_PER_SWEEP {
                    self.ticks = 0;
                    self.light_sweep();
                }
            }
            // The master may have given it another LID.
            (Role::Standby { .. }, Some(own)) => self.exchange.poll(own, What::Refresh),
            _ => {}
        }
    }

    fn has_work(&self) -> bool {
        self.exchange.is_settled()
            && match self.role {
                Role::Discovering => self.exchange.open().all(|request| request.what != What::Manager),
                Role::Master { .. } => self.sweep.is_awake() && self.truce_end().is_none(),
                Role::Standby { .. } | Role::NotActive => false,
            }
    }

    /// When to call [`Self::advance`]. It may change with any other call, and is in the past while work is left.
    pub fn deadline(&self) -> Option<Time> {
        let timers = [self.exchange.deadline(), self.admin.deadline(), self.has_work().then_some(self.now)];
        timers.into_iter().flatten().chain([self.next_tick]).min()
    }

    /// Checks a command, and starts on it.
    pub fn command(&mut self, now: Time, command: Command) -> Result<Ticket, CommandError> {
        self.now = now;
        let needs_subnet = !matches!(command, Command::SetPriority { .. });
        if needs_subnet && !matches!(self.role, Role::Master { .. } | Role::Discovering) {
            return Err(CommandError::NotMaster);
        }
        let port = self.accept(command)?;
        let at = port.and_then(|port| self.find(port));
        let ticket = self.tickets.open(now, port, at.is_some());
        if !needs_subnet {
            self.tickets.succeed(ticket);
            return Ok(ticket);
        }
        let is_meant = |end: &PortKey| port.is_none() || at == Some(*end) || at.is_some() && at == self.view[*end].peer;
        let resting: Vec<_> = self.resting.iter().copied().filter(is_meant).collect();
        resting.into_iter().for_each(|end| self.retry(end));
        self.sweep.wake();
        Ok(ticket)
    }

    /// Notes a command that another manager has taken, in case this one becomes master.
    pub fn remember(&mut self, command: Command) {
        if !self.is_master() && !matches!(command, Command::Sweep | Command::SetPriority { .. }) {
            self.accept(command).ok();
        }
    }

    /// How a command ended, once the subnet has acknowledged it or failed to. Every command ends.
    pub fn outcome(&mut self, ticket: Ticket) -> Option<Result<(), CommandError>> {
        self.tickets.take(ticket)
    }

    /// Its state.
    pub fn status(&self) -> ManagerStatus {
        let own = self.view.own.map(|own| &self.view[own].info);
        let is_at_work = self.role == Role::Discovering || self.is_master() && self.sweep.is_awake();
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
            idle: !is_at_work && self.exchange.is_settled(),
            nodes: self.view.by_node_guid.len(),
            prefix: own.filter(|_| !self.is_master()).map_or(self.orders.prefix, |info| info.prefix()),
        }
    }

    /// What it last saw of the end port with this GUID.
    pub fn port(&self, guid: Guid) -> Option<ManagedPort> {
        let port = self.view.port(self.find(guid)?).filter(|port| port.is_read)?;
        let far = port.peer.map(|peer| &self.view[peer]);
        let held = |guid: Guid| {
            let state = Some(self.orders.state(guid)).filter(|&state| state != PortState::ACTIVE)?;
            Some(format!("`qibemu ctl sm set-state` holds its link at {state}"))
        };
        let why = port.fault.map(|fault| fault.to_string()).or_else(|| held(guid)).or_else(|| held(far?.guid));
        Some(ManagedPort {
            capability_mask: port.info.capabilities().0,
            traps: self.records.get(&guid).map(|record| record.traps.clone()).unwrap_or_default(),
            why: why.filter(|_| port.info.state() != PortState::ACTIVE),
        })
    }

    /// The next line for the log.
    pub fn poll_note(&mut self) -> Option<(log::Level, String)> {
        self.notes.pop_front()
    }

    pub(crate) fn note(&mut self, level: log::Level, text: String) {
        if self.notes.len() < MAX_WAITING {
            self.notes.push_back((level, text));
        }
    }

    pub(crate) fn reply(&mut self, datagram: Datagram) {
        if self.replies.len() < MAX_WAITING {
            self.replies.push_back(datagram);
        }
    }

    pub(crate) fn record(&mut self, guid: Guid) -> &mut Record {
        if self.records.len() > MAX_RECORDS + self.view.by_guid.len() {
            self.records.retain(|guid, _| self.view.by_guid.contains_key(guid));
        }
        self.records.entry(guid).or_default()
    }
}
