//! Modules from a user's source: builds, reloads and unloads.

use std::fs;
use std::path::Path;

use qibemu_suite::{Group, Outcome, TestEnv, assert_contains, tests};

use crate::command::{call, finish, run};
use crate::labs::user::User;

pub fn group() -> Group {
    let tests = tests![
        wrong_folders_are_refused,
        a_folder_is_built_as_it_is_now_and_left_unchanged,
        a_reload_gives_each_guest_the_module_as_it_is_now,
        stricter_runs_fail_where_a_plain_one_passes,
        each_round_has_a_new_seed_and_the_script_repeats_the_last,
        #[Long]
        an_edited_header_reaches_all_that_includes_it,
    ];
    Group::Separate { name: "modules", tests }
}

/// A program that has /dev/own open keeps the module in use.
const HEADER: &str = r#"
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
static const struct file_operations operations = { .owner = THIS_MODULE };
static __maybe_unused struct miscdevice own = { .minor = MISC_DYNAMIC_MINOR, .name = "own", .fops = &operations };
"#;

/// Writes the source of the module `own`, with these bodies for its init and its exit.
fn write_module(folder: &Path, init: &str, exit: &str) -> Outcome {
    fs::create_dir_all(folder)?;
    fs::write(folder.join("Kbuild"), "obj-m := own.o\n")?;
    fs::write(folder.join("own.h"), HEADER)?;
    let lines = [
        "#include \"own.h\"",
        &format!("static int start(void) {{ {init}; return 0; }}"),
        &format!("static void stop(void) {{ {exit}; }}"),
        "module_init(start); module_exit(stop); MODULE_LICENSE(\"GPL\"); MODULE_DESCRIPTION(\"a test\");\n",
    ];
    Ok(fs::write(folder.join("own.c"), lines.join("\n"))?)
}

fn wrong_folders_are_refused(env: &mut TestEnv) -> Outcome {
    let folder = env.log_dir.join("own");
    fs::create_dir(&folder)?;
    run(env, "--module own")?.assert(200, &["has no Kbuild or Makefile"]);
    fs::write(folder.join("Makefile"), "obj-$(CONFIG_NOT_SET) := own.o\n")?;
    run(env, "--module own")?.assert(125, &["gives no module"]);
    fs::File::create(folder.join("huge"))?.set_len(1 << 40)?;
    run(env, "--module own")?.assert(200, &["512 MiB"]);
    fs::write(folder.join(".qibemu-source"), "{")?;
    run(env, "--module own")?.assert(200, &[".qibemu-source is damaged"]);
    call(env, "source own")?.assert(1, &["is not empty"]);
    Ok(fs::remove_dir_all(folder)?)
}

fn a_folder_is_built_as_it_is_now_and_left_unchanged(env: &mut TestEnv) -> Outcome {
    let folder = env.log_dir.join(r#"my "own" $(false) module"#);
    let (words, source) = (r#"--module 'my "own" $(false) module' -- sh -c 'dmesg | grep said'"#, folder.join("own.c"));
    write_module(&folder, r#"int idle; pr_info("said one in " __FILE__ "\n")"#, "")?;
    let first = fs::metadata(&source)?.modified()?;
    let ended = run(env, words)?;
    ended.assert(0, &[&format!("{}:2:", source.display()), "unused variable 'idle'"]);
    assert_contains(&ended.stdout, "said one in own.c");
    // The warning would come again if the file were compiled again.
    assert_eq!(run(env, words)?.assert(0, &[]).stderr, "");

    write_module(&folder, "undeclared = 1", "also_undeclared = 1")?;
    run(env, words)?.assert(125, &["own.c:2:", "'undeclared' undeclared", "own.c:3:", "'also_undeclared'"]);
    // An older file takes its place, as from an archive.
    write_module(&folder, r#"pr_info("said two\n")"#, "")?;
    fs::File::open(&source)?.set_modified(first)?;
    assert_contains(&run(env, words)?.assert(0, &[]).stdout, "said two");
    assert_eq!(folder.read_dir()?.count(), 3);
    fs::write(folder.join("own.h"), "#error edited")?;
    run(env, words)?.assert(125, &["#error edited"]);
    // No build would notice an edit to a header outside the folder, so none may use one.
    fs::write(env.log_dir.join("outside.h"), "#include <linux/module.h>")?;
    fs::write(folder.join("own.h"), "#include \"../outside.h\"")?;
    run(env, words)?.assert(125, &["../outside.h: No such file"]);
    fs::remove_file(source)?;
    run(env, words)?.assert(125, &["No rule to make target"]);
    Ok(())
}

fn a_reload_gives_each_guest_the_module_as_it_is_now(env: &mut TestEnv) -> Outcome {
    let (user, folder) = (User::new(env)?, env.log_dir.join("own"));
    let say = |word: &str| {
        let init = format!(r#"misc_register(&own); pr_info("said {word}\n")"#);
        write_module(&folder, &init, "misc_deregister(&own)")
    };
    let assert_said = |word: &str| -> Outcome {
        let script = "on node2 dmesg | grep said | tail -n 1; grep ^own /proc/modules";
        assert_contains(&user.exec("", script)?.assert(0, &[]).stdout, &format!("said {word}"));
        Ok(())
    };
    say("one")?;
    user.call("lab up --nodes 2 --module own --unload")?.assert(0, &[]);
    user.call("lab save one")?.assert(0, &[]);
    user.call("lab reload")?.assert(0, &["no module has changed"]);
    write_module(&folder, "mistake", "")?;
    user.call("lab reload")?.assert(125, &["'mistake' undeclared"]);
    assert_said("one")?;
    write_module(&folder, "return -EIO", "")?;
    user.call("lab reload")?.assert(1, &["Input/output error"]);
    say("two")?;
    user.call("lab reload")?.assert(0, &["replaced own"]);
    assert_said("two")?;
    // It is in use on one node, and the other keeps it too.
    say("held")?;
    user.exec("--node node2", "setsid sleep 1000 </dev/own >/dev/null 2>&1 & sleep 0.2")?.assert(0, &[]);
    user.call("lab reload")?.assert(1, &["node2", "Module own is in use"]);
    assert_contains(
        &user.exec("", "dmesg | grep said | tail -n 1; grep ^own /proc/modules")?.assert(0, &[]).stdout,
        "said two",
    );
    user.call("lab restore one")?.assert(0, &[]);
    assert_said("one")?;

    write_module(&folder, r#"pr_info("said three\n")"#, "WARN_ON(1)")?;
    user.call("lab reload")?.assert(0, &["replaced own"]);
    assert_said("three")?;
    user.exec("", "rmmod ib_ipoib ib_qib")?.assert(0, &[]);
    user.call("lab reload")?.assert(0, &[]);
    user.exec("", "ping -c 1 node2")?.assert(0, &[]);
    user.call("lab down")?.assert(1, &["WARNING", "own.c:3", "qibemu trace "]);
    Ok(())
}

fn stricter_runs_fail_where_a_plain_one_passes(env: &mut TestEnv) -> Outcome {
    let folder = env.log_dir.join("own");
    write_module(&folder, r#"pr_warn("a mere warning\n"); __module_get(THIS_MODULE)"#, "")?;
    run(env, "--module own")?.assert(0, &[]);
    run(env, "--module own --strict")?.assert(1, &["a mere warning"]);
    run(env, "--module own --strict --allow-warning mere")?.assert(0, &[]);
    run(env, "--module own --unload")?.assert(1, &["Module own is in use"]);
    // A program that is left running is no fault of the kernel's.
    let daemon = "setsid sleep 1000 3</dev/infiniband/umad0 &>/dev/null & sleep 0.2";
    run(env, &format!("--strict --unload -- bash -c '{daemon}'"))?.assert(0, &["cannot scan for leaks"]);
    Ok(())
}

fn each_round_has_a_new_seed_and_the_script_repeats_the_last(env: &mut TestEnv) -> Outcome {
    let script = "! test -e /results/once && touch /results/once";
    let ended = run(env, &format!("--no-driver --results results --repeat 3 --seed random -- sh -c '{script}'"))?;
    let lines = ended.assert(1, &["run 2 of 3"]).stderr.lines();
    let [first, second] = Vec::from_iter(lines.filter_map(|line| line.strip_prefix("qibemu: the seed is ")))[..] else {
        panic!("there were not two seeds:\n{}", ended.stderr)
    };
    assert_ne!(first, second);
    assert_contains(&fs::read_to_string(env.log_dir.join("logs/repeat.sh"))?, &format!(" --seed={second} "));
    Ok(())
}

fn an_edited_header_reaches_all_that_includes_it(env: &mut TestEnv) -> Outcome {
    let user = User::new(env)?;
    let edit = r"sed -i 's/struct ib_qp ibqp;/& long planted[8];/' ib/include/rdma/rdmavt_qp.h";
    finish(&mut user.shell(&format!("qibemu source ib && {edit}")))?.assert(0, &[]);
    let check = "on node2 qibemu-datacheck --max-size 4096 & qibemu-datacheck --max-size 4096 node2 && wait $!";
    for driver in ["stock", "extended"] {
        let script = format!("{check} && cat /sys/module/{{rdmavt,ib_qib,ib_core}}/taint");
        let ended = run(env, &format!("--module ib --driver {driver} --nodes 2 -- bash -c '{script}'"))?;
        assert_contains(&ended.assert(0, &[]).stdout, "OE\nOE\n");
    }
    Ok(fs::remove_dir_all(env.log_dir.join("ib"))?)
}
