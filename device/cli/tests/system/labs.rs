//! `qibemu lab`: labs that stay up.

mod checkpoints;
pub mod user;

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use qibemu_suite::{Group, Outcome, TestEnv, assert_contains, tests, wait_for};

use self::user::{User, await_gone, child_of};
use crate::command::{await_end, await_qemu, children, finish, module, start, write_script};

/// The quickest boot.
const BARE: &str = "--kernel 6.1 --no-driver";

pub fn group() -> Group {
    let mut tests = tests![
        wrong_requests_give_200,
        one_lab_serves_many_commands,
        a_lab_keeps_the_users_module_and_the_logs_of_what_a_restore_undoes,
        a_dead_lab_is_reported_and_cleared,
        an_interrupted_start_leaves_nothing,
    ];
    tests.extend(checkpoints::tests());
    Group::Separate { name: "labs", tests }
}

fn wrong_requests_give_200(env: &mut TestEnv) -> Outcome {
    let user = User::new(env)?;
    for (words, cause) in [
        ("lab exec -- true", "no lab is up"),
        ("lab down --name 007", "there is no lab 007"),
        ("lab up --name ../up", "a name has"),
        ("lab save .hidden", "a name has"),
        ("lab up --disk 0", "from 1M to 8T"),
        ("lab up --disk 9T", "from 1M to 8T"),
        (&format!("lab up{}", " --disk 1G".repeat(9)), "at most 8 times"),
        ("lab up --repeat 2", "unexpected argument"),
        ("lab up --topology missing.toml", "missing.toml"),
    ] {
        user.call(words)?.assert(200, &[cause]);
    }
    assert_eq!(user.call("lab list --json")?.assert(0, &[]).stdout, "[]\n");
    user.call("ctl --control a.sock status --lab a")?.assert(1, &["not both"]);
    Ok(())
}

/// One boot serves all of these.
fn one_lab_serves_many_commands(env: &mut TestEnv) -> Outcome {
    let user = User::new(env)?;
    // Reading each pipe to its end shows that the holder has let go of it, that of descriptor 3 too.
    let up = || user.shell(&format!("qibemu lab up --name 007 --env A=up --env B=up {BARE} 3>&1")).spawn();
    let mut both = [up()?, up()?].map(|up| up.wait_with_output().expect("it is our child"));
    both.sort_by_key(|up| up.status.code());
    assert_eq!(both.each_ref().map(|up| up.status.code()), [Some(0), Some(200)], "{both:?}");
    assert_contains(&String::from_utf8_lossy(&both[1].stderr), "there is a lab 007 already");
    let lab = user.listed("007")?;
    assert_eq!(user.home().join("qibemu/labs").metadata()?.permissions().mode() & 0o777, 0o700);

    commands_behave_as_in_run(&user)?;
    each_command_has_its_own_verdict(&user)?;
    commands_end_and_the_lab_stays(&user)?;
    commands_see_the_callers_folder(&user, env)?;
    changes_on_the_host_show_in_the_next_command(&user, env)?;
    ctl_finds_the_lab(&user)?;

    // A copy has another time of modification, as a new build would.
    let other = user.home().join("other-build");
    assert!(Command::new("cp").arg(&env.qibemu).arg(&other).status()?.success());
    finish(&mut user.shell("$XDG_RUNTIME_DIR/other-build lab exec -- true"))?.assert(200, &["another build of qibemu"]);
    user.exec("", "echo '<4>WARNING: CPU: 0 PID: 1 at last.c:1 last+0x1/0x2' >/dev/kmsg")?.assert(1, &["last.c"]);
    let down = finish(&mut user.shell("$XDG_RUNTIME_DIR/other-build lab down"))?;
    assert_contains(
        &fs::read_to_string(down.assert(0, &["there was a failure earlier"]).logs()?.join("command.log"))?,
        "up exec",
    );
    await_gone(lab.process)?;
    fs::remove_dir_all(down.logs()?)?;
    user.await_nothing_left()
}

fn commands_behave_as_in_run(user: &User) -> Outcome {
    let ended = user.exec("--env B=exec", "echo $A $B; echo oh >&2; exit 3")?;
    assert_eq!(ended.assert(1, &["oh\n", "`sh` exited with 3"]).stdout, "up exec\n");
    assert_eq!(user.exec("", "echo $B")?.assert(0, &[]).stdout, "up\n");
    let piped = finish(&mut user.shell("seq 100000 | qibemu lab exec -- cat | cmp - <(seq 100000)"))?;
    piped.assert(0, &[]);
    assert_eq!(
        finish(&mut user.shell("echo 'hostname; exit 4' | qibemu lab exec"))?.assert(1, &["with 4"]).stdout,
        "node1\n"
    );
    finish(&mut user.shell("qibemu lab exec -- yes | head -1"))?.assert(200, &["standard output has left"]);
    user.call("lab exec -- no-such-program")?.assert(200, &["node1 has no program"]);
    user.call("lab exec --node node2 -- true")?.assert(200, &["there is no node"]);
    Ok(())
}

fn each_command_has_its_own_verdict(user: &User) -> Outcome {
    let warn = |file| format!("echo '<4>WARNING: CPU: 0 PID: 1 at {file}:1 f+0x1/0x2' >/dev/kmsg");
    user.exec("", &warn("now.c"))?.assert(1, &["the kernel reported", "now.c"]);
    user.exec("", "true")?.assert(0, &[]);
    user.exec("--allow-warning now.c", &warn("now.c"))?.assert(0, &["allowed by --allow-warning"]);
    user.exec("--bad-if ^boom", "echo boom")?.assert(1, &["--bad-if matches \"boom\""]);
    user.exec("--bad-if ^boom", "false")?.assert(125, &["--bad-if matches nothing"]);

    // A daemon logs once its command has had a verdict: a fault is its cue.
    for (file, options, code, text) in [
        ("one.c", "", 1, "one.c"),
        ("two.c", "--allow-warning two.c", 0, "allowed by"),
        ("three.c", "--allow-warning three.c --bad-if three", 1, "--bad-if matches"),
    ] {
        let daemon =
            format!("(until qibemu ctl fault list | grep -q count; do :; done; {}) >/dev/null 2>&1 &", warn(file));
        user.exec("", &daemon)?.assert(0, &[]);
        user.call("ctl fault add count")?.assert(0, &[]);
        let log = user.listed("007")?.logs.join("node1.kernel.log");
        wait_for("the daemon's warning", || Ok(fs::read_to_string(&log)?.contains(file).then_some(())))?;
        user.call("ctl fault clear")?.assert(0, &[]);
        user.exec(options, "true")?.assert(code, &[text]);
    }

    // Either of two commands may be the cause.
    let mut first = start(&mut user.qibemu("lab exec -- sh -c 'echo; read _'"))?;
    user.exec("", &warn("both.c"))?.assert(1, &["both.c"]);
    first.stdin.as_mut().ok_or("no pipe")?.write_all(b"\n")?;
    await_end(first)?.assert(1, &["both.c"]);
    user.exec("", "true")?.assert(0, &[]);
    Ok(())
}

fn commands_end_and_the_lab_stays(user: &User) -> Outcome {
    user.exec("", "sleep 1000 &")?.assert(0, &[]);
    user.exec("--timeout 0.2", "exec sleep 2000")?.assert(1, &["did not end within 200ms"]);
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let client = start(&mut user.qibemu("lab exec -- sh -c 'echo; exec sleep 2000'"))?;
        kill(Pid::from_raw(client.id().cast_signed()), signal)?;
        assert_eq!(await_end(client)?.code, None);
    }
    user.exec("--timeout 60", "while pgrep -fx 'sleep 2000'; do :; done; pgrep -fx 'sleep 1000'")?.assert(0, &[]);
    Ok(())
}

fn commands_see_the_callers_folder(user: &User, env: &TestEnv) -> Outcome {
    let folder = env.log_dir.join("made later");
    fs::create_dir_all(&folder)?;
    for text in ["one", "another", "two"] {
        write_script(&folder.join("script"), &format!("#!/bin/sh\necho {text}"))?;
        let ended = finish(user.qibemu("lab exec -- ./script").current_dir(&folder))?;
        assert_eq!(ended.assert(0, &[]).stdout.trim_end(), text);
    }
    let outside = finish(user.qibemu("lab exec -- ls").current_dir("/"))?;
    assert_contains(&outside.assert(0, &[]).stdout, "made later");
    Ok(())
}

fn changes_on_the_host_show_in_the_next_command(user: &User, env: &TestEnv) -> Outcome {
    let path = |name: &str| env.log_dir.join(name);
    ["edited", "replaced", "deleted", "open"].iter().try_for_each(|name| fs::write(path(name), "old "))?;
    let read = "cat edited replaced deleted created open; true";
    let first = user.exec("", &format!("exec 3<open; sleep 1000 & echo $! >pid; {read}"))?;
    assert_eq!(first.assert(0, &[]).stdout, "old old old old ");
    fs::write(path("edited"), "edited ")?;
    fs::remove_file(path("deleted"))?;
    for name in ["replaced", "created", "open"] {
        fs::write(path("new"), format!("{name} "))?;
        fs::rename(path("new"), path(name))?;
    }
    assert_eq!(user.exec("", read)?.assert(0, &[]).stdout, "edited replaced created open ");
    user.exec("", "kill $(cat pid) && grep virtiofs /proc/mounts")?.assert(0, &[]);
    Ok(())
}

fn ctl_finds_the_lab(user: &User) -> Outcome {
    assert_contains(&user.call("ctl status")?.assert(0, &[]).stdout, "attached");
    user.call("ctl status --lab other")?.assert(1, &["there is no lab other, only 007"]);
    user.exec("", "qibemu ctl status --lab 007")?.assert(1, &["not both"]);
    let mut server = user.qibemu("serve --socket").arg(user.home().join("own.sock")).stderr(Stdio::null()).spawn()?;
    let asked = wait_for("ctl to ask which", || Ok(Some(user.call("ctl status")?).filter(|it| it.code != Some(0))));
    let by_name = user.call("ctl --lab 007 status");
    server.kill().and_then(|()| server.wait())?;
    asked?.assert(1, &["2 servers are running", "--lab 007", "--control"]);
    assert_contains(&by_name?.assert(0, &[]).stdout, "attached");
    Ok(())
}

fn a_lab_keeps_the_users_module_and_the_logs_of_what_a_restore_undoes(env: &mut TestEnv) -> Outcome {
    let user = User::new(env)?;
    module(env, "edited", r#"pr_info("first edit\n"); return 0;"#)?;
    ["lab up --module edited.ko --results .", "lab save a"]
        .iter()
        .try_for_each(|it| user.call(it).map(|it| _ = it.assert(0, &[])))?;
    // It warns when it is told to, between two commands.
    let warn = "until [ -e /results/go ]; do sleep 0.1; done; echo '<4>WARNING: CPU: 0 PID: 1 at late.c:1 late+0x1/0x2' >/dev/kmsg";
    user.exec("", &format!("({warn}) &"))?.assert(0, &[]);
    fs::write(env.log_dir.join("go"), "")?;
    let log = user.listed("default")?.logs.join("node1.kernel.log");
    wait_for("the warning", || Ok(fs::read_to_string(&log)?.contains("late.c").then_some(())))?;
    user.call("lab restore a")?.assert(0, &["before the restore", "late.c"]);
    user.exec("", "modinfo edited")?.assert(0, &[]);
    let down = user.call("lab down")?;
    assert_contains(&fs::read_to_string(log)?, "late.c");
    fs::remove_dir_all(down.assert(0, &[]).logs()?)?;
    user.await_nothing_left()
}

fn a_dead_lab_is_reported_and_cleared(env: &mut TestEnv) -> Outcome {
    let user = User::new(env)?;
    let up = |name| user.call(&format!("lab up --name {name} {BARE}")).map(|up| _ = up.assert(0, &[]));
    ["killed", "stopped", "serverless"].into_iter().try_for_each(up)?;
    user.call("lab exec -- true")?.assert(200, &["there are 3 labs", "killed, serverless, stopped"]);

    for (name, signal, text) in [("killed", Signal::SIGKILL, "was killed"), ("stopped", Signal::SIGSTOP, "was stopped")]
    {
        let holder = user.listed(name)?.process;
        let helpers = children(holder.as_raw().cast_unsigned())?;
        let client = start(&mut user.qibemu(&format!("lab exec --name {name} -- sh -c 'echo; sleep 1000'")))?;
        kill(holder, signal)?;
        await_end(client)?.assert(200, &[name, "has been cleared", text]);
        helpers.iter().try_for_each(|(id, _)| await_gone(Pid::from_raw(*id)))?;
    }

    let lab = user.listed("serverless")?;
    kill(child_of(lab.process, "\0serve\0")?, Signal::SIGKILL)?;
    await_gone(lab.process)?;
    let list = user.call("lab list")?;
    assert_eq!(list.assert(0, &["the lab serverless has died", "`qibemu serve` ended"]).stdout, "No lab is up.\n");
    File::open(list.logs()?.join("verdict.txt"))?.read_exact(&mut [0])?;
    fs::remove_dir_all(list.logs()?)?;
    user.await_nothing_left()
}

fn an_interrupted_start_leaves_nothing(env: &mut TestEnv) -> Outcome {
    let user = User::new(env)?;
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        // It waits for a debugger, so it never comes up.
        let up = user.qibemu(&format!("lab up --gdb {BARE}")).stderr(Stdio::piped()).spawn()?;
        let holder = wait_for("the holder", || Ok(children(up.id())?.first().map(|(id, _)| *id)))?;
        let qemu = await_qemu(holder.cast_unsigned())?;
        user.call("lab exec -- true")?.assert(200, &["still starting"]);
        kill(Pid::from_raw(up.id().cast_signed()), signal)?;
        assert_eq!(await_end(up)?.code, None);
        [holder, qemu].map(Pid::from_raw).into_iter().try_for_each(await_gone)?;
        user.await_nothing_left()?;
    }
    Ok(())
}
