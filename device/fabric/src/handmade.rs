//! Sends a user's own packets from a stand-in or a switch, and catches the replies.

use std::sync::atomic::Ordering::Relaxed;

use qibemu_faults::datagram;
use qibemu_mad::{Class, Datagram, Mad, Packet, Time};
use qibemu_topology::{NodeId, PortId};
use qibemu_trace::FabricDrop;

use crate::Subnet;
use crate::device::MANAGEMENT_PORT;
use crate::path::spreads;
use crate::port::require;
use crate::visit::dlid;

/// Names a wait for a reply, until [`Subnet::stop_listening`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listening(u64);

#[derive(Default)]
pub(crate) struct Listeners {
    waiting: Vec<Listener>,
    started: u64,
}

struct Listener {
    name: Listening,
    node: NodeId,
    /// `None` for a packet that is no MAD. Whatever comes for a queue pair that the node lacks then counts as its reply.
    request: Option<Mad>,
    reply: Option<Packet>,
}

impl Listeners {
    /// Keeps a MAD if it answers a hand-made one.
    pub fn catch_mad(&mut self, node: NodeId, datagram: &Datagram) -> bool {
        let mad = &datagram.mad;
        // Connection managers answer a Send with a Send.
        let may_answer = mad.method().is_response() || mad.class() == Class::CONNECTION;
        let answers = |request: Mad| (request.class(), request.transaction()) == (mad.class(), mad.transaction());
        let listener =
            self.waiting.iter_mut().find(|it| it.node == node && may_answer && it.request.is_some_and(answers));
        listener.map(|listener| listener.reply.get_or_insert_with(|| datagram.to_packet())).is_some()
    }

    pub fn catch_stray(&mut self, node: NodeId, packet: Packet) {
        if let Some(it) =
            self.waiting.iter_mut().find(|it| it.node == node && it.request.is_none() && it.reply.is_none())
        {
            it.reply = Some(packet);
        }
    }
}

impl Subnet {
    /// Sends a packet from one of the fabric's own ports. It goes onto the cable just as it is, with none of the
    /// sender's checks. From port 0 of a switch, its DLID chooses the cables. A directed route starts in the usual way.
    pub fn send_as_is(&mut self, now: Time, from: PortId, packet: &Packet, routes: bool) -> Result<(), FabricDrop> {
        self.now = now;
        if let Some(directed) = datagram(packet).filter(|it| routes && it.mad.class() == Class::SUBNET_DIRECTED) {
            self.fabric.send(self.fabric.end_port(from), directed, &mut self.queues);
        } else {
            for port in self.exits(from, packet)? {
                if port.number == MANAGEMENT_PORT {
                    self.fabric.keep(port, packet.clone(), &mut self.queues);
                } else {
                    self.fabric.tally(port).sent(packet);
                    self.fabric.carry(port, packet.clone(), &mut self.queues);
                }
            }
        }
        self.run_errands();
        Ok(())
    }

    fn exits(&self, from: PortId, packet: &Packet) -> Result<Vec<PortId>, FabricDrop> {
        let device = self.fabric.own(from.node).read();
        let mut exits = match &device.switch {
            Some(switch) if from.number == MANAGEMENT_PORT && spreads(packet) => {
                switch.members(dlid(packet), MANAGEMENT_PORT).into_iter().filter(|&it| it != MANAGEMENT_PORT).collect()
            }
            Some(switch) if from.number == MANAGEMENT_PORT => Vec::from_iter(switch.route(dlid(packet))),
            _ => vec![from.number],
        };
        require(!exits.is_empty(), FabricDrop::NoRoute)?;
        exits.retain(|&port| port == MANAGEMENT_PORT || device[port].rate().is_some());
        require(!exits.is_empty(), FabricDrop::LinkDown)?;
        Ok(exits.into_iter().map(|port| from.node.port(port.0)).collect())
    }

    /// Starts to wait for the reply to a packet that the node is about to send.
    pub fn listen(&mut self, node: NodeId, packet: &Packet) -> Listening {
        self.listeners.started += 1;
        let (name, request) = (Listening(self.listeners.started), datagram(packet).map(|it| it.mad));
        self.listeners.waiting.push(Listener { name, node, request, reply: None });
        self.ask_for_strays();
        name
    }

    /// The first reply, if one has come.
    pub fn reply(&self, name: Listening) -> Option<&Packet> {
        self.listeners.waiting.iter().find(|it| it.name == name)?.reply.as_ref()
    }

    /// Ends a wait.
    pub fn stop_listening(&mut self, name: Listening) {
        self.listeners.waiting.retain(|it| it.name != name);
        self.ask_for_strays();
    }

    fn ask_for_strays(&self) {
        self.fabric.wants_strays.store(self.listeners.waiting.iter().any(|it| it.request.is_none()), Relaxed);
    }
}
