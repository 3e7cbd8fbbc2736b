//! The course's program: each solution passes, each starting file fails with a hint, and typical mistakes are named.

use std::fs;
use std::process::Command;

use qibemu_course::{Classroom, Folder, LESSONS, Lesson, Report, Track};
use qibemu_lab::{Cache, DebianKernel};
use qibemu_suite::{Group, Outcome, TestEnv, assert_contains, tests};
use serde_json::Value;

use crate::command::{call, finish, qibemu};

/// For each lesson, part of the first hint that its starting file gets.
const FIRST_HINTS: [&str; 9] = [
    "1077:7322",
    "Write each single bit to Scratch",
    "Begin with start()",
    "Set its bit in GPIOMask",
    "Set IBLinkEn",
    "Set SendEnable",
    "Set RcvHdrCnt",
    "Give SendDmaLenGen_0",
    "with the method 0x81",
];

/// A lesson, a piece of its solution, what a learner might write there, and what the report must then say.
pub type Mistake = (usize, &'static str, &'static str, &'static str);

const MISTAKES: [Mistake; 11] = [
    (1, "int device =", "int device", "it does not compile"),
    (3, "send_byte(EEPROM << 1);", "send_byte(EEPROM);", "The 7-bit address 0x51 went out unshifted"),
    (
        3,
        "guid = guid << 8 | receive_byte(i == 7);",
        "guid |= (uint64_t)receive_byte(i == 7) << 8 * i;",
        "reverse order",
    ),
    (4, "write_reg(GPIOClear, read_reg(GPIOStatus));", ";", "Write the pin's bit to GPIOClear"),
    (
        6,
        "put_be(packet + LRH + 4, 2, words);",
        "put_be(packet + LRH + 4, 2, words * 4);",
        "PBC and LRH give different lengths",
    ),
    (
        4,
        "GPIOClear, read_reg(GPIOStatus));\n\twrite_reg(IntClear, causes",
        "GPIOClear, 3);\n\twrite_reg(IntClear, 28",
        "masks, not bit numbers",
    ),
    (7, " + index % BUFFERS * BUFFER_BYTES", "", "is it from the right buffer?"),
    (8, "offsetof(struct message, payload)", "8 + PAYLOAD", "the address of the payload itself"),
    (7, "enable_bus_master();", "", "while Bus Master Enable is clear"),
    (7, "Head0, received % ENTRIES * ENTRY_WORDS", "Head0, received % ENTRIES", "it counts 4-byte words"),
    (8, "Generation, added / DESCRIPTORS", "Generation, 0", "its generation is 0, but this lap of the ring has 1"),
];

/// Each gives the right answer on the board of seed 1.
const SEEMING: [Mistake; 12] = [
    (1, "NULL, region.size,", "NULL, 4096,", "ends before the BAR does"),
    (1, "PROT_READ | PROT_WRITE", "PROT_READ", "both PROT_READ and PROT_WRITE"),
    (2, "bad |= read_reg(Scratch) ^ pattern;", "read_reg(Scratch);", "Compare all that you read"),
    (2, "switch (GET(Revision_BoardID, read_reg(Revision)))", "switch (1)", "That board has other GUIDs"),
    (3, "return guid;", "return guid & ~0xffff000000ull | 0xbf8000000ull;", "That board has other GUIDs"),
    (4, "messages = read_interrupts(interrupt);", "usleep(10000), messages = 1;", "Only read_interrupts() knows"),
    (5, "report(gigabits);", "report(40);", "trained at 4X DDR"),
    (5, "IBCCtrlB_0_SD_SPEED_DDR | ", "", "Offer every speed"),
    (6, "WAIT_FOR((read_reg(VL15_AVAILABILITY) & GENERATION) != generation);", "", "was not read after the last store"),
    (7, "write_reg(RcvEgrIndexHead0, index);", "write_reg(RcvEgrIndexHead0, index % BUFFERS);", "runs out of buffers"),
    (8, "WAIT_FOR(descriptors_in_use() < DESCRIPTORS - 1);", "usleep(20000);", "Wait for room"),
    (9, "data[3] = port_count();", "data[3] = 1;", "That board has other GUIDs"),
];

pub fn group() -> Group {
    let tests = tests![
        solutions_pass_and_starting_files_draw_a_hint,
        typical_mistakes_are_named,
        a_class_is_graded_by_seed_from_a_read_only_cache,
        a_crash_has_the_learners_line,
        #[Long]
        a_program_that_only_seems_right_fails,
        #[Long]
        a_late_look_at_sda_is_named_and_the_story_has_its_transfer,
        #[Long]
        gdb_steps_through_a_program,
    ];
    Group::Separate { name: "course", tests }
}

fn classroom(env: &TestEnv, seed: u64) -> Outcome<Classroom> {
    Ok(Classroom::new(env.qibemu.clone(), seed, DebianKernel::default(), true)?)
}

pub fn check(classroom: &mut Classroom, env: &TestEnv, lesson: Lesson, source: &str) -> Outcome<Report> {
    let folder = Folder(env.log_dir.join(lesson.name));
    folder.start(lesson, false)?;
    fs::write(folder.source(lesson), source)?;
    Ok(classroom.check(lesson, &folder)?)
}

pub fn assert_solved_and_hinted(classroom: &mut Classroom, env: &TestEnv, track: Track, hints: &[&str]) -> Outcome {
    assert_eq!(track.lessons().len(), hints.len());
    for (&lesson, hint) in track.lessons().iter().zip(hints) {
        let solved = check(classroom, env, lesson, &lesson.solution())?;
        assert!(solved.passed && !solved.output.contains("warning"), "{solved:#?}");
        let begun = check(classroom, env, lesson, &lesson.starter())?;
        let first = begun.goals.iter().find_map(|goal| goal.hint.as_deref()).unwrap_or_default();
        assert!(!begun.passed && first.contains(hint) && !begun.output.contains("warning"), "{begun:#?}");
    }
    Ok(())
}

pub fn assert_named(classroom: &mut Classroom, env: &TestEnv, mistakes: &[Mistake]) -> Outcome {
    let mut unnamed = String::new();
    for &(number, right, wrong, words) in mistakes {
        let (lesson, solution) = (LESSONS[number - 1], LESSONS[number - 1].solution());
        assert_contains(&solution, right);
        let report = check(classroom, env, lesson, &solution.replace(right, wrong))?;
        let hint = report.goals.iter().find_map(|goal| goal.hint.as_ref());
        let texts = [report.problem.as_ref(), Some(&report.output), report.mistakes.first(), hint];
        if report.passed || !texts.into_iter().flatten().any(|text| text.contains(words)) {
            unnamed += &format!("{words:?} is not in {report:#?}\n");
        }
    }
    assert!(unnamed.is_empty(), "{unnamed}");
    Ok(())
}

pub fn line_of(source: &str, words: &str) -> usize {
    1 + source.lines().position(|line| line.contains(words)).expect("the source has them")
}

fn solutions_pass_and_starting_files_draw_a_hint(env: &mut TestEnv) -> Outcome {
    assert_solved_and_hinted(&mut classroom(env, 0)?, env, Track::Program, &FIRST_HINTS)
}

fn typical_mistakes_are_named(env: &mut TestEnv) -> Outcome {
    assert_named(&mut classroom(env, 1)?, env, &MISTAKES)
}

fn a_program_that_only_seems_right_fails(env: &mut TestEnv) -> Outcome {
    assert_named(&mut classroom(env, 1)?, env, &SEEMING)
}

fn a_late_look_at_sda_is_named_and_the_story_has_its_transfer(env: &mut TestEnv) -> Outcome {
    let (right, wrong) =
        ("seen = line_is_high(SDA);\n\tset_line(SCL, 0);", "set_line(SCL, 0), seen = line_is_high(SDA);");
    let late = (3, right, wrong, "never read while SCL was high");
    assert_named(&mut classroom(env, 1)?, env, &[late])?;
    assert_contains(&call(env, "trace i2c/lesson-3.jsonl --story")?.assert(0, &[]).stdout, "has no STOP: EEPROM");
    Ok(())
}

/// The fault itself is in the C library.
fn a_crash_has_the_learners_line(env: &mut TestEnv) -> Outcome {
    let source = LESSONS[1].solution().replace("map_chip();", "map_chip();\nputs((char *)read_reg(Scratch) + 8);");
    let problem = check(&mut classroom(env, 1)?, env, LESSONS[1], &source)?.problem.unwrap_or_default();
    let line = line_of(&source, "puts(");
    assert_eq!(problem, format!("the program crashed with a segmentation fault at 2-identify.c:{line}, in lesson_2()"));
    Ok(())
}

fn gdb_steps_through_a_program(env: &mut TestEnv) -> Outcome {
    Folder(env.log_dir.join("qibemu-course")).start(LESSONS[2], false)?;
    let typed = env.log_dir.join("typed");
    fs::write(&typed, "break test_scratch\ncontinue\nprint read_reg(Revision) >> 8 & 0xff\nkill\nquit\n")?;
    let session = finish(qibemu(env, "learn debug 2").stdin(fs::File::open(typed)?))?;
    // The chip's major revision.
    for text in ["test_scratch () at 2-identify.c:", "uint64_t bad = 0;", "$1 = 6\n"] {
        assert_contains(&session.assert(0, &[]).stdout, text);
    }
    Ok(())
}

/// One learner hands in another's answer for lesson 3.
fn a_class_is_graded_by_seed_from_a_read_only_cache(env: &mut TestEnv) -> Outcome {
    let (cache, folder) = (Cache::from_env()?, Folder(env.log_dir.join("handed-in")));
    cache.parts(Default::default())?;
    let grade = |words: &str, code| -> Outcome<Value> {
        let read_only =
            r#"mount --bind -o ro "$QIBEMU_CACHE" "$QIBEMU_CACHE" && ! touch "$QIBEMU_CACHE/x" && exec "$@""#;
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", read_only, "sh"]).arg(&env.qibemu);
        command.args(words.split(' ')).env("QIBEMU_CACHE", cache.root()).env("XDG_CACHE_HOME", "/nonexistent");
        let output = command.current_dir(&folder.0).output()?;
        assert_eq!(output.status.code(), Some(code), "{output:?}");
        Ok(serde_json::from_slice(&output.stdout)?)
    };
    folder.start(LESSONS[3], false)?;
    // The folder may have been made with another release.
    fs::write(folder.0.join("kit.h"), "#error an older kit")?;
    let first = grade("learn check --all --json --seed 17", 1)?;
    let passed: Vec<_> = first["lessons"].as_array().ok_or("no lessons")?.iter().map(|it| &it["passed"]).collect();
    assert_eq!(passed, [true, true, true, false]);
    assert!(folder.0.join("lesson-3.pcapng").exists() && folder.0.join("lesson-3.jsonl").exists());

    let guid = first["lessons"][2]["output"].as_str().and_then(|it| it.split_whitespace().last()).ok_or("no GUID")?;
    fs::write(folder.source(LESSONS[2]), LESSONS[2].solution().replace("report(guid)", &format!("report({guid})")))?;
    let copied = grade("learn check i2c --json --seed 18", 1)?;
    let met: Vec<_> = copied["lessons"][0]["goals"].as_array().ok_or("no goals")?.iter().map(|it| &it["met"]).collect();
    assert_eq!(met, [true, true, true, true, false, false]);
    Ok(())
}
