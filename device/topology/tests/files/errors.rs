//! An invalid file is refused with its name, the line and the cause.

use crate::{CLUSTER, assert_refused, load_files, try_load};

#[test]
fn invalid_cables_in_toml() {
    let cases = [
        ("from = 'b', to = 'sw:1'", "port sw:1 is used twice: it leads to b:1 here, and to a:1 at file:5"),
        ("from = 'a:1', to = 'sw:1'", "port a:1 is used twice"),
        ("from = 'b', to = 'sww:2'", "there is no node \"sww\"; the nearest names are sw, "),
        ("from = 'b', to = 'sw:3'", "sw has no port 3, only ports 1 to 2"),
        ("from = 'b', to = 'sw:0'", "sw has no port 0"),
        ("from = 'b', to = 'sw:x'", "\"sw:x\" is not NODE or NODE:PORT"),
        ("from = 'b', to = 'a'", "a has no free port"),
        ("from = 'sw:2', to = 'sw:2'", "sw:2 is cabled to itself"),
        ("from = 'b', to = 'sw', speed = 'fast'", "\"fast\" is not a speed"),
        ("from = 'b', to = 'sw', width = 3", "\"3\" is not a width"),
        ("from = 'b', too = 'sw'", "unknown field `too`"),
        ("from = 'b'", "missing field `to`"),
    ];
    for (cable, cause) in cases {
        let text = format!(
            "version = 1\nadapters = [{{ name = 'a' }}, {{ name = 'b' }}]\nswitches = [{{ name = 'sw', ports = 2 }}]\n\
             cables = [\n{{ from = 'a:1', to = 'sw:1' }},\n{{ {cable} }},\n]"
        );
        assert_refused(&text, &format!("file:6: {cause}"));
    }
}

#[test]
fn invalid_nodes_in_toml() {
    let cases = [
        ("name = 'a'", "duplicate name a: the node at file:3 has it too"),
        ("name = 'b', guid = 0x10", "duplicate GUID 0x0000000000000010: b has it, and so has a at file:3"),
        ("name = 'b', port_guid = 0x10", "duplicate GUID 0x0000000000000010"),
        ("name = 'b', guid = 0", "b has a GUID of 0"),
        ("name = 'b', guid = 'xyz'", "\"xyz\" is not a GUID"),
        ("name = 'b', lid = 5", "duplicate LID 5"),
        ("name = 'b', lid = 0xc000", "\"49152\" is not a LID from 1 to 49151"),
        ("name = 'b', lid = [1, 2]", "2 values are listed, but b takes 1"),
        ("name = 'b', ports = 255", "b has 255 ports, but a node has 1 to 254"),
        ("name = 'b', ports = 0", "b has 0 ports"),
        ("name = 'b', vendor_id = 0x1000000", "vendor_id has at most 24 bits"),
        ("name = 'b:1'", "\"b:1\" cannot name a node"),
        ("name = 'b', device_id = 0x10000", "\"65536\" is not a whole number of up to 16 bits"),
        ("name =\u{a0}'b'", "\"{ name =\\u{a0}'b' },\" is not TOML"),
        ("name = b", "string values must be quoted"),
    ];
    for (node, cause) in cases {
        let text = format!(
            "version = 1\nadapters = [\n{{ name = 'a', guid = 0x10, port_guid = 0x10, lid = 5 }},\n{{ {node} }},\n]"
        );
        let error = try_load(&text).map(drop).unwrap_err();
        assert!(error.contains("file:4") && error.contains(cause), "{node}: {error}");
    }
}

#[test]
fn the_version_is_judged_before_the_keys() {
    assert_refused("# new\nversion = 2\nrouters = []", "file:2: this file has format version 2, but");
    assert_refused("adapters = []", "file:1: the format version is missing");
    assert_refused("version = 0", "file:1: that is no format version");
    assert_refused("version = 1\n[[adapter]]\nname = 'a'", "file:2: unknown field `adapter`");
}

#[test]
fn invalid_net_files() {
    let cases = [
        ("[1] \"a\"[2]", "port sw:1 is used twice: it leads to a:2 here, and to a:1 at file:3"),
        ("[2] \"a\"[1]", "port a:1 is used twice: it leads to sw:2 here, and to sw:1 at file:3"),
        ("[2] \"aa\"[2]", "there is no node \"aa\"; the nearest names are a, sw"),
        ("[2] \"H-0000000000000001\"[1]", "there is no node \"H-0000000000000001\"; is the file cut short?"),
        ("[5] \"a\"[2]", "sw has no port 5, only ports 1 to 4"),
        ("[2] \"a\"[3]", "a has no port 3"),
        ("[2] \"a\"[x]", "cannot read \"[x]\""),
        ("[2] \"a\"[2] s=9", "s= is not followed by a speed"),
        ("[2] a[2]", "expected a name in straight double quotes"),
        ("[two] \"a\"", r#"cannot read "[two] \"a\""; expected a port line"#),
        ("2] \"a\"[2]", r#"cannot read "2] \"a\"[2]"; expected a port line"#),
        ("Swich 8 \"b\"", "\"swich\" is not a type of node"),
        ("Swich 8 b", "\"swich\" is not a type of node"),
        ("Hca 1 \"a\"", "duplicate name \"a\": the node at file:1 has it too"),
        ("Hca 999 \"\x1b[2J\"", " [2J has 999 ports"),
        ("caguid=zz", "caguid= is not followed by a number"),
        ("include \"missing\"", "there is no file \"missing\""),
        ("include \"/dev/zero\"", "there is no file \"/dev/zero\""),
    ];
    for (line, cause) in cases {
        assert_refused(&format!("Hca 2 \"a\"\nSwitch 4 \"sw\"\n[1] \"a\"[1]\n{line}\n"), &format!("file:4: {cause}"));
    }
    assert_refused("[1] \"a\"[1]", "file:1: this port belongs to no node");
    assert_refused(
        "Hca 1 \"a\"\n[1] \"sw\"[1]\nSwitch 4 \"sw\"\n[2] \"a\"[1]",
        "file:4: port a:1 is used twice, for the two ends disagree",
    );
}

#[test]
fn duplicate_guids_in_a_dump() {
    assert_refused(
        &CLUSTER.replace("(aa000000000d01)", "(aa000000000101)"),
        "file:59: duplicate GUID 0x00aa000000000101",
    );
    assert_refused("Ca 1 \"H-0000000000000010\"\nCa 1 \"H-0000000000000010\"", "file:2: duplicate GUID");
    assert_refused("caguid=0x10\nCa 1 \"a\"\nswitchguid=0x10\nSwitch 4 \"b\"", "file:4: duplicate GUID");
}

#[test]
fn other_kinds_of_file() {
    for text in ["", "# nothing\n", "version = 1", "\0\x01\x02", "{\"nodes\": 3}"] {
        assert_refused(text, "file: it describes no node");
    }
    for text in
        ["Ca\t : 0x10 ports 1 devid 0x1 vendid 0x2 \"a\"", "Switch\t: 0x10 ports 8 \"s\" base port 0 lid 1 lmc 0"]
    {
        assert_refused(text, "file:1: this lists nodes but no cables");
    }
}

#[test]
fn an_error_in_an_included_file_names_that_file() {
    let error = load_files(&[("top", b"include \"part\""), ("part", b"\nHca 0 \"a\"")]).unwrap_err();
    assert_eq!(error, "part:2: a has 0 ports, but a node has 1 to 254");
}

#[test]
fn an_error_about_a_very_long_value_is_short_and_keeps_its_cause() {
    let long = "é".repeat(100_000);
    let cable =
        |rest: &str| format!("version = 1\nswitches = [{{ name = \"s\" }}]\ncables = [{{ from = \"s\", {rest} }}]");
    for (text, cause) in [
        (format!("Switch 8 \"s\"\n[1] \"s\"[2] {long}"), "or a comment"),
        (format!("version = 1\nadapters = [{{ name = \"{long}\" }}]"), "cannot name a node"),
        (cable(&format!("to = \"s\", speed = \"{long}\"")), "is not a speed"),
        (cable(&format!("to = \"{long}\"")), "there is no node"),
        (cable(&format!("\"{long}\" = 1")), "unknown field"),
    ] {
        let error = try_load(text).unwrap_err();
        assert!(error.len() < 1000 && error.contains(cause), "{error}");
    }
}
