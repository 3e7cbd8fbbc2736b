//! The examples are what their comments say.

use std::path::Path;

use qibemu_topology::{DEFAULT_GUID_BASE, Topology};

fn example(name: &str) -> Topology {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../qemu-configs/topologies");
    Topology::load(&folder.join(format!("{name}.toml")), DEFAULT_GUID_BASE).unwrap()
}

#[test]
fn managers_reach_all_of_each_example() {
    let cases = [
        ("back-to-back", 1, "node1:1"),
        ("one-switch", 4, "switch1:0"),
        ("dual-rail", 6, "rail1:0 rail2:0"),
        ("fat-tree", 32, "spine1:0"),
    ];
    for (name, cables, hosts) in cases {
        let topology = example(name);
        let managers = topology.manager_ports(&[]);
        assert_eq!(topology.cables().count(), cables, "{name}");
        assert_eq!(managers.iter().map(|&port| topology.port_name(port)).collect::<Vec<_>>().join(" "), hosts);
        assert_eq!([topology.warnings.clone(), topology.unreachable_from(&managers)].concat(), [""; 0], "{name}");
    }
}

#[test]
fn the_first_two_adapters_of_the_fat_tree_are_on_different_leaves() {
    let tree = example("fat-tree");
    let peer = |name| tree.port_name(tree.port(tree.find_port(name).unwrap()).peer.unwrap());
    assert_eq!([peer("node1"), peer("node2")], ["leaf1:1", "leaf2:1"]);
}
