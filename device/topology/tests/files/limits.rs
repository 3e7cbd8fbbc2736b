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

/// `count` adapters in pairs, in each format that gives a port a line.
fn surveys_of_pairs(count: u64) -> [String; 4] {
    let link = "==( 4X 10.0 Gbps Active/ LinkUp)==>";
    let end = |n: u64| {
        let guids = format!("SystemGUID:0 NodeGUID:{n:x}0 PortGUID:{n:x}0");
        format!("{{ CA Ports:01 {guids} VenID:1 DevID:1 Rev:0 {{n{n}}} LID:{n:X} PN:01 }}")
    };
    let formats: [&dyn Fn(u64, u64) -> String; 4] = [
        &|a, b| format!("CA {a} 1 {a:#x}0 4x QDR - CA {b} 1 {b:#x}0 ( 'n{a}' - 'n{b}' )\n"),
        &|a, b| format!("CA: n{a}:\n{a:#x}0 {a} 1[ ] {link} {b} 1[ ] \"n{b}\" ( )\n"),
        &|a, b| format!("{a:#x}0 \"n{a}\" {a} 1[ ] {link} {b:#x}0 {b} 1[ ] \"n{b}\" ( )\n"),
        &|a, b| format!("{} {} PHY=4x LOG=ACT SPD=10\n", end(a), end(b)),
    ];
    formats.map(|line| (0..count).map(|n| line(n + 1, (n ^ 1) + 1)).collect())
}

#[test]
fn the_other_dumps_have_the_same_limits() {
    for text in surveys_of_pairs(20_000) {
        assert_eq!(load(text).cables().count(), 10_000);
    }
    for text in surveys_of_pairs(49_152) {
        assert!(try_load(text).unwrap_err().ends_with("a topology may have at most 49151 nodes, one for each LID"));
    }
    let switches: String = (1..=4_001).map(|n| format!("SW {n} 250 {n:#x} 4x SDR ''\n")).collect();
    assert_eq!(try_load(switches).unwrap_err(), "file:4001: a topology may have at most 1000000 ports");
    let repeats = "SW 1 1 0x1 4x SDR ''\n".repeat(1_000_001);
    assert_eq!(try_load(repeats).unwrap_err(), "file:1000001: a topology may have at most 1000000 ports");
}

#[test]
fn a_line_with_many_signs_that_could_end_a_description_is_read_in_one_pass() {
    for (start, signs) in [
        ("Switch 1 \"S-0000000000000010\" # ", "\"#"),
        ("SW 1 1 0x10 4x SDR - SW 1 2 0x10 ( '", "' "),
        ("0x10 \"", "\" 1 ==("),
        ("0x10 \"\" 1 1[ ] ==(Down/Polling)==> 1 2[ ] \"", "\" (("),
        ("{ CA Ports:01 SystemGUID:0 NodeGUID:1 PortGUID:1 VenID:1 DevID:1 Rev:0 {", "} "),
    ] {
        let loaded = try_load(format!("{start}{}", signs.repeat(200_000)));
        assert_eq!(loaded.is_ok(), start.starts_with("Switch"), "{start}");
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
