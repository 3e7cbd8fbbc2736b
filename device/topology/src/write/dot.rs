//! Drawings, in Graphviz's language.

use qibemu_mad::link::Rate;

use crate::{Kind, NodeId, PortId, Topology, USUAL_RATE};

impl Topology {
    /// The topology for Graphviz's `dot`, with adapters at the bottom and each level of switches above the last.
    pub fn to_dot(&self) -> String {
        let levels = self.levels();
        let usual = self.cable_rates().first().map_or(USUAL_RATE, |&(rate, _)| rate);
        let nodes: String = self.entries().map(|(id, _)| self.dot_node(id)).collect();
        let edges: String = self.cables().map(|(a, b)| self.dot_edge(a, b, &levels, usual)).collect();
        format!(
            "graph topology {{\n  graph [ranksep=1.2];\n  node [fontname=\"sans-serif\", fontsize=11];\n  \
             edge [fontname=\"sans-serif\", fontsize=8, color=gray50, labeldistance=1.5];\n{nodes}{edges}}}\n"
        )
    }

    /// Each node's distance from the nearest adapter.
    fn levels(&self) -> Vec<Option<usize>> {
        let mut levels: Vec<_> = self.nodes.iter().map(|node| (node.kind != Kind::Switch).then_some(0)).collect();
        let mut queue: std::collections::VecDeque<_> = (0..levels.len()).filter(|&at| levels[at].is_some()).collect();
        while let Some(at) = queue.pop_front() {
            for NodeId(peer) in self.nodes[at].ports.iter().filter_map(|port| Some(port.peer?.node)) {
                if levels[peer].is_none() {
                    levels[peer] = levels[at].map(|level| level + 1);
                    queue.push_back(peer);
                }
            }
        }
        levels
    }

    fn dot_node(&self, id: NodeId) -> String {
        let node = self.node(id);
        let mut label = node.name.clone();
        if node.description != node.name {
            // Graphviz reads both backslash escapes and HTML entities in a label.
            label += "\\n";
            label += &node.description.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
        }
        if node.manager {
            label += "\\n(manager)";
        }
        let look = match node.kind {
            Kind::Switch => "style=filled, fillcolor=lightsteelblue, width=1.6",
            Kind::Adapter => "style=rounded",
            Kind::Router => "style=diagonals",
        };
        format!("  \"{}\" [label=\"{label}\", shape=box, {look}];\n", node.name)
    }

    fn dot_edge(&self, a: PortId, b: PortId, levels: &[Option<usize>], usual: Rate) -> String {
        let (upper, lower) = if levels[a.node.0] >= levels[b.node.0] { (a, b) } else { (b, a) };
        let mut attributes = format!("taillabel={}, headlabel={}", upper.number, lower.number);
        if levels[a.node.0] == levels[b.node.0] {
            attributes += ", constraint=false";
        }
        let rate = self.port(a).rate;
        if rate.megabits() < usual.megabits().max(USUAL_RATE.megabits()) {
            attributes += ", style=dashed";
        }
        if rate != USUAL_RATE {
            attributes += &format!(", label=\"{rate}\"");
        }
        format!("  \"{}\" -- \"{}\" [{attributes}];\n", self.node(upper.node).name, self.node(lower.node).name)
    }
}
