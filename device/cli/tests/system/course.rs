//! The course: each solution passes, each starting file fails with a hint, and typical mistakes are named.

use std::fs;
use std::process::Command;

use qibemu_course::{Classroom, Folder, LESSONS, Lesson, Report};
use qibemu_lab::Cache;
use qibemu_suite::{Group, Outcome, TestEnv, assert_contains, tests};
use serde_json::Value;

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
const MISTAKES: [(usize, &str, &str, &str); 11] = [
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

pub fn group() -> Group {
    let tests = tests![
        solutions_pass_and_starting_files_draw_a_hint,
        typical_mistakes_are_named,
        a_class_is_graded_by_seed_from_a_read_only_cache,
    ];
    Group::Separate { name: "course", tests }
}

fn check(classroom: &mut Classroom, env: &TestEnv, lesson: Lesson, source: &str) -> Outcome<Report> {
    let folder = Folder(env.log_dir.join(lesson.name));
    folder.start(lesson, false)?;
    fs::write(folder.source(lesson), source)?;
    Ok(classroom.check(lesson, &folder)?)
}

fn solutions_pass_and_starting_files_draw_a_hint(env: &mut TestEnv) -> Outcome {
    let mut classroom = Classroom::new(env.qibemu.clone(), 0, true)?;
    for (lesson, hint) in LESSONS.into_iter().zip(FIRST_HINTS) {
        let solved = check(&mut classroom, env, lesson, &lesson.solution())?;
        assert!(solved.passed && !solved.output.contains("warning"), "{solved:#?}");
        let begun = check(&mut classroom, env, lesson, &lesson.starter())?;
        let first = begun.goals.iter().find_map(|goal| goal.hint.as_deref()).unwrap_or_default();
        assert!(!begun.passed && first.contains(hint) && !begun.output.contains("warning"), "{begun:#?}");
    }
    Ok(())
}

fn typical_mistakes_are_named(env: &mut TestEnv) -> Outcome {
    let mut classroom = Classroom::new(env.qibemu.clone(), 1, true)?;
    for (number, right, wrong, words) in MISTAKES {
        let (lesson, solution) = (LESSONS[number - 1], LESSONS[number - 1].solution());
        assert_contains(&solution, right);
        let report = check(&mut classroom, env, lesson, &solution.replace(right, wrong))?;
        let hint = report.goals.iter().find_map(|goal| goal.hint.as_ref());
        let texts = [report.problem.as_ref(), Some(&report.output), report.mistakes.first(), hint];
        let told = texts.into_iter().flatten().any(|text| text.contains(words));
        assert!(!report.passed && told, "{words:?} is not in {report:#?}");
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
    let first = grade("learn check --all --json --seed 17", 1)?;
    let passed: Vec<_> = first["lessons"].as_array().ok_or("no lessons")?.iter().map(|it| &it["passed"]).collect();
    assert_eq!(passed, [true, true, true, false]);
    assert!(folder.0.join("lesson-3.pcapng").exists() && folder.0.join("lesson-3.jsonl").exists());

    let guid = first["lessons"][2]["output"].as_str().and_then(|it| it.split_whitespace().last()).ok_or("no GUID")?;
    fs::write(folder.source(LESSONS[2]), LESSONS[2].solution().replace("report(guid)", &format!("report({guid})")))?;
    let copied = grade("learn check i2c --json --seed 18", 1)?;
    let met: Vec<_> = copied["lessons"][0]["goals"].as_array().ok_or("no goals")?.iter().map(|it| &it["met"]).collect();
    assert_eq!(met, [true, true, true, true, false]);
    Ok(())
}
