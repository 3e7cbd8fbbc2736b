//! qibemu's own format.

mod limits;
mod schema;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::rc::Rc;

use qibemu_mad::{Lid, split_port};
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, Deserializer, ValueDeserializer};

use self::schema::{CableEntry, File, NodeEntry, PerPort, Scalar};
use super::draft::{Draft, Index};
use super::source::Place;
use crate::generate::USUAL_PORTS;
use crate::model::check_name;
use crate::rate::Limit;
use crate::{Error, Kind, MAX_LIDS, NodeId, PortId};

/// The version of the format. Files of every earlier one must stay readable.
pub(crate) const VERSION: u64 = 1;
const TOP_KEYS: [&str; 5] = ["version", "adapter", "switch", "router", "cable"];

/// Whether text is meant to be in this format, valid or not.
pub(super) fn recognises(text: &str) -> bool {
    let starts_with_key = |line: &str| {
        let key =
            line.trim_start_matches(['[', '"', '\'', ' ', '\t']).split(['=', ']', '.']).next().unwrap_or_default();
        let key = key.trim_end_matches(['"', '\'', ' ', '\t']).to_ascii_lowercase();
        TOP_KEYS.iter().any(|stem| key.strip_prefix(stem).is_some_and(|ending| ["", "s", "es"].contains(&ending)))
    };
    text.lines().take_while(|line| !super::net::starts_node(line)).any(starts_with_key)
}

pub(super) fn read(path: &Path, text: &str) -> Result<Draft, Error> {
    limits::check(text).map_err(|(offset, cause)| {
        Place { file: path.into(), line: text[..offset].matches('\n').count() + 1 }.error(cause)
    })?;
    let mut reader = Reader {
        file: path.into(),
        line_ends: text.match_indices('\n').map(|(offset, _)| offset).collect(),
        draft: Draft::default(),
        names: Index::default(),
        lids: HashMap::new(),
    };
    let file = reader.parse(text)?;
    let lists = [(Kind::Adapter, &file.adapters), (Kind::Switch, &file.switches), (Kind::Router, &file.routers)];
    let mut nodes: Vec<_> = lists.into_iter().flat_map(|(kind, list)| list.iter().map(move |it| (kind, it))).collect();
    nodes.sort_by_key(|(_, entry)| entry.span().start);
    for (kind, entry) in nodes {
        reader.node(kind, entry)?;
    }
    // Ends with no port number take what the others leave.
    let mut reserved = HashSet::new();
    for cable in file.cables.iter().map(Spanned::get_ref) {
        for end in [&cable.from, &cable.to] {
            let (_, port) = reader.end(end)?;
            reserved.extend(port);
        }
    }
    for cable in &file.cables {
        reader.cable(cable, &reserved)?;
    }
    Ok(reader.draft)
}

struct Reader {
    file: Rc<Path>,
    line_ends: Vec<usize>,
    draft: Draft,
    names: Index,
    lids: HashMap<Lid, Place>,
}

impl Reader {
    fn at_offset(&self, offset: usize) -> Place {
        Place { file: self.file.clone(), line: self.line_ends.partition_point(|&end| end < offset) + 1 }
    }

    fn at<T>(&self, value: &Spanned<T>) -> Place {
        self.at_offset(value.span().start)
    }

    fn number<T: TryFrom<u128>>(&self, value: &Option<Spanned<Scalar>>) -> Result<Option<T>, Error> {
        let Some(value) = value else { return Ok(None) };
        let (text, bits) = (value.get_ref().text(), 8 * size_of::<T>());
        let unfit = || self.at(value).error(format!("{text:?} is not a whole number of up to {bits} bits"));
        value.get_ref().number().map(Some).ok_or_else(unfit)
    }

    fn parse(&self, text: &str) -> Result<File, Error> {
        let place_of = |error: &toml::de::Error| self.at_offset(error.span().unwrap_or_default().start);
        let located = |error: toml::de::Error| place_of(&error).error(error.message());
        let root = DeTable::parse(text).map_err(|error| {
            // Quoting the line shows what an editor hides, such as a no-break space.
            let place = place_of(&error);
            let line: String = text.lines().nth(place.line - 1).unwrap_or_default().chars().take(120).collect();
            place.error(format!("{line:?} is not TOML: {}", error.message()))
        })?;
        // A newer file may hold keys that are unknown here, so its version is judged first.
        let Some(version) = root.get_ref().get("version") else {
            let cause = format!("the format version is missing; put `version = {VERSION}` first");
            return Err(self.at_offset(0).error(cause));
        };
        match Scalar::deserialize(ValueDeserializer::from(version.clone())).ok().and_then(|value| value.number()) {
            Some(1..=VERSION) => File::deserialize(Deserializer::from(root)).map_err(located),
            Some(newer) if newer > VERSION => Err(self.at(version).error(format!(
                "this file has format version {newer}, but this qibemu reads only up to version {VERSION}; upgrade qibemu"
            ))),
            _ => Err(self.at(version).error(format!("that is no format version; write `version = {VERSION}`"))),
        }
    }

    fn node(&mut self, kind: Kind, entry: &Spanned<NodeEntry>) -> Result<(), Error> {
        let (place, entry) = (self.at(entry), entry.get_ref());
        let name = entry.name.trim();
        check_name(name).map_err(|cause| place.error(format!("{cause}; `description` takes any text")))?;
        let usual_ports = if kind == Kind::Switch { USUAL_PORTS } else { 1 };
        let ports = self.number(&entry.ports)?.unwrap_or(usual_ports.into());
        let id = self.draft.add_node(&place, name.to_owned(), kind, ports)?;
        if let Some(other) = self.names.exact(name) {
            let earlier = &self.draft.given[other.0].place;
            return Err(place.error(format!("duplicate name {name}: the node at {earlier} has it too")));
        }
        self.names.insert(name.to_owned(), id);
        if let Some(description) = &entry.description {
            self.draft.describe(&place, id, description);
        }
        let (vendor_id, device_id) = (self.number::<u32>(&entry.vendor_id)?, self.number(&entry.device_id)?);
        if vendor_id.is_some_and(|vendor| vendor >> 24 != 0) {
            return Err(place.error("vendor_id has at most 24 bits"));
        }
        if entry.enhanced_port_0 && kind != Kind::Switch {
            return Err(place.error(format!("{name} is no switch, so it has no port 0; leave out enhanced_port_0")));
        }
        let node = self.draft.node_mut(id);
        (node.manager, node.has_enhanced_port0) = (entry.manager, entry.enhanced_port_0);
        node.vendor_id = vendor_id.unwrap_or(node.vendor_id);
        node.device_id = device_id.unwrap_or(node.device_id);
        self.addresses(id, entry)
    }

    fn addresses(&mut self, id: NodeId, entry: &NodeEntry) -> Result<(), Error> {
        let read = |value: &Option<Spanned<Scalar>>| value.as_ref().map(|v| v.get_ref().guid(&self.at(v))).transpose();
        let (guid, system_guid) = (read(&entry.guid)?, read(&entry.system_guid)?);
        let given = &mut self.draft.given[id.0];
        (given.guid, given.system_guid) = (guid, system_guid);
        for (number, value, place) in self.per_port(id, &entry.port_guid)? {
            self.draft.given[id.0].port_guids.insert(number, (value.guid(&place)?, place));
        }
        for (number, value, place) in self.per_port(id, &entry.lid)? {
            let text = value.text();
            let lid = match value.number().map(Lid) {
                Some(Lid(0)) => continue,
                Some(lid) if lid.is_unicast() => lid,
                _ => return Err(place.error(format!("{text:?} is not a LID from 1 to {MAX_LIDS}, or 0 for any"))),
            };
            if let Some(earlier) = self.lids.insert(lid, place.clone()) {
                return Err(place.error(format!("duplicate LID {lid}: the port at {earlier} has it too")));
            }
            self.draft.given[id.0].lids.insert(number, (lid, place));
        }
        Ok(())
    }

    /// Pairs values with an adapter's ports from 1 up, or with a switch's port 0.
    fn per_port<'a>(
        &self,
        id: NodeId,
        values: &'a Option<Spanned<PerPort>>,
    ) -> Result<Vec<(u8, &'a Scalar, Place)>, Error> {
        let Some(values) = values else { return Ok(Vec::new()) };
        let (place, node) = (self.at(values), self.draft.topology.node(id));
        let values = match values.get_ref() {
            PerPort::First(value) => std::slice::from_ref(value),
            PerPort::Each(values) => values,
        };
        let numbers = node.addressed_ports();
        if values.len() > numbers.len() {
            let (listed, name, room) = (values.len(), &node.name, numbers.len());
            return Err(place.error(format!("{listed} values are listed, but {name} takes {room}")));
        }
        Ok(numbers.zip(values).map(|(number, value)| (number, value, place.clone())).collect())
    }

    /// Reads `NODE[:PORT]`.
    fn end(&self, end: &Spanned<String>) -> Result<(NodeId, Option<PortId>), Error> {
        let (place, text) = (self.at(end), end.get_ref());
        let (name, number) = split_port(text);
        if name.contains(':') {
            return Err(place.error(format!("{text:?} is not NODE or NODE:PORT")));
        }
        let id = self.names.find(name).map_err(|cause| place.error(cause))?;
        let Some(number) = number else { return Ok((id, None)) };
        Ok((id, Some(self.draft.port(&place, id, number)?)))
    }

    fn cable(&mut self, entry: &Spanned<CableEntry>, reserved: &HashSet<PortId>) -> Result<(), Error> {
        let (place, entry, topology) = (self.at(entry), entry.get_ref(), &self.draft.topology);
        let choose = |end, other: Option<PortId>| {
            let (id, port) = self.end(end)?;
            let free =
                |port: &PortId| topology.port(*port).peer.is_none() && !reserved.contains(port) && other != Some(*port);
            let full = || place.error(format!("{} has no free port; raise its `ports`", topology.node(id).name));
            port.or_else(|| topology.ports_of(id).find(free)).ok_or_else(full)
        };
        let from = choose(&entry.from, None)?;
        let to = choose(&entry.to, Some(from))?;
        let limit = |value: &Option<Spanned<Scalar>>, read: fn(&str) -> Option<Limit>, expected: &str| {
            let Some(value) = value else { return Ok(Limit::NONE) };
            let text = value.get_ref().text();
            read(&text).ok_or_else(|| self.at(value).error(format!("{text:?} is not {expected}")))
        };
        let width = limit(&entry.width, Limit::width, "a width: 1X, 2X, 4X, 8X or 12X")?;
        let speed = limit(&entry.speed, Limit::speed, "a speed: SDR, DDR, QDR, FDR10, FDR, EDR, HDR, NDR or XDR")?;
        self.draft.cable(&place, [from, to], None, width.and(speed))
    }
}
