//! Real guests with no adapter: the agent, and each way in which a guest can fail.

use std::time::Duration;

use qibemu_lab::qemu_args::MemorySize;
use qibemu_lab::{Cache, DebianKernel, Error, Guest, Judge, Lab, Node, Output, Plan, Result, Signal};
use tempfile::TempDir;

const LONG: Duration = Duration::from_secs(180);

/// The logs go to a folder whose name would break a QEMU option.
fn boot(series: DebianKernel, adjust: impl FnOnce(&mut Guest)) -> (Result<Lab>, TempDir) {
    let logs = TempDir::with_prefix("it's a,b=c ").unwrap();
    let parts = Cache::from_env().unwrap().parts(series).unwrap();
    let mut guest = Guest { memory: MemorySize::mib(512), adapters: Vec::new(), ..Guest::new(parts) };
    adjust(&mut guest);
    (Lab::start(Plan::new(Vec::new(), vec![guest]), &Judge::default(), logs.path()), logs)
}

#[test]
fn a_guest_runs_commands_until_it_panics() {
    let (lab, _logs) = boot(DebianKernel::V6_12, |guest| guest.cpus = 2);
    let lab = lab.unwrap();
    let node = &lab.nodes()[0];
    assert_eq!(node.check("cat /proc/sys/kernel/panic_on_oops", LONG).unwrap(), "1\n");
    assert_eq!(
        node.check("hostname; uname -r | cut -d. -f1,2; nproc; ls /sys/class/net", LONG).unwrap(),
        "node1\n6.12\n2\nlo\n"
    );
    outputs_and_exit_codes_come_back(node);
    arguments_and_files_arrive_intact(node);
    jobs_run_side_by_side_and_die_when_told(node);
    a_missing_adapter_or_driver_is_named(node);

    let error = node.run("echo c >/proc/sysrq-trigger", LONG).unwrap_err();
    assert!(matches!(error, Error::Guest { .. }), "{error}");
    assert!(error.to_string().contains("sysrq triggered crash"), "{error}");
    assert!(matches!(node.run("true", LONG), Err(Error::Guest { .. })));
}

fn outputs_and_exit_codes_come_back(node: &Node) {
    let output = node.run("echo out; echo err >&2; exit 3", LONG).unwrap();
    assert_eq!(output, Output { code: 3, stdout: "out\n".into(), stderr: "err\n".into() });
    assert!(matches!(node.check("false", LONG), Err(Error::CommandFailed { code: 1, .. })));
    assert_eq!(node.exec(&["no-such-program"], &[]).unwrap().wait(LONG).unwrap().code, 127);
    let numbers: String = (1..=200_000).map(|n| format!("{n}\n")).collect();
    assert!(node.check("seq 200000", LONG).unwrap() == numbers);
    assert!(node.kernel_log().unwrap().contains("] Linux version 6.12."));
}

fn arguments_and_files_arrive_intact(node: &Node) {
    let printed = node.exec(&["printf", "[%s]", "", "a b", "$x'\"\n", "é"], &[]).unwrap().check(LONG).unwrap();
    assert_eq!(printed, "[][a b][$x'\"\n][é]");
    assert!(matches!(node.run("a\0b", LONG), Err(Error::BadCommand)));
    let text: String = (0..300_000).map(|n| format!("{n}\0\n")).collect();
    node.put("/etc/new folder/-f", text.as_bytes(), 0o640).unwrap();
    assert!(node.check("cd '/etc/new folder'; stat -c %a ./-f; cat ./-f -", LONG).unwrap() == format!("640\n{text}"));
}

fn jobs_run_side_by_side_and_die_when_told(node: &Node) {
    node.check("mkfifo /tmp/pipe", LONG).unwrap();
    let reader = node.spawn("cat /tmp/pipe").unwrap();
    assert!(reader.is_running());
    node.check("echo across >/tmp/pipe", LONG).unwrap();
    assert_eq!(reader.check(LONG).unwrap(), "across\n");

    let killed = node.spawn("echo started; sleep 1001 & wait").unwrap();
    let dropped = node.spawn("sleep 1002").unwrap();
    let stopped = node.spawn("sleep 1003").unwrap();
    node.spawn("sleep 1004").unwrap().detach();
    // What a command leaves in the background holds its pipes, but must not hold it up.
    node.check("sleep 1005 &", LONG).unwrap();
    node.wait_until("test $(pgrep -cx sleep) = 5", LONG).unwrap();
    assert_eq!(killed.kill().unwrap(), Output { code: 137, stdout: "started\n".into(), stderr: String::new() });
    drop(dropped);
    stopped.signal(Signal::SIGTERM).unwrap();
    assert_eq!(stopped.wait(LONG).unwrap().code, 143);
    assert!(matches!(node.run("sleep 1006", Duration::from_millis(100)), Err(Error::Timeout { .. })));
    assert!(matches!(node.wait_until("false", Duration::from_millis(100)), Err(Error::Timeout { .. })));
    node.wait_until(r#"test "$(ps -C sleep -o args= | sort | xargs)" = "sleep 1004 sleep 1005""#, LONG).unwrap();
}

fn a_missing_adapter_or_driver_is_named(node: &Node) {
    let driver = "/lib/modules/*/kernel/drivers/infiniband/hw/qib";
    assert!(matches!(node.load_driver(), Err(Error::ProbeFailed { .. })));
    node.check(&format!("rmmod ib_qib && rm -r {driver}"), LONG).unwrap();
    let error = node.load_driver().unwrap_err();
    assert!(error.to_string().contains("CONFIG_INFINIBAND_QIB"), "{error}");
}

#[test]
fn a_guest_that_cannot_boot_shows_its_console() {
    let (lab, _logs) = boot(DebianKernel::V6_1, |guest| guest.parts.root_image = guest.parts.initramfs.clone());
    let error = lab.err().unwrap().to_string();
    assert!(error.starts_with("node1: the guest") && error.contains("cannot mount /tools"), "{error}");
}

#[test]
fn a_qemu_that_exits_is_quoted() {
    let (lab, _logs) =
        boot(DebianKernel::V6_12, |guest| guest.launcher.extend(["-device".into(), "no-such-device".into()]));
    let error = lab.err().unwrap().to_string();
    assert!(error.contains("QEMU ended") && error.contains("'no-such-device' is not a valid"), "{error}");
}
