//! qibemu's own format.

use std::fmt::Display;

use toml::Value;

use crate::read::VERSION;
use crate::{Kind, Node, PortId, Topology, USUAL_RATE};

impl Topology {
    /// The topology in qibemu's own format. It states every GUID, so that removing a node changes no other.
    pub fn to_toml(&self) -> String {
        let nodes = |kind| self.nodes.iter().filter(move |node| node.kind == kind).map(node_fields);
        let routers = rows(nodes(Kind::Router));
        let routers = if routers.is_empty() { routers } else { format!("routers = [\n{routers}]\n\n") };
        format!(
            "version = {VERSION}\n\nadapters = [\n{}]\n\nswitches = [\n{}]\n\n{routers}cables = [\n{}]\n",
            rows(nodes(Kind::Adapter)),
            rows(nodes(Kind::Switch)),
            rows(self.cables().map(|(from, to)| self.cable_fields(from, to))),
        )
    }

    fn cable_fields(&self, from: PortId, to: PortId) -> Vec<String> {
        let rate = self.port(from).rate;
        let mut fields = vec![text("from", self.port_name(from)), text("to", self.port_name(to))];
        fields.extend((rate.width != USUAL_RATE.width).then(|| text("width", rate.width)));
        fields.extend((rate.speed != USUAL_RATE.speed).then(|| text("speed", rate.speed)));
        fields
    }
}

fn rows(tables: impl Iterator<Item = Vec<String>>) -> String {
    tables.map(|fields| format!("  {{ {} }},\n", fields.join(", "))).collect()
}

fn text(key: &str, value: impl Display) -> String {
    format!("{key} = {}", Value::from(value.to_string()))
}

fn per_port(key: &str, values: Vec<Value>) -> String {
    match &values[..] {
        [only] => format!("{key} = {only}"),
        _ => format!("{key} = {}", Value::from(values)),
    }
}

fn node_fields(node: &Node) -> Vec<String> {
    let usual = Node::new(node.name.clone(), node.kind, node.port_count(), node.guid);
    let ports = || node.addressed_ports().map(|number| &node.ports[usize::from(number)]);
    let lids = ports().map(|port| u32::from(port.lid.unwrap_or_default().0).into()).collect();
    let guids = ports().map(|port| port.guid.to_string().into()).collect();
    let usual_guids = node.ports.iter().zip(&usual.ports).all(|(port, usual)| port.guid == usual.guid);
    let fields = [
        (true, text("name", &node.name)),
        (true, format!("ports = {}", node.port_count())),
        (node.description != usual.description, text("description", &node.description)),
        (node.manager, "manager = true".to_owned()),
        (node.has_enhanced_port0, "enhanced_port_0 = true".to_owned()),
        (ports().any(|port| port.lid.is_some()), per_port("lid", lids)),
        (true, text("guid", node.guid)),
        (!usual_guids, per_port("port_guid", guids)),
        (node.system_guid != usual.system_guid, text("system_guid", node.system_guid)),
        (node.vendor_id != usual.vendor_id, format!("vendor_id = {:#x}", node.vendor_id)),
        (node.device_id != usual.device_id, format!("device_id = {:#x}", node.device_id)),
    ];
    fields.into_iter().filter_map(|(needed, field)| needed.then_some(field)).collect()
}
