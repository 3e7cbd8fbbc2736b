//! What `qibemu run` and `qibemu test` leave behind, and what they leave alone.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use qibemu_suite::{Group, Outcome, TestEnv, assert_contains, tests, wait_for};

use crate::command::{await_end, call, finish, qibemu, start};
use crate::verdicts::{BARE, plant};

pub fn group() -> Group {
    let tests = tests![
        a_run_and_its_repetition_spare_all_files_but_their_own,
        an_output_that_is_another_file_is_refused,
        a_later_round_spares_the_logs_of_a_failed_one,
        an_interrupted_run_leaves_its_findings,
        a_refused_or_interrupted_suite_leaves_valid_reports,
        the_home_folder_is_shared_only_on_request,
    ];
    Group::Separate { name: "kept_files", tests }
}

fn text(folder: &Path, name: &str) -> Outcome<String> {
    Ok(String::from_utf8_lossy(&fs::read(folder.join(name)).map_err(|error| format!("{name}: {error}"))?).into())
}

fn a_run_and_its_repetition_spare_all_files_but_their_own(env: &mut TestEnv) -> Outcome {
    const USERS: [&str; 3] = ["my.console.log", "node2.kernel.log", "vm.qemu.log"];
    let folder = env.log_dir.join(OsStr::from_bytes(b"it's a=\xff"));
    fs::create_dir(&folder)?;
    USERS.iter().try_for_each(|name| fs::write(folder.join(name), "mine"))?;
    fs::write(env.log_dir.join("script"), "qibemu ctl fault list >/dev/null\necho $A $RANDOM$RANDOM\nexit 1\n")?;
    let mut command = qibemu(env, "run --kernel 6.1 --no-driver --logs . --trace=t --env A -- bash");
    command.current_dir(&folder).env("A", "o'ne").stdin(File::open(env.log_dir.join("script"))?);
    let first = finish(&mut command)?;
    first.assert(1, &["`bash` exited with 1"]);
    let evidence =
        || Outcome::<Vec<_>>::from_iter(["command.log", "t", "node1.kernel.log"].map(|it| text(&folder, it)));
    let before = evidence()?;

    let mut repeat = Command::new(folder.canonicalize()?.join("repeat.sh"));
    let again = finish(repeat.current_dir("/").env("TMPDIR", env.log_dir.canonicalize()?))?;
    assert!(again.assert(1, &[]).stdout.starts_with("o'ne ") && again.stdout != first.stdout, "{}", again.stdout);

    let refused = finish(qibemu(env, "run --logs . --trace t --scenario missing.toml").current_dir(&folder))?;
    refused.assert(200, &["missing.toml", "./not-started/server.log"]);
    assert_contains(&text(&folder, "not-started/server.log")?, "missing.toml");
    assert_eq!(evidence()?, before);
    assert_eq!(Outcome::<Vec<_>>::from_iter(USERS.map(|name| text(&folder, name)))?, ["mine"; 3]);
    Ok(())
}

fn an_output_that_is_another_file_is_refused(env: &mut TestEnv) -> Outcome {
    ["mine", "server.log"].iter().try_for_each(|name| fs::write(env.log_dir.join(name), "mine"))?;
    for (words, cause) in [
        ("test --junit mine --module ./mine", "same file"),
        ("test --junit mine --ktap mine", "same file"),
        ("test --kernel mine --ktap mine", "same file"),
        ("run --topology mine --trace mine", "same file"),
        ("run --module mine --capture mine", "same file"),
        ("run --trace mine -- sh mine", "same file"),
        ("run --logs logs --trace logs/server.log", "same file"),
        ("run --logs .", "server.log is in the way"),
    ] {
        call(env, words)?.assert(200, &[cause]);
        assert_eq!([text(&env.log_dir, "mine")?, text(&env.log_dir, "server.log")?], ["mine"; 2], "{words}");
    }
    call(env, "run --logs logs --kernel /dev/null")?.assert(125, &[]);
    let verdict = File::options().append(true).open(env.log_dir.join("logs/verdict.txt"))?;
    finish(qibemu(env, "run --logs logs").stdout(verdict))?.assert(200, &["same file"]);
    Ok(())
}

fn a_later_round_spares_the_logs_of_a_failed_one(env: &mut TestEnv) -> Outcome {
    let script = "'mkdir /results/once || exit 0; echo first; exit 3'";
    let words = format!("{BARE} --repeat 2 --bad-if never --results out -- sh -c {script}");
    call(env, &words)?.assert(125, &["run 2 of 2"]);
    assert_eq!(text(&env.log_dir, "logs/command.log")?, "first\n");
    assert_contains(&text(&env.log_dir, "logs/round-2/verdict.txt")?, "passed");
    Ok(())
}

/// Ctrl-C reaches QEMU and the server too.
fn an_interrupted_run_leaves_its_findings(env: &mut TestEnv) -> Outcome {
    plant(env)?;
    let words = "run --no-driver -- sh -c 'insmod planted.ko harm=early; echo said; sleep infinity'";
    let child = start(qibemu(env, words).process_group(0))?;
    kill(Pid::from_raw(-child.id().cast_signed()), Signal::SIGTERM)?;
    let ended = await_end(child)?;
    let logs = ended.logs()?;
    assert_eq!(ended.code, None, "it dies of the signal");
    for findings in [&ended.stderr, &text(logs, "verdict.txt")?] {
        assert_contains(findings, "interrupted by SIGTERM\nnode1: the kernel reported:\n    planted: early");
    }
    assert_contains(&text(logs, "node1.kernel.log")?, "planted: early");
    assert_contains(&text(logs, "command.log")?, "said");
    Ok(fs::remove_dir_all(logs)?)
}

/// Checks that both reports are whole, and hold these words.
fn assert_reports(env: &TestEnv, words: &[&str]) -> Outcome {
    let (junit, ktap) = (text(&env.log_dir, "a.xml")?, text(&env.log_dir, "a.tap")?);
    let mut reader = quick_xml::Reader::from_str(&junit);
    while reader.read_event()? != quick_xml::events::Event::Eof {}
    assert!(
        junit.ends_with("</testsuites>\n") && junit.contains(r#"errors="1""#) || junit.contains("<skipped"),
        "{junit}"
    );
    let groups = ktap.lines().filter(|line| line.starts_with("ok ") || line.starts_with("not ok ")).count();
    assert!(ktap.starts_with(&format!("KTAP version 1\n1..{groups}\n")), "{ktap}");
    words.iter().for_each(|words| [&junit, &ktap].iter().for_each(|report| assert_contains(report, words)));
    Ok(())
}

fn a_refused_or_interrupted_suite_leaves_valid_reports(env: &mut TestEnv) -> Outcome {
    const TEST: &str = "test --logs logs --junit a.xml --ktap a.tap";
    for (words, code, cause) in [("--kernel /dev/null", 125, "not a bzImage"), ("no-such", 200, "no test has such")] {
        call(env, &format!("{TEST} {words}"))?.assert(code, &[cause]);
        assert_reports(env, &[cause])?;
    }
    let child = start(&mut qibemu(env, &format!("{TEST} --kernel 6.1 stock::rc_pingpong")))?;
    wait_for("the test to begin", || {
        Ok(env.log_dir.join("logs/stock/rc_pingpong/node2.kernel.log").exists().then_some(()))
    })?;
    assert_reports(env, &["the_driver_probes", "killed during this test"])?;
    kill(Pid::from_raw(child.id().cast_signed()), Signal::SIGTERM)?;
    assert_eq!(await_end(child)?.code, None);
    assert_reports(env, &["the_driver_probes", "rc_pingpong", "interrupted by SIGTERM"])
}

fn the_home_folder_is_shared_only_on_request(env: &mut TestEnv) -> Outcome {
    let home = env.log_dir.canonicalize()?.join("home");
    fs::create_dir(&home)?;
    fs::write(home.join("secret"), "secret\n")?;
    let look = "--results out -- sh -c 'cat home/secret; echo >/results/kept; grep -c \"^folder \" /proc/mounts; :'";
    for (option, seen) in [("", "0\n"), ("--share-home", "secret\n1\n")] {
        let mut command = qibemu(env, &format!("{BARE} {option} {look}"));
        let ended = finish(command.env("HOME", &home).env("QIBEMU_CACHE", qibemu_lab::Cache::from_env()?.root()))?;
        assert_eq!(ended.assert(0, &[]).stdout, seen);
        fs::remove_file(env.log_dir.join("out/kept"))?;
    }
    finish(qibemu(env, "run --kernel /dev/null").current_dir("/"))?.assert(125, &["guests do not see /,"]);
    Ok(())
}
