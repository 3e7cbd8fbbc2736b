//! The records that report what the manager has found. Keys are never reported, nor matched against.
//!
//! A request may name a port by any LID of its range. Its records have the base LID.

use std::ops::RangeInclusive;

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
    /// The ports that its LID stands for: itself, or those of a switch, or the one of those that is `wanted`.
    pub fn ports(&self, wanted: Option<PortNumber>) -> impl Iterator<Item = (PortNumber, &'a Port)> {
        let numbers = match self.node.switch {
            Some(_) => narrowed(0..=self.node.info.port_count(), wanted.map(|number| number.0)),
            None => self.at.number.0..=self.at.number.0,
        };
        numbers.map(PortNumber).filter_map(|number| Some((number, self.node.port(number)?)))
    }
}

pub fn subjects<'a>(query: &mut Query<'a>) -> Result<impl Iterator<Item = Subject<'a>> + use<'a>, Status> {
    let view = query.view;
    let ports = query.end_ports(query.given(LID, query.request.attribute::<NodeRecord>().lid()))?;
    Ok(ports
        .into_iter()
        .filter_map(|(at, port)| Some(Subject { lid: port.info.lid(), at, port, node: view.node(at.node)? })))
}

/// A query that names a port or a block examines no other, so that it can be asked for each in turn.
pub fn narrowed<T: Copy + Ord>(all: RangeInclusive<T>, wanted: Option<T>) -> RangeInclusive<T> {
    match wanted {
        Some(wanted) => wanted.max(*all.start())..=wanted.min(*all.end()),
        None => all,
    }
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
    let wanted = query.given(PortInfoRecord::PORT, query.request.attribute::<PortInfoRecord>().port());
    for subject in subjects(query)? {
        for (number, port) in subject.ports(wanted) {
            if required.is_none_or(|bits| number == subject.at.number && port.info.capabilities().contains(bits)) {
                let record = PortInfoRecord::default().with_lid(subject.lid).with_port(number);
                query.offer(&record.with_info(&port.info.with_mkey(0)), settled)?;
            }
        }
    }
    Ok(())
}

pub fn lanes(query: &mut Query) -> Result<(), Status> {
    let asked: SlToVlRecord = query.request.attribute();
    for subject in subjects(query)? {
        for (output, port) in subject.ports(query.given(SlToVlRecord::OUTPUT, asked.output())) {
            let record = SlToVlRecord::default().with_lid(subject.lid).with_table(&port.sl_to_vl);
            if subject.node.switch.is_none() {
                query.offer(&record, LID | SlToVlRecord::INPUT | SlToVlRecord::OUTPUT)?;
                continue;
            }
            for (input, _) in subject.ports(query.given(SlToVlRecord::INPUT, asked.input())) {
                query.offer(&record.with_input(input).with_output(output), LID)?;
            }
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
    let wanted =
        query.given(LinearForwardingRecord::BLOCK, query.request.attribute::<LinearForwardingRecord>().block());
    for Subject { lid, node, .. } in subjects(query)? {
        let Some(switch) = &node.switch else { continue };
        let count = switch.linear.len().div_ceil(LinearForwarding::ENTRIES);
        for block in narrowed(0..=u16::MAX, wanted).take_while(|&block| usize::from(block) < count) {
            let table = switch.linear_block(block);
            query.offer(&LinearForwardingRecord::default().with_lid(lid).with_block(block).with_table(&table), LID)?;
        }
    }
    Ok(())
}

pub fn multicast_tables(query: &mut Query) -> Result<(), Status> {
    let asked: MulticastForwardingRecord = query.request.attribute();
    let wanted = query.given(MulticastForwardingRecord::BLOCK, asked.block());
    for Subject { lid, node, .. } in subjects(query)? {
        let Some(switch) = &node.switch else { continue };
        let Some((top, _)) = switch.multicast.last_key_value() else { continue };
        for block in narrowed(0..=(top.0 - Lid::FIRST_MULTICAST.0) / BLOCK_GROUPS, wanted) {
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
    let from = query.given(LinkRecord::FROM_PORT, query.request.attribute::<LinkRecord>().from_port());
    for subject in subjects(query)? {
        for (number, peer) in subject.ports(from).filter_map(|(number, port)| Some((number, port.peer?))) {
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
    let wanted = query.given(PKeyTableRecord::PORT, query.request.attribute::<PKeyTableRecord>().port());
    for subject in subjects(query)? {
        for (number, port) in subject.ports(wanted) {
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
