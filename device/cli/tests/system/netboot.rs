//! Debian's iPXE, which has a driver of its own for the chip, boots Linux from the server in qemu-configs/netboot.

use std::fs;
use std::process::{Child, Command, Stdio};

use qibemu_lab::Cache;
use qibemu_lab::qemu_args::QemuArgs;
use qibemu_suite::{Group, Machine, Outcome, TestEnv, assert_contains, tests, wait_for};
use serde_json::Value;

use crate::examples::example;
use crate::labs::user::User;

/// iPXE's eager ring has 1,024 entries.
const BROADCASTS: usize = 5200;

/// Stands in for `--package`, with links beneath the lab's mounts.
const INSTALL: &str = r#"mount --mkdir --bind / /run/bare && cp -rs --update=none "$PWD/boot" "$PWD/usr" /run/bare"#;

/// Goes before the example's `autoboot`. It answers pings until the server has the file `go`.
const WAIT: &str = "dhcp net0 || reboot
echo ready at ${ip}
:wait
ping --quiet --count 1 ${next-server} ||
imgfetch http://${next-server}/go || goto wait
imgfree go";

/// The fourth case is the test of the example, which CI runs.
pub fn group() -> Group {
    let tests = tests![
        #[Long]
        a_qle7340_boots_under_opensm,
        #[Long]
        a_qle7342_boots_under_the_built_in_manager,
        #[Long]
        a_qle7342_boots_from_its_second_port_under_opensm,
    ];
    Group::Separate { name: "netboot", tests }
}

pub fn a_qle7340_boots_under_the_built_in_manager(env: &mut TestEnv) -> Outcome {
    boots(env, "--board qle7340", "true", "net0")
}

fn a_qle7340_boots_under_opensm(env: &mut TestEnv) -> Outcome {
    boots(env, "--board qle7340 --sm none", "opensm --daemon", "net0")
}

fn a_qle7342_boots_under_the_built_in_manager(env: &mut TestEnv) -> Outcome {
    boots(env, "--board qle7342", "true", "net0")
}

fn a_qle7342_boots_from_its_second_port_under_opensm(env: &mut TestEnv) -> Outcome {
    boots(env, "--board qle7342 --sm none", "opensm --daemon", "net1")
}

fn boots(env: &TestEnv, options: &str, start_manager: &str, port: &str) -> Outcome {
    let (user, packages) = (User::new(env)?, Cache::from_env()?.netboot_files()?);
    let exec = |script: &str| Ok::<_, Box<dyn std::error::Error>>(user.exec("", script)?.assert(0, &[]).stdout.clone());
    let mut copy = Command::new("cp");
    assert!(copy.arg("-r").args([packages.join("."), example("netboot/.")]).arg(&env.log_dir).status()?.success());
    user.call(&format!("lab up --strict --logs logs --socket diskless.sock {options}"))?.assert(0, &[]);
    exec(&format!("{INSTALL} && {start_manager} && ./serve.sh"))?;
    exec(". qibemu.sh && wait_until grep -q 1 /sys/class/net/ib0/carrier")?;

    let script = fs::read_to_string(example("netboot/start.ipxe"))?;
    let script = script.replace("\nautoboot", &format!("\n{WAIT}\nautoboot {port} || reboot"));
    let mut diskless = Diskless::start(env, &script)?;
    diskless.await_line("ready at 10.73.22.1")?;
    user.call("lab save now")?.assert(200, &["a QEMU of your own is attached to node2"]);

    // Multicast goes to context 0. Each answer shows that iPXE found the payload in the buffer that the chip named.
    user.call("ctl trace start trace.jsonl --node node2 --kind receive")?.assert(0, &[]);
    let pings = exec(&format!("ping -b -f -q -c {BROADCASTS} -w 300 10.73.22.255"))?;
    assert_contains(&pings, &format!(" {BROADCASTS} received"));
    user.call("ctl trace stop")?.assert(0, &[]);
    let trace = fs::read_to_string(env.log_dir.join("trace.jsonl"))?;
    let records = trace.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    let on_context_0 = records.iter().filter(|record| record["context"] == 0).count();
    assert!(on_context_0 >= BROADCASTS, "{on_context_0}");
    assert_contains(&exec("ibnetdiscover")?, "iPXE");

    exec("touch /srv/netboot/go")?;
    diskless.await_line("and reaches 10.73.22.1 over IPoIB")?;
    drop(diskless);
    // With --strict, a mistake of either driver fails this.
    user.call("lab down")?.assert(0, &[]);
    Ok(())
}

/// A QEMU with nothing but iPXE and the adapter.
struct Diskless<'env> {
    env: &'env TestEnv,
    qemu: Child,
}

impl<'env> Diskless<'env> {
    fn start(env: &'env TestEnv, script: &str) -> Outcome<Self> {
        fs::write(env.log_dir.join("test.ipxe"), script)?;
        let machine = QemuArgs::new("512M".parse()?, false).adapter("diskless.sock".as_ref())?;
        let mut qemu = Command::new(Machine::NEW.guest(env)?.parts.qemu);
        qemu.args(shell_words::split(&machine.shell())?).args(["-nic", "none", "-nographic", "-no-reboot"]);
        qemu.args(["-kernel", "usr/lib/ipxe/ipxe.lkrn", "-initrd", "test.ipxe"]).current_dir(&env.log_dir);
        qemu.stdin(Stdio::null()).stdout(fs::File::create(env.log_dir.join("diskless.log"))?);
        Ok(Self { env, qemu: qemu.spawn()? })
    }

    fn await_line(&mut self, text: &str) -> Outcome {
        wait_for(&format!("{text:?} in diskless.log"), || {
            let console = String::from_utf8_lossy(&fs::read(self.env.log_dir.join("diskless.log"))?).into_owned();
            assert!(self.qemu.try_wait()?.is_none(), "the diskless guest has ended:\n{console}");
            Ok(console.contains(text).then_some(()))
        })
    }
}

impl Drop for Diskless<'_> {
    fn drop(&mut self) {
        let _ = self.qemu.kill().and_then(|()| self.qemu.wait());
    }
}
