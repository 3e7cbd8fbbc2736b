//! What `qibemu learn` and `--broken` do with no guest.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::new_folder;
use qibemu_kit::server::Folder;
use serde_json::Value;

#[test]
fn a_lesson_starts_from_the_solutions_before_it_and_nothing_of_the_learners_is_lost() {
    let folder = new_folder();
    let read = |name: &str| fs::read_to_string(folder.path("qibemu-course").join(name)).unwrap();
    assert!(folder.output("learn start 1").contains("qibemu-course/1-find.md"));
    assert!(read("1-find.c").contains("TODO") && !read("1-find.c").contains("mmap(NULL"));
    fs::write(folder.path("qibemu-course/1-find.c"), "mine").unwrap();
    assert!(folder.output("learn start FIND").contains("left as you have it"));

    folder.output("learn start qibemu-course/3-i2c.c");
    assert_eq!(read("1-find.c"), "mine");
    assert_eq!(read("2-identify.c"), folder.output("learn solution 2"));
    fs::write(folder.path("qibemu-course/3-i2c.c"), "half done").unwrap();
    for (text, aside) in [("mine", "1-find.c.mine-1"), ("again", "1-find.c.mine-2")] {
        fs::write(folder.path("qibemu-course/1-find.c"), text).unwrap();
        folder.output("learn start 3 --from-solutions");
        assert!(read(aside) == text && read("1-find.c").contains("mmap(NULL") && read("3-i2c.c") == "half done");
    }
    assert_eq!(folder.output("learn list").matches("qibemu-course/").count(), 3);
}

#[test]
fn a_check_that_cannot_be_made_is_not_a_failed_lesson() {
    let folder = new_folder();
    let code = |words| folder.command(words).output().unwrap().status.code();
    assert_eq!([code("learn check"), code("learn check 16"), code("learn check --seed x")], [Some(200); 3]);
    let missing = folder.command("learn check 2").output().unwrap();
    assert_eq!(missing.status.code(), Some(1));
    assert!(String::from_utf8(missing.stdout).unwrap().contains("there is no file 1-find.c"));
}

/// Of the defects, only wrong straps show in a register before any driver has run.
#[test]
fn a_blind_board_has_the_defect_that_diagnose_confirms_and_the_server_keeps_quiet() {
    let folder = new_folder();
    let is_right = |name: &str, seed| {
        folder.command(&format!("learn diagnose {name} --seed {seed}")).output().unwrap().status.success()
    };
    let seeds = [true, false].map(|wanted| (0..200).find(|&seed| is_right("Wrong_Straps", seed) == wanted).unwrap());
    for (seed, board) in seeds.into_iter().zip(["BoardID=0x41", "BoardID=0x1"]) {
        let socket = format!("socket{seed}");
        let server = folder.serve(&format!("--broken blind --seed {seed} --socket {socket}"));
        assert!(folder.output("ctl read node1 Revision").contains(board));
        assert!(!(server.log() + &folder.output("ctl status --json")).contains("straps"));
    }
    let names = folder.output("learn boards");
    assert_eq!(names.lines().filter(|name| is_right(name, 5)).count(), 1);
    let drawn = BTreeSet::from_iter((0..200).map(|seed| qibemu_server::blind_defect(seed).to_string()));
    assert_eq!(drawn.len(), names.lines().count());
}

#[test]
fn the_kernels_lessons_need_none_of_the_programs() {
    let folder = new_folder();
    folder.output("learn start handler");
    let sources = Vec::from_iter(folder.list("qibemu-course").into_iter().filter(|name| name.ends_with(".c")));
    assert_eq!(
        BTreeSet::from_iter(sources),
        ["10-probe.c", "11-handler.c", "chip.c", "strict.c"].map(String::from).into()
    );
}

#[test]
fn a_board_that_is_handed_out_has_the_keys_defect_and_takes_one_answer() {
    let folder = new_folder();
    let learners = Vec::from_iter((0..200).map(|number| number.to_string())).join(" ");
    let table = folder.output(&format!("learn hand-out --key key.json {learners}"));
    let key = fs::read_to_string(folder.path("key.json")).unwrap();
    assert!(folder.command("learn hand-out --key key.json 1").output().unwrap().status.code() == Some(200));
    assert_eq!(fs::read_to_string(folder.path("key.json")).unwrap(), key);
    assert_eq!(fs::metadata(folder.path("key.json")).unwrap().mode() & 0o077, 0);

    let key: Value = serde_json::from_str(&key).unwrap();
    let boards = key["boards"].as_array().unwrap();
    let with = |defect: &str| boards.iter().find(|it| it["defect"] == defect).unwrap()["board"].as_str().unwrap();
    let [straps, lane, slot] = ["wrong-straps", "dead-lane", "narrow-slot"].map(with);
    assert!(table.contains(straps) && !table.contains("straps"));
    let server = folder.serve(&format!("--broken {} --socket socket", straps.to_uppercase()));
    assert!(folder.output("ctl read node1 Revision").contains("BoardID=0x41") && !server.log().contains("straps"));
    let mistyped = format!("{}{}", &straps[..straps.len() - 1], if straps.ends_with('0') { 1 } else { 0 });
    assert!(folder.complaint(&format!("serve --socket a --broken {mistyped}")).contains("typing error"));

    fs::write(folder.path("notes"), "BoardID\x1b[2J is 65\r\n").unwrap();
    let answers = [(straps, "wrong-straps"), (lane, "narrow-slot"), (slot, "narrow-slot"), (slot, "dead-lane")];
    for (number, (board, defect)) in answers.into_iter().enumerate() {
        let answer = folder.output(&format!("learn answer {board} {defect} --evidence notes"));
        fs::write(folder.path(&number.to_string()), answer).unwrap();
    }
    let grade = |words| folder.command(&format!("learn grade --key key.json notes 0 1 2 3{words}")).output().unwrap();
    let (json, text) = (grade(" --json"), String::from_utf8(grade("").stdout).unwrap());
    assert!(json.status.code() == Some(1) && String::from_utf8_lossy(&json.stderr).contains("is no answer"));
    let grades: Vec<Value> = serde_json::from_slice(&json.stdout).unwrap();
    let mark = |board| grades.iter().find(|it| it["board"] == board).unwrap()["mark"].clone();
    assert_eq!([straps, lane, slot].map(mark), ["right", "wrong", "several"]);
    assert_eq!(grades.iter().filter(|it| it["mark"] == "missing").count(), 197);
    let twice = folder.command("learn hand-out --key other 1,1").output().unwrap();
    assert!(twice.status.code() == Some(200) && String::from_utf8_lossy(&twice.stderr).contains("named twice"));
    assert!(text.contains("  1 says narrow-slot\n") && text.contains(" is 65\n") && !text.contains('\x1b'));
}

#[test]
fn a_defect_needs_a_name_and_a_board_of_its_own() {
    let folder = new_folder();
    assert!(folder.complaint("serve --socket a --broken blind").contains("--seed"));
    assert!(folder.complaint("serve --socket a --broken rust").contains("dead-lane"));
    assert!(folder.complaint("serve --socket a --broken switch1=dead-lane").contains("an adapter that has a socket"));
    assert!(folder.complaint("serve --socket a --broken dead-lane --broken node1=narrow-slot").contains("two defects"));
}

#[test]
fn a_start_on_a_full_disk_leaves_no_part_of_a_file() {
    let (folder, fresh) = (new_folder(), new_folder());
    let files = |folder: &Folder| {
        let read = |name: String| (fs::read(folder.path("qibemu-course").join(&name)).unwrap(), name);
        BTreeSet::from_iter(folder.list("qibemu-course").into_iter().map(read))
    };
    let fail = |blocks: u32, words| {
        let output = folder.command_after(&format!("trap '' XFSZ && ulimit -f {blocks}"), words).output().unwrap();
        assert!(output.status.code() == Some(200) && String::from_utf8_lossy(&output.stderr).contains("too large"));
    };
    fresh.output("learn start 2");
    for blocks in [0, 1] {
        fail(blocks, "learn start 2");
        assert!(files(&folder).is_subset(&files(&fresh)));
    }
    folder.output("learn start 2");
    fs::remove_file(folder.path("qibemu-course/2-identify.c")).unwrap();
    fs::write(folder.path("qibemu-course/1-find.c"), "mine").unwrap();
    let before = files(&folder);
    for words in ["learn start 2", "learn start 2 --from-solutions"] {
        fail(0, words);
        assert!(files(&folder) == before, "{words}");
    }
}
