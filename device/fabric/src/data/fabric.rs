//! The nodes of the fabric, and the forwarding of a packet from hop to hop.

use std::collections::{HashSet, VecDeque};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;
use qibemu_agents::{Counter, CounterSet, Device, FabricDrop, MANAGEMENT_PORT, Port, notices, require};
use qibemu_mad::smp::{NodeInfo, NodeType};
use qibemu_mad::{Datagram, Packet, Time};
use qibemu_topology::{Kind, NodeId, PortId, Topology};
use serde::{Deserialize, Serialize};

use super::faults::{Crossing, WireFault, WireFaults};
use super::held::Held;
use super::hop::{Discard, Hop, Next, dlid};
use super::sink::{ControlWork, Sink, Tap, TapEvent, Task};

/// A manager reaches 63 hops each way, so no valid route comes near this many.
const MAX_HOPS: usize = 256;
/// The held packets that one call of [`Fabric::carry_held`] sends on.
const HELD_BATCH: usize = 64;

/// Every switch, stand-in and cable. Any number of threads may carry packets through it at once.
pub struct Fabric {
    pub(crate) topology: Arc<Topology>,
    nodes: Vec<Node>,
    pub(crate) tap: OnceLock<Arc<dyn Tap>>,
    pub(crate) faults: WireFaults,
    /// The control path waits for a reply that is not a MAD, and so wants each [`Task::Unclaimed`].
    pub(crate) wants_unclaimed: AtomicBool,
}

struct Node {
    /// `None` for an external node.
    device: Option<RwLock<Device>>,
    /// By port number.
    counters: Box<[CounterSet]>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedFabric {
    /// Those of the internal nodes, in order.
    devices: Vec<Device>,
    /// Those of every port, in order.
    counters: Vec<CounterSet>,
    held: Held,
}

/// What wire faults and the tap must know of a packet's path so far.
#[derive(Default)]
struct PathState {
    /// The cables that it has crossed while a fault was set.
    cables: usize,
    /// The packet starts in the middle of a cable, whose faults it has passed.
    is_resumed: bool,
    /// The packet is on its first cable already, and the tap has seen it leave.
    has_left: bool,
    /// The packets that follow once this one has ended, each from the middle of this port's cable.
    followers: VecDeque<(PortId, Packet)>,
}

impl Fabric {
    pub(crate) fn new(topology: Arc<Topology>, external: &[NodeId]) -> Self {
        let external: HashSet<_> = external.iter().collect();
        let nodes = topology.entries().map(|(id, node)| Node {
            device: (!external.contains(&id)).then(|| RwLock::new(device_of(node))),
            counters: node.ports.iter().map(|_| CounterSet::default()).collect(),
        });
        let nodes = nodes.collect();
        Self { topology, nodes, tap: OnceLock::new(), faults: WireFaults::default(), wants_unclaimed: false.into() }
    }

    pub(crate) fn save(&self) -> SavedFabric {
        let devices = self.all_devices().map(|device| device.read().clone()).collect();
        let counters: Vec<_> = self.all_counters().map(|_| CounterSet::default()).collect();
        counters.iter().zip(self.all_counters()).for_each(|(saved, counters)| saved.copy_from(counters));
        SavedFabric { devices, counters, held: self.faults.held() }
    }

    pub(crate) fn restore(&self, saved: SavedFabric, faults: Vec<Arc<dyn WireFault>>) {
        self.all_devices().zip(saved.devices).for_each(|(device, saved)| *device.write() = saved);
        self.all_counters().zip(&saved.counters).for_each(|(counters, saved)| counters.copy_from(saved));
        self.faults.restore(faults, saved.held);
    }

    fn all_devices(&self) -> impl Iterator<Item = &RwLock<Device>> {
        self.nodes.iter().filter_map(|node| node.device.as_ref())
    }

    fn all_counters(&self) -> impl Iterator<Item = &CounterSet> {
        self.nodes.iter().flat_map(|node| &node.counters)
    }

    /// Attaches the fabric's only tap.
    ///
    /// # Panics
    /// If it has one.
    pub fn attach_tap(&self, tap: Arc<dyn Tap>) {
        assert!(self.tap.set(tap).is_ok());
    }

    /// Takes a packet that has just left the port `from` to where it ends. The work is bounded whatever the tables
    /// hold, and unicast data allocates nothing while no fault is set.
    pub fn carry(&self, from: PortId, packet: Packet, sink: &mut impl Sink) {
        let mut path = PathState::default();
        self.forward(from, packet, &mut path, sink);
        self.carry_followers(path.followers, sink);
    }

    /// Counts packets that the external port `at` was too slow to take, on the port that faces it.
    pub fn count_discards(&self, at: PortId, packets: u64) {
        if let Some(facing) = self.topology.port(at).peer {
            self.counters(facing).add(Counter::HeadOfQueueDiscards, packets);
        }
    }

    /// How often the link of a port, internal or external, has gone down.
    pub fn link_downed(&self, port: PortId) -> u64 {
        self.counters(port).get(Counter::LinkDowned)
    }

    /// Gives up work for which the caller's queue has no room. A MAD is counted as dropped.
    pub fn refuse(&self, work: ControlWork, sink: &mut impl Sink) {
        match work.task {
            Task::Mad(datagram) => self.discard(work.port, FabricDrop::AgentsBusy, &datagram.to_packet(), sink),
            Task::Trap(_) => self.counters(work.port).end_key_trap(),
            // A full queue wakes the control path anyway, and that starts the timers.
            Task::StartTimers | Task::Unclaimed(_) => {}
        }
    }

    /// Sends a MAD for an agent or a manager. `via` is the manager's port, or the one that the request came by.
    pub(crate) fn send(&self, via: PortId, datagram: Datagram, sink: &mut impl Sink) {
        let (packet, next) = self.hop(via.node, |hop| hop.originate(via.number, datagram));
        let mut path = PathState::default();
        self.forward_unicast(via.node, next, packet, &mut path, sink);
        self.carry_followers(path.followers, sink);
    }

    /// Sends a packet from an internal port with none of the sender's checks. From port 0 of a switch, its DLID
    /// chooses the cables.
    pub(crate) fn send_unchecked(&self, from: PortId, packet: &Packet, sink: &mut impl Sink) -> Result<(), FabricDrop> {
        let device = self.internal(from.node).read();
        let mut exits = match &device.switch {
            Some(switch) if from.number == MANAGEMENT_PORT && is_replicated(packet) => {
                switch.members(dlid(packet), MANAGEMENT_PORT).into_iter().filter(|&it| it != MANAGEMENT_PORT).collect()
            }
            Some(switch) if from.number == MANAGEMENT_PORT => Vec::from_iter(switch.route(dlid(packet))),
            _ => vec![from.number],
        };
        require(!exits.is_empty(), FabricDrop::NoRoute)?;
        exits.retain(|&port| port == MANAGEMENT_PORT || device[port].rate().is_some());
        require(!exits.is_empty(), FabricDrop::LinkDown)?;
        drop(device);
        for exit in exits {
            let (port, mut packet) = (from.node.port(exit.0), packet.clone());
            if exit == MANAGEMENT_PORT {
                let next = self.hop(port.node, |hop| hop.arrive(exit, &mut packet));
                self.forward_unicast(port.node, next, packet, &mut PathState::default(), sink);
            } else {
                self.counters(port).sent(&packet);
                self.carry(port, packet, sink);
            }
        }
        Ok(())
    }

    /// Starts the timers of the packets that faults have held lately, and carries a batch of those that are due.
    pub(crate) fn carry_held(&self, now: Time, sink: &mut impl Sink) {
        self.carry_followers(self.faults.take_due(now, HELD_BATCH).into(), sink);
    }

    #[inline]
    fn carry_followers(&self, mut followers: VecDeque<(PortId, Packet)>, sink: &mut impl Sink) {
        while let Some((from, packet)) = followers.pop_front() {
            let mut path = PathState { cables: 0, is_resumed: true, has_left: true, followers };
            self.forward(from, packet, &mut path, sink);
            followers = path.followers;
        }
    }

    fn forward(&self, from: PortId, packet: Packet, path: &mut PathState, sink: &mut impl Sink) {
        if is_replicated(&packet) {
            if !path.has_left {
                self.tell_tap(TapEvent::Multicast(from), &packet);
            }
            self.forward_multicast(from, packet, path, sink);
        } else {
            self.forward_unicast(from.node, Ok(Next::Cable(from.number)), packet, path, sink);
        }
    }

    /// Follows a unicast packet from a node that has chosen where it goes next.
    fn forward_unicast(
        &self,
        mut node: NodeId,
        mut next: Result<Next, Discard>,
        mut packet: Packet,
        path: &mut PathState,
        sink: &mut impl Sink,
    ) {
        for hops in 0.. {
            let output = match next {
                Ok(Next::Cable(output)) => node.port(output.0),
                Ok(Next::Agent(input, datagram)) => {
                    self.tell_tap(TapEvent::Arrived(node.port(input.0)), &packet);
                    return sink.defer(ControlWork { port: node.port(input.0), task: Task::Mad(datagram) });
                }
                Err((port, reason)) => return self.discard_in_transit(node.port(port.0), reason, &packet, sink),
            };
            let Some((at, arrived)) = self.cross(output, packet, path, sink) else { return };
            (node, packet) = (at.node, arrived);
            next = self.hop(node, |hop| match hops {
                MAX_HOPS => hop.admit(at.number, &packet).and(Err((at.number, FabricDrop::Loop))),
                _ => hop.enter(at.number, &mut packet),
            });
        }
    }

    /// Follows every copy of a multicast packet. Each switch copies it once, so a loop in the tree ends there.
    fn forward_multicast(&self, from: PortId, packet: Packet, path: &mut PathState, sink: &mut impl Sink) {
        let mut passed = HashSet::new();
        let mut copies = vec![(from, packet)];
        while let Some((from, packet)) = copies.pop() {
            let Some((at, packet)) = self.cross(from, packet, path, sink) else { continue };
            let outputs = self.hop(at.node, |hop| {
                hop.admit(at.number, &packet).map_err(|(_, reason)| reason)?;
                let switch = hop.device.switch.as_ref().ok_or(FabricDrop::NoQueuePair)?;
                require(passed.insert(at.node), FabricDrop::Loop)?;
                let mut members = switch.members(dlid(&packet), at.number);
                require(!members.is_empty(), FabricDrop::NoRoute)?;
                members.retain(|&port| port != at.number);
                require(!members.is_empty(), FabricDrop::NoOtherMember).map(|()| members)
            });
            let outputs = outputs.inspect_err(|&reason| self.discard_in_transit(at, reason, &packet, sink));
            for output in outputs.unwrap_or_default() {
                let mut copy = packet.clone();
                let left = match output {
                    MANAGEMENT_PORT => Err((output, FabricDrop::NoQueuePair)),
                    _ => self.hop(at.node, |hop| hop.leave(at.number, output, &mut copy)),
                };
                match left {
                    Ok(()) => copies.push((at.node.port(output.0), copy)),
                    Err((port, reason)) => self.discard_in_transit(at.node.port(port.0), reason, &copy, sink),
                }
            }
        }
    }

    /// The one place where a packet crosses a cable. Returns it if it reaches an internal port.
    fn cross(
        &self,
        from: PortId,
        mut packet: Packet,
        path: &mut PathState,
        sink: &mut impl Sink,
    ) -> Option<(PortId, Packet)> {
        if !std::mem::take(&mut path.has_left) {
            self.tell_tap(TapEvent::Left(from), &packet);
        }
        let Some(to) = self.topology.port(from).peer else {
            self.discard_in_transit(from, FabricDrop::LinkDown, &packet, sink);
            return None;
        };
        if self.faults.any() {
            packet = self.apply_faults([from, to], packet, path, sink)?;
        }
        self.tell_tap(TapEvent::Entered(to), &packet);
        if self.device(to.node).is_some() {
            return Some((to, packet));
        }
        self.tell_tap(TapEvent::Arrived(to), &packet);
        sink.deliver(to, packet);
        None
    }

    /// Returns the packet if it goes on at once.
    #[cold]
    fn apply_faults(
        &self,
        [from, to]: [PortId; 2],
        packet: Packet,
        path: &mut PathState,
        sink: &mut impl Sink,
    ) -> Option<Packet> {
        path.cables += 1;
        let is_first = path.cables == 1;
        if path.is_resumed && is_first {
            return Some(packet);
        }
        let was_replicated = is_replicated(&packet);
        let mut applied = self.faults.apply(Crossing { from, to, is_first }, path.is_resumed, packet);
        // A new DLID may need the other kind of forwarding. As a follower, the packet is routed afresh.
        let rerouted = applied.passed.take_if(|packet| is_replicated(packet) != was_replicated);
        path.followers.extend(rerouted.into_iter().chain(applied.followers).map(|packet| (from, packet)));
        for (reason, packet) in applied.dropped {
            self.discard_in_transit(from, reason, &packet, sink);
        }
        if applied.needs_timers {
            sink.defer(ControlWork { port: from, task: Task::StartTimers });
        }
        applied.passed
    }

    /// Drops a packet that the tap has not seen arrive.
    fn discard_in_transit(&self, port: PortId, reason: FabricDrop, packet: &Packet, sink: &mut impl Sink) {
        self.tell_tap(TapEvent::Dropped(port, reason), packet);
        self.discard(port, reason, packet, sink);
    }

    /// The one place where a packet is dropped.
    pub(crate) fn discard(&self, port: PortId, reason: FabricDrop, packet: &Packet, sink: &mut impl Sink) {
        self.counters(port).add(Counter::of_drop(reason, packet), 1);
        sink.dropped(port, reason, packet);
        if reason == FabricDrop::NoQueuePair && self.wants_unclaimed.load(Relaxed) && !packet.is_multicast() {
            sink.defer(ControlWork { port, task: Task::Unclaimed(packet.clone()) });
        }
        if let Some(notice) = notices::wrong_key(reason, port.number, packet) {
            let port = self.topology.end_port(port);
            if self.counters(port).begin_key_trap() {
                sink.defer(ControlWork { port, task: Task::Trap(Box::new(notice)) });
            }
        }
    }

    fn tell_tap(&self, event: TapEvent, packet: &Packet) {
        if let Some(tap) = self.tap.get() {
            tap.packet(event, packet);
        }
    }

    fn hop<T>(&self, node: NodeId, work: impl FnOnce(Hop) -> T) -> T {
        work(Hop { device: &self.internal(node).read(), counters: self.node_counters(node) })
    }

    /// A node's state, unless it is external.
    pub(crate) fn device(&self, node: NodeId) -> Option<&RwLock<Device>> {
        self.nodes[node.0].device.as_ref()
    }

    /// The state of a node that is known to be internal.
    pub(crate) fn internal(&self, node: NodeId) -> &RwLock<Device> {
        self.device(node).expect("only internal nodes have agents")
    }

    /// By port number.
    pub(crate) fn node_counters(&self, node: NodeId) -> &[CounterSet] {
        &self.nodes[node.0].counters
    }

    pub(crate) fn counters(&self, port: PortId) -> &CounterSet {
        &self.node_counters(port.node)[usize::from(port.number.0)]
    }
}

fn device_of(node: &qibemu_topology::Node) -> Device {
    let identity = NodeInfo::default()
        .with_node_type(match node.kind {
            Kind::Switch => NodeType::SWITCH,
            Kind::Adapter => NodeType::ADAPTER,
            Kind::Router => NodeType::ROUTER,
        })
        .with_system_guid(node.system_guid)
        .with_node_guid(node.guid)
        .with_device_id(node.device_id)
        .with_vendor_id(node.vendor_id);
    let ports = node.ports.iter().map(|port| Port::new(port.guid, port.rate)).collect();
    let mut device = Device::new(identity, &node.description, ports);
    device.switch.iter_mut().for_each(|switch| switch.info.set_enhanced_port_0(node.has_enhanced_port0));
    device
}

/// Whether switches copy the packet to the members of a multicast group.
#[inline]
pub fn is_replicated(packet: &Packet) -> bool {
    packet.is_multicast() && !packet.is_management()
}
