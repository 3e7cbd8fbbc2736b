//! `qibemu test --tests`, and what guests have for such tests.

use std::fs;
use std::path::Path;

use pcap_file::pcapng::{Block, PcapNgReader};
use qibemu_suite::{Group, Outcome, TestEnv, assert_contains, tests};

use crate::command::{call, finish, qibemu, run, write_script};
use crate::debian_host;

pub fn group() -> Group {
    let tests = tests![
        a_mistake_in_the_folder_is_refused_before_anything_boots,
        a_script_from_windows_runs_and_the_users_files_stay,
        each_ending_gets_its_verdict,
        a_guest_records_only_among_its_results,
        #[Long]
        each_test_gets_the_lab_that_it_asks_for,
        #[Long]
        a_skip_passes_only_if_it_hides_nothing,
        #[Long]
        the_shell_functions_wait_and_fail,
    ];
    Group::Separate { name: "own_tests", tests }
}

/// Writes the folder `t`, with a bash script for each name and body.
fn write_tests(env: &TestEnv, tests: &[(&str, &str)]) -> Outcome {
    fs::create_dir_all(env.log_dir.join("t"))?;
    let write = |&(name, body): &(&str, &str)| {
        write_script(&env.log_dir.join("t").join(name), &format!("#!/bin/bash\n{body}\n"))
    };
    tests.iter().try_for_each(write)
}

fn text(env: &TestEnv, path: &str) -> Outcome<String> {
    Ok(fs::read_to_string(env.log_dir.join(path))?)
}

/// The word and the name of each test that a run has announced.
fn outcomes(stdout: &str) -> String {
    let lines = stdout.lines().filter_map(|line| line.strip_prefix('[')?.split_once("] "));
    let outcome = |(_, line): (_, &str)| Some(format!("{} {}", line.split_once(' ')?.0, line.split_once("::")?.1));
    Vec::from_iter(lines.filter_map(outcome)).join(", ")
}

pub fn the_examples_give_valid_reports_in_two_shards(env: &TestEnv, examples: &Path) -> Outcome {
    let shards = [(1, "skipped lockdep.sh, FAILED port.sh"), (0, "ok pulled-cable.sh")];
    for (shard, (code, wanted)) in (1..).zip(shards) {
        let words = format!("test --shard {shard}/2 --logs logs --junit {shard}.xml --ktap {shard}.ktap --tests");
        assert_eq!(outcomes(&finish(qibemu(env, &words).arg(examples))?.assert(code, &[]).stdout), wanted);
    }
    let cases = |condition| format!("xmllint --xpath '//testcase[@classname=\"tests\"]{condition}/@name'");
    let script =
        format!("{} 1.xml; {} 1.xml; {} 1.xml 2.xml", cases("[skipped]"), cases("[failure]"), cases("[not(*)]"));
    let wanted = ["lockdep.sh", "port.sh", "port.sh: rate is FDR", "port.sh: state is ACTIVE", "pulled-cable.sh"];
    assert_eq!(debian_host::run(env, &script)?, wanted.map(|name| format!(" name=\"{name}\"\n")).concat());

    let ktap = text(env, "1.ktap")?;
    let results = Vec::from_iter(ktap.lines().filter(|line| !line.trim_start().starts_with('#'))).join("\n");
    let wanted = "KTAP version 1\n1..2\n  KTAP version 1\n  1..1\n  ok 1 the_driver_probes\nok 1 boot\n  \
        KTAP version 1\n  1..2\n  ok 1 lockdep.sh # SKIP the kernel has no lockdep\n    KTAP version 1\n    1..2\n    \
        ok 1 state is ACTIVE\n    not ok 2 rate is FDR\n  not ok 2 port.sh\nnot ok 2 tests";
    assert_eq!(results, wanted);
    let capture = fs::read(env.log_dir.join("logs/tests/pulled-cable.sh/results/replugged.pcapng"))?;
    let (mut reader, mut packets) = (PcapNgReader::new(&capture[..])?, 0);
    while let Some(block) = reader.next_block() {
        packets += usize::from(matches!(block?.0, Block::EnhancedPacket(_)));
    }
    assert!(packets > 0);
    Ok(())
}

fn a_mistake_in_the_folder_is_refused_before_anything_boots(env: &mut TestEnv) -> Outcome {
    let refused = |words: &str, wanted: &str| -> Outcome {
        let ended = call(env, &format!("test --tests t --logs logs --ktap a.ktap {words}"))?;
        assert_eq!(ended.assert(200, &[wanted]).stdout, "");
        assert_contains(&text(env, "a.ktap")?, wanted);
        Ok(())
    };
    refused("", "cannot read the folder t")?;
    fs::create_dir_all(env.log_dir.join("t/below"))?;
    fs::write(env.log_dir.join("t/bad.toml"), "version = 1\n[[step]]\ndo = \"link down node2\"\n")?;
    refused("", "t has no test")?;
    let test = env.log_dir.join("t/b");
    fs::write(&test, "#!/bin/sh\n")?;
    refused("", "t/b is not executable")?;
    write_tests(env, &[("a", "")])?;
    let cases = [
        ("#!/bin/sh\n\n# qibemu: ndoes = 2", "t/b:3: there is no key \"ndoes\"; the keys are nodes, cpus"),
        ("#!/bin/sh\rtrue\r", "t/b:1: carriage returns break this script"),
        ("true\n", "t/b:1: a test starts with #!"),
        ("#!/bin/sh\n# qibemu: nodes = 0", "t/b:2: nodes = 0: 0 is not in 1..=64"),
        ("#!/bin/sh\n# qibemu: driver = mine", "t/b:2: driver = mine: it is stock or extended"),
        ("#!/bin/sh\n# qibemu: timeout = 0", "t/b:2: timeout = 0: it is a number of seconds"),
        ("#!/bin/sh\n# qibemu: allow-warning = (", "t/b:2: allow-warning = (: regex parse error"),
        ("#!/bin/sh\n# qibemu: topology = none.toml", "t/b:2: topology = none.toml: cannot read t/none.toml"),
        ("#!/bin/sh\n# qibemu: sm = none\n# qibemu: board = qle1", "t/b:3: invalid value 'qle1'"),
        (
            "#!/bin/sh\n# qibemu: scenario = bad.toml",
            "t/b:2: the server refused: t/bad.toml:3: there is no node \"node2\"",
        ),
    ];
    for (script, wanted) in cases {
        write_script(&test, script)?;
        refused("", wanted)?;
    }
    write_script(&test, "#!/bin/sh\n")?;
    refused("t::a t::c", "no test has such a name as \"t::c\"")?;
    call(env, "test --tests t --junit t/b")?.assert(200, &["same file"]);
    for logs in ["t", "."] {
        call(env, &format!("test --tests t --logs {logs}"))?.assert(200, &["among the tests"]);
    }
    call(env, "test --tests t --shard 0/2")?.assert(200, &["I runs from 1 to N"]);
    let list = |words| Ok(call(env, &format!("test --list --tests t {words}"))?.assert(0, &[]).stdout.clone());
    let lists = ["", "T::B", "--shard 2/2", "--shard 3/3"].into_iter().map(list).collect::<Outcome<Vec<_>>>()?;
    assert_eq!(lists, ["t::a\nt::b\n", "t::b\n", "t::b\n", ""]);
    Ok(())
}

fn a_script_from_windows_runs_and_the_users_files_stay(env: &mut TestEnv) -> Outcome {
    let script = "\u{feff}#!/bin/sh\r\n# qibemu: cpus = 2\r\ntest $(nproc) = 2\r\n";
    fs::create_dir(env.log_dir.join("t"))?;
    write_script(&env.log_dir.join("t/a"), script)?;
    fs::create_dir_all(env.log_dir.join("logs/t/a"))?;
    fs::write(env.log_dir.join("logs/t/a/notes"), "the user's")?;
    for _ in 0..2 {
        assert_contains(&call(env, "test --tests t --logs logs")?.assert(0, &[]).stdout, "1 passed");
    }
    assert_eq!(text(env, "logs/t/a/notes")?, "the user's");
    assert_eq!(text(env, "t/a")?, script);
    Ok(())
}

fn each_ending_gets_its_verdict(env: &mut TestEnv) -> Outcome {
    const WARN: &str = "echo connected >/sys/class/net/ib0/mode";
    let tests = [
        ("1-leaves", "touch /tmp/left left /results/left; sleep 1000 & cat"),
        ("2-is fresh", "[[ ! -e /tmp/left && ! -e left && ! -e /results/left && -f ../beside ]]"),
        ("3-allows", &format!("# qibemu: allow-warning = packet drops\n{WARN}; . qibemu.sh; set -x; xfail known")),
        ("4-warns", &format!("{WARN}; echo ok 1; exit 4")),
        ("5-syntax", "if"),
        ("6-hangs", "# qibemu: timeout = 1\nsleep 1000"),
    ];
    write_tests(env, &tests)?;
    fs::write(env.log_dir.join("beside"), "")?;
    let ended = call(env, "test --tests t --logs logs")?;
    let stdout = &ended.assert(1, &["FAILED: t::4-warns, t::5-syntax, t::6-hangs"]).stdout;
    let wanted = "ok 1-leaves, ok 2-is fresh, xfail 3-allows, FAILED 4-warns, FAILED 5-syntax, FAILED 6-hangs";
    assert_eq!(outcomes(stdout), wanted);
    ["enabling connected mode", "syntax error", "did not end within 1s"]
        .iter()
        .for_each(|it| assert_contains(stdout, it));
    assert_contains(&text(env, "logs/t/5-syntax/command.log")?, "syntax error");
    assert!(env.log_dir.join("logs/t/1-leaves/results/left").exists());

    // An empty shard passes, and leaves nothing of the last run to be taken for its own.
    assert_contains(&call(env, "test --tests t --logs logs --shard 9/9")?.assert(0, &[]).stdout, "0 passed, 0 failed");
    assert!(!env.log_dir.join("logs/t").exists());
    Ok(())
}

fn a_guest_records_only_among_its_results(env: &mut TestEnv) -> Outcome {
    let script = r#"set -ex; cd /results
        ln -s ../mine link; ln -s .. above; mkdir folder
        for file in ../mine /results/../mine above/mine "$1/mine" .. '' --port=node1 folder; do
            qibemu ctl capture start "$file" && exit 1
        done
        qibemu ctl capture start a.pcapng "$1/mine" && exit 1
        qibemu ctl capture start link
        qibemu ctl capture start link && exit 1
        qibemu ctl trace start /results/events --kind link
        qibemu ctl link down node1
        qibemu ctl capture stop"#;
    fs::write(env.log_dir.join("script"), script)?;
    fs::write(env.log_dir.join("mine"), "mine")?;
    let ended = finish(qibemu(env, "run --logs logs --results out -- bash script").arg(&env.log_dir))?;
    assert_contains(&ended.assert(0, &["with a FILE directly in /results"]).stdout, "The capture to \"/results/link\"");
    assert_eq!(text(env, "mine")?, "mine");
    let mut names = Vec::from_iter(fs::read_dir(env.log_dir.join("out"))?.map(|entry| entry.unwrap().file_name()));
    names.sort();
    assert_eq!(names, ["above", "events", "folder", "link"]);
    assert!(fs::read(env.log_dir.join("out/link"))?.starts_with(b"\n\r\r\n"), "this is how pcapng starts");
    assert_contains(&call(env, "trace out/events")?.assert(0, &[]).stdout, "Down");
    Ok(())
}

fn each_test_gets_the_lab_that_it_asks_for(env: &mut TestEnv) -> Outcome {
    let large = "# qibemu: cpus = 2\n# qibemu: memory = 512M\n# qibemu: disk = 8M\n# qibemu: board = qle7342
        # qibemu: param = krcvqs=2\n# qibemu: driver = extended\n# qibemu: append = planted=1\nset -ex
        [[ $(nproc) = 2 && -b /dev/disk/by-id/virtio-scratch1 && -d /sys/class/infiniband/qib0/ports/2 ]]
        (($(awk '/MemTotal/ { print $2 }' /proc/meminfo) < 512 << 10))
        [[ $(cat /sys/module/ib_qib/parameters/{krcvqs,max_srqs}) = $'2\\n7' ]]
        grep planted=1 /proc/cmdline; ibv_devinfo -v | grep MEM_MGT_EXTENSIONS";
    let cabled = "# qibemu: nodes = 2\n# qibemu: topology = data/pair.toml\n# qibemu: sm = none
        set -e; . qibemu.sh; wait_port node2 init; opensm --daemon; wait_port node2 active
        [[ $(ibnodes | cut -f1 | xargs) = 'Ca Ca' ]]";
    let played = "# qibemu: scenario = data/pull.toml\n. qibemu.sh; wait_port node1 down";
    write_tests(env, &[("cabled", cabled), ("large", large), ("played", played), ("unloads", "# qibemu: unload")])?;
    let data = env.log_dir.join("t/data");
    fs::create_dir(&data)?;
    fs::write(data.join("pair.toml"), include_str!("../../../../qemu-configs/topologies/back-to-back.toml"))?;
    fs::write(data.join("pull.toml"), "version = 1\n[[step]]\ndo = \"link down node1\"\n")?;
    let ended = call(env, "test --tests t --logs logs --param max_srqs=7 --param krcvqs=3")?;
    assert_eq!(
        outcomes(&ended.assert(0, &["cannot scan for leaks"]).stdout),
        "ok cabled, ok large, ok played, ok unloads"
    );
    Ok(())
}

fn a_skip_passes_only_if_it_hides_nothing(env: &mut TestEnv) -> Outcome {
    write_tests(env, &[("fails", "echo sought; false"), ("passes", ""), ("skips", "exit 4")])?;
    write_tests(env, &[("unfit", "# qibemu: param = no_such=1")])?;
    write_script(&env.log_dir.join("t/lost"), "#!/usr/bin/env no-such\n")?;
    let cases = [
        ("passes skips", 0, "ok passes, skipped skips"),
        ("skips", 125, "skipped skips"),
        ("passes skips --shard 2/2", 0, "skipped skips"),
        ("passes unfit", 125, "ok passes, skipped unfit"),
        ("fails passes --bad-if other", 125, "skipped fails, ok passes"),
        ("fails passes --bad-if sought --fail-fast", 1, "FAILED fails"),
        ("lost passes", 200, "FAILED lost"),
    ];
    for (words, code, wanted) in cases {
        let ended = call(env, &format!("test --tests t --logs logs {words}"))?;
        assert_eq!(outcomes(&ended.assert(code, &[]).stdout), wanted, "{words}");
    }
    Ok(())
}

fn the_shell_functions_wait_and_fail(env: &mut TestEnv) -> Outcome {
    let script = r#"set -eu; . qibemu.sh
        (sleep 1; on node2 sh -c 'echo "<6>late line" >/dev/kmsg') &
        wait_log node2 '^late l.ne$'
        packets=$(counter node2:1 port_rcv_packets)
        start_server node2 sh -c 'sleep 1; exec rping -s -C 5'
        rping -c -a node2 -C 5
        wait_server
        wait_counter node2 port_rcv_packets $((packets + 5))
        run_pair node2 ibv_rc_pingpong --iters 5 >/dev/null
        export WAIT_TIMEOUT=0
        for call in 'wait_log node1 late.line' 'wait_port node2 down' 'wait_port node2 up' 'wait_until false' \
            'wait_counter node1 link_downed 200' 'wait_counter node1 no_such 0' 'start_server node2 sleep 100' \
            'test "$(counter node1 no_such)" = 0'; do
            $1 -c ". qibemu.sh; $call; echo it went on" 2>&1 || echo "$?"
        done
        WAIT_TIMEOUT=60
        $1 -c '. qibemu.sh; run_pair node2 false; echo it went on' 2>&1 || echo "$?""#;
    fs::write(env.log_dir.join("script"), script)?;
    let ended = run(env, "--nodes 2 -- sh -c 'sh script sh && bash script bash'")?;
    let stdout = &ended.assert(0, &[]).stdout;
    assert_eq!(
        (stdout.lines().filter(|&line| line == "1").count(), stdout.contains("went on")),
        (18, false),
        "{stdout}"
    );
    assert_contains(stdout, "FAIL: waited 0 s for node2 to be down; last seen: 4: ACTIVE");
    assert_contains(stdout, "FAIL: false on node2 exited with 1");
    Ok(())
}
