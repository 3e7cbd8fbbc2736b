//! Waits for the replies to the packets that a user sends from a stand-in or a switch.

use qibemu_mad::{Class, Datagram, Mad, Packet};
use qibemu_topology::NodeId;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplyId(u64);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Replies {
    waits: Vec<Wait>,
    started: u64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Wait {
    id: ReplyId,
    node: NodeId,
    /// `None` for a packet that is not a MAD. Its reply is any packet for a queue pair that the node lacks.
    request: Option<Mad>,
    reply: Option<Packet>,
}

impl Replies {
    pub fn expect(&mut self, node: NodeId, packet: &Packet) -> ReplyId {
        self.started += 1;
        let (id, request) = (ReplyId(self.started), Datagram::in_packet(packet).map(|datagram| datagram.mad));
        self.waits.push(Wait { id, node, request, reply: None });
        id
    }

    pub fn get(&self, id: ReplyId) -> Option<&Packet> {
        self.waits.iter().find(|wait| wait.id == id)?.reply.as_ref()
    }

    pub fn forget(&mut self, id: ReplyId) {
        self.waits.retain(|wait| wait.id != id);
    }

    pub fn wants_unclaimed(&self) -> bool {
        self.waits.iter().any(|wait| wait.request.is_none())
    }

    /// Returns whether the MAD answers a user's, and so is not for the agents.
    pub fn offer_mad(&mut self, node: NodeId, datagram: &Datagram) -> bool {
        let mad = &datagram.mad;
        // Connection managers answer a Send with a Send.
        let may_answer = mad.method().is_response() || mad.class() == Class::CONNECTION;
        let answers = |request: Mad| (request.class(), request.transaction()) == (mad.class(), mad.transaction());
        let wait = self.waits.iter_mut().find(|it| it.node == node && may_answer && it.request.is_some_and(answers));
        wait.map(|wait| wait.reply.get_or_insert_with(|| datagram.to_packet())).is_some()
    }

    pub fn offer_unclaimed(&mut self, node: NodeId, packet: Packet) {
        if let Some(it) = self.waits.iter_mut().find(|it| it.node == node && it.request.is_none() && it.reply.is_none())
        {
            it.reply = Some(packet);
        }
    }
}
