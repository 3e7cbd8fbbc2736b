//! Nodes by what a file calls them.

use std::collections::HashMap;

use crate::NodeId;
use crate::lookup::unknown_node;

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
