//! The output of `ibnetdiscover`.

use qibemu_mad::{Guid, Lid};

use crate::{CLUSTER, cables, load, nodes, warnings};

#[test]
fn full_output_grouped_by_chassis_is_read() {
    let topology = load(CLUSTER);
    assert_eq!(
        nodes(&topology),
        [
            "director Switch/24 aa000000000f01 aa000000000f01=1",
            "leaf-a Switch/41 aa000000000e00 aa000000000e00=2",
            "alpha Adapter/2 aa000000000100 aa000000000101=3 aa000000000102=4",
            "rack Adapter/2 aa000000000200 aa000000000207=0 aa000000000208=5",
            "gateway Router/1 aa000000000d00 aa000000000d01=6",
        ]
    );
    assert_eq!(
        cables(&topology),
        [
            "alpha:1 leaf-a:1 4X FDR10",
            "alpha:2 leaf-a:2 2X HDR",
            "director:1 leaf-a:35 4X DDR",
            "director:2 gateway:1 1X SDR",
            "leaf-a:3 rack:2 4X QDR",
        ]
    );
    let [.., alpha, rack, _] = topology.nodes() else { panic!() };
    assert_eq!((alpha.vendor_id, alpha.device_id, alpha.system_guid), (0x2c9, 0x1003, Guid(0xaa_0000_0000_0103)));
    assert_eq!((&*rack.description, rack.system_guid), ("rack #3 \"old\" -> lid 9", rack.guid));
    assert_eq!(
        warnings(&topology),
        ["37 and 1 more: a width that the tool could not name is taken as 4X, and such a speed as QDR"]
    );
}

/// Two adapters back to back, with this comment on their cable.
fn pair(comment: &str) -> String {
    format!(
        "Ca 1 \"H-0000000000000010\" # \"a\"\n[1](11) \"H-0000000000000020\"[1] (21) # {comment}\n\
         Ca 1 \"H-0000000000000020\" # \"b\"\n"
    )
}

#[test]
fn every_rate_is_kept() {
    let cases = [
        ("1xSDR", "1X SDR"),
        ("12xDDR", "12X DDR"),
        ("8xQDR", "8X QDR"),
        ("1xFDR", "1X FDR"),
        ("4xEDR", "4X EDR"),
        ("2xNDR", "2X NDR"),
        ("4xXDR", "4X XDR"),
        ("1x???", "1X QDR"),
        ("??SDR", "4X SDR"),
        ("??XDR", "4X XDR"),
        ("????? s=0 w=0 v=0", "4X QDR"),
        ("4xDDR (scp)", "4X DDR"),
        ("", "4X QDR"),
    ];
    for (shown, rate) in cases {
        let topology = load(pair(&format!("lid 1 lmc 0 \"b\" lid 2 {shown}")));
        assert_eq!(cables(&topology), [format!("a:1 b:1 {rate}")], "{shown}");
        assert_eq!(nodes(&topology), ["a Adapter/1 10 11=1", "b Adapter/1 20 21=2"]);
    }
}

#[test]
fn lids_that_cannot_be_kept_are_left_to_the_manager() {
    let cases = [
        ("lid 0 lmc 0 \"b\" lid 65535 4xQDR", [0, 0], None),
        ("lid 4 lmc 0 \"b\" lid 4 4xQDR", [4, 0], Some("2: a LID that an earlier port has is ignored")),
        ("lid 49152 lmc 0 \"b\" lid 49151 4xQDR", [0, 49151], Some("2: a LID outside the unicast range is ignored")),
    ];
    for (comment, [a, b], warning) in cases {
        let topology = load(pair(comment));
        assert_eq!(nodes(&topology), [format!("a Adapter/1 10 11={a}"), format!("b Adapter/1 20 21={b}")]);
        assert_eq!(warnings(&topology), Vec::from_iter(warning));
    }
}

#[test]
fn names_are_unique_and_safe_whatever_the_descriptions() {
    let cases = [
        ("solo mlx5_0", "solo"),
        ("twin mlx5_0", "twin_mlx5_0"),
        ("twin mlx5_1", "twin_mlx5_1"),
        ("Generic HCA", "Generic_HCA-0000000000000400"),
        ("Generic HCA", "Generic_HCA-0000000000000500"),
        ("", "H-0000000000000600"),
        ("--help;$(x)", "help_x"),
        ("計算", "H-0000000000000800"),
    ];
    let record = |((text, _), n): (&(&str, &str), u64)| format!("Ca 1 \"H-{:016x}\" # \"{text}\"\n", n << 8);
    let topology = load(cases.iter().zip(1..).map(record).collect::<String>());
    assert_eq!(topology.nodes().iter().map(|node| (&*node.description, &*node.name)).collect::<Vec<_>>(), cases);
}

#[test]
fn a_capture_of_the_terminal_is_read() {
    let noise = "[root@head ~]# ibnetdiscover -s\nDR path slid 0; dlid 0; 0,1 -> new Switch {00aa000000000e00} portnum 1\n\
                 ibwarn: [77] _do_madrpc: recv failed: Connection timed out\n";
    let topology = load(format!("{noise}{CLUSTER}"));
    assert_eq!(topology.nodes(), load(CLUSTER).nodes());
    assert_eq!(
        warnings(&topology)[1..],
        [
            "1: lines that are no part of the format are ignored",
            "3: the tool complained, so it may have missed part of the fabric"
        ]
    );
}

#[test]
fn a_description_stays_whole_whatever_it_holds() {
    for text in
        [r#"a "b" #c -> d"#, r#"a" # "b"#, r#"19" rack"#, r#"x" lid "y"#, "#", "\"", " HCA-1", "me@a:~$ {b} -> {1}"]
    {
        let topology = load(format!(
            "Switch 1 \"S-0000000000000010\" # \"{text}\" base port 0 lid 1 lmc 0\n\
             [1] \"H-0000000000000020\"[1](21) # \"{text}\" lid 2 4xDDR\n\
             Ca 1 \"H-0000000000000020\" # \"{text}\"\n\
             [1](21) \"S-0000000000000010\"[1] # lid 2 lmc 0 \"{text}\" lid 1 4xDDR\n"
        ));
        let [switch, adapter] = topology.nodes() else { panic!() };
        assert_eq!([&switch.description, &adapter.description], [text; 2]);
        assert_eq!([switch.ports[0].lid, adapter.ports[1].lid], [1, 2].map(|lid| Some(Lid(lid))), "{text}");
        assert_eq!((adapter.ports[1].rate.to_string(), warnings(&topology)), ("4X DDR".into(), vec![]), "{text}");
    }
}

#[test]
fn a_router_has_the_addresses_of_its_own_line() {
    let topology = load("Rt 2 \"R-0000000000000010\" # \"r\"\n[2](99) \"s\"[1] # lid 7 lmc 0\nSwitch 1 \"s\"");
    assert_eq!(nodes(&topology)[0], "r Router/2 10 98=0 99=7");
}

#[test]
fn early_versions_put_no_quotes_round_descriptions() {
    let topology = load(
        "Switch 8 \"S-0000000000000010\" # Old Switch base port 0 lid 3 lmc 0\n[1] \"H-0000000000000020\"[1]\n\
         Ca 1 \"H-0000000000000020\" # host HCA-1\n[1] \"S-0000000000000010\"[1] # lid 4 lmc 0\n",
    );
    assert_eq!(nodes(&topology), ["Old Switch/8 10 10=3", "host Adapter/1 20 21=4"]);
    assert_eq!(topology.nodes()[0].description, "Old Switch");
}

#[test]
fn the_dumps_of_two_rails_make_one_topology() {
    let rail = |n: u8| {
        format!(
            "# Initiated from node 0000000000000010 port 000000000000001{n}\n\
             Switch 8 \"S-0000000000000{n}00\" # \"rail{n}\" base port 0 lid {n} lmc 0\n\
             [1] \"H-0000000000000010\"[{n}](1{n}) # \"host\" lid 1{n} 4xEDR\n\
             Ca 2 \"H-0000000000000010\" # \"host\"\n\
             [{n}](1{n}) \"S-0000000000000{n}00\"[1] # lid 1{n} lmc 0 \"rail{n}\" lid {n} 4xEDR\n"
        )
    };
    let topology = load(rail(1) + &rail(2));
    assert_eq!(cables(&topology), ["host:1 rail1:1 4X EDR", "host:2 rail2:1 4X EDR"]);
    assert_eq!((&*nodes(&topology)[1], topology.warnings.len()), ("host Adapter/2 10 11=11 12=12", 0));
}
