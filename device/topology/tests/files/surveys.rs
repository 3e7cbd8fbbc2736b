//! The formats that give each port a line: `ibnetdiscover -p`, `iblinkinfo` and `.lst` files.

use qibemu_mad::Guid;
use qibemu_topology::Topology;

use crate::{LINKINFO, LINKINFO_LINES, LST, PORTS, SURVEYS, assert_refused, cables, load, nodes, warnings};

const CABLES: [&str; 7] = [
    "alpha:1 leaf-a:1 4X QDR",
    "alpha:2 leaf-a:2 4X FDR10",
    "beta:1 leaf-a:4 2X HDR",
    "beta:2 leaf-a:5 4X EDR",
    "director:1 leaf-a:8 12X DDR",
    "director:2 gateway:1 1X SDR",
    "leaf-a:3 rack:2 8X FDR",
];

fn sorted_nodes(topology: &Topology) -> Vec<String> {
    let mut nodes = nodes(topology);
    nodes.sort();
    nodes
}

fn lines_with(text: &str, keep: impl Fn(&str) -> bool) -> String {
    text.split_inclusive('\n').filter(|line| keep(line)).collect()
}

#[test]
fn each_format_gives_the_same_fabric() {
    let without_progress = lines_with(PORTS, |line| !line.starts_with("DR path"));
    // Only some give alpha's own GUID, and tell a router from an adapter.
    for (text, alpha, gateway) in [
        (PORTS, "aa000000000100", "Router"),
        (&without_progress, "aa000000000101", "Router"),
        (LINKINFO, "aa000000000101", "Router"),
        (LINKINFO_LINES, "aa000000000101", "Adapter"),
        (LST, "aa000000000100", "Router"),
    ] {
        let topology = load(text);
        assert_eq!(
            sorted_nodes(&topology),
            [
                &format!("alpha Adapter/2 {alpha} aa000000000101=3 aa000000000102=4"),
                "beta Adapter/2 aa000000000300 aa000000000300=7 aa000000000308=8",
                "director Switch/4 aa000000000f01 aa000000000f01=1",
                &format!("gateway {gateway}/1 aa000000000d00 aa000000000d00=6"),
                "leaf-a Switch/9 aa000000000e00 aa000000000e00=26",
                "rack Adapter/2 aa000000000200 aa000000000200=0 aa000000000201=5",
            ]
        );
        assert_eq!(cables(&topology), CABLES);
        assert_eq!(warnings(&topology), [""; 0]);
    }
}

#[test]
fn a_description_stays_whole_whatever_it_holds() {
    const OWN: &str = r#"rack #3 "old" {it's}: a"#;
    for description in [OWN, "", " HCA-1", "a\" (b) #c", "a' ) #b", "a} b", "x: #y:", "\"", "a@b:~$ 1 2[ ] -> {3}"] {
        for text in SURVEYS {
            let topology = load(text.replace(OWN, description));
            let node = topology.node(topology.find_node("0xaa000000000201").unwrap());
            assert_eq!((&*node.description, topology.cables().count()), (description, CABLES.len()), "{text}");
        }
    }
    assert_refused(&PORTS.replace("gateway", "a' - 'b"), "file:9: \"RT ");
}

#[test]
fn spacing_and_letter_case_do_not_count() {
    for text in SURVEYS {
        let squeezed: String =
            text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect();
        assert_eq!(load(squeezed).nodes(), load(text).nodes());
        for text in [text.to_uppercase(), text.to_lowercase()] {
            assert_eq!(load(&text).cables().count(), CABLES.len(), "{text}");
        }
    }
}

#[test]
fn the_order_of_whole_lines_does_not_count() {
    for text in [PORTS, LINKINFO_LINES, LST] {
        let mut lines: Vec<_> = text.lines().collect();
        lines.sort_by_key(|line| line.bytes().map(usize::from).sum::<usize>() % 7);
        let topology = load(lines.join("\n"));
        assert_eq!((sorted_nodes(&topology), cables(&topology)), (sorted_nodes(&load(text)), cables(&load(text))));
    }
}

#[test]
fn adapters_that_are_described_alike_stay_apart() {
    let host = |port, guid: u64, at| {
        format!(
            "CA {at} {port} {guid:#x} 4x QDR - SW 9 {at} 0x90 ( 'HCA' - 's' )\n\
             SW 9 {at} 0x90 4x QDR - CA {at} {port} {guid:#x} ( 's' - 'HCA' )\n"
        )
    };
    let topology = load([host(2, 0x16, 1), host(1, 0x11, 2), host(2, 0x12, 3), host(1, 0x21, 4)].concat());
    assert_eq!(
        sorted_nodes(&topology),
        [
            "HCA-0000000000000011 Adapter/2 11 11=2 12=3",
            "HCA-0000000000000015 Adapter/2 15 15=0 16=1",
            "HCA-0000000000000021 Adapter/1 21 21=4",
            "s Switch/4 90 90=9",
        ]
    );
}

#[test]
fn the_newest_speeds_and_those_without_a_name_are_read() {
    const UNNAMED: &str = "a width that the tool could not name is taken as 4X, and such a speed as QDR";
    for (text, own, shown) in [
        (PORTS, "2x HDR", ["4x NDR", "4x XDR", "?? ???"]),
        (LINKINFO, "2X        53.125 Gbps", ["4X 106.25 Gbps", "4X 212.5 Gbps", "undefined (16) Extended speed"]),
        (LINKINFO_LINES, "2X        53.125 Gbps", ["4X 106.25 Gbps", "4X 212.5 Gbps", "4X undefined (32)"]),
        (LST, "2x LOG=ACT SPD=50", ["4x LOG=INI SPD=100", "4x LOG=ARM SPD=200", " LOG=ACT SPD=??"]),
    ] {
        for (shown, speed) in shown.into_iter().zip(["NDR", "XDR", "QDR"]) {
            let topology = load(text.replace(own, shown));
            assert_eq!(cables(&topology)[2], format!("beta:1 leaf-a:4 4X {speed}"), "{shown}");
            assert_eq!(warnings(&topology).concat().ends_with(UNNAMED), speed == "QDR", "{shown}");
        }
        let topology = load(text.replacen(own, shown[2], 1).replace(own, shown[0]));
        assert_eq!((&*cables(&topology)[2], warnings(&topology)), ("beta:1 leaf-a:4 4X NDR", vec![]));
    }
    let topology = load(PORTS.replacen("FDR10", "DDR", 1));
    assert_eq!(cables(&topology)[1], "alpha:2 leaf-a:2 4X DDR");
    assert!(warnings(&topology)[0].ends_with("the two ends of a cable show different rates, so it gets the lower"));
}

#[test]
fn a_list_of_switches_alone_gives_their_adapters_too() {
    let old_headings = lines_with(LINKINFO, |line| line.starts_with("Switch") || line.starts_with("          "));
    for (text, adapters) in [
        (lines_with(PORTS, |line| line.starts_with("SW")), 4),
        (
            lines_with(LINKINFO_LINES, |line| {
                line.starts_with("0x00aa000000000e") || line.starts_with("0x00aa000000000f")
            }),
            4,
        ),
        // With no GUID, nothing shows that two ports belong to one adapter.
        (old_headings.replace("Switch:", "Switch"), 6),
    ] {
        let topology = load(&text);
        assert_eq!((topology.nodes().len(), topology.cables().count()), (2 + adapters, CABLES.len()), "{text}");
        assert!(nodes(&topology).iter().any(|node| node.starts_with("rack Adapter/2") && node.ends_with("=5")));
        assert!(warnings(&topology)[0].ends_with("so far ends are taken for adapters; is the file cut short?"));
    }
    assert_refused(&lines_with(LST, |line| line.starts_with("{ SW")), "file:1: no line shows this cable");
    let first_switch = old_headings.split_inclusive('\n').take(5).collect::<String>();
    assert_refused(&first_switch, "file:2: no line shows this cable from port 8 of \"MF0;leaf-a:MQM8700/U1\"");
}

#[test]
fn iblinkinfo_needs_no_lids_while_descriptions_tell_nodes_apart() {
    let link = |guid, from, to| {
        format!("CA: {from}:\n{guid} 0 1[ ] ==( 4X 2.5 Gbps Initialize/ LinkUp)==> 0 1[ ] \"{to}\" ( )\n")
    };
    let pair = link("0x10", "a", "b") + &link("0x20", "b", "a");
    assert_eq!(nodes(&load(&pair)), ["a Adapter/1 10 10=0", "b Adapter/1 20 20=0"]);
    let twins = pair + &link("0x30", "a", "b") + &link("0x40", "b", "a");
    assert_refused(&twins, "file:6: this cable has the same LIDs, ports and descriptions as that of line 2");
}

#[test]
fn what_a_tool_could_not_see_is_reported() {
    let down = "==(                Down/Disabled)==>             [  ] \"\" ( )";
    for peer in ["\"Port not available\"", "[  ] \"\" ( )"] {
        let topology = load(LINKINFO.replace(down, &format!("==( 4X 2.5 Gbps Initialize/ LinkUp)==> {peer}")));
        assert_eq!(cables(&topology), CABLES);
        assert_eq!(warnings(&topology), ["20: a port whose far end did not answer gets no cable"]);
    }
    let topology = load(lines_with(LINKINFO, |line| !line.contains("Disabled")));
    assert_eq!(warnings(&topology), ["20: the port below this one has no line, so part of the fabric may be missing"]);
    let topology =
        load(PORTS.replace("- SW     1  2 0x00aa000000000f01 ( 'gateway' - 'director spine' )", "'gateway'"));
    assert_eq!(cables(&topology), CABLES);
    assert_eq!(warnings(&topology), ["12: a cable is kept although the line of its far end shows none"]);
    let topology = load(LST.replace("LOG=ACT SPD=2.5", "LOG=DWN SPD=2.5"));
    assert_eq!((topology.nodes().len(), topology.cables().count()), (6, CABLES.len() - 1));
    assert_eq!(warnings(&topology), ["6 and 1 more: links that were down get no cable"]);
}

#[test]
fn lines_that_disagree_are_refused() {
    assert_refused(&PORTS.replacen("RT     6", "RT     9", 1), "file:12: \"gateway\" has another LID at file:9");
    assert_refused(
        &LST.replacen("PortGUID:00aa000000000101", "PortGUID:00aa000000000109", 1),
        "file:7: \"alpha HCA-1\" has another GUID at file:1",
    );
    assert_refused(&lines_with(LINKINFO, |line| !line.starts_with("CA: beta")), "file:8: \"0x00aa000000000300 ");
    assert_refused(&LST.replacen("PN:01", "PN:03", 1), "file:1: H-00aa000000000100 has no port 3");
}

#[test]
fn a_lst_file_has_each_nodes_maker_and_system() {
    // ibdiagnet lists each cable once, and its first versions gave no speed.
    let once = lines_with(LST, |line| line.starts_with("{ SW Ports:09")).replace("VenID:0002C9", "VenID:000002C9");
    let old: String = once.lines().map(|line| format!("{}\n", line.split(" SPD=").next().unwrap())).collect();
    for (text, rate) in [(LST, "4X QDR"), (&once, "4X QDR"), (&old, "4X SDR")] {
        let topology = load(format!("# This database file was automatically generated by IBDIAG\n\n{text}"));
        let alpha = topology.node(topology.find_node("alpha").unwrap());
        assert_eq!((alpha.vendor_id, alpha.device_id, alpha.system_guid), (0x2c9, 0x1003, Guid(0xaa_0000_0000_0103)));
        assert_eq!((alpha.ports[1].rate.to_string(), warnings(&topology).len()), (rate.into(), (text == old).into()));
    }
}
