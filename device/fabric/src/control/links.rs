//! Link training: keeps the two ends of each cable in step.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use qibemu_agents::{Counter, Port};
use qibemu_mad::link::{Change, End, Offer, PhysicalState, Rate, Speeds, Widths};
use qibemu_topology::PortId;
use serde::{Deserialize, Serialize};

use crate::cable;
use crate::data::Fabric;

/// The limit of a cable that carries no signal.
pub const NO_SIGNAL: Offer = Offer { widths: Widths(0), speeds: Speeds(0) };

/// A link has come up or gone down at one port.
pub(super) enum LinkEvent {
    /// The port has changed already.
    Internal(PortId),
    /// The port has yet to be told.
    External(PortId, Change),
}

pub struct Links {
    fabric: Arc<Fabric>,
    pub(super) cables: Cables,
    pub(super) events: Vec<LinkEvent>,
}

/// What training depends on, beside the internal ports.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Cables {
    external_ends: BTreeMap<PortId, End>,
    /// Both ends of each cable that has been pulled.
    unplugged: BTreeSet<PortId>,
    /// By both ends of each cable that has a fault: what it can still train to.
    limits: BTreeMap<PortId, Offer>,
}

impl Links {
    /// Trains the links between internal nodes.
    pub(super) fn new(fabric: &Arc<Fabric>) -> Self {
        let mut links = Self { fabric: Arc::clone(fabric), cables: Cables::default(), events: Vec::new() };
        fabric.topology.cables().for_each(|(near, _)| links.train(near));
        links
    }

    pub(super) fn set_end(&mut self, port: PortId, end: End) {
        if self.fabric.device(port.node).is_none() {
            self.record_external_end(port, end);
            self.train(port);
        }
    }

    pub(super) fn set_cable(&mut self, port: PortId, plugged: bool) {
        for end in self.fabric.topology.port(port).peer.into_iter().chain([port]) {
            if plugged {
                self.cables.unplugged.remove(&end);
            } else {
                self.cables.unplugged.insert(end);
            }
        }
        self.train(port);
    }

    pub(super) fn set_limit(&mut self, port: PortId, limit: Option<Offer>) {
        if self.limit(port) == limit {
            return;
        }
        // A link takes a new rate only by going down first.
        for limit in [Some(NO_SIGNAL), limit] {
            for end in self.fabric.topology.port(port).peer.into_iter().chain([port]) {
                match limit {
                    Some(limit) => self.cables.limits.insert(end, limit),
                    None => self.cables.limits.remove(&end),
                };
            }
            self.train(port);
        }
    }

    /// Trains the link of an internal port again, after taking the port down if `down_to` is given.
    pub(super) fn retrain(&mut self, port: PortId, down_to: Option<PhysicalState>) {
        if let Some(physical) = down_to {
            self.change_internal(port, |port| port.link_down(physical));
        }
        self.train(port);
    }

    /// Whether the port has a cable that has not been pulled.
    pub fn is_plugged(&self, port: PortId) -> bool {
        self.fabric.topology.port(port).peer.is_some() && !self.cables.unplugged.contains(&port)
    }

    pub fn limit(&self, port: PortId) -> Option<Offer> {
        self.cables.limits.get(&port).copied()
    }

    /// A port's end of its link, be the port internal or external.
    pub fn end(&self, port: PortId) -> End {
        match self.fabric.device(port.node) {
            Some(device) => device.read()[port.number].end(),
            None => self.cables.external_ends.get(&port).copied().unwrap_or(End::Silent),
        }
    }

    /// The same as the far port sees it, through a cable that may be pulled or limited.
    pub fn end_through_cable(&self, port: PortId) -> End {
        if !self.has_signal(port) {
            return End::Silent;
        }
        let end = self.end(port);
        self.limit(port).map_or(end, |limit| limited(end, limit))
    }

    fn has_signal(&self, port: PortId) -> bool {
        self.is_plugged(port) && self.limit(port) != Some(NO_SIGNAL)
    }

    /// Applies the cable's rule until the ends are settled: at most a loss, and then a training.
    fn train(&mut self, near: PortId) {
        let port = *self.fabric.topology.port(near);
        let Some(far) = port.peer else { return };
        let allowed = Offer::up_to(port.rate).and(self.limit(near).unwrap_or(Offer::ANY));
        loop {
            let ends = [near, far].map(|end| limited(self.end(end), allowed));
            // A sleeping port answers a polling one, but sends no signal of its own.
            let changes = if self.has_signal(near) && !(self.is_asleep(near) && self.is_asleep(far)) {
                cable::changes(ends)
            } else {
                ends.map(|end| cable::changes([end, End::Silent])[0])
            };
            if changes == [None; 2] {
                return;
            }
            for (port, change) in [near, far].into_iter().zip(changes) {
                change.into_iter().for_each(|change| self.apply(port, change));
            }
        }
    }

    fn record_external_end(&mut self, port: PortId, end: End) {
        let went_down = self.cables.external_ends.insert(port, end) == Some(End::Up) && end != End::Up;
        self.fabric.counters(port).add(Counter::LinkDowned, went_down.into());
    }

    fn is_asleep(&self, port: PortId) -> bool {
        let device = self.fabric.device(port.node);
        device.is_some_and(|device| device.read()[port.number].info.physical_state() == PhysicalState::SLEEP)
    }

    fn enables_fdr10(&self, port: PortId) -> bool {
        self.fabric.device(port.node).is_some_and(|device| device.read()[port.number].vendor_info.fdr10_enabled())
    }

    fn apply(&mut self, port: PortId, change: Change) {
        if self.fabric.device(port.node).is_some() {
            let has_fdr10 = self.enables_fdr10(port)
                && self.fabric.topology.port(port).peer.is_some_and(|far| self.enables_fdr10(far));
            return self.change_internal(port, |port| match change {
                Change::Trained(rate) if rate.speed == Speeds::QDR && has_fdr10 => {
                    port.link_up(Rate { speed: Speeds::FDR10, ..rate });
                }
                Change::Trained(rate) => port.link_up(rate),
                Change::Lost => port.link_down(port.info.link_down_state()),
            });
        }
        // Until the port says otherwise, assume that the change took effect.
        self.record_external_end(port, if change == Change::Lost { End::Silent } else { End::Up });
        self.events.push(LinkEvent::External(port, change));
    }

    fn change_internal(&mut self, id: PortId, change: impl FnOnce(&mut Port)) {
        let mut device = self.fabric.internal(id.node).write();
        let port = &mut device[id.number];
        let was_up = port.end() == End::Up;
        change(port);
        if was_up == (port.end() == End::Up) {
            return;
        }
        if let Some(tap) = self.fabric.tap.get() {
            tap.link(id, port.info.physical_state(), port.info.state(), port.rate());
        }
        self.fabric.counters(id).add(Counter::LinkDowned, was_up.into());
        self.events.push(LinkEvent::Internal(id));
    }
}

/// An end as it is seen through a cable that allows only some widths and speeds.
fn limited(end: End, cable: Offer) -> End {
    match end {
        End::Training(offer) => End::Training(offer.and(cable)),
        _ => end,
    }
}
