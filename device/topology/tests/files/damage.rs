//! A dump that was wrapped, cut or added to is read whole, or its reader says what is wrong.

use qibemu_topology::Topology;

use crate::cases::MODERN;
use crate::{CLUSTER, LST, SURVEYS, assert_refused, cables, load, try_load, warnings};

/// The same fabric, or an error with a line. Returns whether it loads.
#[track_caller]
fn assert_whole_or_refused(text: &str, clean: &Topology) -> bool {
    let loaded = try_load(text);
    match &loaded {
        Ok(topology) => assert_eq!(topology.nodes(), clean.nodes(), "{text}"),
        Err(error) => assert!(error["file:".len()..].starts_with(char::is_numeric), "{error}"),
    }
    loaded.is_ok()
}

/// As a terminal wraps text, or as a mail program does, which breaks it at a space and drops that.
fn wrap(text: &str, columns: usize, at_spaces: bool) -> String {
    let mut wrapped = String::new();
    for mut line in text.replace('\t', "    ").lines() {
        while line.len() > columns {
            let space = line[..=columns].rfind(' ').filter(|&at| at_spaces && at > 0);
            let (start, rest) = line.split_at(space.unwrap_or(columns));
            wrapped += &format!("{}\n", if at_spaces { start.trim_end() } else { start });
            line = if at_spaces { rest.trim_start() } else { rest };
        }
        wrapped += &format!("{line}\n");
    }
    wrapped
}

#[test]
fn a_dump_wrapped_at_any_width_is_read_whole_or_refused() {
    for text in [CLUSTER, MODERN].into_iter().chain(SURVEYS) {
        let (clean, longest) = (load(text), text.lines().map(str::len).max().unwrap());
        for columns in 40..longest + 12 {
            for at_spaces in [false, true] {
                assert_whole_or_refused(&wrap(text, columns, at_spaces), &clean);
            }
        }
    }
}

#[test]
fn ibnetdiscover_is_read_whole_unless_it_is_wrapped_amid_a_description() {
    let text = MODERN.replace("Mellanox Technologies Aggregation Node", "an").replace(r#"a "b" #c -> d"#, "a");
    let text = text.replace(" mlx", "-mlx");
    let clean = load(&text);
    for columns in 72..130 {
        assert!(assert_whole_or_refused(&wrap(&text, columns, true), &clean), "{columns}");
    }
    assert!(assert_whole_or_refused(&text.replace("4xFDR10", "4xFDR\n10").replace("lid 11 ", "lid 1\n1 "), &clean));
    assert_refused(&MODERN.replace("ash01 mlx4_0", "ash01\nmlx4_0"), "file:6: this line is wrapped amid a description");
}

#[test]
fn a_dump_cut_at_any_byte_is_whole_or_is_noticed() {
    for text in [CLUSTER, MODERN].into_iter().chain(SURVEYS) {
        let clean = load(text);
        // Nothing tells a first switch that has no cable yet from a fabric of one switch.
        let first_cable = text.find("[1]\t").map_or(text.find("RT ").unwrap_or(0), |at| at + 1);
        let ends = (first_cable..text.len()).map(|at| &text[..at]);
        // Nor is anything missed if the lines that were lost show both ends of each of their cables.
        let starts =
            text.match_indices('\n').filter(|(at, _)| try_load(&text[..*at]).is_err()).map(|(at, _)| &text[at..]);
        for part in ends.chain(starts) {
            let Ok(topology) = try_load(part) else { continue };
            let lids =
                |it: &Topology| it.nodes().iter().flat_map(|node| &node.ports).map(|port| port.lid).collect::<Vec<_>>();
            let is_whole = cables(&topology) == cables(&clean) && lids(&topology) == lids(&clean);
            assert!(is_whole || topology.warnings.len() > clean.warnings.len(), "{part}");
        }
    }
}

#[test]
fn a_cut_is_named_with_its_line() {
    assert_refused(MODERN.split("rtguid").next().unwrap(), "file:9: there is no node");
    for kept in ["# lid 1", "# lid 10 lmc", "# lid 10 lmc 0 \"MF0", "lid 5 4xED"] {
        let end = MODERN.rfind(kept).unwrap() + kept.len();
        assert_refused(&MODERN[..end], "file:40: this line breaks off");
    }
    let without_last_line = |text: &'static str| text.trim_end().rsplit_once('\n').unwrap().0;
    assert_eq!(
        warnings(&load(without_last_line(MODERN))),
        ["9: no line shows this cable from its far end; is the file cut short?"]
    );
    for text in SURVEYS {
        let error = try_load(without_last_line(text)).unwrap_err();
        assert!(error.contains("no line shows this cable from port") && error.ends_with("cut short?"), "{error}");
    }
    assert_refused(LST.trim_end().trim_end_matches(" SPD=2.5"), "file:14: \"{ SW Ports:04");
}

#[test]
fn prompts_and_complaints_are_passed_over_with_a_warning() {
    let complaint = "./libibnetdisc/query_smp.c:186; umad (DR path slid 0; dlid 0; 0,1,9 Attr 0x11:0) bad status 110";
    for prompt in ["[root@head ~]#", "me@ca1:~$", "switch1:~ #", "$"] {
        for clean in [MODERN].into_iter().chain(SURVEYS) {
            let topology =
                load(format!("{prompt} ssh node2 \"dump -S 0x00aa000000000010\"\n{complaint}\n{clean}{prompt} "));
            assert_eq!(topology.nodes(), load(clean).nodes());
            let [prompts, complaint] = &warnings(&topology)[..] else { panic!("{:?}", topology.warnings) };
            assert!(prompts.starts_with('1') && prompts.ends_with("no part of the format are ignored"), "{prompts}");
            assert_eq!(complaint, "2: the tool complained, so it may have missed part of the fabric");
        }
    }
}

#[test]
fn no_word_of_a_net_file_is_dropped_in_silence() {
    for line in [
        "Hca 1 \"b\" [1] \"s\"[2]",
        "vendid=0x2c9 devid=0x10",
        "Switch 1 \"S-0000000000000010\" # \"t\" base port 0 lid 1 lmc 0 enhanced",
        "[2] \"s\"[3] mtu=4",
        "[2] \"s\"[3] # \"s\" lid 4 4xQDR [4] \"s\"[5]",
        "@[4] \"up\" \"down\"",
        "do Baselid \"s\"[0] 9 2",
        "Hca 1 \"b\" # \"half a name",
        "Switch 1 \"S-0000000000000010\" # \"t\" base port 0 lid 1 lmc 0 new",
    ] {
        let topology = load(format!("Switch 8 \"s\"\n{line}\n"));
        assert_eq!(warnings(&topology), ["2: words that are no part of the format are ignored"], "{line}");
    }
    for note in ["[2] -> \"s\"[3]", "all of these are 4xQDR", "lid 4 is spare"] {
        let topology = load(format!("Switch 8 \"s\"\n{note}\n"));
        assert_eq!(warnings(&topology), ["2: lines that are no part of the format are ignored"], "{note}");
    }
    assert_refused("Switch 8 \"s\" # \"t\" base port\n0 lid 4 lmc 0", "file:2: \"0 lid 4 lmc 0\" looks wrapped");
}

#[test]
fn no_word_of_another_dump_is_dropped() {
    for text in SURVEYS {
        let (start, last) = text.trim_end().rsplit_once('\n').unwrap();
        for damaged in [format!("{last} x"), format!("> {last}"), "Switch 8 \"s\"".to_owned()] {
            assert_refused(
                &format!("{start}\n{damaged}\n"),
                &format!("file:{}: {:?} is not a whole line", text.lines().count(), damaged.trim()),
            );
        }
    }
}

#[test]
fn a_rate_that_is_lost_or_in_doubt_is_named() {
    let lost = "neither end shows this cable's rate";
    let cut: String = MODERN.lines().map(|line| format!("{}\n", line.split(" 4x").next().unwrap())).collect();
    let without_speeds: String = LST.lines().map(|line| format!("{}\n", line.split(" SPD=").next().unwrap())).collect();
    for (text, warning) in [
        (cut, lost),
        (MODERN.replace("4xNDR", "4xGDR"), lost),
        (without_speeds, "no line shows a speed"),
        (MODERN.replacen("4xEDR", "1xSDR", 1), "different rates"),
    ] {
        assert!(load(&text).warnings.iter().any(|it| it.contains(warning)), "{text}");
    }
    let half_known = load(MODERN.replacen("4xFDR10", "4xQDR", 1));
    assert_eq!((half_known.nodes(), &half_known.warnings[..]), (load(MODERN).nodes(), &[][..]));
}

#[test]
fn two_lines_that_have_been_joined_are_whole_or_noticed() {
    for text in SURVEYS {
        let clean = load(text);
        for (at, _) in text.match_indices('\n') {
            let joined = format!("{} {}", &text[..at], &text[at + 1..]);
            let Ok(topology) = try_load(&joined) else { continue };
            assert!(topology.nodes() == clean.nodes() || topology.warnings.len() > clean.warnings.len(), "{joined}");
        }
    }
}
