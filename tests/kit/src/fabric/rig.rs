//! A subnet with a virtual clock, whose external ports keep what reaches them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use qibemu_fabric::{ControlWork, Counters, FabricDrop, Output, PortReport, Sink, Subnet};
use qibemu_mad::link::{Change, End};
use qibemu_mad::{Datagram, Guid, Packet, Time};
use qibemu_topology::{DEFAULT_GUID_BASE, FULL_RATE, PortId, Topology};

use crate::agent::Agent;

/// Far more rounds than any test needs at one instant.
const LIVELOCK: usize = 100_000;

/// What the data path made of one packet, before any agent ran.
#[derive(Default)]
pub struct Carried {
    pub delivered: Vec<(PortId, Packet)>,
    pub deferred: Vec<ControlWork>,
    pub drops: Vec<(PortId, FabricDrop)>,
}

impl Sink for Carried {
    fn deliver(&mut self, port: PortId, packet: Packet) {
        self.delivered.push((port, packet));
    }

    fn defer(&mut self, work: ControlWork) {
        self.deferred.push(work);
    }

    fn dropped(&mut self, port: PortId, reason: FabricDrop, _: &Packet) {
        self.drops.push((port, reason));
    }
}

pub struct Rig {
    pub topology: Arc<Topology>,
    pub subnet: Subnet,
    pub now: Time,
    pub inbox: Vec<(PortId, Packet)>,
    pub drops: Vec<(PortId, FabricDrop)>,
    /// The agents of the external ports, if there is a built-in manager to answer.
    pub guest_agents: HashMap<PortId, Agent>,
    transactions: u64,
}

impl Rig {
    /// The nodes in `external` are the test's, with their links trained. A built-in manager runs on each of `managers`.
    pub fn new(toml: &str, external: &[&str], managers: &[&str]) -> Self {
        Self::with_agents(toml, external, managers, !managers.is_empty())
    }

    /// With no `agents`, the manager's requests to the external ports are left for the test.
    pub fn with_agents(toml: &str, external: &[&str], managers: &[&str], agents: bool) -> Self {
        let topology = Arc::new(Topology::from_toml(toml, DEFAULT_GUID_BASE).unwrap());
        let external: Vec<_> = external.iter().map(|name| find(&topology, name).node).collect();
        let managers: Vec<_> = managers.iter().map(|name| find(&topology, name)).collect();
        let now = Time::ZERO;
        let mut subnet = Subnet::new(Arc::clone(&topology), &external, &managers, now);
        external.iter().for_each(|node| subnet.set_end(now, node.port(1), End::Training(FULL_RATE)));
        let managed = external.iter().filter(|_| agents);
        let guest_agents = managed.map(|&node| (node.port(1), Agent::of(topology.node(node)))).collect();
        let mut rig =
            Self { topology, subnet, now, inbox: Vec::new(), drops: Vec::new(), guest_agents, transactions: 0 };
        rig.settle();
        rig
    }

    pub fn port(&self, name: &str) -> PortId {
        find(&self.topology, name)
    }

    pub fn guid(&self, name: &str) -> Guid {
        self.topology.port(self.port(name)).guid
    }

    pub fn report(&self, port: &str) -> PortReport {
        self.subnet.port_report(self.port(port)).unwrap()
    }

    pub fn counters(&self, port: &str) -> Counters {
        self.report(port).counters
    }

    pub fn set_cable(&mut self, port: &str, plugged: bool) {
        self.subnet.set_cable(self.now, self.port(port), plugged);
        self.settle();
    }

    pub fn carry(&self, from: &str, packet: Packet) -> Carried {
        let mut carried = Carried::default();
        self.subnet.fabric().carry(self.port(from), packet, &mut carried);
        carried
    }

    pub fn finish(&mut self, carried: Carried) {
        self.absorb(carried);
        self.settle();
    }

    fn absorb(&mut self, carried: Carried) {
        carried.delivered.into_iter().for_each(|(port, packet)| self.arrive(port, packet));
        self.drops.extend(carried.drops);
        carried.deferred.into_iter().for_each(|work| self.subnet.receive(self.now, work));
    }

    fn arrive(&mut self, port: PortId, packet: Packet) {
        let Some(answer) = self.guest_agents.get_mut(&port).and_then(|agent| agent.answer(&packet)) else {
            return self.inbox.push((port, packet));
        };
        let mut carried = Carried::default();
        self.subnet.fabric().carry(port, answer, &mut carried);
        self.absorb(carried);
    }

    pub fn send(&mut self, from: &str, packet: Packet) {
        self.finish(self.carry(from, packet));
    }

    /// Sends a packet that must reach nobody, and gives the one port that dropped it and its reason.
    #[track_caller]
    pub fn lose(&mut self, from: &str, packet: Packet) -> (String, FabricDrop) {
        self.drops.clear();
        let carried = self.carry(from, packet);
        assert_eq!(carried.delivered, []);
        self.finish(carried);
        let [(port, reason)] = self.drops[..] else { panic!("the drops were {:?}", self.drops) };
        (self.topology.port_name(port), reason)
    }

    /// Sends a packet, and names the ports that got it unchanged.
    pub fn receivers(&mut self, from: &str, packet: Packet) -> Vec<String> {
        let mut carried = self.carry(from, packet.clone());
        let mut names = Vec::new();
        for (port, arrived) in carried.delivered.drain(..) {
            assert_eq!(arrived.to_wire(), packet.to_wire());
            names.push(self.topology.node(port.node).name.clone());
        }
        self.finish(carried);
        names.sort();
        names
    }

    pub fn new_transaction(&mut self) -> u64 {
        self.transactions += 1;
        0xa << 60 | self.transactions
    }

    /// Sends a request under a new transaction, and takes its answer.
    pub fn ask(&mut self, from: &str, mut request: Datagram) -> Option<Datagram> {
        let transaction = self.new_transaction();
        request.mad.set_transaction(transaction);
        self.send(from, request.to_packet());
        let mut answers = self.take_mads(from, |datagram| datagram.mad.transaction() == transaction);
        assert!(answers.len() <= 1, "{answers:?}");
        answers.pop()
    }

    /// Takes those of the MADs that have reached a port which are `wanted`.
    pub fn take_mads(&mut self, at: &str, wanted: impl Fn(&Datagram) -> bool) -> Vec<Datagram> {
        let at = self.port(at);
        let read = |(port, packet): &(PortId, Packet)| {
            Datagram::from_packet(packet).ok().filter(|datagram| *port == at && wanted(datagram))
        };
        self.inbox.extract_if(.., |entry| read(entry).is_some()).filter_map(|entry| read(&entry)).collect()
    }

    /// Moves the clock on, stopping at each deadline.
    pub fn wait(&mut self, duration: Duration) {
        let end = self.now + duration;
        while let Some(deadline) = self.subnet.deadline().filter(|&deadline| deadline <= end) {
            self.now = self.now.max(deadline);
            self.settle();
        }
        self.now = end;
    }

    /// Does all the work that is due now.
    pub fn settle(&mut self) {
        for _ in 0..LIVELOCK {
            match self.subnet.poll() {
                Some(Output::Packet { port, packet }) => self.arrive(port, packet),
                Some(Output::Dropped { port, reason, .. }) => self.drops.push((port, reason)),
                Some(Output::Link { port, change }) => {
                    self.guest_agents.get_mut(&port).into_iter().for_each(|agent| agent.follow(change));
                    let end = if change == Change::Lost { End::Training(FULL_RATE) } else { End::Up };
                    self.subnet.set_end(self.now, port, end);
                }
                Some(Output::Log { .. }) => {}
                None if self.subnet.deadline().is_some_and(|due| due <= self.now) => self.subnet.advance(self.now),
                None => return,
            }
        }
        panic!("the subnet never becomes idle");
    }
}

/// `NODE:PORT`, or `NODE` for its port 1.
fn find(topology: &Topology, name: &str) -> PortId {
    let (name, number) = name.split_once(':').unwrap_or((name, "1"));
    topology.entries().find(|(_, node)| node.name == name).unwrap().0.port(number.parse().unwrap())
}

/// What [`Rig::lose`] gives.
pub fn at(port: &str, reason: FabricDrop) -> (String, FabricDrop) {
    (port.to_owned(), reason)
}
