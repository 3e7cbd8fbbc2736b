//! `qibemu explore`: its options, and a planted bug that it must find, cut down and report once.

use std::fs;

use qibemu_suite::{Group, Outcome, TestEnv, assert_contains, tests};

use crate::command::{call, write_script};

pub fn group() -> Group {
    let tests = tests![
        wrong_options_are_refused_before_any_boot,
        the_server_takes_every_command_of_a_plan,
        a_planted_bug_is_cut_down_to_a_test_and_reported_once,
        #[Long]
        a_wrong_byte_fails_a_plan,
        #[Long]
        the_stock_kernel_passes_every_kind_of_step,
        #[Long]
        storage_passes_with_the_extended_driver,
    ];
    Group::Separate { name: "explore", tests }
}

/// It warns when a port's P_Keys change.
const PLANTED: &str = r#"
#include <linux/module.h>
#include <rdma/ib_verbs.h>
static struct ib_event_handler handler;
static void planted_event(struct ib_event_handler *own, struct ib_event *event) { WARN_ON(event->event == IB_EVENT_PKEY_CHANGE); }
static int add(struct ib_device *device) { INIT_IB_EVENT_HANDLER(&handler, device, planted_event); ib_register_event_handler(&handler); return 0; }
static void remove(struct ib_device *device, void *unused) { ib_unregister_event_handler(&handler); }
static struct ib_client client = { .name = "own", .add = add, .remove = remove };
module_driver(client, ib_register_client, ib_unregister_client);
MODULE_LICENSE("GPL"); MODULE_DESCRIPTION("a test");
"#;

fn wrong_options_are_refused_before_any_boot(env: &mut TestEnv) -> Outcome {
    fs::write(env.log_dir.join("file"), "mine")?;
    fs::create_dir(env.log_dir.join("own"))?;
    fs::write(env.log_dir.join("own/own.c"), "mine")?;
    fs::write(env.log_dir.join("old.xml"), "an old report")?;
    for (words, cause) in [
        ("--kinds cable,flood", "possible values"),
        ("--workloads storage --junit old.xml", "needs --driver extended"),
        ("--steps 201", "1..=200"),
        ("--found file/tests", "give --found another folder"),
        ("--found /proc/tests", "give --found another folder"),
        ("--found both --logs both", "a folder of their own"),
        ("--module file --junit file", "--junit"),
        ("--module own --junit own/own.c", "would replace a file of --module"),
        ("--found own --ktap own/own.c", "would replace a file of the tests"),
    ] {
        call(env, &format!("explore {words}"))?.assert(200, &[cause]);
    }
    let read = |name| fs::read_to_string(env.log_dir.join(name));
    assert_eq!([read("file")?, read("own/own.c")?], ["mine"; 2]);
    assert_contains(&read("old.xml")?, "needs --driver extended");
    Ok(())
}

fn the_server_takes_every_command_of_a_plan(env: &mut TestEnv) -> Outcome {
    let (server, file) = (env.serve(2)?, env.log_dir.join("scenario.toml"));
    for kind in ["cable", "wire", "address", "pkey", "manager", "chip"] {
        let plan = call(env, &format!("explore --seed 1 --steps 200 --kinds {kind} --print"))?.stdout;
        let commands = plan.split(['\'', ';', '&']).filter_map(|command| match command.trim().split_once(' ')? {
            ("sm", _) => Some(command.trim().to_owned()),
            ("fault", rest) => Some(format!("fault add {}", rest.split_once(' ')?.1)),
            _ => None,
        });
        let steps: String = commands.map(|command| format!("[[step]]\ndo = '{command}'\n")).collect();
        fs::write(&file, format!("version = 1\n{steps}"))?;
        assert!(server.ctl(&["scenario", "check", &file.to_string_lossy()])?.lines().count() > 100, "{kind}");
    }
    Ok(())
}

fn a_planted_bug_is_cut_down_to_a_test_and_reported_once(env: &mut TestEnv) -> Outcome {
    fs::create_dir_all(env.log_dir.join("own"))?;
    fs::write(env.log_dir.join("own/Kbuild"), "obj-m := own.o\n")?;
    fs::write(env.log_dir.join("own/own.c"), PLANTED)?;
    fs::create_dir(env.log_dir.join("found"))?;
    fs::write(env.log_dir.join("found/seed-1.sh"), "mine")?;
    let options = "--seed 1 --rounds 2 --steps 2 --kinds pkey --workloads mad --cpus 1 --tries 1";
    let ended = call(env, &format!("explore --module own {options} --found found --junit results.xml"))?;
    ended.assert(1, &["found/seed-1-2.sh: WARNING", "in planted_event"]);
    for line in [
        "has 1 step and no workload, and fails in 1 of 1 tries",
        "as seed 1: WARNING",
        "0 passed, 1 failed, 1 passed over",
    ] {
        assert_contains(&ended.stdout, line);
    }
    let report = fs::read_to_string(env.log_dir.join("results.xml"))?;
    assert_eq!([report.matches("<failure").count(), report.matches("<skipped").count()], [1, 1], "{report}");
    assert_eq!(fs::read_to_string(env.log_dir.join("found/seed-1.sh"))?, "mine");

    let ended = call(env, "test --tests found --module own")?;
    assert_contains(&ended.assert(1, &["found::seed-1-2.sh"]).stdout, "planted_event");
    Ok(())
}

/// A step changes one digit in the file that node1 downloads.
fn a_wrong_byte_fails_a_plan(env: &mut TestEnv) -> Outcome {
    let folder = env.log_dir.join("plans");
    fs::create_dir(&folder)?;
    fs::write(folder.join("library"), qibemu_explore::LIBRARY)?;
    let plan = "begin 2 ipoib\nstep 0.1 'on node2 sed -i s/^77777$/77877/ /tmp/explore/data'\nsettle\n";
    let header = "#!/bin/bash\n# qibemu: nodes = 2\n# qibemu: lenient\npatience=30\n. ./library\n";
    write_script(&folder.join("wrong.sh"), &format!("{header}{plan}"))?;
    assert_contains(&call(env, "test --tests plans")?.assert(1, &[]).stdout, "ipoib has seen wrong data");
    Ok(())
}

fn the_stock_kernel_passes_every_kind_of_step(env: &mut TestEnv) -> Outcome {
    assert_contains(&call(env, "explore --seed 1 --rounds 3")?.assert(0, &[]).stdout, "3 passed, 0 failed");
    assert!(!env.log_dir.join("qibemu-found").exists());
    Ok(())
}

fn storage_passes_with_the_extended_driver(env: &mut TestEnv) -> Outcome {
    let ended = call(env, "explore --seed 1 --driver extended --workloads storage --kinds cable,wire")?;
    assert_contains(&ended.assert(0, &[]).stdout, "1 passed, 0 failed");
    Ok(())
}
