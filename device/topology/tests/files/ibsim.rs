//! ibsim's net files.

use crate::{LAB, cables, load, load_files, nodes, warnings};

#[test]
fn a_net_file_gets_the_guids_that_ibsim_gives_it() {
    let topology = load(LAB);
    assert_eq!(
        nodes(&topology),
        [
            "Left Switch/8 2000 2000=0",
            "Right Switch/8 2001 2001=40",
            "Host_One Adapter/1 1000 1001=12",
            "Storage Adapter/2 1002 1003=0 1004=0",
        ]
    );
    assert_eq!(
        cables(&topology),
        [
            "Host_One:1 Left:1 4X QDR",
            "Left:2 Storage:2 1X QDR",
            "Left:7 Right:7 4X DDR",
            "Left:8 Right:8 12X EDR",
            "Right:1 Storage:1 4X QDR",
        ]
    );
    assert_eq!(topology.nodes()[1].description, "the far switch");
}

#[test]
fn keywords_and_names_may_have_any_case() {
    assert_eq!(
        load(
            LAB.replace("Switch", "SWITCH")
                .replace("Hca", "ca")
                .replace("w=", "W = ")
                .replace("\"Left\"[", "\"LEFT\"[")
        )
        .nodes(),
        load(LAB).nodes()
    );
}

#[test]
fn a_default_rate_holds_until_a_port_states_its_own() {
    let topology = load("speed=1\nwidth=1\nSwitch 4 \"s\"\n[1] \"s\"[2]\n[3] \"s\"[4] s=4\n");
    assert_eq!(cables(&topology), ["s:1 s:2 1X SDR", "s:3 s:4 1X QDR"]);
}

#[test]
fn modules_are_included_and_joined_by_their_aliases() {
    let rack = b"Switch 4 \"sw\"\n[1] \"host\"[1]\n@[4] \"up\"\n\nHca 1 \"host\"\n";
    let top =
        b"module=\"a\"\ninclude \"rack\"\nmodule=\"b\"\ninclude \"rack\"\nmodule=\"\"\ndo Link \"a@up\" \"b@up\"\n";
    let topology = load_files(&[("top", top), ("rack", rack)]).unwrap();
    assert_eq!(cables(&topology), ["a_host:1 a_sw:1 4X QDR", "a_sw:4 b_sw:4 4X QDR", "b_host:1 b_sw:1 4X QDR"]);
}

#[test]
fn console_commands_change_cables_and_lids() {
    let commands = "do Unlink \"Right\"\ndo Unlink \"Left\"[2]\ndo Link \"Left\"[3] \"Storage\"[1]\n\
                    do Baselid \"Left\"[0] 9\ndo Verbose 1\n";
    let topology = load(format!("{LAB}{commands}"));
    assert_eq!(cables(&topology), ["Host_One:1 Left:1 4X QDR", "Left:3 Storage:1 4X QDR"]);
    assert_eq!(nodes(&topology)[0], "Left Switch/8 2000 2000=9");
    assert_eq!(warnings(&topology), ["26: `do` lines but Link, Unlink and Baselid are ignored"]);
}

#[test]
fn joined_files_and_text_from_a_web_page_read_like_clean_ones() {
    for clean in [LAB, crate::CLUSTER].into_iter().chain(crate::SURVEYS) {
        for text in [clean.replace('\n', "\n\u{feff}"), clean.replace(' ', "\u{a0}")] {
            assert_eq!(load(&text).nodes(), load(clean).nodes(), "{text}");
        }
    }
}

#[test]
fn a_damaged_node_or_port_line_is_quoted_and_never_passed_over() {
    for (line, shown) in [
        ("> Switch 8 \"t\"", r#""> Switch 8 \"t\"""#),
        ("\x1b[1mSwitch 8 \"t\"\x1b[m", r#""\u{1b}[1mSwitch 8 \"t\"\u{1b}[m""#),
        ("(1) \"h\"(1) # a host", r#""(1) \"h\"(1)""#),
    ] {
        let error = crate::try_load(format!("Switch 8 \"s\"\n{line}\n[2] \"h\"[1]\nHca 1 \"h\"\n")).unwrap_err();
        assert!(error.starts_with(&format!("file:2: cannot read {shown}; expected a port line")), "{error}");
    }
}
