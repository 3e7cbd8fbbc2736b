//! Conversions lose nothing, and no damage to a file causes a panic.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use qibemu_topology::{Kind, Node, Topology};

use crate::{CLUSTER, FORMAT_1, LAB, LINKINFO, LINKINFO_LINES, LST, PORTS, SURVEYS, cables, load, try_load};

const SPEEDS: [&str; 9] = ["SDR", "DDR", "QDR", "FDR10", "FDR", "EDR", "HDR", "NDR", "XDR"];

/// A sound file in TOML, and its cables as `cables` shows them. With `describe`, nodes have odd descriptions.
fn sound_file(describe: bool) -> impl Strategy<Value = (String, Vec<String>)> {
    let node = (select(&["switches", "adapters", "routers"]), 1..6u8, any::<[bool; 2]>(), "[ -~é計]{0,20}");
    let cable = (any::<[Index; 2]>(), select(&["1X", "2X", "4X", "8X", "12X"]), select(&SPEEDS));
    (prop::collection::vec(node, 1..9), prop::collection::vec(cable, 0..16)).prop_map(move |(nodes, wanted)| {
        let (mut text, mut free, mut cables) = ("version = 1\n".to_owned(), Vec::new(), Vec::new());
        for ((table, ports, [has_guid, has_lid], description), n) in nodes.into_iter().zip(1u64..) {
            text += &format!("[[{table}]]\nname = 'n{n}'\nports = {ports}\n");
            let optional = [
                (describe, format!("description = {}\n", toml::Value::from(description))),
                (has_guid, format!("guid = '{:x}'\nvendor_id = {n}\nsystem_guid = {n}\n", u64::MAX - 16 * n)),
                (has_lid, format!("lid = {n}\n")),
            ];
            text.extend(optional.into_iter().filter_map(|(given, line)| given.then_some(line)));
            free.extend((1..=ports).map(|number| format!("n{n}:{number}")));
        }
        for (ends, width, speed) in wanted.into_iter().take(free.len() / 2) {
            let [from, to] = ends.map(|end| free.swap_remove(end.index(free.len())));
            text += &format!("[[cables]]\nfrom = '{from}'\nto = '{to}'\nwidth = '{width}'\nspeed = '{speed}'\n");
            cables.push(format!("{} {} {width} {speed}", (&from).min(&to), (&from).max(&to)));
        }
        cables.sort();
        (text, cables)
    })
}

/// The nodes in order of GUID, with nothing that depends on the order of the file.
fn sorted_nodes(topology: &Topology) -> Vec<Node> {
    let mut nodes = topology.nodes().to_vec();
    nodes.sort_by_key(|node| node.guid);
    let rank = |guid| topology.nodes().iter().filter(|node| node.guid < guid).count();
    for peer in nodes.iter_mut().flat_map(|node| &mut node.ports).filter_map(|port| port.peer.as_mut()) {
        peer.node.0 = rank(topology.node(peer.node).guid);
    }
    nodes
}

/// The same, less what `ibnetdiscover` cannot show.
fn discoverable(topology: &Topology) -> Vec<Node> {
    let mut nodes = sorted_nodes(topology);
    for node in &mut nodes {
        (node.name, node.manager) = (String::new(), false);
        node.description = node.description.replace('"', "'").replace('=', ":");
        if node.kind != Kind::Switch {
            let uncabled = node.ports.iter_mut().filter(|port| port.peer.is_none());
            uncabled.for_each(|port| (port.guid, port.lid) = Default::default());
        }
    }
    nodes
}

#[test]
fn the_samples_survive_conversion() {
    for original in [FORMAT_1, CLUSTER, LAB].into_iter().chain(SURVEYS).map(load) {
        assert_eq!(sorted_nodes(&load(original.to_toml())), sorted_nodes(&original));
        assert_eq!(discoverable(&load(original.to_ibnetdiscover())), discoverable(&original));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7322), failure_persistence: None, ..Default::default() })]

    #[test]
    fn names_and_cables_survive_every_format((text, expected) in sound_file(false)) {
        let original = load(text);
        prop_assert_eq!(&cables(&original), &expected);
        prop_assert_eq!(&cables(&load(original.to_toml())), &expected);
        prop_assert_eq!(&cables(&load(original.to_ibnetdiscover())), &expected);
    }

    #[test]
    fn nodes_survive_every_format((text, _) in sound_file(true)) {
        let original = load(text);
        prop_assert_eq!(sorted_nodes(&load(original.to_toml())), sorted_nodes(&original));
        prop_assert_eq!(discoverable(&load(original.to_ibnetdiscover())), discoverable(&original));
    }

    #[test]
    fn a_damaged_file_is_refused_by_name_or_is_sound(
        sample in select(&[FORMAT_1, CLUSTER, LAB, PORTS, LINKINFO, LINKINFO_LINES, LST]),
        edits in prop::collection::vec((any::<Index>(), 0..12usize, "[\\[\\]\"#()=@ \n0-9xé]{0,3}|f{16}|9{21}"), 1..4),
    ) {
        let mut bytes = sample.as_bytes().to_vec();
        for (at, length, text) in edits {
            let start = at.index(bytes.len());
            bytes.splice(start..bytes.len().min(start + length), text.bytes());
        }
        match try_load(bytes) {
            Ok(topology) => prop_assert_eq!(sorted_nodes(&load(topology.to_toml())), sorted_nodes(&topology)),
            Err(error) => prop_assert!(error.starts_with("file:"), "{}", error),
        }
    }
}
