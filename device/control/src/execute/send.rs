//! Sends hand-made packets, and waits for their replies.

use qibemu_fabric::ReplyId;
use qibemu_mad::{Datagram, Lid, Packet, Status, Time};
use qibemu_system::{AdapterHost, Network};
use qibemu_topology::{Kind, PortId};
use serde::{Deserialize, Serialize};

use crate::error::Refusal;
use crate::reply::{PacketView, Sent};
use crate::send::{Content, SendContext, SendRequest};

/// Keeps our transaction IDs apart from a manager's.
const FIRST_TRANSACTION: u64 = 0x5e4d_0000_0000_0001;

/// A packet that has been sent, and may be answered.
#[derive(Clone, Serialize, Deserialize)]
pub struct SendJob {
    #[serde(with = "qibemu_faults::as_json")]
    request: SendRequest,
    from: PortId,
    destination: Lid,
    /// Whether `packet` is the Get that comes before a change.
    is_reading: bool,
    packet: Packet,
    reply_id: ReplyId,
    /// Set at the first poll, since sending may take a while.
    deadline: Option<Time>,
}

impl SendJob {
    /// Refuses what could never be sent. It changes nothing.
    pub(crate) fn check(network: &Network<impl AdapterHost>, request: &SendRequest) -> Result<(), Refusal> {
        route(network, request).map(drop)
    }

    /// Sends the packet, or the Get that comes before it.
    pub fn start(network: &Network<impl AdapterHost>, now: Time, request: SendRequest) -> Result<Self, Refusal> {
        let (from, to) = route(network, &request)?;
        let destination = to.map(|to| lid_of(network, to)).unwrap_or_default();
        if let (Some(to), Lid(0)) = (to, destination) {
            return Err(format!("{} has no LID yet: give a path, or a dlid", network.topology.port_name(to)).into());
        }
        let context = context(network, from, destination);
        let (packet, is_reading) = match &request.content {
            Content::Mad(spec) if let Some(get) = spec.preceding_get() => (get.packet(context, None)?, true),
            _ => (request.packet(context)?, false),
        };
        let count = request.count.filter(|_| !is_reading).unwrap_or(1);
        let reply_id = send(network, now, &request, from, &packet, count)?;
        Ok(Self { request, from, destination, is_reading, packet, reply_id, deadline: None })
    }

    /// The answer, once the reply has come or the wait for it is over.
    pub fn poll(&mut self, network: &Network<impl AdapterHost>, now: Time) -> Result<Option<Sent>, Refusal> {
        let timeout = self.request.reply_timeout(&self.packet);
        let deadline = *self.deadline.get_or_insert(now + timeout);
        let reply = network.subnet().reply(self.reply_id).cloned();
        if reply.is_none() && now < deadline {
            return Ok(None);
        }
        network.subnet().change(now, |subnet| subnet.forget_reply(self.reply_id));
        let (Content::Mad(spec), true) = (&self.request.content, self.is_reading) else {
            return Ok(Some(Sent {
                from: network.topology.port_name(self.from),
                packet: PacketView::of(&self.packet),
                waited: !timeout.is_zero(),
                reply: reply.as_ref().map(PacketView::of),
            }));
        };
        let current =
            reply.as_ref().and_then(Datagram::in_packet).ok_or("the Get that comes before the change had no reply")?;
        if PacketView::status_of(&current.mad) != Status::OK {
            return Err(format!("the Get that comes before the change failed: {}", current.mad).into());
        }
        let context = context(network, self.from, self.destination);
        let packet = spec.packet(context, Some(&current.mad))?;
        self.reply_id = send(network, now, &self.request, self.from, &packet, self.request.count.unwrap_or(1))?;
        (self.packet, self.deadline, self.is_reading) = (packet, None, false);
        Ok(None)
    }
}

fn send(
    network: &Network<impl AdapterHost>,
    now: Time,
    request: &SendRequest,
    from: PortId,
    packet: &Packet,
    count: u32,
) -> Result<ReplyId, Refusal> {
    let is_raw = matches!(request.content, Content::Raw { .. });
    let reply_id = network.subnet().change(now, |subnet| subnet.expect_reply(from.node, packet));
    let send_one = |_| network.subnet().change(now, |subnet| subnet.send_as_is(now, from, packet, !is_raw));
    if let Err(cause) = (0..count).try_for_each(send_one) {
        network.subnet().change(now, |subnet| subnet.forget_reply(reply_id));
        return Err(format!("{} cannot send it: {cause}", network.topology.port_name(from)).into());
    }
    Ok(reply_id)
}

fn context(network: &Network<impl AdapterHost>, from: PortId, destination: Lid) -> SendContext {
    let transaction = FIRST_TRANSACTION + network.next_transaction();
    SendContext { lid: lid_of(network, from), guid: network.topology.port(from).guid, destination, transaction }
}

/// The sender, and the port that `to` names.
fn route(network: &Network<impl AdapterHost>, request: &SendRequest) -> Result<(PortId, Option<PortId>), Refusal> {
    request.packet(SendContext::default())?;
    let topology = &network.topology;
    let to = request.addresses().and_then(|it| it.to.as_ref()).map(|text| topology.find_port(text)).transpose()?;
    let can_send = |node| network.adapter(node).is_none() && network.cable(node).is_none();
    let senders = || topology.entries().filter(|(id, _)| can_send(*id));
    let Some(text) = &request.from else {
        let reaches = |port: &PortId| to.is_none_or(|to| topology.reach_of(*port).includes(to));
        let manager = network.subnet().managers().map(|(port, _)| port).find(reaches);
        let first = senders().next().map(|(id, node)| id.port((node.kind != Kind::Switch).into()));
        return Ok((manager.or(first).ok_or("the topology has no switch or stand-in to send from: add one")?, to));
    };
    let from = topology.find_port(text)?;
    if !can_send(from.node) {
        let names: Vec<_> = senders().take(5).map(|(_, node)| node.name.as_str()).collect();
        let choices =
            if names.is_empty() { "and there is none".into() } else { format!("such as {}", names.join(", ")) };
        return Err(format!("{text} cannot send for you: name a stand-in or a switch, {choices}").into());
    }
    Ok((from, to))
}

fn lid_of(network: &Network<impl AdapterHost>, port: PortId) -> Lid {
    match network.chip_port(port) {
        Some((adapter, port)) => adapter.port_status(port).lid,
        None => network.subnet().port_report(port).map(|it| it.lid).unwrap_or_default(),
    }
}
