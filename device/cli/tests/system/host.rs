//! How qibemu uses its host: the accelerator, `doctor`, packages, and the arguments for a QEMU of one's own.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use qibemu_lab::{Cache, Scratch};
use qibemu_suite::{Group, Machine, Outcome, Shell, TestEnv, assert_contains, tests};
use serde_json::json;

use crate::command::{Ended, finish, qibemu, run, write_script};

/// What QEMU says when the printed arguments make it refuse.
pub const NO_MIGRATION: &str = "Migration is disabled";

/// Takes a folder and a command. The command sees a /dev/kvm that opens if the folder has a file `kvm`, and else none.
const WITH_OWN_DEV: &str = r#"
    for device in null zero urandom; do : >"$0/$device" && mount --bind "/dev/$device" "$0/$device"; done
    mount --rbind "$0" /dev
    exec "$@""#;

/// A QEMU whose KVM is really TCG, and cannot run an adapter while the file `broken` lies beside it.
const MOCK_QEMU: &str = r#"#!/bin/sh
case "$*" in *vfio-user-pci*'-accel kvm'*)
    echo tried >>"${0%/*}/kvm-with-adapter"
    if [ -e "${0%/*}/broken" ]; then echo 'no adapter under KVM' >&2; exit 1; fi
esac
for word do
    shift
    case $word in kvm) word=tcg ;; host) word=qemu64 ;; esac
    set -- "$@" "$word"
done
exec "$REAL_QEMU" "$@"
"#;

pub fn group() -> Group {
    let tests = tests![
        kvm_is_taken_only_if_it_can_run_an_adapter,
        an_accelerator_that_cannot_be_had_is_refused,
        a_guest_with_the_printed_arguments_cannot_migrate_or_be_saved,
        doctor_asks_for_no_more_than_the_demo_needs,
        a_package_that_does_not_exist_is_named,
    ];
    Group::Separate { name: "host", tests }
}

/// The binary on a host of the test's making, whose cache has links to what the default kernel needs of the real one.
struct Host {
    folder: Scratch,
    qibemu: PathBuf,
    qemu: PathBuf,
}

impl Host {
    fn new(env: &TestEnv) -> Outcome<Self> {
        let cache = Cache::from_env()?;
        let parts = cache.parts(Default::default())?;
        let host = Self { folder: Scratch::new()?, qibemu: env.qibemu.clone(), qemu: parts.qemu };
        ["cache", "dev"].iter().try_for_each(|name| fs::create_dir(host.path(name)))?;
        for entry in fs::read_dir(cache.root())? {
            let name = entry?.file_name();
            if !["linux-6.1-", "kvm-", "work"].iter().any(|start| name.to_string_lossy().starts_with(start)) {
                symlink(cache.root().join(&name), host.path("cache").join(&name))?;
            }
        }
        write_script(&host.path("qemu"), MOCK_QEMU)?;
        Ok(host)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `line` is shell text, in which `$QIBEMU` is the binary.
    fn shell(&self, line: &str) -> Outcome<Ended> {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-ec", WITH_OWN_DEV]).arg(self.path("dev"));
        command.args(["sh", "-ec", line]).current_dir(self.folder.path()).stdin(Stdio::null());
        command.env("QIBEMU", &self.qibemu).env("QIBEMU_CACHE", self.path("cache")).env_remove("QIBEMU_ACCEL");
        finish(command.env("QIBEMU_QEMU", self.path("qemu")).env("REAL_QEMU", &self.qemu))
    }
}

fn kvm_is_taken_only_if_it_can_run_an_adapter(env: &mut TestEnv) -> Outcome {
    let host = Host::new(env)?;
    let tries = || fs::read_to_string(host.path("kvm-with-adapter")).unwrap_or_default().lines().count();
    let run = |accel: &str| host.shell(&format!(r#""$QIBEMU" run --logs logs --no-driver {accel} -- true"#));
    ["dev/kvm", "broken"].iter().try_for_each(|name| fs::write(host.path(name), ""))?;
    run("")?.assert(0, &[]);
    assert_eq!(tries(), 1, "the probe, and not the guest");
    assert_contains(&host.shell(r#""$QIBEMU" doctor"#)?.assert(0, &[]).stdout, "TCG, since a guest with an adapter");
    run("--accel kvm")?.assert(200, &["KVM was asked for", "no adapter under KVM"]);
    fs::remove_file(host.path("broken"))?;
    run("--accel kvm")?.assert(0, &[]);
    assert_eq!(tries(), 4, "two more probes, and the guest");
    Ok(())
}

fn an_accelerator_that_cannot_be_had_is_refused(env: &mut TestEnv) -> Outcome {
    let host = Host::new(env)?;
    host.shell(r#""$QIBEMU" run --accel kvm"#)?.assert(200, &["KVM was asked for", "Cannot open /dev/kvm"]);
    host.shell(r#""$QIBEMU" run --accel xen"#)?.assert(200, &["auto, kvm or tcg"]);
    host.shell(r#"QIBEMU_ACCEL=kvm "$QIBEMU" demo"#)?.assert(1, &["Cannot open /dev/kvm"]);
    let doctor = host.shell(r#"QIBEMU_ACCEL=kvm "$QIBEMU" doctor"#)?;
    assert_contains(&doctor.assert(1, &[]).stdout, "PROBLEM accelerator");
    Ok(())
}

fn a_guest_with_the_printed_arguments_cannot_migrate_or_be_saved(env: &mut TestEnv) -> Outcome {
    let guest = Machine::NEW.guest(env)?;
    let lab = env.boot_with(guest.clone(), |socket| {
        let printed = finish(qibemu(env, "qemu-args --socket").arg(socket))?;
        let words = shell_words::split(&printed.assert(0, &[]).stdout)?;
        Ok(guest.launcher.into_iter().chain(words.into_iter().map(Into::into)).collect())
    })?;
    let node = &lab.nodes()[0];
    let mut monitor = node.monitor()?;
    for line in [format!("migrate file:{}", env.log_dir.join("saved").display()), "savevm before".into()] {
        let answer = monitor.execute("human-monitor-command", json!({ "command-line": line }))?;
        assert_contains(&answer.to_string(), NO_MIGRATION);
    }
    let devices = node.sh("lspci -n")?;
    assert!(devices.contains("1077:7322") && !devices.contains("00:18."), "{devices}");
    Ok(())
}

fn doctor_asks_for_no_more_than_the_demo_needs(env: &mut TestEnv) -> Outcome {
    let host = Host::new(env)?;
    for before in ["", "mount --bind -o ro cache cache;"] {
        let doctor = host.shell(&format!(r#"{before} "$QIBEMU" doctor"#))?;
        assert_contains(&doctor.assert(0, &[]).stdout, "only --kernel 6.1 needs it");
    }
    Ok(())
}

fn a_package_that_does_not_exist_is_named(env: &mut TestEnv) -> Outcome {
    let ended = run(env, "--package nosuch,bc,mail-transport-agent,no.such+")?;
    ended.assert(200, &["Debian 13 has no package named mail-transport-agent or no.such+ or nosuch;"]);
    assert!(!ended.stderr.contains("QIBEMU_MIRROR"), "{}", ended.stderr);
    run(env, "--package libstdc++6,sed+")?.assert(200, &["Debian 13 has no package named sed+;"]);
    Ok(())
}
