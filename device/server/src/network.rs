//! Where a packet from a port goes, and who is at the other end of its cable.

use std::sync::Arc;

use parking_lot::Mutex;
use qibemu_fabric::{PortId, Wiring, cable};
use qibemu_mad::Packet;
use qibemu_regs::Port;

use crate::adapter::Adapter;
use crate::inbound::Credit;

/// All the adapters and their cables. Whoever calls it must hold no adapter's state.
pub(crate) struct Network {
    /// In the order of their `NodeId`s.
    pub adapters: Vec<Adapter>,
    wiring: Wiring,
    /// Held from reading a cable's ends until both have been told, so that no thread sees it half trained.
    training: Mutex<()>,
}

impl Network {
    pub fn new(adapters: Vec<Adapter>) -> Self {
        Self { wiring: Wiring::in_pairs(adapters.len()), adapters, training: Mutex::new(()) }
    }

    fn find(&self, id: PortId) -> Option<(&Adapter, Port)> {
        let adapter = self.adapters.get(id.node.0)?;
        let port = adapter.identity.board.ports().iter().find(|port| port.number() == id.number.0)?;
        Some((adapter, *port))
    }

    pub fn peer(&self, port: PortId) -> Option<(&Adapter, Port)> {
        self.find(self.wiring.peer(port)?)
    }

    /// Takes the packets that a port has sent to where they go.
    pub fn carry(&self, from: PortId, credit: &Arc<Credit>, packets: impl Iterator<Item = Packet>) {
        if let Some((adapter, port)) = self.peer(from) {
            adapter.deliver(port, credit, packets);
        }
    }

    /// Applies the cable's rule once. An end that changes in turn has its own adapter call this again.
    pub fn train(&self, port: PortId) {
        let (Some(near), Some(far)) = (self.find(port), self.peer(port)) else { return };
        let _training = self.training.lock();
        let changes = cable::changes([near, far].map(|(adapter, port)| adapter.link_end(port)));
        for ((adapter, port), change) in [near, far].into_iter().zip(changes) {
            if let Some(change) = change {
                adapter.change_link(port, change);
            }
        }
    }
}
