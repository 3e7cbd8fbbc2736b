//! The interface of the data path and of the control path.

#![allow(missing_docs, unused_variables, reason = "only the interface stands so far")]

use std::sync::Arc;
use std::time::Instant;

use qibemu_events::FabricDrop;
use qibemu_mad::Packet;
use qibemu_mad::link::{Change, End};
use qibemu_manager::Manager;
use qibemu_topology::{NodeId, PortId, Topology};

use crate::PortReport;

#[derive(Debug)]
pub struct Errand(());

pub trait Sink {
    fn deliver(&mut self, port: PortId, packet: Packet);
    fn errand(&mut self, errand: Errand);
    fn dropped(&mut self, port: PortId, reason: FabricDrop, packet: &Packet);
}

pub struct Fabric(());

impl Fabric {
    pub fn carry(&self, from: PortId, packet: Packet, sink: &mut impl Sink) {
        sink.dropped(from, FabricDrop::LinkDown, &packet);
    }
    pub fn note_discard(&self, at: PortId, packets: u64) {}
    /// For an errand that found the queue before `Subnet::receive` full: counts it where it arrived.
    pub fn refuse(&self, errand: Errand, sink: &mut impl Sink) {}
}

#[derive(Debug)]
pub enum Output {
    Packet { port: PortId, packet: Packet },
    Link { port: PortId, change: Change },
    Dropped { port: PortId, reason: FabricDrop, packet: Packet },
    Note { node: NodeId, level: log::Level, text: String },
}

pub struct Subnet(Arc<Fabric>);

impl Subnet {
    pub fn new(topology: Arc<Topology>, external: &[NodeId], managers: &[PortId], now: Instant) -> Self {
        Self(Arc::new(Fabric(())))
    }
    pub fn fabric(&self) -> Arc<Fabric> {
        Arc::clone(&self.0)
    }
    pub fn receive(&mut self, now: Instant, errand: Errand) {}
    pub fn set_end(&mut self, now: Instant, port: PortId, end: End) {}
    pub fn set_cable(&mut self, now: Instant, port: PortId, plugged: bool) {}
    pub fn is_plugged(&self, port: PortId) -> bool {
        false
    }
    pub fn end(&self, port: PortId) -> End {
        End::Silent
    }
    pub fn advance(&mut self, now: Instant) {}
    pub fn deadline(&self) -> Option<Instant> {
        None
    }
    pub fn poll(&mut self) -> Option<Output> {
        None
    }
    pub fn port_report(&self, port: PortId) -> Option<PortReport> {
        None
    }
    pub fn managers(&self) -> impl Iterator<Item = (PortId, &Manager)> {
        std::iter::empty()
    }
    pub fn manager_mut(&mut self, port: PortId) -> Option<&mut Manager> {
        None
    }
}
