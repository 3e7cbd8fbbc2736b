//! VLArbitrationTableRecord (15.2.5.9). Nothing else needs these tables, and they would be half of a sweep's SMPs.
//! So they are read only when a query wants them, and the query waits.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use qibemu_mad::sa::VlArbitrationRecord as Record;
use qibemu_mad::smp::VlArbitration;
use qibemu_mad::{Datagram, Guid, PortNumber, Status, Time};
use serde::{Deserialize, Serialize};

use super::inventory::{narrowed, subjects};
use super::query::Query;
use crate::view::{Port, PortKey};

/// After this long with no answer, the ports that are left count as silent.
const READ_TIMEOUT: Duration = Duration::from_secs(2);
/// How long tables are kept. Any guest may write them, and no trap tells of that.
const KEPT_FOR: Duration = Duration::from_secs(5);
const MAX_HELD_QUERIES: usize = 64;

/// A port's GUID and number, and a block of its table.
type BlockId = (Guid, PortNumber, u8);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Arbitration {
    /// `None` for a silent port.
    blocks: BTreeMap<BlockId, Option<VlArbitration>>,
    unanswered: BTreeSet<BlockId>,
    /// Those of them that the manager has yet to ask for.
    unasked: Vec<(PortKey, u8)>,
    held: Vec<Datagram>,
    /// When to stop waiting for answers, or if none is awaited, to forget the blocks.
    timer: Option<Time>,
}

/// Blocks 1 and 2 are of low priority, and 3 and 4 of high.
fn has_block(port: &Port, block: u8) -> bool {
    let capacity =
        if block <= 2 { port.info.low_arbitration_capacity() } else { port.info.high_arbitration_capacity() };
    usize::from(capacity) > usize::from((block - 1) % 2) * VlArbitration::ENTRIES
}

impl Arbitration {
    /// Every port has four records. A block that it lacks reads as zeros.
    pub fn search(&mut self, query: &mut Query) -> Result<(), Status> {
        let (mut records, mut unread) = (Vec::new(), Vec::new());
        let asked: Record = query.request.attribute();
        let (output, wanted) = (query.given(Record::OUTPUT, asked.output()), query.given(Record::BLOCK, asked.block()));
        for subject in subjects(query)? {
            let blocks = |port| narrowed(1..=4, wanted).map(move |block| (port, block));
            for ((number, port), block) in subject.ports(output).flat_map(blocks) {
                query.spend(1)?;
                let record = Record::default().with_lid(subject.lid).with_output(number).with_block(block);
                let id = (port.guid, number, block);
                match self.blocks.get(&id) {
                    _ if !has_block(port, block) => records.push(record),
                    Some(table) => records.extend(table.map(|table| record.with_table(&table))),
                    None => unread.push((id, subject.at.node.port(number.0))),
                }
            }
        }
        if unread.is_empty() {
            let address = Record::LID | Record::OUTPUT | Record::BLOCK;
            return records.iter().try_for_each(|record| query.offer(record, address));
        }
        self.hold(query, unread)
    }

    fn hold(&mut self, query: &mut Query, unread: Vec<(BlockId, PortKey)>) -> Result<(), Status> {
        if !self.held.contains(query.datagram) {
            if self.held.len() >= MAX_HELD_QUERIES {
                return Err(Status::BUSY);
            }
            self.held.push(*query.datagram);
        }
        query.is_held = true;
        for (id @ (_, _, block), at) in unread {
            if self.unanswered.insert(id) {
                self.unasked.push((at, block));
                self.timer = Some(query.now + READ_TIMEOUT);
            }
        }
        Ok(())
    }

    /// A port and a block for the manager to read.
    pub fn poll_unasked(&mut self) -> Option<(PortKey, u8)> {
        self.unasked.pop()
    }

    pub fn take(&mut self, now: Time, id: BlockId, table: VlArbitration) {
        if self.unanswered.remove(&id) {
            self.blocks.insert(id, Some(table));
            self.timer = Some(if self.unanswered.is_empty() { now } else { now + READ_TIMEOUT });
        }
    }

    /// Returns the queries that can now be answered.
    pub fn advance(&mut self, now: Time) -> Vec<Datagram> {
        if self.timer.take_if(|timer| now >= *timer).is_none() {
            return Vec::new();
        } else if self.held.is_empty() {
            self.blocks.clear();
        } else {
            self.blocks.extend(mem::take(&mut self.unanswered).into_iter().map(|id| (id, None)));
            self.timer = Some(now + KEPT_FOR);
        }
        mem::take(&mut self.held)
    }

    pub fn deadline(&self) -> Option<Time> {
        self.timer
    }
}
