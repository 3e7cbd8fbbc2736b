//! Joins the fabric to the ports that live outside it.

use std::cell::{Cell, LazyCell};
use std::io;
use std::sync::Arc;

use qibemu_fabric::{ControlWork, Fabric, Sink, Subnet};
use qibemu_mad::Packet;
use qibemu_mad::link::{Change, End};
use qibemu_regs::Port;
use qibemu_topology::{NodeId, PortId, Topology};
use qibemu_trace::FabricDrop;

use crate::adapter::Adapter;
use crate::faults::Faults;
use crate::inbound::Credit;
use crate::layout::{Layout, Slot};
use crate::recording::Recordings;
use crate::remote::{RemoteCable, Roster};
use crate::subnet::SubnetThread;

/// Everything that a server holds. Whoever calls it must hold no adapter's state.
pub(crate) struct Network {
    pub topology: Arc<Topology>,
    /// In the order of their sockets.
    pub adapters: Vec<Adapter>,
    /// To other servers, those that listen first.
    pub cables: Vec<RemoteCable>,
    pub subnet: SubnetThread,
    pub fabric: Arc<Fabric>,
    pub recordings: Arc<Recordings>,
    pub faults: Faults,
    /// By node: its place in `adapters`.
    adapter_index: Vec<Option<usize>>,
}

impl Network {
    pub fn new(Layout { topology, slots, managers, cables }: Layout, recordings: Arc<Recordings>) -> io::Result<Self> {
        let topology = Arc::new(topology);
        let mut adapter_index = vec![None; topology.nodes().len()];
        let mut adapters = Vec::new();
        for Slot { node, socket, identity } in slots {
            adapter_index[node.0] = Some(adapters.len());
            let name = topology.node(node).name.clone();
            adapters.push(Adapter::new(node, name, socket, identity, recordings.tracer(node))?);
        }
        let stubs: Vec<_> = cables.iter().map(|(stub, _)| *stub).collect();
        let roster = LazyCell::new(|| Arc::new(Roster::new(Arc::clone(&topology), &stubs)));
        let cable = |(stub, spec)| RemoteCable::new(spec, stub, &topology, Arc::clone(&roster));
        let cables = cables.into_iter().map(cable).collect::<io::Result<_>>()?;
        let external: Vec<_> = adapters.iter().map(|it| it.id).chain(stubs.iter().map(|it| it.node)).collect();
        let mut subnet = Subnet::new(Arc::clone(&topology), &external, &managers, crate::clock::now());
        adapters.iter().for_each(|adapter| subnet.expect_adapter(adapter.id));
        let (fabric, subnet) = (subnet.fabric(), SubnetThread::new(subnet)?);
        fabric.attach_tap(Arc::<Recordings>::clone(&recordings));
        let faults = Faults::new(topology.nodes().len())?;
        Ok(Self {
            topology: Arc::clone(&topology),
            adapters,
            cables,
            subnet,
            fabric,
            recordings,
            faults,
            adapter_index,
        })
    }

    /// The adapter that plays a node, if one does.
    pub fn adapter(&self, node: NodeId) -> Option<&Adapter> {
        self.adapter_index[node.0].map(|index| &self.adapters[index])
    }

    /// The cable to another server whose far end a node stands for, if it is such a stub.
    pub fn cable(&self, node: NodeId) -> Option<&RemoteCable> {
        self.cables.iter().find(|cable| cable.stub().node == node)
    }

    /// The chip's port that plays a port of the topology.
    pub fn chip_port(&self, port: PortId) -> Option<(&Adapter, Port)> {
        let adapter = self.adapter(port.node)?;
        Some((adapter, adapter.port(port.number)?))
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

    /// Takes the packets that a port has sent to where they go. Gives the last other node that got one.
    pub fn carry(&self, from: PortId, credit: &Arc<Credit>, packets: impl Iterator<Item = Packet>) -> Option<NodeId> {
        let mut courier = Courier { network: self, from, credit, to: from, run: RUN.take() };
        packets.for_each(|packet| self.fabric.carry(from, packet, &mut courier));
        courier.flush();
        RUN.set(courier.run);
        Some(courier.to.node).filter(|&node| node != from.node)
    }

    /// Has the subnet look again at what an outside port shows to its cable.
    pub fn end_changed(&self, port: PortId) {
        if self.peer(port).is_some() {
            self.subnet.end_changed(port);
        }
    }

    pub fn deliver(&self, to: PortId, credit: &Arc<Credit>, packets: impl Iterator<Item = Packet>) {
        if let Some((adapter, port)) = self.chip_port(to) {
            adapter.deliver(port, credit, packets);
        } else if let Some(cable) = self.cable(to.node) {
            cable.deliver(credit, packets);
        }
    }

    pub fn link_end(&self, port: PortId) -> End {
        match self.chip_port(port) {
            Some((adapter, port)) => adapter.link_end(port),
            None => self.cable(port.node).map_or(End::Silent, RemoteCable::link_end),
        }
    }

    pub fn change_link(&self, port: PortId, change: Change) {
        if let Some((adapter, port)) = self.chip_port(port) {
            adapter.change_link(port, change);
        } else if let Some(cable) = self.cable(port.node) {
            cable.change_link(change);
        }
    }

    pub fn report_drop(&self, port: PortId, reason: FabricDrop, packet: &Packet) {
        self.recordings.fabric_drop(port, reason, packet);
        log::debug!(target: "qibemu", "{} dropped a packet because {reason}: {packet}", self.topology.port_name(port));
    }
}

thread_local! {
    /// The room for [`Courier::run`], kept from one batch to the next.
    static RUN: Cell<Vec<Packet>> = const { Cell::new(Vec::new()) };
}

/// Takes one sender's packets from the fabric. A run of them for one port shares a visit to its adapter.
struct Courier<'a> {
    network: &'a Network,
    from: PortId,
    credit: &'a Arc<Credit>,
    to: PortId,
    run: Vec<Packet>,
}

impl Courier<'_> {
    fn flush(&mut self) {
        if !self.run.is_empty() {
            self.network.deliver(self.to, self.credit, self.run.drain(..));
        }
    }
}

impl Sink for Courier<'_> {
    fn deliver(&mut self, port: PortId, packet: Packet) {
        if port != self.to {
            self.flush();
            self.to = port;
        }
        self.run.push(packet);
    }

    fn defer(&mut self, errand: ControlWork) {
        if let Some(refused) = self.network.subnet.post(self.from, errand) {
            self.network.fabric.refuse(refused, self);
        }
    }

    fn dropped(&mut self, port: PortId, reason: FabricDrop, packet: &Packet) {
        self.network.report_drop(port, reason, packet);
    }
}
