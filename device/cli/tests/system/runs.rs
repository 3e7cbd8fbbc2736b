//! `qibemu run`, `shell` and `test`, as a user calls them.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::pty::{Winsize, openpty};
use qibemu_lab::Cache;
use qibemu_suite::{Group, Outcome, TestEnv, assert_contains, step_timeout, tests, wait_for};

use crate::command::{Ended, await_qemu, call, children, finish, module, module_from, qibemu, run, write_script};

pub fn group() -> Group {
    let tests = tests![
        a_script_of_a_user_who_is_not_root_drives_two_nodes,
        a_failed_command_gives_1_and_leaves_what_repeats_it,
        a_panic_on_another_node_gives_1,
        a_kernel_that_cannot_be_tested_gives_125,
        a_broken_rig_gives_200,
        guests_have_no_network_and_write_only_to_the_results,
        an_iommu_passes_sound_dma_and_fails_stray_dma,
        nothing_outlives_a_killed_run,
        only_a_kernel_that_was_tried_can_fail_ci,
        #[Long]
        the_latest_kernel_gets_the_driver_and_compiles_it_once,
        #[Long]
        a_driver_that_does_not_build_gives_125_and_the_first_error,
        #[Long]
        the_suite_passes_on_the_latest_kernel,
        #[Long]
        stray_dma_lands_unseen_without_an_iommu,
        #[Long]
        a_kernel_that_leaves_the_iommu_off_gives_125,
        #[Long]
        the_suite_runs_behind_an_iommu,
        #[Long]
        the_suite_keeps_clear_of_the_drivers_faults_behind_an_iommu,
        #[Long]
        the_driver_maps_a_contexts_queues_wrongly_behind_an_iommu,
        #[Long]
        checked_datagrams_panic_no_kernel_behind_an_iommu,
        a_kernel_without_9p_gets_copies_of_the_folders,
        #[Long]
        a_kernel_that_dies_at_boot_gives_125,
        #[Long]
        a_driver_that_does_not_probe_gives_1,
        a_killed_qemu_gives_200,
        #[Long]
        rules_tell_the_sought_failure_from_others,
        guests_have_every_module_a_rebuilt_one_and_empty_disks,
        #[Long]
        storage_tools_work_and_udev_loads_no_module,
        #[Long]
        a_users_root_gets_disks_and_no_drivers_for_the_board,
        #[Long]
        a_package_and_the_network_come_on_request,
        #[Long]
        the_shell_has_a_terminal_on_any_node,
        #[Long]
        node1_waits_for_a_debugger,
        #[Long]
        the_suite_runs_from_the_binary_and_writes_its_reports,
    ];
    Group::Separate { name: "runs", tests }
}

fn a_script_of_a_user_who_is_not_root_drives_two_nodes(env: &mut TestEnv) -> Outcome {
    let script = r#"set -e
        printf '[%s]' "$@" "$A" "$PASSED_ON" "$PWD" "$(cat)" "$(nproc)" "$(</sys/module/ib_qib/parameters/krcvqs)"
        echo >>script; echo kept >/results/file
        on node2 ibv_rc_pingpong >/dev/null & until ibv_rc_pingpong node2 &>/dev/null; do :; done; wait $!
        echo in | on node2 sh -c 'echo "[$(hostname) $(cat) $A]"; echo loud >&2; exit 3' || echo "[$?]"
        seq 300000 | on node2 cat | cmp - <(seq 300000)
        qibemu ctl link down node2; on node2 sh -c 'until grep DOWN /sys/class/infiniband/*/ports/1/state; do :; done'
        qibemu ctl capture start /tmp/file || on node3 true || echo refused"#;
    fs::write(env.log_dir.join("script"), script)?;
    let words = r#"run --nodes 2 --cpus 2 --param krcvqs=2 --env 'A=a b' --env PASSED_ON --results out -- bash script '' '$x "' --nodes"#;
    let mut command = Command::new("unshare");
    command.args(["--map-user=1", "--map-group=1"]).arg(&env.qibemu).args(shell_words::split(words)?);
    fs::write(env.log_dir.join("input"), "piped")?;
    let ended =
        finish(command.current_dir(&env.log_dir).env("PASSED_ON", "é").stdin(File::open(env.log_dir.join("input"))?))?;
    ended.assert(0, &["loud\n", "a guest can run only", "no node \"node3\""]);
    let folder = env.log_dir.canonicalize()?;
    let first = format!("[][$x \"][--nodes][a b][é][{}][piped][2][2]", folder.display());
    assert_eq!(ended.stdout, first + "[node2 in a b]\n[3]\n1: DOWN\nrefused\n");
    assert_eq!(
        [fs::read_to_string(folder.join("script"))?, fs::read_to_string(folder.join("out/file"))?],
        [script, "kept\n"]
    );
    Ok(())
}

fn a_failed_command_gives_1_and_leaves_what_repeats_it(env: &mut TestEnv) -> Outcome {
    let ended = call(env, "run --kernel 6.1 -- false \"it's\"")?;
    ended.assert(1, &["FAILED: `false` exited with 1", "node1: a known false alarm: memcpy"]);
    let logs = ended.logs()?;
    assert_contains(&fs::read_to_string(logs.join("node1.kernel.log"))?, "Linux version 6.1.");
    assert_contains(&fs::read_to_string(logs.join("server.log"))?, "node1");
    assert_contains(&fs::read_to_string(logs.join("repeat.sh"))?, r"run --kernel 6.1 -- false 'it'\''s'");
    assert!(logs.join("node1.console.log").exists());
    Ok(fs::remove_dir_all(logs)?)
}

fn a_panic_on_another_node_gives_1(env: &mut TestEnv) -> Outcome {
    let script = r#"'on node2 sh -c "echo c >/proc/sysrq-trigger"; sleep infinity'"#;
    let ended = run(env, &format!("--kernel 6.1 --nodes 2 --no-driver -- sh -c {script}"))?;
    ended.assert(1, &["node2: the guest panicked", "sysrq triggered crash"]);
    Ok(())
}

fn a_kernel_that_cannot_be_tested_gives_125(env: &mut TestEnv) -> Outcome {
    run(env, "--kernel /dev/null")?.assert(125, &["cannot be tested: /dev/null is not a bzImage"]);
    for words in ["--kernel 6.18", "--kernel debain:6.18", "--module nope.ko", "--module nope"] {
        run(env, words)?.assert(200, &["cannot be read"]);
    }
    fs::create_dir(env.log_dir.join("linux"))?;
    fs::write(env.log_dir.join("linux/Makefile"), "")?;
    for words in ["--kernel linux/arch/x86/boot/bzImage", "--module linux/unbuilt.ko"] {
        run(env, words)?.assert(125, &["cannot be read"]);
    }
    run(env, "--kernel .")?.assert(125, &["not a kernel's build folder"]);
    run(env, "--module /dev/null")?.assert(125, &["is not a kernel module"]);
    module(env, "grumble", r#"WARN(1, "planted"); return 0;"#)?;
    run(env, "--kernel 6.1 --module grumble.ko")?.assert(125, &["was built for Linux 6.12."]);

    // The boot protocol's magic, and a pointer to the version.
    let mut image = vec![0; 0x300];
    image[0x202..0x206].copy_from_slice(b"HdrS");
    image[0x20f] = 1;
    fs::write(env.log_dir.join("bzImage"), [&image[..], b"6.6.6 (a@b)\0"].concat())?;
    let config = call(env, "kconfig")?.stdout.replace("CONFIG_SQUASHFS=y", "");
    fs::write(env.log_dir.join("config-6.6.6"), config)?;
    run(env, "--kernel bzImage")?.assert(125, &["Linux 6.6.6 lacks CONFIG_SQUASHFS;"]);
    Ok(())
}

fn a_broken_rig_gives_200(env: &mut TestEnv) -> Outcome {
    for verb in ["run", "test"] {
        finish(qibemu(env, verb).env("QIBEMU_QEMU", env.log_dir.join("none")))?
            .assert(200, &["the rig is broken: QIBEMU_QEMU"]);
        call(env, &format!("{verb} --kernal 6.1"))?.assert(200, &["--kernel"]);
    }
    run(env, "--kernel 6.1 --no-driver -- ./nothing.sh")?.assert(200, &["no program `./nothing.sh`"]);
    let (_, unread) = std::io::pipe()?;
    assert_eq!(qibemu(env, "run --kernel /dev/null").stderr(unread).status()?.code(), Some(125));
    run(env, "--scenario missing.toml")?.assert(200, &["missing.toml"]);
    run(env, "--package 'a;b'")?.assert(200, &["not the name of a Debian package"]);
    call(env, "test no-such-test")?.assert(200, &["no test has such a name"]);
    call(env, "test --list stock:: nsf::")?.assert(200, &["no test has such a name as \"nsf::\""]);
    call(env, "test --list stock:: multipath")?.assert(200, &["need --long and --driver extended"]);
    Ok(())
}

fn guests_have_no_network_and_write_only_to_the_results(env: &mut TestEnv) -> Outcome {
    let folder = env.log_dir.canonicalize()?.join("work");
    let script = r#"
        echo $(ls /sys/class/net) [$(lspci -d ::0200)$(ip route)] $(cat /sys/block/vd*/ro)
        echo >>script; echo >new
        mount -o remount,rw /run/qibemu/host; echo >/run/qibemu/host/direct; rm /run/qibemu/host/script
        echo >/results/../above; ln -s "$PWD" /results/link; echo >/results/link/linked; echo >/results/kept
        for words in "trace start $PWD/trace" "capture start $PWD/capture" "status --control=$PWD/socket"; do
            qibemu ctl $words; echo $?
        done"#;
    fs::create_dir(&folder)?;
    fs::write(folder.join("script"), script)?;
    let ended = finish(qibemu(env, "run --kernel 6.1 --no-driver --results out -- bash script").current_dir(&folder))?;
    assert_eq!(ended.assert(0, &["direct: Read-only file system"]).stdout, "lo [] 1 1\n255\n255\n255\n");
    let files = finish(Command::new("sh").args(["-c", "find work | LC_ALL=C sort; ls"]).current_dir(&env.log_dir))?;
    assert_eq!(files.stdout, "work\nwork/out\nwork/out/kept\nwork/out/link\nwork/script\nwork\n");
    assert_eq!(fs::read_to_string(folder.join("script"))?, script);
    Ok(())
}

const STRAY: &str = "insmod stray.ko; dmesg | grep -o 'stray: [a-z]* 0x.*'";

/// The address of each of the module's three transfers, and what became of its page.
fn strays(ended: &Ended) -> (Vec<&str>, Vec<&str>) {
    ended.stdout.lines().filter_map(|line| line.strip_prefix("stray: ")?.split_once(' ')?.1.split_once(' ')).unzip()
}

fn an_iommu_passes_sound_dma_and_fails_stray_dma(env: &mut TestEnv) -> Outcome {
    module_from(env, "stray", include_str!("stray_dma.c"))?;
    let check = "on node2 qibemu-datacheck >/dev/null & qibemu-datacheck --op write --op read --max-size 200000 node2";
    let ended = run(env, &format!("--iommu --nodes 2 -- sh -ec \"{check}; wait; rmmod ib_qib; {STRAY}\""))?;
    assert_eq!(ended.stdout.matches("all intact").count(), 2, "{}{}", ended.stdout, ended.stderr);
    let (addresses, pages) = strays(&ended);
    assert_eq!(pages, ["written", "untouched", "untouched"]);
    for address in &addresses[1..] {
        ended.assert(1, &["FAILED: node1: DMA write of", &format!("bytes at {address} are not all memory")]);
    }
    assert_eq!(ended.stderr.matches(": DMA ").count(), 2, "{}", ended.stderr);
    Ok(())
}

fn stray_dma_lands_unseen_without_an_iommu(env: &mut TestEnv) -> Outcome {
    module_from(env, "stray", include_str!("stray_dma.c"))?;
    assert_eq!(strays(run(env, &format!("--no-driver -- sh -c \"{STRAY}\""))?.assert(0, &[])).1, ["written"; 3]);
    Ok(())
}

fn a_kernel_that_leaves_the_iommu_off_gives_125(env: &mut TestEnv) -> Outcome {
    run(env, "--iommu --append intel_iommu=off")?.assert(125, &["CONFIG_INTEL_IOMMU"]);
    Ok(())
}

fn the_suite_runs_behind_an_iommu(env: &mut TestEnv) -> Outcome {
    let ended = call(env, "test --iommu --kernel 6.1 --logs logs stock::ud_data stock::the_driver_reloads")?;
    assert_contains(&ended.assert(0, &[]).stdout, "2 passed, 0 failed, 0 skipped");
    let log = fs::read_to_string(env.log_dir.join("logs/stock/ud_data_arrives_intact/node2.kernel.log"))?;
    assert_contains(&log, "0000:01:00.0: Adding to iommu group");
    Ok(())
}

fn the_suite_keeps_clear_of_the_drivers_faults_behind_an_iommu(env: &mut TestEnv) -> Outcome {
    let tests = "sends_by_sdma the_psm_checker dma_reaches_above_4_gib a_halted_sdma_engine a_failed_read";
    let ended = call(env, &format!("test --iommu --logs logs {tests}"))?;
    assert_contains(&ended.assert(0, &[]).stdout, "3 passed, 0 failed, 2 skipped");
    assert_contains(&ended.stdout, "which ib_qib maps wrongly behind an IOMMU");
    Ok(())
}

/// Once this fails, the suite need no longer skip the tests of user contexts.
fn the_driver_maps_a_contexts_queues_wrongly_behind_an_iommu(env: &mut TestEnv) -> Outcome {
    for kernel in ["6.1", "6.12"] {
        run(env, &format!("--iommu --kernel {kernel} -- qibemu-ipathcheck pio"))?.assert(1, &["Bad pagetable"]);
    }
    Ok(())
}

/// One buffer in eight has no page after it. So many rounds bring the largest message to one of those.
fn checked_datagrams_panic_no_kernel_behind_an_iommu(env: &mut TestEnv) -> Outcome {
    let script = "on node2 qibemu-datacheck --surplus 4 &
        qibemu-datacheck --surplus 4 --transport ud --op send-imm --rounds 32 node2 && wait $!";
    assert_contains(
        &run(env, &format!("--iommu --nodes 2 -- bash -c '{script}'"))?.assert(0, &[]).stdout,
        "all intact",
    );
    Ok(())
}

fn nothing_outlives_a_killed_run(env: &mut TestEnv) -> Outcome {
    let temporary = tempfile::tempdir()?;
    let mut run = qibemu(env, "run -- sleep infinity").env("TMPDIR", temporary.path()).spawn()?;
    await_qemu(run.id())?;
    let children = children(run.id())?;
    assert!(children.iter().any(|(_, line)| line.contains("\0serve\0")) && fs::read_dir(&temporary)?.count() > 0);
    run.kill()?;
    run.wait()?;
    let is_gone = |(id, _): &(i32, String)| fs::read(format!("/proc/{id}/cmdline")).unwrap_or_default().is_empty();
    wait_for("all to go", || Ok((children.iter().all(is_gone) && fs::read_dir(&temporary)?.count() == 0).then_some(())))
}

fn a_killed_qemu_gives_200(env: &mut TestEnv) -> Outcome {
    for signal in [qibemu_lab::Signal::SIGKILL, qibemu_lab::Signal::SIGTERM] {
        let words = "run --logs logs --kernel 6.1 --no-driver -- sh -c 'echo; sleep infinity'";
        let mut run = qibemu(env, words).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        run.stdout.as_mut().ok_or("no pipe")?.read_exact(&mut [0])?;
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(await_qemu(run.id())?), signal)?;
        assert_eq!(run.wait()?.code(), Some(200), "{signal}");
    }
    Ok(())
}

fn a_kernel_without_9p_gets_copies_of_the_folders(env: &mut TestEnv) -> Outcome {
    fs::write(env.log_dir.join("file"), "text")?;
    let script = "'! grep 9p /proc/mounts && mkdir /results/deep && cp file /results/deep'";
    run(env, &format!("--no-driver --append modprobe.blacklist=9p --results out -- sh -c {script}"))?.assert(0, &[]);
    assert_eq!(fs::read_to_string(env.log_dir.join("out/deep/file"))?, "text");
    Ok(())
}

fn a_kernel_that_dies_at_boot_gives_125(env: &mut TestEnv) -> Outcome {
    run(env, "--append rdinit=/none")?.assert(125, &["Kernel panic"]);
    Ok(())
}

fn a_driver_that_does_not_probe_gives_1(env: &mut TestEnv) -> Outcome {
    module(env, "ib_qib", "return 0;")?;
    run(env, "--module ib_qib.ko")?.assert(1, &["ib_qib did not take the adapter"]);
    Ok(())
}

fn rules_tell_the_sought_failure_from_others(env: &mut TestEnv) -> Outcome {
    module(env, "grumble", r#"WARN(1, "planted"); return 0;"#)?;
    let with = |rules: &str| run(env, &format!("--no-driver {rules} -- insmod grumble.ko"));
    with("--allow-warning '^planted$' --repeat 2")?.assert(0, &["allowed by --allow-warning", "run 2 of 2"]);
    with("--bad-if grumble.c")?.assert(1, &["--bad-if matches"]);
    with("--bad-if qib_sdma")?.assert(125, &["--bad-if matches nothing"]);
    run(env, "--no-wait --param krcvq=2")?.assert(125, &["no module parameter \"krcvq\""]);
    Ok(())
}

fn guests_have_every_module_a_rebuilt_one_and_empty_disks(env: &mut TestEnv) -> Outcome {
    // The kernel's own has neither this alias nor a dependency.
    let source = r#"#include <linux/crc7.h>
        #include <linux/module.h>
        static int start(void) { pr_info("rebuilt %d\n", crc7_be(0, "", 0)); return 0; }
        static void stop(void) {}
        module_init(start); module_exit(stop); MODULE_ALIAS("new-name"); MODULE_LICENSE("GPL");"#;
    module_from(env, "dummy", source)?;
    let script = r#"set -ex
        modprobe -r dummy; modprobe new-name; [[ $(dmesg | grep -c rebuilt) = 2 ]]
        ip link add type vcan; losetup --find; modprobe null_blk; ls /sys/kernel/config/nullb
        cd /dev/disk/by-id; [[ $(blockdev --getsize64 virtio-scratch{1,2} | xargs) = "1048576 1099511627776" ]]
        cmp -n 1M virtio-scratch1 /dev/zero; echo used | dd of=virtio-scratch1 conv=fsync"#;
    fs::write(env.log_dir.join("script"), script)?;
    for _start in ["first", "warm"] {
        run(env, "--no-wait --module dummy.ko --disk 1M --disk 1T -- bash script")?.assert(0, &[]);
    }
    Ok(())
}

fn storage_tools_work_and_udev_loads_no_module(env: &mut TestEnv) -> Outcome {
    let script = r#"set -ex
        udevadm trigger --action=add --settle; [[ ! -e /sys/module/ib_qib ]]
        modprobe -a ib_qib ib_ipoib sd_mod scsi_debug dm-multipath; udevadm settle
        ls /sys/class/net/ib0 /sys/class/infiniband/qib0
        targetcli /backstores/block create disk /dev/disk/by-id/virtio-scratch1
        multipath -a /dev/sda; multipathd
        until ls /dev/disk/by-id/dm-uuid-mpath-*; do sleep 1; done"#;
    fs::write(env.log_dir.join("script"), script)?;
    run(env, "--no-driver --package udev,targetcli-fb,multipath-tools --disk 8M --timeout 100 -- bash script")?
        .assert(0, &[]);
    Ok(())
}

fn a_users_root_gets_disks_and_no_drivers_for_the_board(env: &mut TestEnv) -> Outcome {
    let script = "udevadm settle; blockdev --getsize64 /dev/disk/by-id/virtio-scratch1; modprobe sch_netem; lsmod";
    let mut command = qibemu(env, "run --logs logs --disk 1M --root");
    let ended = finish(command.arg(Cache::from_env()?.systemd_root()?).args(["--", "sh", "-ec", script]))?;
    let printed = &ended.assert(0, &[]).stdout;
    assert!(
        printed.starts_with("1048576\n") && printed.contains("sch_netem") && !printed.contains("ahci"),
        "{printed}"
    );
    Ok(())
}

fn a_package_and_the_network_come_on_request(env: &mut TestEnv) -> Outcome {
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    let script = format!("'echo 6*7 | bc >/dev/tcp/10.0.2.2/{}'", listener.local_addr()?.port());
    run(env, &format!("--no-driver --package bc --network -- bash -c {script}"))?.assert(0, &[]);
    assert_eq!(std::io::read_to_string(listener.accept()?.0)?, "42\n");
    assert_eq!(run(env, "--no-driver -- ls /sys/class/net")?.assert(0, &[]).stdout, "lo\n");
    Ok(())
}

fn the_shell_has_a_terminal_on_any_node(env: &mut TestEnv) -> Outcome {
    let pty = openpty(&Winsize { ws_row: 33, ws_col: 111, ws_xpixel: 0, ws_ypixel: 0 }, None)?;
    let (mut keyboard, screen) = (File::from(pty.master), env.log_dir.join("screen"));
    let mut command = qibemu(env, "shell node2 --nodes 2 --kernel 6.1 --no-driver");
    let mut shell = command.stdin(pty.slave.try_clone()?).stdout(pty.slave.try_clone()?).stderr(pty.slave).spawn()?;
    drop(command);
    let (mut output, mut record) = (keyboard.try_clone()?, File::create(&screen)?);
    std::thread::spawn(move || std::io::copy(&mut output, &mut record));
    let mut seen = 0;
    for (keys, answer) in [
        ("", "# "),
        ("echo $(hostname) $(stty size); sleep infinity\r", "node2 33 111"),
        ("\x03", "# "),
        ("on node1\r", "# "),
        ("echo $(hostname) $(stty size); exit\r", "node1 33 111"),
        ("", "# "),
    ] {
        keyboard.write_all(keys.as_bytes())?;
        seen += wait_for(answer, || Ok(fs::read_to_string(&screen)?[seen..].find(answer)))? + answer.len();
    }
    keyboard.write_all(b"exit\r")?;
    assert_eq!(wait_for("the end", || Ok(shell.try_wait()?))?.code(), Some(0));
    Ok(())
}

fn node1_waits_for_a_debugger(env: &mut TestEnv) -> Outcome {
    let folder = tempfile::tempdir()?;
    let socket = folder.path().join("gdb");
    let mut run = qibemu(env, &format!("run --no-driver --gdb={} -- grep nokaslr /proc/cmdline", socket.display()));
    let mut run = run.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let mut debugger = wait_for("the socket", || Ok(UnixStream::connect(&socket).ok()))?;
    debugger.set_read_timeout(Some(step_timeout()))?;
    // In gdb's remote protocol: why has it stopped? It answers SIGTRAP. Then detach.
    debugger.write_all(b"$?#3f")?;
    let mut answer = [0; 5];
    debugger.read_exact(&mut answer)?;
    assert_eq!(&answer, b"+$T05");
    debugger.write_all(b"+$D#44")?;
    assert_eq!(run.wait()?.code(), Some(0));
    Ok(())
}

fn the_suite_runs_from_the_binary_and_writes_its_reports(env: &mut TestEnv) -> Outcome {
    let ended = call(env, "test --kernel 6.1 --junit a.xml --ktap a.tap stock::rc_pingpong kernel_queue_pairs")?;
    assert_contains(&ended.assert(0, &[]).stdout, "2 passed, 0 failed, 0 skipped");
    assert_contains(
        &fs::read_to_string(env.log_dir.join("a.xml"))?,
        r#"<testcase classname="stock" name="rc_pingpong""#,
    );
    assert_contains(&fs::read_to_string(env.log_dir.join("a.tap"))?, "  ok 1 rc_pingpong\n");
    let ended = call(env, "test --logs logs --param max_srqs=0 --fail-fast stock::srq_pingpong stock::write")?;
    assert_contains(&ended.assert(1, &["FAILED: stock::srq_pingpong"]).stdout, "0 passed, 1 failed");
    assert_contains(&ended.stdout, "qibemu trace logs/stock/srq_pingpong/timeline.jsonl");
    assert_contains(&call(env, "trace logs/stock/srq_pingpong/timeline.jsonl")?.stdout, "ibv_srq_pingpong");
    Ok(())
}

fn the_latest_kernel_gets_the_driver_and_compiles_it_once(env: &mut TestEnv) -> Outcome {
    for is_first in [true, false] {
        let ended = run(env, "--kernel latest --nodes 2 -- ibstat")?;
        assert_contains(&ended.assert(0, &["the driver is carried from Linux 6.12"]).stdout, "State: Active");
        assert!(is_first || !ended.stderr.contains("Compiling"), "{}", ended.stderr);
    }
    Ok(())
}

fn a_driver_that_does_not_build_gives_125_and_the_first_error(env: &mut TestEnv) -> Outcome {
    fs::write(env.log_dir.join("shim.h"), "#error one\r\n#error two\r\n")?;
    let ended = run(env, "--kernel latest --shim shim.h")?;
    ended.assert(125, &["shim.h:1:2: error: #error one", "lab/guest/carried/compat.h"]);
    assert!(!ended.stderr.contains("#error two"), "{}", ended.stderr);
    Ok(())
}

fn the_suite_passes_on_the_latest_kernel(env: &mut TestEnv) -> Outcome {
    assert_contains(&call(env, "test --kernel latest")?.assert(0, &[]).stdout, " 0 failed, 0 skipped");
    Ok(())
}

/// A script stands in for qibemu, and fails as it would.
fn only_a_kernel_that_was_tried_can_fail_ci(env: &mut TestEnv) -> Outcome {
    let mock = env.log_dir.join("mock");
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/dev/test-latest");
    for (line, code, told) in [
        ("echo Linux 99.0.1+deb13-amd64 has no ib_qib; exit 125", 0, "WARNING: Debian has moved on to Linux 99.0.1,"),
        ("echo Linux 7.3.8+deb13-amd64 has no ib_qib; exit 125", 1, "FAILED"),
        ("echo Linux 7.3.8+deb13-amd64; echo State: Down", 1, "FAILED"),
        ("echo cannot fetch base-files 13.8+deb13u2; exit 200", 1, "FAILED"),
    ] {
        write_script(&mock, &format!("#!/bin/sh\n{line}\n"))?;
        finish(Command::new(&script).env("QIBEMU", &mock))?.assert(code, &[told]);
    }
    Ok(())
}
