//! Sends hand-made packets, and waits for their replies.

use std::sync::atomic::Ordering::Relaxed;

use qibemu_control::send::{Content, SendContext, SendRequest};
use qibemu_faults::datagram;
use qibemu_mad::{Lid, Packet, Status};
use qibemu_topology::{Kind, PortId};

use crate::control::{PacketView, Refusal, Sent};
use crate::network::Network;

/// Keeps our transaction IDs apart from a manager's.
const FIRST_TRANSACTION: u64 = 0x5e4d_0000_0000_0001;

/// Refuses what could never be sent. Gives the sender, and the port that `to` names.
pub(super) fn check(network: &Network, request: &SendRequest) -> Result<(PortId, Option<PortId>), Refusal> {
    request.packet(SendContext::default())?;
    let topology = &network.topology;
    let to = request.addresses().and_then(|it| it.to.as_ref()).map(|text| topology.find_port(text)).transpose()?;
    let can_send = |node| network.adapter(node).is_none() && network.cable(node).is_none();
    let senders = || topology.entries().filter(|(id, _)| can_send(*id));
    let Some(text) = &request.from else {
        let manager = network.subnet.inspect(|subnet| {
            let mut ports = subnet.managers().map(|(port, _)| port);
            ports.find(|&port| to.is_none_or(|to| topology.reach_of(port).includes(to)))
        });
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

pub(crate) fn send(network: &Network, request: &SendRequest) -> Result<Sent, Refusal> {
    let (from, to) = check(network, request)?;
    let sender = Sender { network, request, from };
    let destination = match to.map(|to| (to, lid_of(network, to))) {
        Some((to, Lid(0))) => {
            return Err(format!("{} has no LID yet: give a path, or a dlid", network.topology.port_name(to)).into());
        }
        other => other.map(|(_, lid)| lid).unwrap_or_default(),
    };
    let context = || SendContext {
        lid: lid_of(network, from),
        guid: network.topology.port(from).guid,
        destination,
        transaction: FIRST_TRANSACTION + network.faults.transactions.fetch_add(1, Relaxed),
    };
    let packet = match &request.content {
        Content::Mad(spec) if let Some(get) = spec.preceding_get() => {
            let reply = sender.exchange(&get.packet(get.mad(context(), None)?, context())?, 1)?;
            let current =
                reply.as_ref().and_then(datagram).ok_or("the Get that comes before the change had no reply")?;
            if PacketView::status_of(&current.mad) != Status::OK {
                return Err(format!("the Get that comes before the change failed: {}", current.mad).into());
            }
            spec.packet(spec.mad(context(), Some(&current.mad))?, context())?
        }
        _ => request.packet(context())?,
    };
    let reply = sender.exchange(&packet, request.count.unwrap_or(1))?;
    let waited = !request.reply_timeout(&packet).is_zero();
    Ok(Sent {
        from: network.topology.port_name(from),
        packet: PacketView::of(&packet),
        waited,
        reply: reply.as_ref().map(PacketView::of),
    })
}

fn lid_of(network: &Network, port: PortId) -> Lid {
    match network.chip_port(port) {
        Some((adapter, port)) => adapter.port_status(port).lid,
        None => network.subnet.inspect(|subnet| subnet.port_report(port)).map(|it| it.lid).unwrap_or_default(),
    }
}

struct Sender<'a> {
    network: &'a Network,
    request: &'a SendRequest,
    from: PortId,
}

impl Sender<'_> {
    fn exchange(&self, packet: &Packet, count: u32) -> Result<Option<Packet>, Refusal> {
        let Self { network, request, from } = *self;
        let is_raw = matches!(request.content, Content::Raw { .. });
        let listening = network.subnet.change(network, |subnet, _| subnet.expect_reply(from.node, packet));
        let send = |_| network.subnet.change(network, |subnet, now| subnet.send_as_is(now, from, packet, !is_raw));
        let reply = (0..count).try_for_each(send).map(|()| {
            let deadline = crate::clock::now() + request.reply_timeout(packet);
            network.subnet.wait_for(deadline, |subnet| subnet.reply(listening).cloned())
        });
        network.subnet.change(network, |subnet, _| subnet.forget_reply(listening));
        reply.map_err(|cause| format!("{} cannot send it: {cause}", network.topology.port_name(from)).into())
    }
}
