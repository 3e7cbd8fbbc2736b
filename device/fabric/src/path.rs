//! The data path: takes a packet across cables and switches to where it ends, on the sender's thread.

use std::collections::HashSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;
use qibemu_mad::smp::Notice;
use qibemu_mad::{Datagram, Packet};
use qibemu_topology::{Kind, NodeId, PortId, Topology};
use qibemu_trace::FabricDrop;

use crate::agent::notices;
use crate::device::{Device, MANAGEMENT_PORT};
use crate::faults::{Trip, WireFaults};
use crate::port::require;
use crate::tally::{Counter, Tally, is_multicast};
use crate::tap::{Sighting, Tap};
use crate::visit::{Loss, Next, Visit, dlid};

/// A manager reaches 63 hops each way, so no sound route comes near this many.
const MAX_HOPS: usize = 256;

/// Takes what comes of carrying a packet. No lock of the fabric is held while it is called.
pub trait Sink {
    /// The packet has reached this external port.
    fn deliver(&mut self, port: PortId, packet: Packet);
    /// There is work for an agent or a manager. Give it to [`Subnet::receive`](crate::Subnet::receive), or else to
    /// [`Fabric::refuse`].
    fn defer(&mut self, errand: ControlWork);
    /// The packet ended at this port, which has counted it.
    fn dropped(&mut self, port: PortId, reason: FabricDrop, packet: &Packet);
}

/// Work that the data path leaves to the control path.
#[derive(Debug)]
pub struct ControlWork {
    pub(crate) port: PortId,
    pub(crate) task: Task,
}

#[derive(Debug)]
pub(crate) enum Task {
    /// A MAD has come in by the port.
    Mad(Box<Datagram>),
    /// The end port has seen a wrong key, and should tell its manager.
    Trap(Box<Notice>),
    /// A fault has held a packet back, which needs a timer.
    Wake,
    /// A packet for a queue pair that the node lacks, which may answer a hand-made one.
    Stray(Packet),
}

/// Every switch, stand-in and cable. Any number of threads may carry packets through it at once.
pub struct Fabric {
    pub(crate) topology: Arc<Topology>,
    nodes: Vec<Node>,
    pub(crate) tap: OnceLock<Arc<dyn Tap>>,
    pub(crate) faults: WireFaults,
    pub(crate) wants_strays: AtomicBool,
}

struct Node {
    /// `None` for an external node.
    device: Option<RwLock<Device>>,
    /// By port number.
    tallies: Box<[Tally]>,
}

impl Fabric {
    pub(crate) fn new(topology: Arc<Topology>, external: &[NodeId]) -> Self {
        let external: HashSet<_> = external.iter().collect();
        let nodes = topology.entries().map(|(id, node)| Node {
            device: (!external.contains(&id)).then(|| RwLock::new(Device::new(node))),
            tallies: node.ports.iter().map(|_| Tally::default()).collect(),
        });
        Self {
            nodes: nodes.collect(),
            topology,
            tap: OnceLock::new(),
            faults: WireFaults::default(),
            wants_strays: false.into(),
        }
    }

    /// Takes a packet that has just left the port `from` to where it ends. The work is bounded whatever the tables
    /// hold, and unicast data on a short route allocates nothing.
    pub fn carry(&self, from: PortId, packet: Packet, sink: &mut impl Sink) {
        let mut trip = Trip::default();
        self.set_out(from, packet, &mut trip, sink);
        self.follow_up(trip, sink);
    }

    pub(crate) fn set_out(&self, from: PortId, packet: Packet, trip: &mut Trip, sink: &mut impl Sink) {
        if spreads(&packet) {
            if !trip.has_left {
                self.show(Sighting::Multicast(from), &packet);
            }
            self.spread(from, packet, trip, sink);
        } else {
            self.travel(from.node, Ok(Next::Cable(from.number)), packet, trip, sink);
        }
    }

    /// Counts packets that the external port `at` was too slow to take, on the port that faces it.
    pub fn note_discard(&self, at: PortId, packets: u64) {
        if let Some(facing) = self.topology.port(at).peer {
            self.tally(facing).add(Counter::TransmitDiscards, packets);
        }
    }

    /// How often the link of any port has fallen.
    pub fn falls(&self, port: PortId) -> u64 {
        self.tally(port).get(Counter::LinkDowned)
    }

    /// Gives up an errand for which there is no room. A MAD is counted as dropped.
    pub fn refuse(&self, errand: ControlWork, sink: &mut impl Sink) {
        match errand.task {
            Task::Mad(datagram) => self.discard(errand.port, FabricDrop::AgentsBusy, &datagram.to_packet(), sink),
            Task::Trap(_) => self.tally(errand.port).complaining.store(false, Relaxed),
            // The errands that fill the room wake the control path just as well.
            Task::Wake | Task::Stray(_) => {}
        }
    }

    /// The one place where an agent or a manager sends. `via` is the manager's port, or the one that the request came
    /// by.
    pub(crate) fn send(&self, via: PortId, datagram: Datagram, sink: &mut impl Sink) {
        let (packet, next) = self.visit(via.node, |visit| visit.originate(via.number, datagram));
        let mut trip = Trip::default();
        self.travel(via.node, next, packet, &mut trip, sink);
        self.follow_up(trip, sink);
    }

    /// Gives a switch a packet that it has sent to itself.
    pub(crate) fn keep(&self, port: PortId, mut packet: Packet, sink: &mut impl Sink) {
        let next = self.visit(port.node, |visit| visit.arrive(port.number, &mut packet));
        self.travel(port.node, next, packet, &mut Trip::default(), sink);
    }

    /// The one place where a packet crosses a cable. Returns it if the far port is the fabric's own.
    fn cross(
        &self,
        from: PortId,
        mut packet: Packet,
        trip: &mut Trip,
        sink: &mut impl Sink,
    ) -> Option<(PortId, Packet)> {
        if !std::mem::take(&mut trip.has_left) {
            self.show(Sighting::Left(from), &packet);
        }
        if self.faults.any()
            && let Some(to) = self.topology.port(from).peer
        {
            packet = self.suffer([from, to], packet, trip, sink)?;
        }
        match self.topology.port(from).peer {
            None => self.lose(from, FabricDrop::LinkDown, &packet, sink),
            Some(to) if self.device(to.node).is_none() => {
                self.show(Sighting::Entered(to), &packet);
                self.show(Sighting::Arrived(to), &packet);
                trip.track.end = packet.lrh().map(|lrh| (to, lrh.vl()));
                sink.deliver(to, packet);
            }
            Some(to) => {
                self.show(Sighting::Entered(to), &packet);
                return Some((to, packet));
            }
        }
        None
    }

    /// Follows a unicast packet from a node that has said where it goes next.
    fn travel(
        &self,
        mut node: NodeId,
        mut next: Result<Next, Loss>,
        mut packet: Packet,
        trip: &mut Trip,
        sink: &mut impl Sink,
    ) {
        for hop in 0.. {
            let output = match next {
                Ok(Next::Cable(output)) => node.port(output.0),
                Ok(Next::Agent(input, datagram)) => {
                    self.show(Sighting::Arrived(node.port(input.0)), &packet);
                    return sink.defer(ControlWork { port: node.port(input.0), task: Task::Mad(datagram) });
                }
                Err((port, reason)) => return self.lose(node.port(port.0), reason, &packet, sink),
            };
            trip.track.exits.push(output);
            let Some((at, arrived)) = self.cross(output, packet, trip, sink) else { return };
            (node, packet) = (at.node, arrived);
            next = self.visit(node, |visit| match hop {
                MAX_HOPS => visit.admit(at.number, &packet).and(Err((at.number, FabricDrop::Loop))),
                _ => visit.enter(at.number, &mut packet),
            });
        }
    }

    /// Follows every copy of a multicast packet. Each switch copies it once, so a loop in the tree ends there.
    fn spread(&self, from: PortId, packet: Packet, trip: &mut Trip, sink: &mut impl Sink) {
        let mut passed = HashSet::new();
        let mut copies = vec![(from, packet)];
        while let Some((from, packet)) = copies.pop() {
            let Some((at, packet)) = self.cross(from, packet, trip, sink) else { continue };
            let outputs = self.visit(at.node, |visit| {
                visit.admit(at.number, &packet).map_err(|(_, reason)| reason)?;
                let switch = visit.device.switch.as_ref().ok_or(FabricDrop::NoQueuePair)?;
                require(passed.insert(at.node), FabricDrop::Loop)?;
                let mut members = switch.members(dlid(&packet), at.number);
                require(!members.is_empty(), FabricDrop::NoRoute)?;
                members.retain(|&port| port != at.number);
                require(!members.is_empty(), FabricDrop::NoOtherMember).map(|()| members)
            });
            for output in outputs.inspect_err(|&reason| self.lose(at, reason, &packet, sink)).unwrap_or_default() {
                let mut copy = packet.clone();
                let left = match output {
                    MANAGEMENT_PORT => Err((output, FabricDrop::NoQueuePair)),
                    _ => self.visit(at.node, |visit| visit.leave(at.number, output, &mut copy)),
                };
                match left {
                    Ok(()) => copies.push((at.node.port(output.0), copy)),
                    Err((port, reason)) => self.lose(at.node.port(port.0), reason, &copy, sink),
                }
            }
        }
    }

    /// Ends a packet short of where it was going.
    pub(crate) fn lose(&self, port: PortId, reason: FabricDrop, packet: &Packet, sink: &mut impl Sink) {
        self.show(Sighting::Dropped(port, reason), packet);
        self.discard(port, reason, packet, sink);
    }

    /// The one place where a packet is dropped. A MAD that the tap has seen arrive comes straight here.
    pub(crate) fn discard(&self, port: PortId, reason: FabricDrop, packet: &Packet, sink: &mut impl Sink) {
        self.tally(port).add(Counter::of_drop(reason, packet), 1);
        sink.dropped(port, reason, packet);
        if reason == FabricDrop::NoQueuePair && self.wants_strays.load(Relaxed) && !is_multicast(packet) {
            sink.defer(ControlWork { port, task: Task::Stray(packet.clone()) });
        }
        if let Some(notice) = notices::wrong_key(reason, port.number, packet) {
            let port = self.end_port(port);
            if !self.tally(port).complaining.swap(true, Relaxed) {
                sink.defer(ControlWork { port, task: Task::Trap(Box::new(notice)) });
            }
        }
    }

    fn visit<T>(&self, node: NodeId, work: impl FnOnce(Visit) -> T) -> T {
        work(Visit { device: &self.own(node).read(), tallies: &self.nodes[node.0].tallies })
    }

    /// A node's state, unless it is external.
    pub(crate) fn device(&self, node: NodeId) -> Option<&RwLock<Device>> {
        self.nodes[node.0].device.as_ref()
    }

    /// The state of a node that is known to be the fabric's own.
    pub(crate) fn own(&self, node: NodeId) -> &RwLock<Device> {
        self.device(node).expect("only the fabric's own nodes have agents")
    }

    pub(crate) fn tally(&self, port: PortId) -> &Tally {
        &self.nodes[port.node.0].tallies[usize::from(port.number.0)]
    }

    /// The port whose agent answers for this one.
    pub(crate) fn end_port(&self, port: PortId) -> PortId {
        if self.topology.node(port.node).kind == Kind::Switch { port.node.port(0) } else { port }
    }
}

/// Whether switches copy the packet to a group.
pub fn spreads(packet: &Packet) -> bool {
    is_multicast(packet) && !packet.is_management()
}
