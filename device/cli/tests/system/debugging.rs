//! Files and lines in reports, and gdb.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use qibemu_lab::{Cache, DebianKernel, Module};
use qibemu_suite::{Group, Outcome, TestEnv, assert_contains, tests};

use crate::command::{Ended, await_end, call, finish, qibemu, run, start};
use crate::labs::user::User;

const FILES: [(&str, &str); 3] = [
    ("Kbuild", "obj-m := faulty.o\nfaulty-y := first.o twin.o\n"),
    ("first.c", include_str!("faulty.c")),
    ("twin.c", include_str!("twin.c")),
];

pub fn group() -> Group {
    let tests = tests![
        each_frame_of_a_warning_and_of_an_oops_has_its_line,
        another_build_of_a_module_gets_no_lines,
        gdb_stops_in_the_driver_and_in_a_users_module,
        gdbs_script_replaces_no_file_of_the_users,
        #[Long]
        lines_and_gdb_follow_a_labs_reloads_and_restores,
        #[Long]
        debians_symbols_serve_reports_and_gdb,
    ];
    Group::Separate { name: "debugging", tests }
}

fn build(env: &TestEnv, files: &[(&str, &str)], name: &str) -> Outcome {
    let built = Cache::from_env()?.module(DebianKernel::V6_12, &Module { name: "faulty", files })?;
    Ok(fs::copy(built, env.log_dir.join(name)).map(drop)?)
}

/// The file and the number of the module's line that has this comment.
fn place(comment: &str) -> String {
    let find = |(name, text): (&str, &str)| {
        Some(format!("{name}:{}", text.lines().position(|line| line.ends_with(&format!("/* {comment} */")))? + 1))
    };
    FILES.into_iter().find_map(find).expect("the module has it")
}

/// The module's frames in a report, without those that the kernel doubts, and without addresses and folders.
fn frames(report: &str) -> String {
    let frame = regex::Regex::new(r"(?m)^ +(?:RIP: 0010:)?(\w+)\S* \[faulty\](.*(?:\n +inlined.*)*)").unwrap();
    let frames = String::from_iter(frame.captures_iter(report).map(|it| format!("{}{}\n", &it[1], &it[2])));
    regex::Regex::new(r"(?m)^ +|\S*/").unwrap().replace_all(&frames, "").into()
}

fn expected_frames(harm: &str) -> String {
    let [harm, innermost, inlined, first, second, visit] =
        [harm, "calls innermost", "calls inlined", "calls the first twin", "calls the second twin", "calls visit_twin"]
            .map(place);
    format!(
        "twin at {harm} in innermost\ninlined at {innermost} in inlined\ninlined at {inlined} in twin\n\
         twin at {first}\nvisit_twin at {second}\nstart at {visit}\n"
    )
}

fn each_frame_of_a_warning_and_of_an_oops_has_its_line(env: &mut TestEnv) -> Outcome {
    build(env, &FILES, "faulty.ko")?;
    for (harm, comment) in [("warn", "warns"), ("oops", "crashes")] {
        let ended = run(env, &format!("--no-driver --module faulty.ko -- modprobe faulty harm={harm}"))?;
        let report = ended.assert(1, &[]).stderr.split("the kernel reported:").nth(1).ok_or("no report")?;
        assert!(frames(report).starts_with(&expected_frames(comment)), "{report}");
        ["Modules linked in: faulty", "RAX: ", "</TASK>", "---[ end trace"]
            .iter()
            .for_each(|it| assert_contains(report, it));
    }
    Ok(())
}

/// One function has grown. The others would fit, and their lines have moved.
fn another_build_of_a_module_gets_no_lines(env: &mut TestEnv) -> Outcome {
    let longer = FILES[2].1.replacen("visits++;", &"visits++;\n".repeat(20), 1);
    build(env, &[FILES[0], FILES[1], ("twin.c", &longer)], "other.ko")?;
    build(env, &FILES, "faulty.ko")?;
    let ended = run(env, "--no-driver --module faulty.ko -- insmod other.ko harm=warn")?;
    assert_eq!(frames(&ended.assert(1, &[]).stderr), "twin\ntwin\nvisit_twin\nstart\n");
    Ok(())
}

/// Starts qibemu, and waits until it has printed gdb's command.
pub fn start_for_gdb(command: &mut Command) -> Outcome<(Child, Vec<String>)> {
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let mut lines = BufReader::with_capacity(1, child.stderr.as_mut().ok_or("no pipe")?).lines().map_while(Result::ok);
    let words = shell_words::split(&lines.find(|line| line.starts_with("    gdb ")).ok_or("no command for gdb")?)?;
    Ok((child, words))
}

/// Runs the command that qibemu has printed, and these of gdb's.
pub fn gdb(env: &TestEnv, words: &[String], commands: &[&str]) -> Outcome<Ended> {
    let mut gdb = Command::new("timeout");
    gdb.arg("10m").arg(Cache::from_env()?.gdb()?).args(["-nx", "-batch"]).args(&words[1..]);
    finish(gdb.args(commands.iter().flat_map(|command| ["-ex", command])).current_dir(&env.log_dir))
}

/// Stops in the driver's probe and in the module's init. It then loads the module again, at other addresses.
fn stop_in_both(env: &TestEnv, options: &str) -> Outcome<String> {
    build(env, &FILES, "faulty.ko")?;
    let script = "rmmod faulty && modprobe dummy && modprobe faulty answer=77";
    let (run, words) =
        start_for_gdb(&mut qibemu(env, &format!("run --gdb --module faulty.ko {options} -- sh -c '{script}'")))?;
    let commands = [
        &["break qib_init_one", "break start", "continue", "print/x pdev->device", "backtrace"][..],
        &["continue", "print answer", "continue", "print answer", "detach"],
    ];
    let session = gdb(env, &words, &commands.concat())?;
    let ended = await_end(run)?;
    session.assert(0, &[]);
    // The PCI device ID of the chip, and the module's parameter in each load.
    for text in [", qib_init_one (pdev=0xffff", "$1 = 0x7322\n", ", start () at ", "$2 = 42\n", "$3 = 77\n"] {
        assert_contains(&session.stdout, text);
    }
    ended.assert(0, &[]);
    assert!(["qibemu.gdb", "qibemu.gdb.py"].iter().all(|name| env.log_dir.join(name).symlink_metadata().is_err()));
    Ok(session.stdout)
}

/// The extended driver is built here, so this needs none of Debian's symbols.
fn gdb_stops_in_the_driver_and_in_a_users_module(env: &mut TestEnv) -> Outcome {
    assert_shows_source(&stop_in_both(env, "--driver extended")?);
    Ok(())
}

/// gdb prints a line of the source after its number and a tab. With no source it prints the file's name there.
#[track_caller]
fn assert_shows_source(session: &str) {
    let stop = regex::Regex::new(r"qib_init_one \(.*\n\d+\t(.*)").unwrap();
    assert!(stop.captures(session).is_some_and(|it| !it[1].contains("qib_init.c")), "{session}");
}

fn gdbs_script_replaces_no_file_of_the_users(env: &mut TestEnv) -> Outcome {
    fs::write(env.log_dir.join("mine.py"), "mine")?;
    call(env, "run --gdb=mine")?.assert(200, &["mine.py is in the way"]);
    assert_eq!(fs::read_to_string(env.log_dir.join("mine.py"))?, "mine");
    Ok(())
}

fn debians_symbols_serve_reports_and_gdb(env: &mut TestEnv) -> Outcome {
    let session = stop_in_both(env, "--symbols")?;
    assert_shows_source(&session);
    assert_contains(&session, "in local_pci_probe (");

    // Once they have been fetched, they are used unasked. gdb, which reads them in its own way, gives the line too.
    let ended = run(env, "--no-driver --module faulty.ko -- modprobe faulty harm=warn")?;
    let frame = regex::Regex::new(r"\n +do_one_initcall\+(0x\w+)/\w+ at init/main.c:(\d+)\n")?;
    let frame = frame.captures(&ended.assert(1, &[]).stderr).ok_or("do_one_initcall has no line")?;
    let (run, words) = start_for_gdb(&mut qibemu(env, "run --gdb --no-driver"))?;
    let session = gdb(env, &words, &[&format!("info line *do_one_initcall + {} - 1", &frame[1]), "detach"])?;
    await_end(run)?.assert(0, &[]);
    assert_contains(&session.stdout, &format!("Line {} of \"init/main.c\"", &frame[2]));
    Ok(())
}

/// The two builds differ only in their lines, so nothing in a report tells one from the other.
fn lines_and_gdb_follow_a_labs_reloads_and_restores(env: &mut TestEnv) -> Outcome {
    let (user, folder) = (User::new(env)?, env.log_dir.join("own"));
    let write = |line: usize| -> Outcome {
        let exit = "static void stop(void) { WARN_ON(1); }\n";
        let rest =
            "static int start(void) { return 0; }\nmodule_init(start); module_exit(stop); MODULE_LICENSE(\"GPL\");";
        Ok(fs::write(folder.join("own.c"), format!("#include <linux/module.h>{}{exit}{rest}", "\n".repeat(line - 1)))?)
    };
    let frame = |line: usize| format!("[own] at {}/own.c:{line}\n", folder.display());
    fs::create_dir(&folder)?;
    fs::write(folder.join("Kbuild"), "obj-m := own.o\n")?;
    write(10)?;
    let (up, words) = start_for_gdb(&mut user.qibemu("lab up --gdb --no-driver --module own --unload"))?;
    gdb(env, &words, &["detach"])?.assert(0, &[]);
    await_end(up)?.assert(0, &[]);
    user.exec("", "modprobe own")?.assert(0, &[]);
    user.call("lab save first")?.assert(0, &[]);

    // It is the old code that leaves.
    write(20)?;
    user.call("lab reload")?.assert(1, &[&frame(10)]);
    user.exec("", "rmmod own")?.assert(1, &[&frame(20)]);
    // Whenever gdb attaches, a load is yet to come.
    let loads = "--allow-warning own.c -- sh -c 'echo; while :; do modprobe own; rmmod own; sleep 1; done'";
    let loads = start(&mut user.qibemu(&format!("lab exec {loads}")))?;
    let session = gdb(env, &words, &["break own.c:stop", "continue", "detach"])?;
    assert_contains(&session.assert(0, &[]).stdout, "own.c:20\n20\tstatic void stop");
    user.call("lab restore first")?.assert(0, &[]);
    await_end(loads)?;
    user.call("lab down")?.assert(1, &[&frame(10)]);
    assert!(env.log_dir.join("qibemu.gdb.py").symlink_metadata().is_err());
    Ok(())
}
