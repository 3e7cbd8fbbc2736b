//! GUIDs and LIDs: those that a file gives are checked, and missing GUIDs are made up.

use std::collections::{BTreeMap, HashMap, HashSet};

use qibemu_mad::{Guid, Lid};

use super::source::Place;
use crate::{Error, Kind, NodeId, Topology};

/// What a file says of one node's addresses.
pub(super) struct Given {
    pub place: Place,
    pub guid: Option<Guid>,
    pub system_guid: Option<Guid>,
    /// By port number, which is 0 on a switch.
    pub port_guids: BTreeMap<u8, (Guid, Place)>,
    pub lids: BTreeMap<u8, (Lid, Place)>,
    /// How far port 1's GUID lies above an adapter's own, if no port's is given.
    pub first_port_offset: u64,
}

/// The GUIDs in use. Nodes and ports have a space each, since a port often shares its node's.
#[derive(Default)]
struct Taken<'a> {
    nodes: HashMap<Guid, (NodeId, &'a Place)>,
    ports: HashMap<Guid, (NodeId, &'a Place)>,
    spares: u64,
}

impl Taken<'_> {
    fn next_spare(&mut self) -> u64 {
        self.spares += 1;
        u64::from(u16::MAX) + self.spares
    }

    /// The `nth` generated GUID of a kind, or a spare one if any of the `count` from there is in use.
    fn generate(&mut self, base: Guid, kind: Kind, mut nth: Option<u64>, count: u8) -> Guid {
        loop {
            let guid = kind.guid(base, nth.take().unwrap_or_else(|| self.next_spare()));
            let mut block = (1..=count).map(|number| kind.port_guid(guid, number));
            if block.all(|guid| !self.nodes.contains_key(&guid) && !self.ports.contains_key(&guid)) {
                return guid;
            }
        }
    }
}

fn claim<'a>(
    owners: &mut HashMap<Guid, (NodeId, &'a Place)>,
    topology: &Topology,
    guid: Guid,
    (id, place): (NodeId, &'a Place),
) -> Result<(), Error> {
    let name = |id| &topology.node(id).name;
    if guid.0 == 0 {
        return Err(place.error(format!("{} has a GUID of 0; give it another", name(id))));
    }
    match owners.insert(guid, (id, place)) {
        None => Ok(()),
        Some((other, earlier)) => {
            let (name, other) = (name(id), name(other));
            Err(place.error(format!("duplicate GUID {guid}: {name} has it, and so has {other} at {earlier}")))
        }
    }
}

pub(super) fn assign_guids(topology: &mut Topology, given: &[Given]) -> Result<(), Error> {
    let (mut taken, base) = (Taken::default(), topology.guid_base);
    let mut entries: Vec<_> = given.iter().enumerate().map(|(index, given)| (NodeId(index), given, 0)).collect();
    let mut counts = [0; 2];
    for (id, given, nth) in &mut entries {
        // Routers count among the adapters.
        let count = &mut counts[usize::from(topology.node(*id).kind == Kind::Switch)];
        *count += 1;
        *nth = *count;
        if let Some(guid) = given.guid {
            claim(&mut taken.nodes, topology, guid, (*id, &given.place))?;
        }
        for (guid, place) in given.port_guids.values() {
            claim(&mut taken.ports, topology, *guid, (*id, place))?;
        }
    }
    // What follows from the file comes first, so that generated GUIDs give way to it.
    entries.sort_by_key(|(_, given, _)| (given.guid.is_none(), given.port_guids.is_empty()));
    for (id, given, nth) in entries {
        let (kind, count) = (topology.node(id).kind, topology.node(id).port_count());
        let guid = given.guid.unwrap_or_else(|| taken.generate(base, kind, Some(nth), count));
        taken.nodes.insert(guid, (id, &given.place));
        let offset = if given.guid.is_some() && kind != Kind::Switch { given.first_port_offset } else { 0 };
        let first = match given.port_guids.first_key_value() {
            Some((number, (guid, _))) => Guid(guid.0.wrapping_sub(number.saturating_sub(1).into())),
            None => Guid(guid.0.wrapping_add(offset)),
        };
        for number in topology.node(id).addressed_ports() {
            let mut port_guid = kind.port_guid(first, number);
            if let Some((stated, _)) = given.port_guids.get(&number) {
                port_guid = *stated;
            } else {
                // No file shows the GUID of a port without a cable, so a wrong guess is not an error in the file.
                let unused = kind != Kind::Switch && topology.port(id.port(number)).peer.is_none();
                if unused && (port_guid.0 == 0 || taken.ports.contains_key(&port_guid)) {
                    port_guid = taken.generate(base, kind, None, 1);
                }
                claim(&mut taken.ports, topology, port_guid, (id, &given.place))?;
            }
            topology.port_mut(id.port(number)).guid = port_guid;
        }
        let node = &mut topology.nodes[id.0];
        (node.guid, node.system_guid) = (guid, given.system_guid.unwrap_or(guid));
        match (kind, node.ports[0].guid) {
            (Kind::Switch, shared) => node.ports.iter_mut().for_each(|port| port.guid = shared),
            (Kind::Adapter | Kind::Router, _) => node.ports[0].guid = guid,
        }
    }
    Ok(())
}

/// Records the LIDs, and returns the places of those that repeat an earlier one.
pub(super) fn assign_lids(topology: &mut Topology, given: &[Given]) -> Vec<Place> {
    let (mut taken, mut repeats) = (HashSet::new(), Vec::new());
    for (node, given) in topology.nodes.iter_mut().zip(given) {
        for (&number, (lid, place)) in &given.lids {
            if taken.insert(*lid) {
                node.ports[usize::from(number)].lid = Some(*lid);
            } else {
                repeats.push(place.clone());
            }
        }
    }
    repeats
}
