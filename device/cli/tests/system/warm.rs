//! Warm starts. The times in a kernel's log tell one boot from another.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use qibemu_lab::{Accelerator, Cache, DebianKernel, Guest, Lab, Plan, ServerPlan, in_parallel};
use qibemu_suite::{Group, Outcome, TestEnv, tests};
use tempfile::TempDir;

use crate::command::{Ended, finish, module, qibemu, write_script};

/// The last line of a kernel's own boot, and one from after the driver has loaded.
const KERNEL_UP: &str = "Run /init as init process";
const DRIVER_UP: &str = "ib_qib 0000:01:00.0";

pub fn group() -> Group {
    let tests = tests![
        a_warm_run_has_the_boots_verdict_and_nothing_of_the_last_run,
        a_changed_module_costs_only_its_loading_and_a_failed_boot_is_not_saved,
        a_change_in_any_part_of_the_key_starts_afresh,
        a_lab_that_cannot_be_restored_or_saved_boots_cold_with_one_line,
    ];
    Group::Separate { name: "warm", tests }
}

/// A user who has no saved labs yet.
struct User<'env> {
    env: &'env TestEnv,
    home: TempDir,
}

impl<'env> User<'env> {
    fn new(env: &'env TestEnv) -> Outcome<Self> {
        Ok(Self { env, home: tempfile::tempdir_in(&env.log_dir)? })
    }

    fn command(&self, words: &str) -> Outcome<Command> {
        let mut command = qibemu(self.env, &format!("run {words}"));
        command.env("QIBEMU_CACHE", Cache::from_env()?.root()).env("XDG_CACHE_HOME", self.home.path());
        Ok(command)
    }

    fn run(&self, words: &str) -> Outcome<Ended> {
        finish(&mut self.command(&format!("--logs logs {words}"))?)
    }

    /// The last run's first lines with each of the two marks, times included.
    fn marks(&self) -> Outcome<[String; 2]> {
        let log = fs::read_to_string(self.env.log_dir.join("logs/node1.kernel.log"))?;
        Ok([KERNEL_UP, DRIVER_UP].map(|mark| log.lines().find(|line| line.contains(mark)).expect(mark).into()))
    }

    fn store(&self) -> PathBuf {
        self.home.path().join("qibemu-saved")
    }

    fn saved(&self) -> Outcome<Vec<PathBuf>> {
        Ok(fs::read_dir(self.store())?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<_>>()?)
    }
}

fn now() -> Outcome<u64> {
    Ok(SystemTime::UNIX_EPOCH.elapsed()?.as_secs())
}

fn a_warm_run_has_the_boots_verdict_and_nothing_of_the_last_run(env: &mut TestEnv) -> Outcome {
    let user = User::new(env)?;
    let script = r#"set -e
        date +%s; od -An -N8 -tx8 /dev/urandom; on node2 od -An -N8 -tx8 /dev/urandom
        ping -c 1 node2 >/dev/null
        echo "$(cat word) $(on node2 hostname) $WORD"
        [[ ! -e /tmp/left ]]; touch /tmp/left; qibemu ctl link down node2"#;
    fs::write(env.log_dir.join("script"), script)?;
    let (mut numbers, mut boots) = (Vec::new(), Vec::new());
    for word in ["cold", "warm", "again"] {
        fs::write(env.log_dir.join("word"), word)?;
        let (start, ended) = (now()?, user.run(&format!("--nodes 2 --env WORD={word} -- bash script"))?);
        let [time, first, second, words] = ended.assert(0, &[]).stdout.lines().collect::<Vec<_>>()[..] else {
            panic!("{}", ended.stdout)
        };
        // The guest's clock is set a moment after the host's is read.
        assert!((start - 1..=now()?).contains(&time.parse()?), "the guest's clock says {time}, in a run from {start}");
        assert_eq!(words, format!("{word} node2 {word}"));
        for number in [first, second].map(String::from) {
            assert!(!numbers.contains(&number), "{number} has come before");
            numbers.push(number);
        }
        boots.push(user.marks()?);
    }
    assert!(boots.iter().all(|boot| *boot == boots[0]), "{boots:?}");
    assert_eq!(user.store().metadata()?.permissions().mode() & 0o777, 0o700);
    user.run(&format!("--nodes 2 --bad-if '{KERNEL_UP}'"))?.assert(1, &["--bad-if matches"]);
    assert_eq!(user.marks()?, boots[0]);

    // These restore the same kernel, and race to save the same lab.
    let runs =
        in_parallel(0..3, |_, _| user.command("").and_then(|mut it| finish(&mut it)).map_err(|it| it.to_string()))?;
    runs.iter().for_each(|run| assert!(!run.assert(0, &[]).stderr.contains("qibemu: "), "{}", run.stderr));
    assert_eq!(user.saved()?.len(), 3);

    // With no QEMU that can boot, only a warm start passes.
    let qemu = RestoringQemu::new(env)?;
    let run = |words: &str| finish(user.command(&format!("--logs logs {words}"))?.env("QIBEMU_QEMU", &qemu.path));
    run("--no-driver")?.assert(0, &[]);
    qemu.refuse_boots()?;
    run("--no-driver")?.assert(0, &[]);
    let scenario = concat!(env!("CARGO_MANIFEST_DIR"), "/../../qemu-configs/scenarios/pull-cable.toml");
    let scenario = format!("--scenario '{scenario}'");
    for option in ["--cold", "--repeat 2", "--trace t", "--capture c", &scenario, "--gdb", "--broken blind --seed 1"] {
        run(&format!("--no-driver {option}"))?.assert(200, &[RestoringQemu::REFUSAL]);
    }
    Ok(())
}

fn a_changed_module_costs_only_its_loading_and_a_failed_boot_is_not_saved(env: &mut TestEnv) -> Outcome {
    let user = User::new(env)?;
    let run = |more: &str| user.run(&format!("--module edited.ko {more} -- dmesg"));
    module(env, "edited", r#"pr_info("first edit\n"); return 0;"#)?;
    run("")?.assert(0, &[]);
    let [kernel, driver] = user.marks()?;
    assert!(run("")?.assert(0, &[]).stdout.contains("first edit"));
    assert_eq!(user.marks()?, [kernel.clone(), driver.clone()]);

    module(env, "edited", r#"WARN(1, "second edit"); return 0;"#)?;
    let log = run("")?.assert(1, &["second edit"]).stdout.clone();
    assert!(log.contains("second edit") && !log.contains("first edit"), "{log}");
    assert_eq!((user.marks()?, user.saved()?.len()), ([kernel.clone(), driver.clone()], 3));

    // A run that allows the warning is saved, and the warning still counts for one that does not.
    run("--allow-warning 'second edit'")?.assert(0, &[]);
    assert_eq!(user.saved()?.len(), 4);
    run("")?.assert(1, &["second edit"]);

    // A module below the protocols is loaded anew with the driver, and only the kernel is restored.
    module(env, "ib_umad", r#"pr_info("no more MADs\n"); return 0;"#)?;
    assert!(user.run("--module ib_umad.ko --no-wait -- dmesg")?.assert(0, &[]).stdout.contains("no more MADs"));
    let [_, first] = user.marks()?;
    module(env, "ib_umad", r#"pr_info("still none\n"); return 0;"#)?;
    assert!(user.run("--module ib_umad.ko --no-wait -- dmesg")?.assert(0, &[]).stdout.contains("still none"));
    assert!(matches!(user.marks()?, [same, other] if same == kernel && other != first));
    Ok(())
}

/// A QEMU that can be told to refuse all but restores.
struct RestoringQemu {
    path: PathBuf,
}

impl RestoringQemu {
    const REFUSAL: &str = "this QEMU does not boot";

    fn new(env: &TestEnv) -> Outcome<Self> {
        let (path, real) = (env.log_dir.join("qemu"), Cache::from_env()?.parts(DebianKernel::default())?.qemu);
        let (refusal, real) = (Self::REFUSAL, shell_words::quote(real.to_str().ok_or("no text")?).into_owned());
        let check =
            format!(r#"case $* in *-incoming*) ;; *-kernel*) [ ! -e "$0.off" ] || {{ echo {refusal}; exit 1; }} esac"#);
        write_script(&path, &format!("#!/bin/sh\n{check}\nexec {real} \"$@\"\n"))?;
        Ok(Self { path })
    }

    fn refuse_boots(&self) -> Outcome {
        Ok(fs::write(self.path.with_extension("off"), "")?)
    }
}

type Change<'a> = &'a dyn Fn(&mut Plan);

fn a_change_in_any_part_of_the_key_starts_afresh(env: &mut TestEnv) -> Outcome {
    let (qemu, topology, copies) = (RestoringQemu::new(env)?, env.log_dir.join("topology"), User::new(env)?.home);
    let net = |name: &str| format!("Switch 2 \"{name}\"\n[1] \"node1\"[1]\n\nHca 1 \"node1\"\n[1] \"{name}\"[1]\n");
    fs::write(&topology, net("one"))?;
    let parts = Cache::from_env()?.parts(DebianKernel::default())?;
    let guest = Guest::new(qibemu_lab::Parts { qemu: qemu.path.clone(), accelerator: Accelerator::Tcg, ..parts });
    let server = ServerPlan { topology: Some(topology.clone()), ..ServerPlan::new(&env.qibemu, &[]) };
    let usual = Plan { starts_warm: true, ..Plan::new(vec![server], vec![guest]) };
    let start = |change: Change| {
        let mut plan = usual.clone();
        change(&mut plan);
        let servers = plan.serve(&env.log_dir)?;
        Lab::restore_or_boot(plan, servers, &env.judge.fresh(), &env.log_dir, "for this test")
    };
    start(&|_| ())?.save_prepared(|| ())?;
    qemu.refuse_boots()?;
    assert!(start(&|_| ())?.is_prepared());

    let replace = |path: &mut PathBuf| {
        let copy = copies.path().join(path.file_name().unwrap());
        fs::copy(&path, &copy).unwrap();
        *path = copy;
    };
    let boots: [(&str, Change); 10] = [
        ("qibemu", &|plan| replace(&mut plan.servers[0].qibemu)),
        ("kernel", &|plan| replace(&mut plan.guests[0].parts.kernel)),
        ("boot modules", &|plan| replace(&mut plan.guests[0].parts.initramfs)),
        ("packages", &|plan| replace(&mut plan.guests[0].parts.root_image)),
        ("parameters", &|plan| plan.guests[0].kernel_args = "ib_qib.krcvqs=2".into()),
        ("command line", &|plan| plan.guests[0].kernel_args = "nokaslr".into()),
        ("accelerator", &|plan| plan.guests[0].parts.accelerator = Accelerator::Kvm),
        ("CPUs", &|plan| plan.guests[0].cpus = 2),
        ("disks", &|plan| plan.guests[0].disks = vec!["1G".parse().unwrap()]),
        ("IOMMU", &|plan| plan.guests[0].iommu = true),
    ];
    let assert_boots = |part: &str, change: Change| {
        let error = start(change).err().unwrap_or_else(|| panic!("a change of {part} was restored"));
        assert!(error.to_string().contains(RestoringQemu::REFUSAL), "{part}: {error}");
    };
    boots.into_iter().for_each(|(part, change)| assert_boots(part, change));

    // The kernel has seen none of these when it is saved, so only the driver starts afresh.
    let reloads: [(&str, Change); 4] = [
        ("modules", &|plan| replace(&mut plan.guests[0].parts.modules_image)),
        ("additions", &|plan| plan.additions.push(topology.clone())),
        ("board", &|plan| plan.servers[0].args.push("--board=qle7342".into())),
        ("topology", &|_| fs::write(&topology, net("two")).unwrap()),
    ];
    for (part, change) in reloads {
        assert!(!start(change)?.is_prepared(), "a change of {part} was restored");
    }
    fs::write(&topology, net("one"))?;
    assert!(start(&|_| ())?.is_prepared());
    assert_boots("QEMU", &|_| _ = RestoringQemu::new(env).unwrap());
    Ok(())
}

fn a_lab_that_cannot_be_restored_or_saved_boots_cold_with_one_line(env: &mut TestEnv) -> Outcome {
    let user = User::new(env)?;
    let assert_one_line = |ended: Ended, texts: &[&str]| {
        assert_eq!(ended.assert(0, texts).stderr.matches("qibemu: ").count(), 1, "{}", ended.stderr);
    };
    finish(user.command("--logs logs")?.env("QIBEMU_SAVED_LIMIT", "lots"))?
        .assert(200, &["QIBEMU_SAVED_LIMIT: \"lots\""]);
    user.run("--no-driver")?.assert(0, &[]);
    let lab = user.saved()?.into_iter().find(|lab| lab.join("server1").exists()).ok_or("no lab was saved")?;
    flip_a_bit(&lab.join("node1.ram"))?;
    assert_one_line(user.run("--no-driver")?, &["booting cold", "node1.ram: it is damaged"]);
    assert!(!user.run("--no-driver")?.assert(0, &[]).stderr.contains("qibemu: "));

    // Only a user who is not root is held back by a folder's mode. This one needs a lab that is not saved yet.
    fs::set_permissions(user.store(), PermissionsExt::from_mode(0o500))?;
    let (usual, mut unshare) = (user.command("--no-driver --board qle7342")?, Command::new("unshare"));
    unshare.args(["--map-user=1", "--map-group=1"]).arg(&env.qibemu).args(usual.get_args()).current_dir(&env.log_dir);
    let ended = finish(unshare.envs(usual.get_envs().filter_map(|(name, value)| Some((name, value?)))));
    fs::set_permissions(user.store(), PermissionsExt::from_mode(0o700))?;
    assert_one_line(ended?, &["cannot write to", "Permission denied"]);

    // QEMU refuses to migrate a guest with this device.
    let blocker = "-object memory-backend-ram,id=m,size=4K -device ivshmem-plain,memdev=m,master=off,addr=0x18.1";
    let real = Cache::from_env()?.parts(DebianKernel::default())?.qemu;
    write_script(&env.log_dir.join("qemu"), &format!("#!/bin/sh\nexec '{}' \"$@\" {blocker}\n", real.display()))?;
    let ended = finish(user.command("--nodes 2 -- ping -c 1 node2")?.env("QIBEMU_QEMU", env.log_dir.join("qemu")))?;
    assert_one_line(ended, &["QEMU refused `migrate`", "ivshmem"]);
    assert_eq!(user.saved()?.len(), 2);
    Ok(())
}

fn flip_a_bit(path: &Path) -> Outcome {
    // It is in the first page that is saved.
    const OFFSET: u64 = 100;
    let (file, mut byte) = (File::options().read(true).write(true).open(path)?, [0]);
    file.read_exact_at(&mut byte, OFFSET)?;
    Ok(file.write_all_at(&[byte[0] ^ 1], OFFSET)?)
}
