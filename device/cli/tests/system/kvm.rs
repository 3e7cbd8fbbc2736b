//! KVM, on any host: TCG emulates AMD's virtualisation, so qibemu can run with `--accel kvm` inside a guest.

use std::fs;
use std::path::Path;
use std::time::Duration;

use qibemu_course::{Folder, LESSONS};
use qibemu_lab::qemu_args::MemorySize;
use qibemu_lab::{Accelerator, Addition, Cache, DebianKernel, Guest, Lab, Parts, Plan};
use qibemu_suite::{Group, Outcome, Shell, Tag, TestEnv, assert_contains, tests};

/// Each access to a register passes through two hypervisors, one of them emulated.
const NESTED_TIMEOUT: Duration = Duration::from_secs(3600);

/// The overlay keeps what this host learns of KVM out of the real cache.
const MOUNT_SHARES: &str = r#"
    set -e
    modprobe -a kvm_amd 9p 9pnet_virtio
    mkdir -p /run/{shared,changes,work} /cache /build /logs
    options=trans=virtio,version=9p2000.L,msize=262144
    mount -t 9p -o $options,ro,cache=loose cache /run/shared
    mount -t 9p -o $options,ro,cache=loose build /build
    mount -t 9p -o $options logs /logs
    mount -t tmpfs tmpfs /run/changes
    mkdir /run/changes/{files,work}
    mount -t overlay -o lowerdir=/run/shared,upperdir=/run/changes/files,workdir=/run/changes/work overlay /cache"#;

/// Runs in each inner guest, with its number. The lab would give up on a driver that loads this slowly.
const START: &str = r#"
    set -ex
    grep -q kvm-clock /sys/devices/system/clocksource/clocksource0/available_clocksource
    grep -qw avx2 /proc/cpuinfo
    [ "$1" = 1 ] || echo 0 >"/sys/bus/pci/devices/$(lspci -D -d 1077:7322 | cut -d' ' -f1)/msi_bus"
    modprobe -a ib_uverbs ib_umad ib_ipoib ib_qib
    qibemu-poll 1
    ip address add "10.73.22.$1/24" broadcast + dev ib0
    ip link set ib0 up
    until grep -q 1 /sys/class/net/ib0/carrier; do sleep 1; done"#;

const EXCHANGE: &str = r#"
    set -ex
    on node2 sh start.sh 2 &
    sh start.sh 1
    wait $!
    for check in 'datacheck --max-size 70000 --ack-timeout 21 --timeout 600' 'psmcheck --size 70000'; do
        on node2 qibemu-$check &
        until on node2 ss -Hltn | grep -q :18515; do sleep 1; done
        qibemu-$check node2
        wait $!
    done
    grep ib_qib /proc/interrupts | sed 's/^/node1 /'
    on node2 grep ib_qib /proc/interrupts | sed 's/^/node2 /'"#;

/// Lesson 6's loop of stores, and what a learner might write in its place. The pointer keeps gcc from inlining it.
const BY_WORDS: &str = "for (int i = 0; i < PACKET_BYTES / 4; i++)";
const BY_MEMCPY: &str = "void *(*volatile copy)(void *, const void *, size_t) = memcpy;
    for (int i = 0; i < 256; i += 32)
        copy((uint8_t *)(buffer + 2) + i, packet + i, 32);
    for (int i = 256 / 4; i < PACKET_BYTES / 4; i++)";

pub fn group() -> Group {
    let tests = tests![checked_data_and_psm_cross_between_msix_and_intx, lessons_pass_even_with_memcpy_to_the_bar];
    Group::Separate { name: "kvm", tests }.tagged(Tag::Long)
}

/// Runs the binary with KVM, in the log folder, and returns what it prints. `words` is shell text.
fn nested(env: &TestEnv, words: &str) -> Outcome<String> {
    let cache = Cache::from_env()?;
    let parts = Parts { accelerator: Accelerator::Tcg, ..cache.parts(DebianKernel::default())? };
    // The last -cpu counts, and the lab's own has no virtualisation.
    let mut launcher =
        vec!["sh".into(), "-c".into(), r#"exec "$0" "$@" -cpu max"#.into(), cache.private_qemu()?.into()];
    let build = env.qibemu.parent().ok_or("the binary has no folder")?;
    let share = |tag: &str, folder: &Path, read_only: &str| {
        let path = folder.display().to_string().replace(',', ",,");
        ["-virtfs".into(), format!("local,mount_tag={tag},security_model=none,readonly={read_only},path={path}").into()]
    };
    launcher.extend([share("cache", cache.root(), "on"), share("build", build, "on")].concat());
    launcher.extend(share("logs", &env.log_dir, "off"));
    let guest = Guest { launcher, memory: MemorySize::mib(3072), adapters: Vec::new(), ..Guest::new(parts) };
    let lab = Lab::start(Plan::new(Vec::new(), vec![guest]), &env.judge, &env.log_dir)?;
    let host = &lab.nodes()[0];
    host.sh(MOUNT_SHARES)?;
    let script = format!(
        "set -o pipefail; cd /logs
         QIBEMU_CACHE=/cache QIBEMU_ACCEL=kvm /build/qibemu {words} 2>&1 | tee nested.log"
    );
    Ok(host.check(&script, NESTED_TIMEOUT)?)
}

fn checked_data_and_psm_cross_between_msix_and_intx(env: &mut TestEnv) -> Outcome {
    Cache::from_env()?.addition(Addition::Psm)?;
    fs::write(env.log_dir.join("start.sh"), START)?;
    fs::write(env.log_dir.join("exchange.sh"), EXCHANGE)?;
    let output = nested(
        env,
        "run --accel kvm --nodes 2 --memory 512M --psm --no-driver --timeout 0 --logs inner \
         --append 'nosoftlockup rcupdate.rcu_cpu_stall_suppress=1 sysctl.kernel.hung_task_timeout_secs=0' \
         -- sh exchange.sh",
    )?;
    assert!(output.contains("of 0 to 70000 bytes") && output.contains("all intact"), "{output}");
    for (node, kind) in [("node1 ", "PCI-MSIX"), ("node2 ", "IO-APIC")] {
        let lines: Vec<_> = output.lines().filter(|line| line.starts_with(node)).collect();
        assert!(lines.iter().all(|line| line.contains(kind)), "{output}");
        assert!(lines.iter().any(|line| line.split_whitespace().nth(2) != Some("0")), "{output}");
    }
    Ok(())
}

fn lessons_pass_even_with_memcpy_to_the_bar(env: &mut TestEnv) -> Outcome {
    let (folder, pio) = (Folder(env.log_dir.join("course")), LESSONS[5]);
    folder.start(pio, true)?;
    assert_contains(&pio.solution(), BY_WORDS);
    fs::write(folder.source(pio), pio.solution().replace(BY_WORDS, BY_MEMCPY))?;
    assert_contains(&nested(env, "learn check --all --folder course")?, "Passed. Next: qibemu learn start 7");
    Ok(())
}
