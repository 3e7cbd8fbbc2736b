//! What the tools should find, from the example's own text and the documented numbering of GUIDs and LIDs.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use crate::parse::{number, rows};
use crate::{Layout, Machine};

/// A link to the file in qemu-configs/, which `cargo package` replaces with a copy.
const FAT_TREE: &str = include_str!("../../../topologies/fat-tree.toml");

pub(super) fn layout() -> Layout {
    Layout { topology: Some(FAT_TREE), ..Layout::of([Machine::NEW, Machine::OLD]) }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Known {
    pub name: &'static str,
    /// Of the node, and of its port too.
    pub guid: u64,
    /// As the built-in manager gives it.
    pub lid: u64,
    pub is_switch: bool,
}

/// A node and a port number.
pub(super) type End = (&'static Known, u64);

pub(super) static NODES: LazyLock<Vec<Known>> = LazyLock::new(|| {
    let node = |(lid, [name]): (u64, [&'static str; 1])| {
        let is_switch = lid > 16;
        let guid = 0x0011_7500_0000_0000 + if is_switch { 0x80_0000 + lid - 16 } else { 0x10 * lid };
        Known { name, guid, lid, is_switch }
    };
    let nodes: Vec<_> = (1..).zip(rows(FAT_TREE, r#"name = "(\w+)""#)).map(node).collect();
    assert_eq!(nodes.len(), 22);
    nodes
});

/// Each cable, from both of its ends.
pub(super) static CABLES: LazyLock<BTreeMap<End, End>> = LazyLock::new(|| {
    let cables = rows(FAT_TREE, r#"from = "(\w+):(\d+)", to = "(\w+):(\d+)""#);
    assert_eq!(cables.len(), 32);
    let ends = cables.into_iter().map(|[a, at_a, b, at_b]| ((named(a), number(at_a)), (named(b), number(at_b))));
    ends.flat_map(|(a, b)| [(a, b), (b, a)]).collect()
});

impl Known {
    /// Its NodeDescription. A guest's comes from the driver.
    pub fn description(&self) -> String {
        let maker = if matches!(self.name, "node1" | "node2") { "Intel Infiniband HCA " } else { "" };
        format!("{maker}{}", self.name)
    }
}

pub(super) fn named(name: &str) -> &'static Known {
    NODES.iter().find(|node| node.name == name).unwrap_or_else(|| panic!("the fat tree has no {name}"))
}

/// The node with a GUID in hexadecimal, with or without `0x`.
pub(super) fn with_guid(digits: &str) -> &'static Known {
    let guid = number(&format!("0x{}", digits.trim_start_matches("0x")));
    NODES.iter().find(|node| node.guid == guid).unwrap_or_else(|| panic!("the fat tree has no GUID {guid:#x}"))
}

pub(super) fn switches() -> impl Iterator<Item = &'static Known> {
    NODES.iter().filter(|node| node.is_switch)
}

pub(super) fn adapters() -> impl Iterator<Item = &'static Known> {
    NODES.iter().filter(|node| !node.is_switch)
}

/// The fewest cables between two nodes.
pub(super) fn distance(from: &'static Known, to: &Known) -> usize {
    let mut reached = vec![from];
    for cables in 0.. {
        if reached.contains(&to) {
            return cables;
        }
        reached = CABLES.iter().filter(|(near, _)| reached.contains(&near.0)).map(|(_, far)| far.0).collect();
    }
    unreachable!("the fat tree is connected")
}
