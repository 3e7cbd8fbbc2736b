//! qibemu's own format.

use qibemu_mad::Guid;
use qibemu_topology::Topology;

use crate::{FORMAT_1, cables, load, nodes, try_load, warnings};

#[test]
fn format_1_stays_readable() {
    let topology = load(FORMAT_1);
    assert_eq!(
        nodes(&topology),
        [
            "plain Adapter/1 11750000000010 11750000000010=0",
            "host.a_1 Adapter/2 f452140300000100 f452140300000101=7 102=9",
            "second-only Adapter/2 500 500=0 501=32",
            "edge Switch/36 11750000800001 11750000800001=0",
            "core Switch/4 900 901=100",
        ]
    );
    assert_eq!(
        cables(&topology),
        [
            "core:1 host.a_1:2 4X DDR",
            "core:2 second-only:2 12X EDR",
            "core:4 edge:36 4X QDR",
            "edge:1 host.a_1:1 1X SDR",
            "edge:2 plain:1 4X QDR",
        ]
    );
    let [plain, host, ..] = topology.nodes() else { panic!() };
    assert_eq!((&*plain.description, plain.system_guid, plain.vendor_id), ("plain", plain.guid, 0x1175));
    assert_eq!((&*host.description, host.system_guid), ("host-a \"HCA\" #1", Guid(0xf452_1403_0000_0103)));
    assert_eq!((host.vendor_id, host.device_id), (0x2c9, 0x1003));
    assert_eq!(topology.manager_ports(&[]), [topology.find_port("core").unwrap()]);
    assert_eq!(warnings(&topology), [""; 0]);
}

#[test]
fn generated_guids_come_from_the_base_and_give_way_to_stated_ones() {
    let text = r#"version = 1
        adapters = [{ name = "a" }, { name = "b" }, { name = "c", guid = "0x5000010" }]"#;
    let topology = Topology::from_toml(text, Guid(0x500_0000)).unwrap();
    let [a, b, c] = [0, 1, 2].map(|index| topology.nodes()[index].guid.0);
    assert_eq!([b, c], [0x500_0020, 0x500_0010]);
    assert!((0x500_0021..0x600_0000).contains(&a), "{a:x}");
}

#[test]
fn a_long_description_is_cut_between_characters() {
    let topology = load(format!("version = 1\nadapters = [{{ name = 'a', description = 'x{}' }}]", "é".repeat(40)));
    assert_eq!(topology.nodes()[0].description, format!("x{}", "é".repeat(31)));
    assert_eq!(warnings(&topology), ["2: descriptions are cut to 64 bytes"]);
}

#[test]
fn a_port_is_found_by_name_description_or_guid() {
    let topology = load(FORMAT_1);
    let cases = [
        ("plain", "plain:1"),
        ("CORE", "core:0"),
        ("core:3", "core:3"),
        ("host-a \"HCA\" #1:2", "host.a_1:2"),
        ("0x501", "second-only:2"),
        ("f452:1403:0000:0101", "host.a_1:1"),
    ];
    for (text, port) in cases {
        assert_eq!(topology.port_name(topology.find_port(text).unwrap()), port);
    }
    assert_eq!(topology.find_port("plain:0").unwrap_err().to_string(), "plain has no port 0, only port 1");
}

#[test]
fn numbers_may_be_quoted() {
    let quoted = ["version = 1", "ports = 4", "lid = 100", "vendor_id = 0x2c9", "device_id = 0x1003", "width = 4"]
        .iter()
        .fold(FORMAT_1.to_owned(), |text, pair| text.replace(pair, &(pair.replace("= ", "= '") + "'")));
    assert_eq!(load(quoted).nodes(), load(FORMAT_1).nodes());
}

#[test]
fn letter_case_counts_only_where_it_tells_nodes_apart() {
    let text = "version = 1\nadapters = [{ name = 'ab' }, { name = 'AB' }, { name = 'c' }]\ncables = ";
    assert_eq!(cables(&load(format!("{text}[{{ from = 'AB', to = 'C' }}]"))), ["AB:1 c:1 4X QDR"]);
    let error = try_load(format!("{text}[{{ from = 'Ab', to = 'c' }}]")).unwrap_err();
    assert!(error.starts_with("file:3: there is no node \"Ab\""), "{error}");
}
