//! Small dumps with what real fabrics have.

use crate::{cables, load, nodes, warnings};

pub const MODERN: &str = include_str!("cases/modern.txt");

#[test]
fn a_modern_fabric_keeps_its_rates_router_and_descriptions() {
    let topology = load(MODERN);
    assert_eq!(
        nodes(&topology),
        [
            "edge-1 Switch/65 aa000000000010 aa000000000010=5",
            "Mellanox Adapter/1 aa000000000018 aa000000000018=14",
            "ash01 Adapter/2 aa000000000110 aa000000000111=7 aa000000000112=0",
            "ash02 Adapter/2 aa000000000120 aa000000000120=8 aa000000000128=9",
            "a Adapter/1 aa000000000140 aa000000000140=11",
            "router Router/1 aa000000000130 aa000000000130=10",
        ]
    );
    assert_eq!(
        cables(&topology),
        [
            "Mellanox:1 edge-1:65 4X NDR",
            "a:1 edge-1:5 2X HDR",
            "ash01:1 edge-1:1 4X FDR10",
            "ash02:1 edge-1:2 4X FDR",
            "ash02:2 edge-1:3 4X FDR",
            "edge-1:4 router:1 4X EDR",
        ]
    );
    assert_eq!(topology.nodes()[4].description, r#"a "b" #c -> d"#);
    assert!(topology.nodes()[0].has_enhanced_port0);
    assert!(!load(MODERN.replace("enhanced", "base")).nodes()[0].has_enhanced_port0);
    assert_eq!(warnings(&topology), [""; 0]);
}

#[test]
fn a_dump_that_a_mail_program_wrapped_is_read_whole() {
    let topology = load(include_str!("cases/wrapped.txt"));
    assert_eq!(
        nodes(&topology),
        [
            "edge-1 Switch/41 aa000000000010 aa000000000010=11",
            "edge-2 Switch/41 aa000000000020 aa000000000020=12",
            "ash01 Adapter/1 aa000000000110 aa000000000110=21",
            "ash02 Adapter/1 aa000000000120 aa000000000120=22",
        ]
    );
    assert_eq!(cables(&topology), ["ash01:1 edge-1:1 4X DDR", "ash02:1 edge-2:1 4X DDR", "edge-1:9 edge-2:9 4X DDR"]);
    assert!(topology.nodes()[..2].iter().all(|switch| switch.has_enhanced_port0));
    assert_eq!(warnings(&topology), [""; 0]);
}

#[test]
fn one_host_on_a_switch_is_the_same_in_each_format() {
    for text in [include_str!("cases/ports.txt"), include_str!("cases/linkinfo.txt"), include_str!("cases/subnet.lst")]
    {
        let topology = load(text);
        let mut nodes = nodes(&topology);
        nodes.sort();
        assert_eq!(
            nodes,
            ["ash01 Adapter/1 aa000000000110 aa000000000110=21", "edge-1 Switch/2 aa000000000010 aa000000000010=11"]
        );
        assert_eq!(cables(&topology), ["ash01:1 edge-1:1 4X QDR"]);
        assert_eq!(warnings(&topology), [""; 0]);
    }
}
