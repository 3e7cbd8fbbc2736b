//! Joins the links, the agents and the managers, and gives them the time.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use qibemu_agents::{Agents, ErrorCounter, FabricDrop, Outcome, Samples, Traps, notices};
use qibemu_mad::link::{End, Offer};
use qibemu_mad::smp::Notice;
use qibemu_mad::{Class, Datagram, Packet, Time};
use qibemu_manager::{Manager, Request};
use qibemu_topology::{NodeId, PortId, Topology};
use serde::{Deserialize, Serialize};

use super::links::{Cables, LinkEvent, Links};
use super::managers::HostedManager;
use super::queues::{Output, Queues};
use super::replies::{Replies, ReplyId};
use super::report::{Counters, PortReport};
use crate::data::{ControlWork, Fabric, SavedFabric, Sink, Task, WireFault};

/// The MADs that one call of [`Subnet::advance`] handles or sends: about a millisecond's worth.
const BATCH: usize = 512;

/// The links, agents and managers of a [`Fabric`].
pub struct Subnet {
    fabric: Arc<Fabric>,
    links: Links,
    traps: Traps,
    samples: Samples,
    managers: Vec<HostedManager>,
    replies: Replies,
    queues: Queues,
    /// The last time that a caller gave.
    now: Time,
}

/// The state of a [`Subnet`] and its fabric, but for the faults in force. The queues are empty between calls.
#[derive(Serialize, Deserialize)]
pub struct SavedSubnet {
    fabric: SavedFabric,
    cables: Cables,
    traps: Traps,
    samples: Samples,
    managers: Vec<HostedManager>,
    replies: Replies,
    now: Time,
}

impl Subnet {
    /// A subnet at power-on, with the links between its internal nodes trained. A manager runs on each internal port in
    /// `managers`; any port of a switch means its port 0.
    pub fn new(topology: Arc<Topology>, external: &[NodeId], managers: &[PortId], now: Time) -> Self {
        let fabric = Arc::new(Fabric::new(topology, external));
        let internal = managers.iter().filter(|port| fabric.device(port.node).is_some());
        let hosting: BTreeSet<_> = internal.map(|&port| fabric.topology.end_port(port)).collect();
        let mut subnet = Self {
            managers: hosting.into_iter().map(|port| HostedManager::new(now, &fabric, port)).collect(),
            links: Links::new(&fabric),
            fabric,
            traps: Traps::default(),
            samples: Samples::default(),
            replies: Replies::default(),
            queues: Queues::default(),
            now,
        };
        subnet.report_link_events(now);
        subnet
    }

    /// Tells the managers that this external node is a guest's adapter, and not a cable to more switches.
    pub fn expect_adapter(&mut self, node: NodeId) {
        let topology = &self.fabric.topology;
        for peer in topology.ports_of(node).filter_map(|port| topology.port(port).peer) {
            let guid = topology.port(topology.end_port(peer)).guid;
            self.managers.iter_mut().for_each(|hosted| hosted.manager_mut().expect_adapter(guid, peer.number));
        }
    }

    /// Call it once all output has been taken, and while no thread carries a packet.
    pub fn save(&self) -> SavedSubnet {
        let Self { fabric, links, traps, samples, managers, replies, queues: _, now } = self;
        SavedSubnet {
            fabric: fabric.save(),
            cables: links.cables.clone(),
            traps: traps.clone(),
            samples: samples.clone(),
            managers: managers.clone(),
            replies: replies.clone(),
            now: *now,
        }
    }

    /// Takes the state of a subnet that was made with the same arguments, and the wire faults that it had.
    pub fn restore(&mut self, saved: SavedSubnet, faults: Vec<Arc<dyn WireFault>>) {
        let SavedSubnet { fabric, cables, traps, samples, managers, replies, now } = saved;
        self.fabric.restore(fabric, faults);
        self.fabric.wants_unclaimed.store(replies.wants_unclaimed(), Relaxed);
        (self.links.cables, self.traps, self.managers, self.replies) = (cables, traps, managers, replies);
        (self.samples, self.queues, self.now) = (samples, Queues::default(), now);
    }

    pub fn fabric(&self) -> Arc<Fabric> {
        Arc::clone(&self.fabric)
    }

    /// Does work that the data path has deferred.
    pub fn receive(&mut self, now: Time, work: ControlWork) {
        self.now = now;
        self.queues.defer(work);
        self.run_queued_work();
    }

    /// Runs the timers, and a bounded batch of the managers' work.
    pub fn advance(&mut self, now: Time) {
        self.now = now;
        for index in 0..self.managers.len() {
            self.managers[index].advance(now);
            if self.managers[index].take_priority_change() {
                self.raise_trap(self.managers[index].port, notices::local_change());
            }
        }
        self.samples.advance(now, |node| self.fabric.node_counters(NodeId(node)));
        self.fabric.carry_held(now, &mut self.queues);
        let mut handled = self.run_queued_work();
        while handled < BATCH {
            let mut sent = usize::from(self.send_due_trap());
            for hosted in &mut self.managers {
                if let Some(datagram) = hosted.poll_transmit(now) {
                    self.fabric.send(hosted.port, datagram, &mut self.queues);
                    sent += 1;
                }
            }
            if sent == 0 {
                return;
            }
            handled += sent + self.run_queued_work();
        }
    }

    /// When to call [`Self::advance`]. It may change with any other call, and is not in the future while work is left.
    pub fn deadline(&self) -> Option<Time> {
        let managers = self.managers.iter().filter_map(|hosted| hosted.deadline(self.now));
        managers.chain(self.traps.deadline()).chain(self.samples.deadline()).chain(self.fabric.faults.deadline()).min()
    }

    /// The next output. Take them all after each of the other calls.
    pub fn poll(&mut self) -> Option<Output> {
        let log = |hosted: &mut HostedManager| {
            hosted.manager.poll_log().map(|(level, text)| Output::Log { node: hosted.port.node, level, text })
        };
        self.queues.outputs.pop_front().or_else(|| self.managers.iter_mut().find_map(log))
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
            counters: Counters::of(self.fabric.counters(port)),
        })
    }

    pub fn managers(&self) -> impl Iterator<Item = (PortId, &Manager)> {
        self.managers.iter().map(|hosted| (hosted.port, &hosted.manager))
    }

    pub fn manager_mut(&mut self, port: PortId) -> Option<&mut Manager> {
        self.managers.iter_mut().find(|hosted| hosted.port == port).map(HostedManager::manager_mut)
    }

    /// Has the managers that are not master remember a request, so that it outlasts a takeover.
    pub fn tell_standbys(&mut self, request: &Request) {
        self.managers.iter_mut().for_each(|hosted| hosted.manager_mut().remember(request.clone()));
    }

    pub fn links(&self) -> &Links {
        &self.links
    }

    /// Sets an external port's end of its link. It is silent at first.
    pub fn set_end(&mut self, now: Time, port: PortId, end: End) {
        self.links.set_end(port, end);
        self.report_link_events(now);
    }

    /// Plugs or pulls the cable that has an end at this port.
    pub fn set_cable(&mut self, now: Time, port: PortId, plugged: bool) {
        self.links.set_cable(port, plugged);
        self.report_link_events(now);
    }

    /// Limits what the cable at this port can train to, or lifts the limit. A change takes the link down to retrain.
    pub fn limit_cable(&mut self, now: Time, port: PortId, limit: Option<Offer>) {
        self.links.set_limit(port, limit);
        self.report_link_events(now);
    }

    /// Puts these wire faults in force, in place of the old. Packets held by a fault that is gone go on their way.
    pub fn set_faults(&mut self, now: Time, faults: Vec<Arc<dyn WireFault>>) {
        self.now = now;
        self.fabric.faults.set(now, faults);
    }

    /// Takes all credit from the data lanes of a switch's or a stand-in's port, or gives it back.
    pub fn starve(&mut self, port: PortId, starved: bool) {
        if let Some(device) = self.fabric.device(port.node) {
            device.write()[port.number].starved = starved;
        }
    }

    /// Makes the PMA of a switch or a stand-in show this value, and count on from there.
    pub fn set_counter(&mut self, port: PortId, counter: ErrorCounter, value: u32) {
        if let Some(device) = self.fabric.device(port.node) {
            device.write().forget_reset(port.number, counter);
        }
        self.fabric.counters(port).set(counter.counter, value.into());
    }

    pub fn add_to_counter(&mut self, port: PortId, counter: ErrorCounter, amount: u32) {
        self.fabric.counters(port).add(counter.counter, amount.into());
    }

    /// Sends a user's packet from an internal port, with none of the sender's checks. From port 0 of a switch, its DLID
    /// chooses the cables. If `routes`, a directed-route SMP starts on its route as a manager's would.
    pub fn send_as_is(&mut self, now: Time, from: PortId, packet: &Packet, routes: bool) -> Result<(), FabricDrop> {
        self.now = now;
        match Datagram::in_packet(packet).filter(|it| routes && it.mad.class() == Class::SUBNET_DIRECTED) {
            Some(directed) => self.fabric.send(self.fabric.topology.end_port(from), directed, &mut self.queues),
            None => self.fabric.send_unchecked(from, packet, &mut self.queues)?,
        }
        self.run_queued_work();
        Ok(())
    }

    /// Starts to wait for the reply to a packet that the node is about to send, until [`Self::forget_reply`].
    pub fn expect_reply(&mut self, node: NodeId, packet: &Packet) -> ReplyId {
        let id = self.replies.expect(node, packet);
        self.fabric.wants_unclaimed.store(self.replies.wants_unclaimed(), Relaxed);
        id
    }

    /// The first reply, if one has come.
    pub fn reply(&self, id: ReplyId) -> Option<&Packet> {
        self.replies.get(id)
    }

    pub fn forget_reply(&mut self, id: ReplyId) {
        self.replies.forget(id);
        self.fabric.wants_unclaimed.store(self.replies.wants_unclaimed(), Relaxed);
    }

    /// Returns how many items there were.
    fn run_queued_work(&mut self) -> usize {
        let mut count = 0;
        while let Some(ControlWork { port, task }) = self.queues.work.pop_front() {
            match task {
                Task::Mad(datagram) if self.replies.offer_mad(port.node, &datagram) => {}
                Task::Mad(datagram) => self.dispatch(port, &datagram),
                Task::Trap(notice) => self.raise_trap(port, *notice),
                Task::StartTimers => self.fabric.faults.start_timers(self.now),
                Task::Unclaimed(packet) => self.replies.offer_unclaimed(port.node, packet),
            }
            count += 1;
        }
        count
    }

    fn dispatch(&mut self, at: PortId, datagram: &Datagram) {
        let (now, end_port) = (self.now, self.fabric.topology.end_port(at));
        let has_manager = self.managers.iter().any(|hosted| hosted.port == end_port);
        match self.with_agents(at.node, |mut agents| agents.receive(now, at.number, datagram, has_manager)) {
            Outcome::Answer(mad, link_update) => {
                self.fabric.send(at, datagram.reply(mad), &mut self.queues);
                if let Some(update) = link_update {
                    self.links.retrain(at.node.port(update.port.0), update.down_to);
                    self.report_link_events(now);
                }
            }
            Outcome::ForManager => self.manager_mut(end_port).into_iter().for_each(|it| it.receive(now, *datagram)),
            Outcome::Drop(port, reason) => {
                self.fabric.discard(at.node.port(port.0), reason, &datagram.to_packet(), &mut self.queues);
            }
            Outcome::Done => {}
        }
    }

    /// Tells external ports, managers and agents of the links that have changed.
    fn report_link_events(&mut self, now: Time) {
        self.now = now;
        for event in std::mem::take(&mut self.links.events) {
            match event {
                LinkEvent::External(port, change) => self.queues.outputs.push_back(Output::Link { port, change }),
                LinkEvent::Internal(port) => {
                    let end_port = self.fabric.topology.end_port(port);
                    self.manager_mut(end_port).into_iter().for_each(Manager::link_changed);
                    self.with_agents(port.node, |mut agents| agents.link_changed(now));
                }
            }
        }
    }

    fn raise_trap(&mut self, port: PortId, notice: Notice) {
        let now = self.now;
        self.with_agents(port.node, |mut agents| agents.raise_trap(now, port.number, notice));
    }

    /// Returns whether a trap was due.
    fn send_due_trap(&mut self) -> bool {
        let Some(trap) = self.traps.due(self.now) else { return false };
        let node = NodeId(trap.node);
        let datagram = self.traps.transmit(self.now, trap, &self.fabric.internal(node).read());
        if let Some(datagram) = datagram {
            self.fabric.send(node.port(trap.port.0), datagram, &mut self.queues);
        }
        true
    }

    /// The node is locked only during `work`, so that what its agents answer can then be sent through it.
    fn with_agents<T>(&mut self, node: NodeId, work: impl FnOnce(Agents) -> T) -> T {
        let device = &mut self.fabric.internal(node).write();
        work(Agents {
            node: node.0,
            device,
            counters: self.fabric.node_counters(node),
            traps: &mut self.traps,
            samples: &mut self.samples,
        })
    }
}
