//! The control path: runs the agents and the built-in managers, on one thread at a time.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use qibemu_mad::link::{Change, End, Offer};
use qibemu_mad::{Datagram, Packet, Time};
use qibemu_manager::{Command, Manager};
use qibemu_topology::{NodeId, PortId, Topology};
use qibemu_trace::FabricDrop;

use crate::agent::{Agents, Verdict, notices};
use crate::handmade::Listeners;
use crate::hosts::Host;
use crate::path::Task;
use crate::{ControlWork, Fabric, PortReport, Sink};

/// The MADs that one call of [`Subnet::advance`] handles or sends: about a millisecond's worth.
const BATCH: usize = 512;

/// What the subnet has for the world outside it.
#[derive(Debug)]
#[allow(missing_docs, reason = "each variant's line covers its fields")]
pub enum Output {
    /// A packet for this external port.
    Packet { port: PortId, packet: Packet },
    /// News for this external port. Afterwards read its end again, and always call [`Subnet::set_end`].
    Link { port: PortId, change: Change },
    /// A packet ended at this port, which has counted it.
    Dropped { port: PortId, reason: FabricDrop, packet: Packet },
    /// A line for the log.
    Note { node: NodeId, level: log::Level, text: String },
}

/// The agents, links and managers of a [`Fabric`].
pub struct Subnet {
    pub(crate) fabric: Arc<Fabric>,
    pub(crate) agents: Agents,
    pub(crate) queues: Queues,
    pub(crate) external_ends: HashMap<PortId, End>,
    /// Both ends of each cable that has been pulled.
    pub(crate) unplugged: HashSet<PortId>,
    /// By both ends of each cable that has a fault: what it can still train to.
    pub(crate) limits: HashMap<PortId, Offer>,
    /// The last time that a caller gave.
    pub(crate) now: Time,
    pub(crate) hosts: Vec<Host>,
    pub(crate) listeners: Listeners,
}

/// Where the packets of agents and managers end.
#[derive(Default)]
pub(crate) struct Queues {
    /// It stays short: nothing new is taken on until it is empty, and an answer draws no further answer.
    errands: VecDeque<ControlWork>,
    pub outputs: VecDeque<Output>,
}

impl Sink for Queues {
    fn deliver(&mut self, port: PortId, packet: Packet) {
        self.outputs.push_back(Output::Packet { port, packet });
    }

    fn defer(&mut self, errand: ControlWork) {
        self.errands.push_back(errand);
    }

    fn dropped(&mut self, port: PortId, reason: FabricDrop, packet: &Packet) {
        self.outputs.push_back(Output::Dropped { port, reason, packet: packet.clone() });
    }
}

impl Subnet {
    /// A subnet at power-on, with the links between its own nodes trained. The ports of `external` nodes live
    /// elsewhere. A manager runs on each of the other ports in `managers`; any port of a switch means its port 0.
    pub fn new(topology: Arc<Topology>, external: &[NodeId], managers: &[PortId], now: Time) -> Self {
        let fabric = Arc::new(Fabric::new(Arc::clone(&topology), external));
        let own = managers.iter().filter(|port| fabric.device(port.node).is_some());
        let hosting: BTreeSet<_> = own.map(|&port| fabric.end_port(port)).collect();
        let mut subnet = Self {
            hosts: hosting.into_iter().map(|port| Host::new(now, &fabric, port)).collect(),
            fabric,
            agents: Agents::default(),
            queues: Queues::default(),
            external_ends: HashMap::new(),
            unplugged: HashSet::new(),
            limits: HashMap::new(),
            listeners: Listeners::default(),
            now,
        };
        topology.cables().for_each(|(near, _)| subnet.train(near));
        subnet
    }

    /// Tells the managers that this external node is a guest's adapter, and not a cable to more switches.
    pub fn expect_adapter(&mut self, node: NodeId) {
        let topology = &self.fabric.topology;
        for peer in topology.ports_of(node).filter_map(|port| topology.port(port).peer) {
            let guid = topology.port(self.fabric.end_port(peer)).guid;
            self.hosts.iter_mut().for_each(|host| host.manager_mut().expect_adapter(guid, peer.number));
        }
    }

    /// The data path.
    pub fn fabric(&self) -> Arc<Fabric> {
        Arc::clone(&self.fabric)
    }

    /// Does an errand that the data path left.
    pub fn receive(&mut self, now: Time, errand: ControlWork) {
        self.now = now;
        self.queues.defer(errand);
        self.run_errands();
    }

    /// Runs the timers, and a bounded batch of the managers' work.
    pub fn advance(&mut self, now: Time) {
        self.now = now;
        for host in &mut self.hosts {
            host.advance(now);
            if host.take_news() {
                self.agents.traps.raise(now, &self.fabric, host.port, notices::local_change());
            }
        }
        self.advance_held();
        let mut handled = self.run_errands();
        while handled < BATCH {
            let mut sent = usize::from(self.agents.traps.send_next(now, &self.fabric, &mut self.queues));
            for host in &mut self.hosts {
                if let Some(datagram) = host.poll_transmit(now) {
                    self.fabric.send(host.port, datagram, &mut self.queues);
                    sent += 1;
                }
            }
            if sent == 0 {
                return;
            }
            handled += sent + self.run_errands();
        }
    }

    /// When to call [`Self::advance`]. It may change with any other call, and is not in the future while work is left.
    pub fn deadline(&self) -> Option<Time> {
        let managers = self.hosts.iter().filter_map(|host| host.deadline(self.now));
        managers.chain(self.agents.traps.deadline()).chain(self.held_deadline()).min()
    }

    /// The next thing for the outside. Take them all after each of the other calls.
    pub fn poll(&mut self) -> Option<Output> {
        let note =
            |host: &mut Host| host.poll_note().map(|(level, text)| Output::Note { node: host.port.node, level, text });
        self.queues.outputs.pop_front().or_else(|| self.hosts.iter_mut().find_map(note))
    }

    /// The state of a port of a switch or a stand-in.
    pub fn port_report(&self, port: PortId) -> Option<PortReport> {
        let device = self.fabric.device(port.node)?.read();
        let own = &device[device.find(port.number.0)?];
        let addresses = &device[device.end_port(port.number)].info;
        Some(PortReport {
            state: own.info.state(),
            physical: own.info.physical_state(),
            rate: own.rate(),
            lid: addresses.lid(),
            lmc: addresses.lmc(),
            capability_mask: addresses.capabilities(),
            counters: self.fabric.tally(port).report(),
        })
    }

    /// The built-in managers, with their ports.
    pub fn managers(&self) -> impl Iterator<Item = (PortId, &Manager)> {
        self.hosts.iter().map(|host| (host.port, host.manager()))
    }

    /// The manager on this port, to command.
    pub fn manager_mut(&mut self, port: PortId) -> Option<&mut Manager> {
        self.hosts.iter_mut().find(|host| host.port == port).map(Host::manager_mut)
    }

    /// Has the managers that are not master remember a command, so that it outlasts a takeover.
    pub fn tell_standbys(&mut self, command: &Command) {
        self.hosts.iter_mut().for_each(|host| host.manager_mut().remember(command.clone()));
    }

    /// Says how many there were.
    pub(crate) fn run_errands(&mut self) -> usize {
        let mut count = 0;
        while let Some(ControlWork { port, task }) = self.queues.errands.pop_front() {
            match task {
                Task::Mad(datagram) if self.listeners.catch_mad(port.node, &datagram) => {}
                Task::Mad(datagram) => self.dispatch(port, &datagram),
                Task::Trap(notice) => self.agents.traps.raise(self.now, &self.fabric, port, *notice),
                Task::Wake => self.time_held(),
                Task::Stray(packet) => self.listeners.catch_stray(port.node, packet),
            }
            count += 1;
        }
        count
    }

    fn dispatch(&mut self, at: PortId, datagram: &Datagram) {
        let end_port = self.fabric.end_port(at);
        let host = self.hosts.iter_mut().find(|host| host.port == end_port);
        match (self.agents.receive(self.now, &self.fabric, at, datagram, host.is_some()), host) {
            (Verdict::Answer(mad, order), _) => {
                self.fabric.send(at, datagram.reply(mad), &mut self.queues);
                order.into_iter().for_each(|order| self.obey(order));
            }
            (Verdict::Manager, Some(host)) => host.manager_mut().receive(self.now, *datagram),
            (Verdict::Drop(port, reason), _) => {
                self.fabric.discard(port, reason, &datagram.to_packet(), &mut self.queues)
            }
            (Verdict::Done | Verdict::Manager, _) => {}
        }
    }
}
