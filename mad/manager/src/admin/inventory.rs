//! The records that report what the manager has found. Keys are never reported, nor matched against.
//!
//! A request may name a port by any LID of its range. Its records have the base LID.

use qibemu_mad::sa::{
    Components, GuidInfoRecord, LinearForwardingRecord, LinkRecord, MulticastForwardingRecord, NodeRecord,
    PKeyTableRecord, PortInfoRecord, SlToVlRecord, SmInfoRecord, SwitchInfoRecord, status,
};
use qibemu_mad::smp::{GuidInfo, LinearForwarding, PKeyTable};
use qibemu_mad::{Lid, PortNumber, Status};

use super::query::Query;
use crate::view::{BLOCK_GROUPS, MASK_PORTS, Node, Port, PortKey};

/// Each of these records starts with a LID.
const LID: Components = NodeRecord::LID;

/// An end port that a request is about.
pub struct Subject<'a> {
    pub lid: Lid,
    pub at: PortKey,
    port: &'a Port,
    node: &'a Node,
}

impl<'a> Subject<'a> {
    /// The ports that its LID stands for: all those of a switch, or itself.
    pub fn ports(&self) -> impl Iterator<Item = (PortNumber, &'a Port)> {
        self.node.ports().filter(|&(number, _)| self.node.switch.is_some() || number == self.at.number)
    }

    /// For the port numbers of a lane table, which mean nothing on an adapter.
    pub fn unless_switch(&self, components: Components) -> Components {
        if self.node.switch.is_some() { Components(0) } else { components }
    }
}

pub fn subjects<'a>(query: &mut Query<'a>) -> Result<impl Iterator<Item = Subject<'a>> + use<'a>, Status> {
    let view = query.view;
    let ports = query.end_ports(query.given(LID, query.request.attribute::<NodeRecord>().lid()))?;
    Ok(ports
        .into_iter()
        .filter_map(|(at, port)| Some(Subject { lid: port.info.lid(), at, port, node: view.node(at.node)? })))
}

/// The blocks of a table of `capacity` entries that starts with `entries`.
fn blocks<T: Copy, B: FromIterator<T>>(entries: &[T], capacity: usize, size: usize) -> impl Iterator<Item = B> {
    (0..capacity.max(entries.len())).step_by(size).map(|start| entries.iter().skip(start).copied().collect())
}

pub fn nodes(query: &mut Query) -> Result<(), Status> {
    subjects(query)?.try_for_each(|Subject { lid, at, port, node }| {
        let info = node.info.with_port_guid(port.guid).with_local_port(at.number);
        query.offer(&NodeRecord::default().with_lid(lid).with_info(&info).with_description(&node.description), LID)
    })
}

pub fn ports(query: &mut Query) -> Result<(), Status> {
    let by_bits = query.request.modifier() & PortInfoRecord::MATCH_CAPABILITY_BITS != 0;
    let asked = query.request.attribute::<PortInfoRecord>().info().capabilities();
    let required = query.given(PortInfoRecord::CAPABILITIES, asked).filter(|_| by_bits);
    let settled = LID | PortInfoRecord::OPTIONS | required.map_or(LID, |_| PortInfoRecord::CAPABILITIES);
    for subject in subjects(query)? {
        for (number, port) in subject.ports() {
            if required.is_none_or(|bits| number == subject.at.number && port.info.capabilities().contains(bits)) {
                let record = PortInfoRecord::default().with_lid(subject.lid).with_port(number);
                query.offer(&record.with_info(&port.info.with_mkey(0)), settled)?;
            }
        }
    }
    Ok(())
}

pub fn lanes(query: &mut Query) -> Result<(), Status> {
    for subject in subjects(query)? {
        let last_input = if subject.node.switch.is_some() { subject.node.info.port_count() } else { 0 };
        let settled = LID | subject.unless_switch(SlToVlRecord::INPUT | SlToVlRecord::OUTPUT);
        for (number, port) in subject.ports() {
            let output = if subject.node.switch.is_some() { number } else { PortNumber(0) };
            let record = SlToVlRecord::default().with_lid(subject.lid).with_output(output).with_table(&port.sl_to_vl);
            (0..=last_input).try_for_each(|input| query.offer(&record.with_input(PortNumber(input)), settled))?;
        }
    }
    Ok(())
}

pub fn switches(query: &mut Query) -> Result<(), Status> {
    for Subject { lid, node, .. } in subjects(query)? {
        if let Some(switch) = &node.switch {
            query.offer(&SwitchInfoRecord::default().with_lid(lid).with_info(&switch.info), LID)?;
        }
    }
    Ok(())
}

pub fn linear_tables(query: &mut Query) -> Result<(), Status> {
    for Subject { lid, node, .. } in subjects(query)? {
        let Some(switch) = &node.switch else { continue };
        for block in (0..).take(switch.linear.len().div_ceil(LinearForwarding::ENTRIES)) {
            let table = switch.linear_block(block);
            query.offer(&LinearForwardingRecord::default().with_lid(lid).with_block(block).with_table(&table), LID)?;
        }
    }
    Ok(())
}

pub fn multicast_tables(query: &mut Query) -> Result<(), Status> {
    for Subject { lid, node, .. } in subjects(query)? {
        let Some(switch) = &node.switch else { continue };
        let Some((top, _)) = switch.multicast.last_key_value() else { continue };
        for block in 0..=(top.0 - Lid::FIRST_MULTICAST.0) / BLOCK_GROUPS {
            for position in 0..=node.info.port_count() / MASK_PORTS {
                let table = switch.multicast_block(block, position);
                let record = MulticastForwardingRecord::default().with_lid(lid).with_position(position);
                query.offer(&record.with_block(block).with_table(&table), LID)?;
            }
        }
    }
    Ok(())
}

pub fn managers(query: &mut Query) -> Result<(), Status> {
    for Subject { lid, port, .. } in subjects(query)? {
        if let Some(info) = query.view.managers.get(&port.guid) {
            query.offer(&SmInfoRecord::default().with_lid(lid).with_info(&info.with_key(0)), LID)?;
        }
    }
    Ok(())
}

pub fn links(query: &mut Query) -> Result<(), Status> {
    let view = query.view;
    let wanted = query.given(LinkRecord::TO_LID, view.find_lid(query.request.attribute::<LinkRecord>().to_lid()));
    for subject in subjects(query)? {
        for (number, peer) in subject.ports().filter_map(|(number, port)| Some((number, port.peer?))) {
            query.spend(1)?;
            let key = view.end_port(peer);
            let Some(far) = view.port(key) else { continue };
            if query.sees(far) && wanted.is_none_or(|wanted| wanted == Some(key)) {
                let record = LinkRecord::default().with_from_lid(subject.lid).with_from_port(number);
                query.offer(&record.with_to_port(peer.number).with_to_lid(far.info.lid()), LID | LinkRecord::TO_LID)?;
            }
        }
    }
    Ok(())
}

pub fn guids(query: &mut Query) -> Result<(), Status> {
    for Subject { lid, port, .. } in subjects(query)? {
        let guids = [&[port.guid], &port.aliases[..]].concat();
        for (block, table) in (0..=u8::MAX).zip(blocks(&guids, port.info.guid_capacity().into(), GuidInfo::ENTRIES)) {
            query.offer(&GuidInfoRecord::default().with_lid(lid).with_block(block).with_table(&table), LID)?;
        }
    }
    Ok(())
}

/// Only a trusted requester may read them (15.4.1.2).
pub fn pkeys(query: &mut Query) -> Result<(), Status> {
    if !query.is_trusted() {
        return Err(status::INVALID_REQUEST);
    }
    for subject in subjects(query)? {
        for (number, port) in subject.ports() {
            let capacity = match &subject.node.switch {
                Some(switch) if number != subject.at.number => switch.info.enforcement_capacity(),
                _ => subject.node.info.partition_capacity(),
            };
            let record = PKeyTableRecord::default().with_lid(subject.lid).with_port(number);
            for (block, table) in (0..).zip(blocks(&port.pkeys, capacity.into(), PKeyTable::ENTRIES)) {
                query.offer(&record.with_block(block).with_table(&table), LID)?;
            }
        }
    }
    Ok(())
}
