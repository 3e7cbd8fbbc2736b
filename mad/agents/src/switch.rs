//! A switch's forwarding tables, which grow as they are written.

use std::ops::Range;

use qibemu_mad::smp::{LinearForwarding, MulticastForwarding, SwitchInfo};
use qibemu_mad::{Lid, PortNumber};
use serde::{Deserialize, Serialize};

use crate::port::PKEY_ENTRIES;

const LINEAR_ENTRIES: u16 = Lid::FIRST_MULTICAST.0;
const MULTICAST_ENTRIES: u16 = 0x3fff;
/// The ports that one mask of the multicast table covers.
const MASK_PORTS: u8 = 16;
const NO_PORT: PortNumber = LinearForwarding::NO_ROUTE;

/// What a switch has beyond its ports.
#[derive(Clone, Serialize, Deserialize)]
pub struct Switch {
    pub info: SwitchInfo,
    port_count: u8,
    /// By LID.
    linear: Vec<PortNumber>,
    /// For each group of 16 ports, the masks by multicast LID.
    multicast: Vec<Vec<u16>>,
}

impl Switch {
    pub(crate) fn new(port_count: u8) -> Self {
        let info = SwitchInfo::default()
            .with_linear_capacity(LINEAR_ENTRIES)
            .with_multicast_capacity(MULTICAST_ENTRIES)
            .with_default_multicast_primary_port(NO_PORT)
            .with_default_multicast_other_port(NO_PORT)
            .with_enforcement_capacity(PKEY_ENTRIES)
            .with_enforces_inbound(true)
            .with_enforces_outbound(true)
            .with_filters_raw_inbound(true)
            .with_filters_raw_outbound(true);
        let multicast = vec![Vec::new(); usize::from(port_count / MASK_PORTS) + 1];
        Self { info, port_count, linear: Vec::new(), multicast }
    }

    /// The output port for a unicast LID (18.2.4.3).
    #[inline]
    pub fn route(&self, dlid: Lid) -> Option<PortNumber> {
        let port = *self.linear.get(usize::from(dlid.0))?;
        (dlid <= self.info.linear_top() && port.0 <= self.port_count).then_some(port)
    }

    /// The ports of a multicast LID, for a packet that came in by `input`. That port may be among them.
    pub fn members(&self, dlid: Lid, input: PortNumber) -> Vec<PortNumber> {
        let top = self.info.multicast_top();
        if top != Lid(0) && dlid > top {
            return Vec::new();
        }
        let index = usize::from(dlid.0 - Lid::FIRST_MULTICAST.0);
        let is_member = |port: &u8| {
            let mask = self.multicast[usize::from(port / MASK_PORTS)].get(index);
            mask.is_some_and(|mask| mask >> (port % MASK_PORTS) & 1 == 1)
        };
        let mut members: Vec<_> = (0..=self.port_count).filter(is_member).map(PortNumber).collect();
        if members.is_empty() {
            let primary = self.info.default_multicast_primary_port();
            let default = if input == primary { self.info.default_multicast_other_port() } else { primary };
            members.extend(Some(default).filter(|port| port.0 <= self.port_count));
        }
        members
    }

    /// A block of the linear table, after writing it if `new` is given. `None` if there is no such block.
    pub(crate) fn linear_block(&mut self, block: usize, new: Option<LinearForwarding>) -> Option<LinearForwarding> {
        let lids = span(block, LinearForwarding::ENTRIES, LINEAR_ENTRIES)?;
        if let Some(new) = new {
            // The top gives the final length. Growing by doubling would waste memory on each of thousands of switches.
            let expected = (usize::from(self.info.linear_top().0) + 1).next_multiple_of(LinearForwarding::ENTRIES);
            self.linear.reserve_exact(expected.saturating_sub(self.linear.len()));
            write(&mut self.linear, lids, &new.entries(), NO_PORT);
            return Some(new);
        }
        Some(lids.map(|lid| self.linear.get(lid).copied().unwrap_or(NO_PORT)).collect())
    }

    /// The same for the multicast table, and the group of 16 ports at `position`.
    pub(crate) fn multicast_block(
        &mut self,
        block: usize,
        position: u8,
        new: Option<MulticastForwarding>,
    ) -> Option<MulticastForwarding> {
        let indices = span(block, MulticastForwarding::ENTRIES, MULTICAST_ENTRIES)?;
        let masks = self.multicast.get_mut(usize::from(position))?;
        if let Some(new) = new {
            let last_port = (self.port_count - position * MASK_PORTS).min(MASK_PORTS - 1);
            let existing = u16::MAX >> (MASK_PORTS - 1 - last_port);
            write(masks, indices.clone(), &new.entries().map(|mask| mask & existing), 0);
        }
        Some(indices.map(|index| masks.get(index).copied().unwrap_or(0)).collect())
    }
}

/// The entries of a block, if it starts within the table.
fn span(block: usize, entries: usize, capacity: u16) -> Option<Range<usize>> {
    (block < usize::from(capacity).div_ceil(entries)).then(|| block * entries..(block + 1) * entries)
}

fn write<T: Copy>(table: &mut Vec<T>, range: Range<usize>, entries: &[T], empty: T) {
    table.resize(table.len().max(range.end), empty);
    table[range].copy_from_slice(entries);
}
