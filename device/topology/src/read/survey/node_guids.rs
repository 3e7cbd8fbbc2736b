//! Which ports belong to one node, and its GUID, where a format gives only the GUIDs of ports.

use std::collections::{HashMap, HashSet};

use qibemu_mad::Guid;

use super::{End, Row, Survey};
use crate::Kind;

/// How far apart the GUIDs of Connect-IB's ports lie. Those of other adapters follow one another.
const WIDE_STEP: u64 = 8;

impl End<'_> {
    /// The GUID that port 1 of its adapter would have, if the GUIDs of the ports lay `step` apart.
    fn counted_back(&self, step: u64) -> Option<Guid> {
        Some(Guid(self.port_guid?.0.wrapping_sub(step * u64::from(self.number.saturating_sub(1)))))
    }

    pub fn first_port_guid(&self) -> Option<Guid> {
        self.counted_back(1)
    }
}

impl Survey<'_> {
    /// Gives each node the GUID of its first port, unless a line of progress has given the true one.
    pub fn infer_node_guids(&mut self) {
        let ends = self.rows.iter().flat_map(Row::ends);
        let ports: HashMap<_, _> = ends.map(|end| (end.port_guid, (end.number, end.description.trim()))).collect();
        let mut inferred = HashSet::new();
        for end in self.rows.iter_mut().flat_map(Row::ends_mut) {
            let is_own_port_1 = |guid| ports.get(&guid) == Some(&(1, end.description.trim()));
            end.node_guid = end.node_guid.or_else(|| match (end.first_port_guid(), end.counted_back(WIDE_STEP)) {
                _ if end.kind == Kind::Switch => end.port_guid,
                (first, _) if is_own_port_1(first) => first,
                // Port 1 of a neighbouring adapter has that GUID.
                (first, _) if ports.get(&first).is_some_and(|port| port.0 == 1) => end.port_guid,
                (_, first) if is_own_port_1(first) => first,
                (first, _) => first.filter(|guid| guid.0 != 0 && !ports.contains_key(&first)).or(end.port_guid),
            });
            inferred.extend(end.node_guid);
        }
        // A node's own GUID is that of its first port, or lies just below it.
        let mut corrected = HashMap::new();
        for &announced in self.announced.iter().filter(|guid| !inferred.contains(guid)) {
            let mut above = (1..WIDE_STEP).map(|offset| Guid(announced.0.wrapping_add(offset)));
            corrected.extend(above.find(|guid| inferred.contains(guid)).map(|guid| (guid, announced)));
        }
        for guid in self.rows.iter_mut().flat_map(Row::ends_mut).filter_map(|end| end.node_guid.as_mut()) {
            *guid = *corrected.get(guid).unwrap_or(guid);
        }
    }
}
