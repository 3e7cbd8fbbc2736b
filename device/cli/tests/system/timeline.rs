//! Kernels, commands, faults, links and packets on one timeline, with real guests.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use qibemu_suite::{Group, Outcome, TestEnv, assert_contains, tests};
use serde_json::Value;

use crate::command::{call, finish, run};
use crate::labs::user::User;

pub fn group() -> Group {
    let tests = tests![
        a_pulled_cable_shows_as_the_fault_the_links_fall_and_the_kernels_message,
        a_message_stands_where_it_was_printed_after_a_restore_and_in_a_panic,
    ];
    Group::Separate { name: "timeline", tests }
}

/// Checks that each of `wanted`, a list of texts, is in a later line of the trace than the last.
fn assert_in_order(env: &TestEnv, trace: &Path, wanted: &[&[&str]]) -> Outcome {
    let kinds = "command,fault,link,kernel,packet,config,restore";
    let ended = call(env, &format!("trace --kind {kinds} {}", shell_words::quote(&trace.to_string_lossy())))?;
    let printed = &ended.assert(0, &[]).stdout;
    let times = printed.lines().filter_map(|line| line.split_whitespace().next()?.parse::<f64>().ok());
    assert!(times.is_sorted(), "time goes back in {}", trace.display());
    let mut lines = printed.lines();
    for texts in wanted {
        let is_found = lines.any(|line| texts.iter().all(|text| line.contains(text)));
        assert!(is_found, "{texts:?} is missing from {}, or out of order", trace.display());
    }
    Ok(())
}

/// The file that a failure's message names.
fn named_in(message: &str) -> Outcome<&Path> {
    Ok(message.lines().find_map(|line| line.split_once("qibemu trace ")).ok_or("no timeline is named")?.1.as_ref())
}

fn a_pulled_cable_shows_as_the_fault_the_links_fall_and_the_kernels_message(env: &mut TestEnv) -> Outcome {
    // The driver turns the detector of a lost signal on when its link has fallen.
    const SCRIPT: &str = "
        ping -c 1 node2 && dmesg --clear && qibemu ctl link down node1 || exit 9
        until dmesg | grep -q 'Turning LOS on'; do sleep 0.1; done
        on node2 ping -c 1 -W 0.2 node1";
    fs::write(env.log_dir.join("pull.sh"), SCRIPT)?;
    let passes = || run(env, "--nodes 2").map(|ended| _ = ended.assert(0, &[]));
    // The next start is then a warm one, in which every clock jumps.
    passes()?;
    let ended = run(env, "--nodes 2 --timeout 120 -- sh pull.sh")?;
    let kept = env.log_dir.join(named_in(&ended.assert(1, &["`sh` exited with 1"]).stderr)?);
    assert_eq!(kept, env.log_dir.join("logs/timeline.jsonl"));
    assert_eq!(kept.metadata()?.permissions().mode() & 0o777, 0o600);
    let story: [&[&str]; 10] = [
        &["restore"],
        &["node1 ", "command start", "sh pull.sh"],
        &["node1:1", "send", "122 bytes"],
        &["node2:1", "receive", "122 bytes"],
        &["node1:1", "fault   pull the cable to switch1:1"],
        &["node1:1", "link    Down"],
        &["node1 ", "kernel  <6>", "Turning LOS on"],
        &["node2 ", "command start", "ping -c 1 -W 0.2 node1"],
        &["node2 ", "command end", "exit code 1: ping"],
        &["node1 ", "command end", "exit code 1: sh pull.sh"],
    ];
    assert_in_order(env, &kept, &story)?;

    let perfetto = call(env, "trace logs/timeline.jsonl --perfetto")?;
    let perfetto: Value = serde_json::from_str(&perfetto.assert(0, &[]).stdout)?;
    let events = perfetto["traceEvents"].as_array().ok_or("no events")?;
    let node1 = &events.iter().find(|it| it["args"]["name"] == "node1").ok_or("no process")?["pid"];
    let last = |phase: &str, name: &str| {
        let is_it = |it: &&Value| it["pid"] == *node1 && it["ph"] == phase && it["name"].to_string().contains(name);
        events.iter().rfind(is_it).and_then(|it| it["ts"].as_f64()).ok_or(format!("no {name}"))
    };
    let (start, end) = (last("b", "sh pull.sh")?, last("e", "sh pull.sh")?);
    assert!([start, last("i", "pull the cable")?, last("i", "Turning LOS on")?, end].is_sorted());

    passes()?;
    assert!(!kept.exists(), "a run that passed has left a timeline");
    Ok(())
}

fn a_message_stands_where_it_was_printed_after_a_restore_and_in_a_panic(env: &mut TestEnv) -> Outcome {
    // A real-time shell keeps the agent from the only CPU, between two writes that the adapter sees.
    const SCRIPT: &str = r#"
        set -- /sys/bus/pci/devices/0000:01:00.0/config
        printf a >"$1"
        echo between >/dev/kmsg
        for ((end = ${EPOCHREALTIME/.} + 600000; ${EPOCHREALTIME/.} < end; )); do :; done
        printf b >"$1"
        false"#;
    let user = User::new(env)?;
    user.call("lab up --kernel 6.1 --no-driver --cold --trace boot.jsonl")?.assert(0, &[]);
    user.call("ctl trace stop")?.assert(0, &[]);
    let boot: [&[&str]; 3] = [&["kernel", "Linux version"], &["config  write"], &["kernel", "qibemu-agent: started"]];
    assert_in_order(env, "boot.jsonl".as_ref(), &boot)?;

    for words in ["lab save early", "ctl trace start later.jsonl", "lab restore early"] {
        user.call(words)?.assert(0, &[]);
    }
    let ended = finish(user.qibemu("lab exec --env SECRET=hidden -- chrt -f 1 bash -c").arg(SCRIPT))?;
    let kept = named_in(&ended.assert(1, &[]).stderr)?;
    user.call("ctl trace stop")?.assert(0, &[]);
    let story: [&[&str]; 6] = [
        &["restore"],
        &["command start", "chrt -f 1 bash"],
        &["config  write", "[61]"],
        &["kernel", "] between"],
        &["config  write", "[62]"],
        &["command end", "exit code 1: chrt"],
    ];
    assert_in_order(env, "later.jsonl".as_ref(), &story)?;
    assert_in_order(env, kept, &[story[0], story[1], story[3], story[5]])?;
    assert!(!fs::read_to_string(kept)?.contains("hidden"));

    let ended = user.exec("", "echo c >/proc/sysrq-trigger")?;
    let second = named_in(&ended.assert(1, &[]).stderr)?;
    assert_in_order(env, second, &[&["command start", "sysrq-trigger"], &["kernel", "Kernel panic"]])?;
    assert_contains(&fs::read_to_string(kept)?, "between");
    Ok(())
}
