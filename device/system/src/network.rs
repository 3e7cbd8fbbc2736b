//! Joins the fabric to its external ports: those of adapters, and the stubs of cables to other servers.

use std::iter;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::vec::Drain;

use parking_lot::{Mutex, MutexGuard};
use qibemu_chip::Identity;
use qibemu_fabric::{ControlWork, Fabric, Output, SavedSubnet, Sink, Subnet, WireFault};
use qibemu_mad::link::{Change, End};
use qibemu_mad::{Packet, Time};
use qibemu_regs::Port;
use qibemu_topology::{NodeId, PortId, Topology};
use qibemu_trace::FabricDrop;
use serde::{Deserialize, Serialize};

use crate::adapter::{Adapter, SavedAdapter};
use crate::back_pressure::Credit;
use crate::chip_faults::HostWithFaults;
use crate::host::{AdapterHost, Observer};
use crate::inbox::{Inbox, Waiting};
use crate::remote::RemoteCable;
use crate::scheduler::{Scheduler, Task, TaskWaker};
use crate::uplink::Uplink;

/// A subnet, and what plays each part in it. Any other adapter of the topology is a stand-in.
pub struct Layout<H> {
    pub topology: Arc<Topology>,
    /// The nodes that a chip plays, each with its host.
    pub adapters: Vec<(NodeId, Identity, H)>,
    /// For each cable to another server, the port of the stub that stands for its far end.
    pub stubs: Vec<PortId>,
    /// The ports with a built-in subnet manager.
    pub managers: Vec<PortId>,
}

/// The adapters, the fabric and the cables to other servers.
pub struct Network<H> {
    pub topology: Arc<Topology>,
    /// In the order of the layout.
    pub adapters: Vec<Adapter<H>>,
    /// In the order of the layout.
    pub cables: Vec<RemoteCable>,
    pub fabric: Arc<Fabric>,
    subnet: Mutex<Subnet>,
    inbox: Inbox,
    /// An agent's answer cannot wait, so nothing reads this.
    agents_credit: Arc<Credit>,
    pub observer: Arc<dyn Observer>,
    transactions: AtomicU64,
    /// By node: its place in `adapters`.
    adapter_index: Vec<Option<usize>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedNetwork {
    adapters: Vec<SavedAdapter>,
    subnet: SavedSubnet,
    inbox: Waiting,
    transactions: u64,
}

impl<H: AdapterHost> Network<H> {
    pub(crate) fn new(
        now: Time,
        layout: Layout<H>,
        scheduler: &Arc<dyn Scheduler>,
        observer: Arc<dyn Observer>,
    ) -> Self {
        let Layout { topology, adapters: slots, stubs, managers } = layout;
        let waker = |task| TaskWaker::new(scheduler, task);
        let external: Vec<_> = slots.iter().map(|it| it.0).chain(stubs.iter().map(|it| it.node)).collect();
        let mut subnet = Subnet::new(Arc::clone(&topology), &external, &managers, now);
        subnet.fabric().attach_tap(Arc::<dyn Observer>::clone(&observer));
        let cable = |(index, &stub)| RemoteCable::new(stub, &topology, waker(Task::Cable(index)));
        let cables = stubs.iter().enumerate().map(cable).collect();

        let (mut adapters, mut adapter_index) = (Vec::new(), vec![None; topology.nodes().len()]);
        for (index, (node, identity, host)) in slots.into_iter().enumerate() {
            adapter_index[node.0] = Some(index);
            subnet.expect_adapter(node);
            let name = topology.node(node).name.clone();
            let bus = HostWithFaults { host, faults: Vec::new(), node, observer: Arc::clone(&observer) };
            adapters.push(Adapter::new(node, name, identity, bus, waker(Task::Adapter(index))));
        }
        Self {
            topology,
            adapters,
            cables,
            fabric: subnet.fabric(),
            subnet: Mutex::new(subnet),
            inbox: Inbox::new(waker(Task::Subnet)),
            agents_credit: Arc::new(Credit::new(waker(Task::Subnet))),
            observer,
            transactions: 0.into(),
            adapter_index,
        }
    }

    pub fn adapter(&self, node: NodeId) -> Option<&Adapter<H>> {
        self.adapter_index[node.0].map(|index| &self.adapters[index])
    }

    /// The cable to another server whose far end a node stands for, if it is such a stub.
    pub fn cable(&self, node: NodeId) -> Option<&RemoteCable> {
        self.cables.iter().find(|cable| cable.stub.node == node)
    }

    /// The chip's port that plays a port of the topology.
    pub fn chip_port(&self, port: PortId) -> Option<(&Adapter<H>, Port)> {
        let adapter = self.adapter(port.node)?;
        Some((adapter, adapter.port(port.number)?))
    }

    /// A node's ports. An adapter's are those of its board.
    pub fn ports_of(&self, node: NodeId) -> Vec<PortId> {
        self.adapter(node).map_or_else(|| self.topology.ports_of(node).collect(), |it| it.port_ids().collect())
    }

    /// The far end of a port's cable. A board may have a port that the topology lacks, and that has none.
    pub fn peer(&self, port: PortId) -> Option<PortId> {
        self.topology.node(port.node).ports.get(usize::from(port.number.0))?.peer
    }

    /// What to call the far end of a port's cable.
    pub fn peer_name(&self, port: PortId) -> Option<String> {
        let peer = self.peer(port)?;
        Some(if self.cable(peer.node).is_some() { "another server".into() } else { self.topology.port_name(peer) })
    }

    /// Locks the links, agents and managers. Guests' packets still flow. A look at a large subnet holds the lock for
    /// long, so read the time for `advance` after this call: a manager would take the delay for a timeout.
    pub fn subnet(&self) -> SubnetGuard<'_, H> {
        SubnetGuard { network: self, subnet: self.subnet.lock() }
    }

    /// A number that no other call has had, for the transaction ID of a MAD that a user sends.
    pub fn next_transaction(&self) -> u64 {
        self.transactions.fetch_add(1, Relaxed)
    }

    pub(crate) fn save(&self) -> SavedNetwork {
        let credits = self.credits();
        SavedNetwork {
            adapters: self.adapters.iter().map(|adapter| adapter.save(&credits)).collect(),
            subnet: self.subnet.lock().save(),
            inbox: self.inbox.save(),
            transactions: self.transactions.load(Relaxed),
        }
    }

    pub(crate) fn restore(&self, saved: SavedNetwork, faults: Vec<Arc<dyn WireFault>>) {
        let (SavedNetwork { adapters, subnet, inbox, transactions }, credits) = (saved, self.credits());
        self.adapters.iter().zip(adapters).for_each(|(adapter, saved)| adapter.restore(saved, &credits));
        self.subnet.lock().restore(subnet, faults);
        self.inbox.restore(inbox);
        self.transactions.store(transactions, Relaxed);
    }

    /// Those of all senders in a network with no cable to another server.
    fn credits(&self) -> Vec<Arc<Credit>> {
        self.adapters.iter().flat_map(Adapter::credits).chain([Arc::clone(&self.agents_credit)]).collect()
    }

    fn deliver(&self, now: Time, to: PortId, credit: &Arc<Credit>, packets: impl Iterator<Item = Packet>) {
        if let Some((adapter, port)) = self.chip_port(to) {
            adapter.deliver(now, port, credit, packets);
        } else if let Some(cable) = self.cable(to.node) {
            cable.deliver(credit, packets);
        }
    }

    fn link_end(&self, port: PortId) -> End {
        match self.chip_port(port) {
            Some((adapter, port)) => adapter.inspect(|chip| chip.link_end(port)),
            None => self.cable(port.node).map_or(End::Silent, RemoteCable::link_end),
        }
    }

    fn change_link(&self, now: Time, port: PortId, change: Change) {
        if let Some((adapter, port)) = self.chip_port(port) {
            adapter.change_link(now, port, change);
        } else if let Some(cable) = self.cable(port.node) {
            cable.change_link(change);
        }
    }
}

impl<H: AdapterHost> Uplink for Network<H> {
    fn carry(&self, now: Time, from: PortId, credit: &Arc<Credit>, packets: Drain<'_, Packet>) -> Option<NodeId> {
        let batch = Vec::with_capacity(packets.len());
        let mut delivery = Delivery { network: self, now, from, credit, to: from, batch };
        packets.for_each(|packet| self.fabric.carry(from, packet, &mut delivery));
        delivery.flush();
        Some(delivery.to.node).filter(|&node| node != from.node)
    }

    fn end_changed(&self, port: PortId) {
        if self.peer(port).is_some() {
            self.inbox.end_changed(port);
        }
    }

    fn discarded(&self, port: PortId, packets: u64) {
        self.fabric.count_discards(port, packets);
    }
}

/// Takes one sender's packets from the fabric. Those in a row for one port are delivered under one lock.
struct Delivery<'a, H> {
    network: &'a Network<H>,
    now: Time,
    from: PortId,
    credit: &'a Arc<Credit>,
    to: PortId,
    batch: Vec<Packet>,
}

impl<H: AdapterHost> Delivery<'_, H> {
    fn flush(&mut self) {
        if !self.batch.is_empty() {
            self.network.deliver(self.now, self.to, self.credit, self.batch.drain(..));
        }
    }
}

impl<H: AdapterHost> Sink for Delivery<'_, H> {
    fn deliver(&mut self, port: PortId, packet: Packet) {
        if port != self.to {
            self.flush();
            self.to = port;
        }
        self.batch.push(packet);
    }

    fn defer(&mut self, work: ControlWork) {
        if let Some(refused) = self.network.inbox.post(self.from, work) {
            self.network.fabric.refuse(refused, self);
        }
    }

    fn dropped(&mut self, port: PortId, reason: FabricDrop, packet: &Packet) {
        self.network.observer.dropped(port, reason, packet);
    }
}

pub struct SubnetGuard<'a, H> {
    network: &'a Network<H>,
    subnet: MutexGuard<'a, Subnet>,
}

impl<H> Deref for SubnetGuard<'_, H> {
    type Target = Subnet;

    fn deref(&self) -> &Subnet {
        &self.subnet
    }
}

impl<H: AdapterHost> SubnetGuard<'_, H> {
    /// Changes the subnet, and tells the external ports of what follows at once.
    pub fn change<R>(mut self, now: Time, change: impl FnOnce(&mut Subnet) -> R) -> R {
        let result = change(&mut self.subnet);
        self.dispatch_output(now);
        self.network.inbox.waker.wake_now();
        result
    }

    /// One turn of [`Task::Subnet`]. True if work may be left.
    pub fn advance(mut self, now: Time) -> bool {
        let (network, subnet) = (self.network, &mut *self.subnet);
        let (ends, work) = network.inbox.take_turn();
        let had_work = !ends.is_empty() || !work.is_empty();
        for port in ends {
            // An offer that our port no longer makes must be withdrawn before the far one can meet it.
            if let Some(cable) = network.cable(port.node) {
                show_near_end(subnet, cable);
            }
            subnet.set_end(now, port, network.link_end(port));
        }
        work.into_iter().for_each(|work| subnet.receive(now, work));
        subnet.advance(now);
        self.dispatch_output(now);
        let deadline = self.subnet.deadline();
        MutexGuard::unlock_fair(self.subnet);
        let is_busy = had_work || deadline.is_some_and(|deadline| deadline <= now);
        if let Some(deadline) = deadline.filter(|_| !is_busy) {
            network.inbox.waker.wake_by(deadline);
        }
        is_busy
    }

    /// Gives the subnet's output to the external ports, and tells it how their ends took each change.
    fn dispatch_output(&mut self, now: Time) {
        let (network, subnet, mut told) = (self.network, &mut *self.subnet, Vec::new());
        loop {
            while let Some(output) = subnet.poll() {
                match output {
                    Output::Packet { port, packet } => {
                        network.deliver(now, port, &network.agents_credit, iter::once(packet));
                    }
                    Output::Link { port, change } => {
                        network.change_link(now, port, change);
                        told.push(port);
                    }
                    Output::Dropped { port, reason, packet } => network.observer.dropped(port, reason, &packet),
                    Output::Log { node, level, text } => network.observer.manager_note(node, level, &text),
                }
            }
            told.extend(network.cables.iter().filter(|cable| show_near_end(subnet, cable)).map(|cable| cable.stub));
            if told.is_empty() {
                return;
            }
            told.drain(..).for_each(|port| subnet.set_end(now, port, network.link_end(port)));
        }
    }
}

/// Tells a cable to another server what our port shows to it. True if that has changed.
fn show_near_end(subnet: &Subnet, cable: &RemoteCable) -> bool {
    cable.set_near_end(subnet.links().end_through_cable(cable.port))
}
