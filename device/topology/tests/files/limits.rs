//! Real fabrics fit, and what lies past the limits is refused.

use std::path::Path;

use qibemu_topology::{DEFAULT_GUID_BASE, Topology};

use crate::{cables, load, load_files, try_load};

#[test]
fn twenty_thousand_adapters_load_in_both_formats() {
    let tree = Topology::fat_tree(20_000, DEFAULT_GUID_BASE).unwrap();
    let expected = cables(&tree);
    for text in [tree.to_toml(), tree.to_ibnetdiscover()] {
        let loaded = load(text);
        assert!(cables(&loaded) == expected);
        assert_eq!(loaded.unreachable_from(&loaded.manager_ports(&[])), [""; 0]);
    }
}

#[test]
fn an_endless_file_is_refused() {
    let error = Topology::load(Path::new("/dev/zero"), DEFAULT_GUID_BASE).unwrap_err();
    assert_eq!(error.to_string(), "cannot read /dev/zero: a topology may have at most 64 MiB");
}

#[test]
fn too_many_nodes_ports_or_lids_are_refused() {
    let records = |count, kind| (0..count).map(|n| format!("{kind} \"n{n}\"\n")).collect::<String>();
    assert_eq!(load(records(49_151, "Switch 1")).nodes().len(), 49_151);
    let cases = [
        (records(49_152, "Hca 1"), "file:49152: a topology may have at most 49151 nodes, one for each LID"),
        (records(4_001, "Switch 250"), "file:4001: a topology may have at most 1000000 ports"),
        (
            records(49_150, "Switch 1") + "Hca 2 \"a\"\n[1] \"a\"[2]",
            "file: 49152 switches and adapter ports need LIDs, but a subnet has only 49151",
        ),
        (
            "Hca 2 \"a\"\n".to_owned() + &"[1]\"a\"[2]\n".repeat(1_000_001),
            "file:1000002: a topology may have at most 1000000 port and `do` lines",
        ),
    ];
    for (text, error) in cases {
        assert_eq!(try_load(text).map(drop).unwrap_err(), error);
    }
}

#[test]
fn includes_cannot_multiply_without_end() {
    let error = try_load("include \"file\"").unwrap_err();
    assert_eq!(error, "file:1: includes nest more than 16 deep; does a file include itself?");
    let (top, middle) = ("include \"middle\"\n".repeat(101), "include \"empty\"\n".repeat(101));
    let error = load_files(&[("top", top.as_bytes()), ("middle", middle.as_bytes()), ("empty", b"")]).unwrap_err();
    assert!(error.ends_with("a topology may include at most 10000 files"), "{error}");
    let error = load_files(&[("top", top.as_bytes()), ("middle", &vec![b'#'; 1 << 20])]).unwrap_err();
    assert_eq!(error, "top:64: cannot include middle: a topology may have at most 64 MiB");
}
