//! The exit codes of `qibemu run`, in cases where a guest, a reader or the host could cause a wrong one.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use qibemu_suite::{Group, Outcome, TestEnv, assert_contains, tests};

use crate::command::{await_end, call, children, finish, module_from, qibemu, run, start, write_script};

/// The quickest boot.
pub const BARE: &str = "run --logs logs --kernel 6.1 --no-driver";

pub fn group() -> Group {
    let tests = tests![
        each_report_is_heard_whatever_becomes_of_the_console_and_the_buffer,
        a_gap_in_the_log_gives_200,
        stray_dma_gives_1_at_any_level_of_the_servers_log,
        the_config_fragment_has_the_detectors_of_hangs,
        each_round_gets_the_whole_script_and_no_helper_eats_it,
        a_script_that_cannot_be_read_or_started_gives_200,
        every_byte_reaches_a_slow_reader_and_bad_if,
        output_with_nowhere_to_go_gives_200,
        a_recording_with_nowhere_to_go_gives_200,
        the_timeout_holds_when_the_reader_stalls,
        the_timeout_holds_when_another_node_hangs,
        a_cpu_that_hangs_unnoticed_gives_1,
        a_pause_of_the_server_or_of_all_fails_no_sound_kernel,
        a_failure_after_a_pause_gives_200,
    ];
    Group::Separate { name: "verdicts", tests }
}

pub fn plant(env: &TestEnv) -> Outcome {
    module_from(env, "planted", include_str!("planted.c"))
}

/// Only three reports are quoted, so the others are allowed, which names them too.
fn each_report_is_heard_whatever_becomes_of_the_console_and_the_buffer(env: &mut TestEnv) -> Outcome {
    const LINES: [&str; 4] = [
        "BUG kmalloc-64 (Not tainted): Poison overwritten",
        "ib_qib 0000:01:00.0 ib0: NETDEV WATCHDOG: CPU: 0: transmit queue 0 timed out 5120 ms",
        "watchdog: Watchdog detected hard LOCKUP on cpu 1",
        "kmemleak: 2 new suspected memory leaks (see /sys/kernel/debug/kmemleak)",
    ];
    plant(env)?;
    let script = r#"dmesg -n 1
        for harm in cleared twins buried; do insmod planted.ko harm=$harm; dmesg -C; done
        for line; do echo "<6>$line" >/dev/kmsg; done
        cat /proc/sys/kernel/hung_task_warnings; grep -ow kasan_multi_shot /proc/cmdline"#;
    let mut command =
        qibemu(env, "run --logs logs --no-driver --allow-warning 'first_caller|Poison|NETDEV|LOCKUP|kmemleak'");
    let ended = finish(command.args(["--", "sh", "-c", script, "sh"]).args(LINES))?;
    ended.assert(1, &["reported:\n    planted: cleared\n    WARNING: CPU", "second_caller+0x", "planted: buried"]);
    assert_eq!((ended.stderr.matches("the kernel reported").count(), &*ended.stdout), (3, "-1\nkasan_multi_shot\n"));
    LINES.iter().for_each(|line| assert_contains(&ended.stderr, &format!("allowed by --allow-warning: node1: {line}")));
    let log = fs::read_to_string(env.log_dir.join("logs/node1.kernel.log"))?;
    assert_eq!(log.lines().filter(|line| line.starts_with("<7>") && line.contains("] 000000")).count(), 20_000);
    Ok(())
}

fn a_gap_in_the_log_gives_200(env: &mut TestEnv) -> Outcome {
    plant(env)?;
    run(env, "--no-driver -- sh -c '! insmod planted.ko harm=flood'")?.assert(200, &["of the kernel's log were lost"]);
    Ok(())
}

fn stray_dma_gives_1_at_any_level_of_the_servers_log(env: &mut TestEnv) -> Outcome {
    module_from(env, "stray", include_str!("stray_dma.c"))?;
    let mut command = qibemu(env, "run --logs logs --iommu --no-driver -- insmod stray.ko");
    finish(command.env("RUST_LOG", "error"))?.assert(1, &["FAILED: node1: DMA write of"]);
    Ok(())
}

/// `scripts/dev/test-detectors` sees them fire.
fn the_config_fragment_has_the_detectors_of_hangs(env: &mut TestEnv) -> Outcome {
    let fragment = call(env, "kconfig")?.stdout;
    for option in ["DEBUG_KERNEL", "DETECT_HUNG_TASK", "SOFTLOCKUP_DETECTOR", "HARDLOCKUP_DETECTOR"] {
        assert_contains(&fragment, &format!("\nCONFIG_{option}=y\n"));
    }
    Ok(())
}

fn each_round_gets_the_whole_script_and_no_helper_eats_it(env: &mut TestEnv) -> Outcome {
    let script = "qibemu ctl fault list >/dev/null
        on node1 true
        seq 3 >/tmp/list
        while read -r n; do on node1 echo $n; qibemu ctl status >/dev/null; done </tmp/list
        seq 4 5 | while read -r n; do on node1 echo $n; done
        on node1 wc -l </tmp/list; seq 99999 | on node1 wc -l
        echo the end\n";
    fs::write(env.log_dir.join("script"), script)?;
    let mut command = qibemu(env, &format!("{BARE} --repeat 2 -- bash"));
    let ended = finish(command.stdin(File::open(env.log_dir.join("script"))?))?;
    assert_eq!(ended.assert(0, &[]).stdout, "1\n2\n3\n4\n5\n3\n99999\nthe end\n".repeat(2));
    Ok(())
}

fn a_script_that_cannot_be_read_or_started_gives_200(env: &mut TestEnv) -> Outcome {
    let mut command = qibemu(env, &format!("{BARE} -- sh"));
    finish(command.stdin(File::open(&env.log_dir)?))?.assert(200, &["cannot read standard input"]);
    let path = env.log_dir.join("script");
    for (script, code) in
        [("#!/bin/sh\r\n", 200), ("#!/usr/bin/env python9\n", 200), ("#! /usr/bin/env sh\nexit 127\n", 1)]
    {
        write_script(&path, script)?;
        call(env, &format!("{BARE} -- ./script"))?.assert(code, &["./script"]);
    }
    Ok(())
}

fn every_byte_reaches_a_slow_reader_and_bad_if(env: &mut TestEnv) -> Outcome {
    let (mut reader, writer) = io::pipe()?;
    fcntl(&writer, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    let words = format!("{BARE} --bad-if 'ne+dle' -- sh -c 'head -c 65M /dev/zero; echo needle'");
    let child = qibemu(env, &words).stdout(writer).stderr(Stdio::piped()).spawn()?;
    reader.read_exact(&mut [0])?;
    sleep(Duration::from_secs(1));
    assert_eq!(1 + io::copy(&mut reader, &mut io::sink())?, (65 << 20) + 7);
    await_end(child)?.assert(1, &["--bad-if matches \"needle\""]);
    Ok(())
}

fn output_with_nowhere_to_go_gives_200(env: &mut TestEnv) -> Outcome {
    let full = File::options().write(true).open("/dev/full")?;
    finish(qibemu(env, &format!("{BARE} -- echo x")).stdout(full))?.assert(200, &["standard output: No space left"]);
    let mut child = start(&mut qibemu(env, &format!("{BARE} -- yes")))?;
    drop(child.stdout.take());
    await_end(child)?.assert(200, &["the reader of standard output has left"]);
    Ok(())
}

fn a_recording_with_nowhere_to_go_gives_200(env: &mut TestEnv) -> Outcome {
    for words in ["--capture -", "--trace -", "--trace /dev/stdout"] {
        run(env, words)?.assert(200, &["give it a file"]);
    }
    call(env, &format!("{BARE} --trace /dev/full"))?.assert(200, &["No space left"]);
    Ok(())
}

fn the_timeout_holds_when_the_reader_stalls(env: &mut TestEnv) -> Outcome {
    let child = start(&mut qibemu(env, &format!("{BARE} --timeout 3 -- yes")))?;
    await_end(child)?.assert(200, &["the reader of standard output held it up"]);
    Ok(())
}

fn the_timeout_holds_when_another_node_hangs(env: &mut TestEnv) -> Outcome {
    plant(env)?;
    let words =
        "run --logs logs --no-driver --nodes 2 --timeout 2 -- sh -c 'echo; on node2 insmod planted.ko harm=hang'";
    await_end(start(&mut qibemu(env, words))?)?
        .assert(1, &["`sh` did not end within 2s", "node2: the guest hangs", "[planted]"]);
    Ok(())
}

/// The command passes long before any watchdog would speak.
fn a_cpu_that_hangs_unnoticed_gives_1(env: &mut TestEnv) -> Outcome {
    plant(env)?;
    let script = "exec 3<> <(:); insmod planted.ko harm=later; read -t 3 -u 3 || :";
    let ended = run(env, &format!("--no-driver --cpus 2 --timeout 15 -- taskset -c 0 bash -c '{script}'"))?;
    ended.assert(1, &["FAILED: node1: the guest hangs"]);
    Ok(())
}

fn pause(process: i32, seconds: u64) -> Outcome {
    kill(Pid::from_raw(process), Signal::SIGSTOP)?;
    sleep(Duration::from_secs(seconds));
    Ok(kill(Pid::from_raw(process), Signal::SIGCONT)?)
}

fn go_on(child: &mut Child) -> Outcome {
    Ok(child.stdin.take().ok_or("no pipe")?.write_all(b"\n")?)
}

/// The stall is real only now and then, so the command adds one.
fn a_pause_of_the_server_or_of_all_fails_no_sound_kernel(env: &mut TestEnv) -> Outcome {
    let script = r#"counter=/sys/class/infiniband/qib0/ports/1/counters/symbol_error
        echo; while read -t 0.1; (($? > 128)); do cat $counter; done >/tmp/counts
        echo 'rcu: INFO: rcu_preempt detected stalls on CPUs/tasks:' >/dev/kmsg; cat /tmp/counts $counter | uniq"#;
    let mut child = start(qibemu(env, "run --logs logs --timeout 25 -- bash -c").arg(script).process_group(0))?;
    let server = children(child.id())?.into_iter().find(|(_, line)| line.contains("\0serve\0")).ok_or("no server")?;
    pause(server.0, 7)?;
    pause(-child.id().cast_signed(), 30)?;
    go_on(&mut child)?;
    assert_eq!(await_end(child)?.assert(0, &["since the host had paused the lab: node1: rcu"]).stdout, "0\n");
    Ok(())
}

fn a_failure_after_a_pause_gives_200(env: &mut TestEnv) -> Outcome {
    let mut child = start(qibemu(env, &format!("{BARE} -- bash -c 'echo; read; false'")).process_group(0))?;
    pause(-child.id().cast_signed(), 3)?;
    go_on(&mut child)?;
    await_end(child)?.assert(200, &["`bash` exited with 1", "the host paused the lab"]);
    Ok(())
}
