//! `qibemu lab save` and `lab restore`.

use std::fs;

use qibemu_control::{Client, FaultRequest};
use qibemu_suite::{Outcome, Test, TestEnv, assert_contains, tests, wait_for};

use super::user::User;
use crate::command::{await_end, finish, start};

/// On each node, the checker leaves its output and its exit code in /tmp/transfer. Its ends meet over TCP.
const START_TRANSFER: &str = r#"
    check='rm -f /tmp/transfer
        (qibemu-datacheck --ack-timeout 16 "$@"; echo "exit $?") >/tmp/output 2>&1 && mv /tmp/output /tmp/transfer &'
    on node2 sh -c "$check" check
    sh -c "$check" check --op write --op read --max-size 16384 node2"#;
/// About half of the packets that node1 sends and receives in it.
const HALFWAY: u64 = 200;
const AWAIT_TRANSFER: &str = r#"
    await='until [ -e /tmp/transfer ]; do sleep 0.1; done; cat /tmp/transfer'
    sh -c "$await"; on node2 sh -c "$await""#;

const DISK: &str = "/dev/disk/by-id/virtio-scratch1";

pub fn tests() -> Vec<Test<TestEnv>> {
    tests![
        a_restore_ends_commands_and_undoes_a_panic,
        a_transfer_on_a_lossy_link_survives_20_restores,
        a_transfer_survives_on_a_qle7342_with_intx_and_two_cpus,
        a_transfer_survives_with_opensm_and_an_iommu,
    ]
}

fn a_restore_ends_commands_and_undoes_a_panic(env: &mut TestEnv) -> Outcome {
    let user = User::new(env)?;
    finish(user.qibemu("lab up --results out --disk 1G").env("RUST_LOG", "warn"))?.assert(0, &[]);
    user.call("lab restore 1.10")?.assert(200, &["no checkpoint yet"]);
    for (text, name) in [("first", "1.10"), ("second", "1.1"), ("third", "1.1")] {
        user.exec("", &format!("echo {text} | tee /tmp/mark | dd of={DISK} seek=9999 conv=sync oflag=direct"))?
            .assert(0, &[]);
        user.call(&format!("lab save {name}"))?.assert(0, &[]);
    }
    assert_eq!(user.listed("default")?.checkpoints, ["1.1", "1.10"]);
    let restore = |name| -> Outcome<String> {
        user.call(&format!("lab restore {name}"))?.assert(0, &[]);
        let script = format!(
            "dd if={DISK} skip=9999 count=1 iflag=direct | head -1 | cmp - /tmp/mark &&
            cat /tmp/mark /sys/class/infiniband/qib0/ports/1/state"
        );
        Ok(user.exec("", &script)?.assert(0, &[]).stdout.clone())
    };

    let running = start(&mut user.qibemu("lab exec -- sh -c 'echo; sleep 1000'"))?;
    user.call("lab restore 2")?.assert(200, &["no checkpoint 2, only 1.1, 1.10"]);
    // A restore that cannot work leaves the guests running.
    fs::remove_dir(env.log_dir.join("out"))?;
    user.call("lab restore 1.10")?.assert(200, &["was not restored", "cannot share"]);
    fs::create_dir(env.log_dir.join("out"))?;
    user.exec("", "true")?.assert(200, &["out has been replaced"]);
    user.call("ctl link down node1")?.assert(0, &[]);
    user.call("ctl trace start links --kind link")?.assert(0, &[]);
    assert_eq!(restore("1.10")?, "first\n4: ACTIVE\n");
    user.call("ctl trace stop")?.assert(0, &[]);
    assert_contains(&fs::read_to_string(env.log_dir.join("links"))?, "Active");
    user.exec("", "echo new >/results/file")?.assert(0, &[]);
    assert_eq!(fs::read_to_string(env.log_dir.join("out/file"))?, "new\n");
    await_end(running)?.assert(200, &["`qibemu lab restore` has ended the command"]);

    let panic = "echo c >/proc/sysrq-trigger";
    user.exec("", panic)?.assert(1, &["the guest panicked", "the kernel reported", "sysrq triggered crash"]);
    user.exec("", "true")?.assert(1, &["the guest panicked"]);
    assert_ne!(user.call("lab save 1.1")?.code, Some(0));
    assert_eq!(restore("1.1")?, "third\n4: ACTIVE\n");

    user.exec("", panic)?.assert(1, &["the kernel reported", "sysrq triggered crash"]);
    let down = user.call("lab down")?;
    assert_contains(&fs::read_to_string(down.assert(1, &[]).logs()?.join("verdict.txt"))?, "panicked");
    fs::remove_dir_all(down.logs()?)?;
    user.await_nothing_left()
}

fn a_transfer_on_a_lossy_link_survives_20_restores(env: &mut TestEnv) -> Outcome {
    restore_a_transfer(env, "", "true", 20)
}

fn a_transfer_survives_on_a_qle7342_with_intx_and_two_cpus(env: &mut TestEnv) -> Outcome {
    let has_intx = "grep 'IO-APIC.*qib' /proc/interrupts";
    restore_a_transfer(env, "--board qle7342 --append pci=nomsi --cpus 2", has_intx, 3)
}

fn a_transfer_survives_with_opensm_and_an_iommu(env: &mut TestEnv) -> Outcome {
    let opensm = "opensm --daemon && until ping -c 1 -W 1 node2; do sleep 0.2; done";
    restore_a_transfer(env, "--sm none --iommu", opensm, 3)
}

/// Saves a lab of two guests in the middle of a transfer, and lets the transfer end after each of so many restores.
fn restore_a_transfer(env: &TestEnv, options: &str, preparation: &str, restores: u32) -> Outcome {
    let user = User::new(env)?;
    user.call(&format!("lab up --nodes 2 --seed 1 --logs logs {options}"))?.assert(0, &[]);
    user.exec("--timeout 120", preparation)?.assert(0, &[]);
    user.call("ctl fault add drop --node node1 --opcode rc --rate 0.02")?.assert(0, &[]);
    let server = Client::new(user.listed("default")?.control);
    let counts = || -> Outcome<_> {
        let fault = server.fault(FaultRequest::List {})?.faults.pop().ok_or("the fault is gone")?;
        Ok((fault.matched, fault.hits))
    };
    let await_transfer = || -> Outcome {
        let output = user.exec("--timeout 120", AWAIT_TRANSFER)?.assert(0, &[]).stdout.clone();
        assert_eq!(["all intact", "exit 0"].map(|text| output.matches(text).count()), [4, 2], "{output}");
        Ok(())
    };

    // The transfer had begun before the save, and still lost packets after it, so it was under way.
    let save_midway = || -> Outcome<bool> {
        let (earlier_packets, _) = counts()?;
        user.exec("", START_TRANSFER)?.assert(0, &[]);
        wait_for("half of the transfer", || Ok((counts()?.0 > earlier_packets + HALFWAY).then_some(())))?;
        user.call("lab save midway")?.assert(0, &[]);
        let (_, lost_when_saved) = counts()?;
        await_transfer()?;
        Ok(counts()?.1 > lost_when_saved)
    };
    assert!(save_midway()? || save_midway()? || save_midway()?, "the transfer always ended before the save");

    for _ in 0..restores {
        user.call("lab restore midway")?.assert(0, &[]);
        await_transfer()?;
    }
    assert_eq!(user.call("lab down")?.assert(0, &[]).stderr, "");
    Ok(())
}
