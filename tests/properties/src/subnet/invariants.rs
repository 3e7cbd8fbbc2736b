//! The guests' ends of their cables, and the counts that must agree. The rig fails a subnet that never becomes idle.

use std::time::Duration;

use qibemu_fabric::FabricDrop;
use qibemu_kit::agent::Agent;
use qibemu_kit::fabric::Rig;
use qibemu_mad::link::{Change, Rate};
use qibemu_mad::{Datagram, Packet};
use qibemu_topology::PortId;

pub const GUESTS: [&str; 3] = ["a", "b", "c"];
/// Far more requests than the managers of so small a subnet have at one instant.
const LIVELOCK: usize = 20_000;

pub struct Guest {
    port: PortId,
    agent: Agent,
    rate: Option<Rate>,
    sent: u64,
    received: u64,
    /// The last MAD that its agent did not answer.
    pub heard: Option<Datagram>,
    /// An attribute, an offset in the packet, and the byte that its agent's answers have there.
    pub lies: Vec<(u16, usize, u8)>,
    pub is_silent: bool,
}

pub struct Checker {
    pub rig: Rig,
    pub guests: [Guest; 3],
    pub has_had_faults: bool,
    pub has_had_copies: bool,
}

impl Checker {
    pub fn new(rig: Rig) -> Self {
        let guests = GUESTS.map(|name| {
            let port = rig.port(name);
            let far = rig.subnet.port_report(facing(&rig, port)).expect("a switch faces it").counters;
            let waiting = rig.inbox.iter().filter(|(at, _)| *at == port).count() as u64;
            let (sent, received) = (far.receive_packets, far.transmit_packets - waiting);
            let agent = Agent::of(rig.topology.node(port.node));
            Guest { port, agent, rate: None, sent, received, heard: None, lies: Vec::new(), is_silent: false }
        });
        Self { rig, guests, has_had_faults: false, has_had_copies: false }
    }

    /// A packet ends once: at a guest, at an agent, or dropped. Only a multicast or a fault changes that.
    pub fn send(&mut self, guest: usize, packet: Packet) {
        self.guests[guest].sent += 1;
        let is_multicast = packet.is_multicast();
        let carried = self.rig.carry(GUESTS[guest], packet);
        // A drop may defer work too, which is its trap.
        let ends = carried.delivered.len() + carried.drops.len().max(carried.deferred.len());
        assert!(ends == 1 || is_multicast && ends > 1 || self.has_had_faults, "a packet had {ends} ends");
        self.rig.finish(carried);
    }

    /// Lets the subnet and the guests' agents do all that is due now.
    pub fn settle(&mut self) {
        for _ in 0..LIVELOCK {
            self.rig.settle();
            if self.rig.inbox.is_empty() {
                return;
            }
            let (port, packet) = self.rig.inbox.remove(0);
            let index = self.guests.iter().position(|guest| guest.port == port).expect("only guests are external");
            let rate = self.rig.subnet.port_report(facing(&self.rig, port)).and_then(|report| report.rate);
            if let Some(answer) = self.guests[index].receive(&packet, rate) {
                self.send(index, answer);
            }
        }
        panic!("the subnet never stops asking");
    }

    pub fn wait(&mut self, span: Duration) {
        let end = self.rig.now + span;
        self.settle();
        while let Some(deadline) = self.rig.subnet.deadline().filter(|&deadline| deadline <= end) {
            self.rig.now = deadline;
            self.settle();
        }
        self.rig.now = end;
    }

    /// Each port has counted its drops, and what went onto each cable came off it or was dropped there.
    pub fn check_counts(&self) {
        let Rig { topology, subnet, drops, .. } = &self.rig;
        let drops_at = |port, counts: fn(FabricDrop) -> bool| {
            drops.iter().filter(|&&(at, reason)| at == port && counts(reason)).count() as u64
        };
        for port in topology.entries().flat_map(|(id, node)| (0..=node.port_count()).map(move |it| id.port(it))) {
            if let Some(report) = subnet.port_report(port) {
                assert_eq!(report.counters.dropped(), drops_at(port, |_| true), "{}", topology.port_name(port));
            }
        }
        let sent_and_received = |port| match self.guests.iter().find(|guest| guest.port == port) {
            Some(guest) => (guest.sent, guest.received),
            None => {
                subnet.port_report(port).map(|it| (it.counters.transmit_packets, it.counters.receive_packets)).unwrap()
            }
        };
        for (from, to) in topology.cables().flat_map(|(near, far)| [(near, far), (far, near)]) {
            let lost = drops_at(from, |reason| matches!(reason, FabricDrop::Injected | FabricDrop::TooManyHeld));
            let (sent, ended) = (sent_and_received(from).0, sent_and_received(to).1 + lost);
            let name = topology.port_name(from);
            assert!(sent == ended || self.has_had_copies && sent < ended, "{name} sent {sent}, and {ended} ended");
        }
    }
}

impl Guest {
    fn receive(&mut self, packet: &Packet, rate: Option<Rate>) -> Option<Packet> {
        self.received += 1;
        if std::mem::replace(&mut self.rate, rate) != rate {
            self.agent.follow(rate.map_or(Change::Lost, Change::Trained));
        }
        let request = Datagram::from_packet(packet).ok()?;
        let Some(answer) = (!self.is_silent).then(|| self.agent.answer(packet)).flatten() else {
            self.heard = Some(request);
            return None;
        };
        let mut bytes = answer.bytes().to_vec();
        for &(_, at, byte) in self.lies.iter().filter(|lie| lie.0 == request.mad.attribute_id().0) {
            bytes[at] = byte;
        }
        Some(Packet::new(bytes))
    }
}

fn facing(rig: &Rig, guest: PortId) -> PortId {
    rig.topology.port(guest).peer.expect("each guest has a cable")
}
