//! From rows to a draft: the nodes that the rows mention, and then their cables.

use std::collections::HashMap;

use qibemu_mad::Lid;

use super::{End, Row, Survey};
use crate::read::draft::Draft;
use crate::read::names;
use crate::read::source::Place;
use crate::{Error, Kind, NodeId, PortId};

/// The most ports that real adapters have.
const ADAPTER_PORTS: u8 = 2;

impl Survey<'_> {
    pub fn build(mut self) -> Result<Draft, Error> {
        let rows = std::mem::take(&mut self.rows);
        let ports = self.add_nodes(&rows)?;
        self.lay_cables(&rows, &ports)?;
        Ok(self.draft)
    }

    /// Returns the port of each row's near and far end.
    fn add_nodes(&mut self, rows: &[Row]) -> Result<Vec<(PortId, Option<PortId>)>, Error> {
        let mut highest_ports = HashMap::new();
        for end in rows.iter().flat_map(Row::ends) {
            let highest = highest_ports.entry(end.node_guid).or_insert(0);
            *highest = end.number.max(*highest);
        }
        let mut nodes = HashMap::new();
        let mut port_of = |survey: &mut Self, row: &Row, end: &End| {
            let place = survey.place(row.line);
            let id = match end.node_guid.and_then(|guid| nodes.get(&guid)) {
                Some(&id) => id,
                None => {
                    survey.add_node(&place, end, end.node_guid.map_or(end.number, |_| highest_ports[&end.node_guid]))?
                }
            };
            nodes.extend(end.node_guid.map(|guid| (guid, id)));
            survey.add_port(&place, id, end)
        };
        // A node's own lines come first. Old tools got some facts of the far end wrong.
        let mut ports: Vec<_> =
            rows.iter().map(|row| Ok((port_of(self, row, &row.near)?, None))).collect::<Result<_, _>>()?;
        for (row, (_, port)) in rows.iter().zip(&mut ports) {
            let Some(far) = &row.far else { continue };
            let node = port.insert(port_of(self, row, far)?).node;
            // Here alone a description is never padded, so its leading spaces are its own.
            if self.draft.topology.node(node).description == far.description.trim_start() {
                self.draft.describe(&self.place(row.line), node, far.description);
            }
        }
        let nodes = self.draft.topology.nodes().iter();
        let names = names::choose(&nodes.map(|node| (&*node.name, Some(&*node.description))).collect::<Vec<_>>());
        self.draft.rename(names);
        Ok(ports)
    }

    fn add_node(&mut self, place: &Place, end: &End, highest_port: u8) -> Result<NodeId, Error> {
        let port_count = end.info.map_or(highest_port, |info| info.port_count);
        let name = end.node_guid.map_or_else(|| "node".to_owned(), |guid| names::id(end.kind, guid));
        let id = self.draft.add_node(place, name, end.kind, port_count.into())?;
        self.draft.describe(place, id, end.description);
        self.draft.given[id.0].guid = end.node_guid;
        if let Some(info) = end.info {
            self.draft.given[id.0].system_guid = Some(info.system_guid).filter(|guid| guid.0 != 0);
            let node = self.draft.node_mut(id);
            (node.vendor_id, node.device_id) = (info.vendor_id, info.device_id);
        }
        Ok(id)
    }

    /// Records a port's GUID and LID, which must be the same wherever the file shows them.
    fn add_port(&mut self, place: &Place, id: NodeId, end: &End) -> Result<PortId, Error> {
        let port = self.draft.port(place, id, end.number.into())?;
        let addressed = self.draft.topology.end_port(port);
        let (given, number) = (&mut self.draft.given[id.0], addressed.number.0);
        let differs = |what, earlier: &Place| {
            let name = end.description.trim();
            Err(place
                .error(format!("{name:?} has another {what} at {earlier}; is a line missing, or are these two dumps?")))
        };
        if let Some(guid) = end.port_guid.filter(|guid| guid.0 != 0) {
            let (known, earlier) = given.port_guids.entry(number).or_insert_with(|| (guid, place.clone()));
            if *known != guid {
                return differs("GUID", earlier);
            }
        }
        match given.lids.get(&number) {
            Some((known, earlier)) if Lid(end.lid).is_unicast() && known.0 != end.lid => {
                return differs("LID", earlier);
            }
            Some(_) => {}
            None => self.draft.set_lid(place, addressed, end.lid.into()),
        }
        Ok(port)
    }

    fn lay_cables(&mut self, rows: &[Row], ports: &[(PortId, Option<PortId>)]) -> Result<(), Error> {
        let listed: HashMap<_, _> = ports.iter().zip(rows).map(|((near, _), row)| (*near, row)).collect();
        // The tools can be told to leave out adapters, but nothing writes such a .lst file.
        let lists_only_switches = rows.iter().all(|row| row.near.kind == Kind::Switch && row.near.info.is_none());
        for (row, &(near, far)) in rows.iter().zip(ports) {
            let place = self.place(row.line);
            let follows_gap = near.number.0 > 1 && !listed.contains_key(&near.node.port(near.number.0 - 1));
            if follows_gap && row.near.kind == Kind::Switch && row.near.info.is_none() {
                self.warn(row.line, "the port below this one has no line, so part of the fabric may be missing");
            }
            let (Some(far), Some(far_end)) = (far, &row.far) else { continue };
            let mirror = listed.get(&far).filter(|mirror| mirror.far.is_some());
            if row.is_mirrored && !listed.contains_key(&far) {
                if !lists_only_switches || far_end.kind == Kind::Switch || far_end.number > ADAPTER_PORTS {
                    let (name, number) = (far_end.description, far_end.number);
                    return Err(place.error(format!(
                        "no line shows this cable from port {number} of {name:?}; is the file cut short?"
                    )));
                }
                self.warn(
                    row.line,
                    "no adapter has a line, so far ends are taken for adapters; is the file cut short?",
                );
            } else if row.is_mirrored && mirror.is_none() {
                self.warn(row.line, "a cable is kept although the line of its far end shows none");
            }
            let far_rate = mirror.map_or(row.rate, |mirror| mirror.rate);
            let rate = row.rate.or(far_rate);
            if let Some(doubt) = rate.doubt(far_rate) {
                self.warn(row.line, doubt);
            }
            self.draft.cable(&place, [near, far], Some(near), rate.limit())?;
        }
        Ok(())
    }
}
