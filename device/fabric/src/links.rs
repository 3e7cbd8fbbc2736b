//! Link training: keeps the two ends of each cable in step.

use qibemu_mad::Time;
use qibemu_mad::link::{Change, End, Offer, PhysicalState};
use qibemu_topology::PortId;

use crate::agent::{LinkOrder, notices};
use crate::port::Port;
use crate::tally::Counter;
use crate::{NO_SIGNAL, Output, Subnet, cable};

impl Subnet {
    /// Says what an external port shows to its cable. It is silent at first.
    pub fn set_end(&mut self, now: Time, port: PortId, end: End) {
        self.now = now;
        if self.fabric.device(port.node).is_none() {
            self.note_external_end(port, end);
            self.train(port);
        }
    }

    /// Plugs or pulls the cable that has an end at this port.
    pub fn set_cable(&mut self, now: Time, port: PortId, plugged: bool) {
        self.now = now;
        for end in self.fabric.topology.port(port).peer.into_iter().chain([port]) {
            if plugged {
                self.unplugged.remove(&end);
            } else {
                self.unplugged.insert(end);
            }
        }
        self.train(port);
    }

    /// Whether the port has a cable that has not been pulled.
    pub fn is_plugged(&self, port: PortId) -> bool {
        self.fabric.topology.port(port).peer.is_some() && !self.unplugged.contains(&port)
    }

    /// What any port shows to its cable.
    pub fn end(&self, port: PortId) -> End {
        match self.fabric.device(port.node) {
            Some(device) => device.read()[port.number].end(),
            None => self.external_ends.get(&port).copied().unwrap_or(End::Silent),
        }
    }

    pub(crate) fn obey(&mut self, LinkOrder { port, fall_to }: LinkOrder) {
        if let Some(physical) = fall_to {
            self.change_own(port, |port| port.fall(physical));
        }
        self.train(port);
    }

    /// Applies the cable's rule until the ends are settled: at most a loss, and then a training.
    pub(crate) fn train(&mut self, near: PortId) {
        let port = *self.fabric.topology.port(near);
        let Some(far) = port.peer else { return };
        let limit = self.cable_limit(near);
        let allowed = limit.map_or(port.offer, |limit| limit.and(port.offer));
        let is_whole = self.is_plugged(near) && limit != Some(NO_SIGNAL);
        loop {
            let ends = [near, far].map(|end| limited(self.end(end), allowed));
            // A sleeping port answers a polling one, but sends no signal of its own.
            let changes = if is_whole && !(self.is_asleep(near) && self.is_asleep(far)) {
                cable::changes(ends)
            } else {
                ends.map(|end| cable::changes([end, End::Silent])[0])
            };
            if changes == [None; 2] {
                return;
            }
            for (port, change) in [near, far].into_iter().zip(changes) {
                change.into_iter().for_each(|change| self.tell(port, change));
            }
        }
    }

    fn note_external_end(&mut self, port: PortId, end: End) {
        let fell = self.external_ends.insert(port, end) == Some(End::Up) && end != End::Up;
        self.fabric.tally(port).add(Counter::LinkDowned, fell.into());
    }

    fn is_asleep(&self, port: PortId) -> bool {
        let device = self.fabric.device(port.node);
        device.is_some_and(|device| device.read()[port.number].info.physical_state() == PhysicalState::SLEEP)
    }

    fn tell(&mut self, port: PortId, change: Change) {
        if self.fabric.device(port.node).is_some() {
            return self.change_own(port, |port| match change {
                Change::Trained(rate) => port.rise(rate),
                Change::Lost => port.fall(port.info.link_down_state()),
            });
        }
        // Until the port says otherwise, take it that the change took effect.
        self.note_external_end(port, if change == Change::Lost { End::Silent } else { End::Up });
        self.queues.outputs.push_back(Output::Link { port, change });
    }

    /// Changes one of the fabric's own ports. If its link rose or fell, a switch tells its manager (14.3.6).
    fn change_own(&mut self, port: PortId, change: impl FnOnce(&mut Port)) {
        let mut device = self.fabric.own(port.node).write();
        let was_up = device[port.number].end() == End::Up;
        change(&mut device[port.number]);
        if was_up == (device[port.number].end() == End::Up) {
            return;
        }
        if let Some(tap) = self.fabric.tap.get() {
            let own = &device[port.number];
            tap.link(port, own.info.physical_state(), own.info.state(), own.rate());
        }
        self.fabric.tally(port).add(Counter::LinkDowned, was_up.into());
        let end_port = self.fabric.end_port(port);
        self.hosts.iter_mut().filter(|host| host.port == end_port).for_each(|host| host.manager_mut().link_changed());
        if let Some(switch) = &mut device.switch {
            switch.info.set_port_state_changed(true);
            drop(device);
            self.agents.traps.raise(self.now, &self.fabric, port.node.port(0), notices::link_changed());
        }
    }
}

/// An end as it is seen through a cable that allows only some widths and speeds.
fn limited(end: End, cable: Offer) -> End {
    match end {
        End::Training(offer) => End::Training(offer.and(cable)),
        _ => end,
    }
}
