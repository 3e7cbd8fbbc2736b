//! Finding nodes and ports by what users call them.

use qibemu_mad::{Guid, split_port};

use crate::{Error, Kind, Node, NodeId, PortId, Topology};

/// How many names a message lists.
const LISTED: usize = 5;

impl Topology {
    /// The node with this name or alias, or else the only one with this description, node GUID or port GUID.
    pub fn find_node(&self, text: &str) -> Result<NodeId, Error> {
        let text = text.trim();
        if let Some((&id, _)) = self.aliases.iter().find(|(_, alias)| alias.eq_ignore_ascii_case(text)) {
            return Ok(id);
        }
        let guid = text.parse::<Guid>().ok();
        let tests: [&dyn Fn(&Node) -> bool; 4] = [
            &|node| node.name == text,
            &|node| node.name.eq_ignore_ascii_case(text),
            &|node| node.description.eq_ignore_ascii_case(text),
            &|node| guid.is_some_and(|guid| node.guid == guid || node.ports.iter().any(|port| port.guid == guid)),
        ];
        for test in tests {
            match self.entries().filter(|(_, node)| test(node)).collect::<Vec<_>>()[..] {
                [] => {}
                [(id, _)] => return Ok(id),
                ref several => {
                    let names = list(several.iter().map(|(_, node)| node.name.as_str()));
                    return Err(Error(format!("{text:?} fits several nodes; name one of {names}")));
                }
            }
        }
        Err(Error(unknown_node(
            text,
            self.nodes.iter().map(|node| &node.name).chain(self.aliases.values()).map(String::as_str),
        )))
    }

    /// The port that `NODE[:PORT]` names. With no number it is the port whose GUID was given, or port 0 of a switch, or
    /// the first port that has a cable.
    pub fn find_port(&self, text: &str) -> Result<PortId, Error> {
        let text = text.trim();
        let (name, Some(number)) = split_port(text) else {
            let id = self.find_node(text)?;
            let by_guid = self.ports_of(id).find(|&port| text.parse() == Ok(self.port(port).guid));
            return Ok(self.end_port(by_guid.or(self.cabled_ports(id).next()).unwrap_or(id.port(1))));
        };
        let id = self.find_node(name)?;
        let node = self.node(id);
        match u8::try_from(number) {
            Ok(number) if (u8::from(node.kind != Kind::Switch)..=node.port_count()).contains(&number) => {
                Ok(id.port(number))
            }
            _ => Err(Error(no_such_port(node, number))),
        }
    }
}

pub(crate) fn no_such_port(node: &Node, number: u64) -> String {
    match node.port_count() {
        1 => format!("{} has no port {number}, only port 1", node.name),
        count => format!("{} has no port {number}, only ports 1 to {count}", node.name),
    }
}

/// Says that no node is called `text`, and lists the most similar of `names`.
pub(crate) fn unknown_node<'a>(text: &str, names: impl Iterator<Item = &'a str>) -> String {
    let text: String = text.chars().take(80).collect();
    let mut ranked: Vec<_> = names.map(|name| (strsim::normalized_damerau_levenshtein(&text, name), name)).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    let nearest = list(ranked.iter().take(LISTED).map(|(_, name)| *name));
    format!("there is no node {text:?}; the nearest names are {nearest}")
}

/// The first few names, and a count of the rest.
pub(crate) fn list<'a>(mut names: impl Iterator<Item = &'a str>) -> String {
    let first = names.by_ref().take(LISTED).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => first,
        rest => format!("{first} and {rest} more"),
    }
}
