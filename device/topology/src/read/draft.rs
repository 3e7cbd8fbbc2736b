//! A topology as far as a file has described it.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use qibemu_mad::{Guid, Lid};

use super::addresses::{Given, assign_guids, assign_lids};
use super::source::Place;
use crate::lookup::{no_such_port, unknown_node};
use crate::model::MAX_DESCRIPTION;
use crate::rate::Limit;
use crate::{Error, Kind, MAX_LIDS, MAX_PORTS, Node, NodeId, PortId, Topology};

/// The most ports in a file, cabled or not.
pub(super) const MAX_TOTAL_PORTS: usize = 1_000_000;

/// Where a cable was declared.
struct Cable {
    place: Place,
    /// The port under which it was listed, in a format that lists a cable at both ends.
    listed_under: Option<PortId>,
    limit: Limit,
}

#[derive(Default)]
pub(super) struct Draft {
    /// It has no GUIDs and no LIDs until [`Draft::finish`].
    pub topology: Topology,
    pub given: Vec<Given>,
    /// By their lower end.
    cables: HashMap<PortId, Cable>,
    total_ports: usize,
    /// Each kind of warning, with its first place and its count.
    warnings: BTreeMap<&'static str, (Place, usize)>,
}

#[inline]
pub(super) fn check_totals(nodes: usize, ports: usize) -> Result<(), String> {
    if nodes > MAX_LIDS {
        Err(format!("a topology may have at most {MAX_LIDS} nodes, one for each LID"))
    } else if ports > MAX_TOTAL_PORTS {
        Err(format!("a topology may have at most {MAX_TOTAL_PORTS} ports"))
    } else {
        Ok(())
    }
}

impl Draft {
    pub fn add_node(&mut self, place: &Place, name: String, kind: Kind, ports: u64) -> Result<NodeId, Error> {
        let Ok(ports @ 1..=MAX_PORTS) = u8::try_from(ports) else {
            return Err(place.error(format!("{name} has {ports} ports, but a node has 1 to {MAX_PORTS}")));
        };
        self.total_ports += usize::from(ports);
        check_totals(self.given.len() + 1, self.total_ports).map_err(|cause| place.error(cause))?;
        let (place, port_guids, lids) = (place.clone(), BTreeMap::new(), BTreeMap::new());
        self.given.push(Given { place, guid: None, system_guid: None, port_guids, lids, first_port_offset: 0 });
        Ok(self.topology.push(Node::new(name, kind, ports, Guid(0))))
    }

    pub fn node_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.topology.nodes[id.0]
    }

    /// Sets a NodeDescription, made printable and cut to fit.
    pub fn describe(&mut self, place: &Place, id: NodeId, text: &str) {
        let text = text.replace(|it| !qibemu_mad::is_plain(it), " ");
        if text.len() > MAX_DESCRIPTION {
            self.warn(place, "descriptions are cut to 64 bytes");
        }
        self.node_mut(id).description = text[..text.floor_char_boundary(MAX_DESCRIPTION)].to_owned();
    }

    /// Gives each node, in order, another name.
    pub fn rename(&mut self, names: Vec<String>) {
        self.topology.nodes.iter_mut().zip(names).for_each(|(node, name)| node.name = name);
    }

    /// A port that no manager has reached shows 0 or 65535, which leaves it without a LID.
    pub fn set_lid(&mut self, place: &Place, port: PortId, lid: u64) {
        let lids = &mut self.given[port.node.0].lids;
        match u16::try_from(lid).map(Lid) {
            Ok(lid) if lid.is_unicast() => drop(lids.insert(port.number.0, (lid, place.clone()))),
            Ok(Lid(0) | Lid::PERMISSIVE) => {}
            _ => self.warn(place, "a LID outside the unicast range is ignored"),
        }
    }

    /// A port that can take a cable.
    pub fn port(&self, place: &Place, id: NodeId, number: u64) -> Result<PortId, Error> {
        let node = self.topology.node(id);
        let valid = u8::try_from(number).ok().filter(|number| (1..=node.port_count()).contains(number));
        valid.map(|number| id.port(number)).ok_or_else(|| place.error(no_such_port(node, number)))
    }

    /// Lays a cable. If it is `listed_under` one of its ends, the other may list it again.
    pub fn cable(
        &mut self,
        place: &Place,
        [a, b]: [PortId; 2],
        listed_under: Option<PortId>,
        limit: Limit,
    ) -> Result<(), Error> {
        let name = |port| self.topology.port_name(port);
        if a == b {
            return Err(place.error(format!("{} is cabled to itself", name(a))));
        }
        for (near, far) in [(a, b), (b, a)] {
            let Some(peer) = self.topology.port(near).peer else { continue };
            if peer == far && listed_under.is_some() {
                continue;
            }
            let earlier = &self.cables[&near.min(peer)];
            let cause = match (earlier.listed_under == Some(near)) == (listed_under == Some(near)) {
                true => "is used twice",
                false => "is used twice, for the two ends disagree",
            };
            let (near, far, peer, earlier) = (name(near), name(far), name(peer), &earlier.place);
            return Err(place.error(format!("port {near} {cause}: it leads to {far} here, and to {peer} at {earlier}")));
        }
        let cable = self.cables.entry(a.min(b)).or_insert_with(|| Cable { place: place.clone(), listed_under, limit });
        cable.limit = cable.limit.and(limit);
        self.topology.connect(a, b, cable.limit.rate());
        Ok(())
    }

    pub fn unplug(&mut self, near: PortId) {
        let Some(far) = self.topology.port(near).peer else { return };
        self.cables.remove(&near.min(far));
        for end in [near, far] {
            let port = self.topology.port_mut(end);
            (port.peer, port.rate) = (None, Limit::NONE.rate());
        }
    }

    /// Notes something that was changed or ignored. Those with the same text make one warning.
    pub fn warn(&mut self, place: &Place, text: &'static str) {
        self.warnings.entry(text).or_insert_with(|| (place.clone(), 0)).1 += 1;
    }

    pub fn finish(mut self, path: &Path, guid_base: Guid) -> Result<Topology, Error> {
        let whole_file = |cause| Error(format!("{}: {cause}", path.display()));
        if self.given.is_empty() {
            return Err(whole_file(
                "it describes no node; expected qibemu's TOML, an ibsim net file, the output of ibnetdiscover or \
                 iblinkinfo, or a .lst file"
                    .to_owned(),
            ));
        }
        self.topology.check_size().map_err(whole_file)?;
        self.topology.guid_base = guid_base;
        assign_guids(&mut self.topology, &self.given)?;
        for place in assign_lids(&mut self.topology, &self.given) {
            self.warn(&place, "a LID that an earlier port has is ignored");
        }
        let warning = |(text, (place, count))| match count {
            1 => format!("{place}: {text}"),
            _ => format!("{place} and {} more: {text}", count - 1),
        };
        self.topology.warnings = self.warnings.into_iter().map(warning).collect();
        Ok(self.topology)
    }
}

/// Nodes by what a file calls them.
#[derive(Default)]
pub(super) struct Index {
    exact: HashMap<String, NodeId>,
    /// `None` where names differ only in letter case.
    folded: HashMap<String, Option<NodeId>>,
}

fn fold(name: &str) -> String {
    name.trim().to_lowercase()
}

impl Index {
    pub fn insert(&mut self, name: String, id: NodeId) {
        self.folded.entry(fold(&name)).and_modify(|only| *only = None).or_insert(Some(id));
        self.exact.insert(name, id);
    }

    /// The node with just this name.
    pub fn exact(&self, name: &str) -> Option<NodeId> {
        self.exact.get(name).copied()
    }

    /// The node with this name, or else the only one that has it but for letter case and outer spaces.
    pub fn find(&self, name: &str) -> Result<NodeId, String> {
        let found = self.exact(name).or_else(|| self.exact(name.trim())).or_else(|| *self.folded.get(&fold(name))?);
        found.ok_or_else(|| {
            let mut known: Vec<_> = self.exact.keys().map(String::as_str).collect();
            known.sort_unstable();
            unknown_node(name, known.into_iter())
        })
    }
}
