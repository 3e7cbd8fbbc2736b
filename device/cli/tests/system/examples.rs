//! One test for each file in qemu-configs/. A file that has none gets one that fails.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use qibemu_lab::Cache;
use qibemu_suite::{Group, Machine, Outcome, Shell, Tag, Test, TestEnv, assert_contains};

use crate::command::{call, finish, qibemu, write_script};
use crate::{debian_host, netboot, own_tests};

const SCRIPT: &str = "run-guest.sh";
const DOMAIN: &str = "libvirt-domain.xml";
const UNIT: &str = "qibemu.service";
const WORKFLOW: &str = "github-workflow.yml";
const FRAGMENT: &str = "kernel.config";
const SCENARIOS: &str = "scenarios";
const TOPOLOGIES: &str = "topologies";

pub fn group() -> Group {
    let test = |name, tags: &[Tag], body: fn(&mut TestEnv) -> Outcome| Test { name, body, tags: tags.into() };
    let mut tests = vec![
        test(SCRIPT, &[], |env| the_script_explains_what_is_missing(env).and_then(|()| the_script_boots_a_guest(env))),
        test(DOMAIN, &[], |env| the_domain_matches_qemu_args(env).and_then(|()| libvirt_starts_the_domain(env))),
        test(UNIT, &[], the_unit_serves_its_group),
        test("netboot", &[], netboot::a_qle7340_boots_under_the_built_in_manager),
        test("networkd", &[Tag::Long], systemd_networkd_runs_ipoib_in_the_users_own_root),
        test("mpi", &[Tag::Long], |env| the_check_holds(env, &example("mpi/check.sh"))),
        test("psm", &[Tag::Long], |env| the_check_holds(env, &example("psm/check.sh"))),
        test("psm-mpi", &[Tag::Long], |env| the_check_holds(env, &example("psm-mpi/check.sh"))),
        test("storage", &[Tag::Long], each_storage_script_holds),
        test("tests", &[], |env| own_tests::the_examples_give_valid_reports_in_two_shards(env, &example("tests"))),
        test(WORKFLOW, &[], the_workflow_calls_qibemu_rightly),
        test(FRAGMENT, &[], the_fragment_is_what_kconfig_prints),
        test(SCENARIOS, &[], every_scenario_fits_two_adapters),
        test(TOPOLOGIES, &[], every_topology_passes_the_check),
    ];
    let untested = |_: &mut TestEnv| Err(format!("this file has no test; add one to {}", file!()).into());
    for file in fs::read_dir(example("")).expect("the tests run in a checkout") {
        let name = file.unwrap().file_name().to_string_lossy().into_owned();
        if !tests.iter().any(|test| test.name == name) {
            tests.push(test(name.leak(), &[], untested));
        }
    }
    tests.sort_by_key(|test| test.name);
    Group::Separate { name: "examples", tests }
}

pub fn example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../qemu-configs").join(name)
}

/// Runs a line of shell that an example gives, with this build as `qibemu`.
fn shell(env: &TestEnv, folder: &Path, line: &str) -> Outcome<String> {
    let script = format!(r#"qibemu() {{ "$QIBEMU" "$@"; }}; {line}"#);
    let ended = finish(Command::new("sh").args(["-c", &script]).env("QIBEMU", &env.qibemu).current_dir(folder))?;
    assert_eq!(ended.code, Some(0), "{line}\n{}", ended.stderr);
    Ok(ended.stdout)
}

/// Runs the line in which an example's script says how to start it.
fn the_check_holds(env: &TestEnv, path: &Path) -> Outcome {
    let script = fs::read_to_string(path)?;
    let line = script.lines().find_map(|line| line.strip_prefix("#   ")).ok_or("it does not say how to run it")?;
    assert_contains(&shell(env, path.parent().unwrap_or(path), line)?, "all holds");
    Ok(())
}

/// RTRS needs a kernel of one's own, so scripts/dev/test-storage runs its script.
fn each_storage_script_holds(env: &mut TestEnv) -> Outcome {
    let paths = fs::read_dir(example("storage"))?.map(|file| file.unwrap().path());
    let mut scripts = paths.filter(|path| !["common.sh", "scsi.sh", "rtrs.sh"].iter().any(|name| path.ends_with(name)));
    scripts.try_for_each(|path| the_check_holds(env, &path))
}

fn systemd_networkd_runs_ipoib_in_the_users_own_root(env: &mut TestEnv) -> Outcome {
    let root = Cache::from_env()?.systemd_root()?;
    let mut command = qibemu(env, "run --nodes 2 --board qle7342 --timeout 300");
    command.arg("--logs").arg(env.log_dir.join("logs")).arg("--root").arg(root).args(["--", "./check.sh"]);
    assert_contains(&finish(command.current_dir(example("networkd")))?.assert(0, &[]).stdout, "all holds");
    Ok(())
}

/// The kernel's build is too slow to repeat here, so its last step only lists the tests.
fn the_workflow_calls_qibemu_rightly(env: &mut TestEnv) -> Outcome {
    let workflow = fs::read_to_string(example(WORKFLOW))?;
    let calls = workflow.lines().filter_map(|line| line.split_once("run: qibemu ")).map(|(_, words)| words);
    let [setup, kconfig, test, explore] = calls.collect::<Vec<_>>()[..] else { panic!("the steps have changed") };
    shell(env, &env.log_dir, &format!("qibemu {setup} && qibemu {kconfig}"))?;
    assert_contains(&fs::read_to_string(env.log_dir.join("qibemu.config"))?, "CONFIG_INFINIBAND_QIB=m");
    assert_contains(&shell(env, &env.log_dir, &format!("qibemu {explore} --print"))?, "\nsettle");
    let shards = workflow.lines().find_map(|line| line.trim().strip_prefix("shard: ")).ok_or("it has no shards")?;
    let shards: Vec<u32> = serde_json::from_str(shards)?;
    let test = test.replace("${{ strategy.job-total }}", &shards.len().to_string());
    let list = |shard: &u32| format!("qibemu {} --list", test.replace("${{ matrix.shard }}", &shard.to_string()));
    let lists = shards.iter().map(|shard| shell(env, &env.log_dir, &list(shard))).collect::<Outcome<Vec<_>>>()?;
    assert_contains(&lists[0], "stock::rc_pingpong");
    assert!(lists.len() > 1 && lists.iter().all(|list| !list.is_empty()));
    assert_eq!(lists.concat(), shell(env, &env.log_dir, "qibemu test --list")?);
    Ok(())
}

fn the_fragment_is_what_kconfig_prints(env: &mut TestEnv) -> Outcome {
    assert_eq!(shell(env, &env.log_dir, "qibemu kconfig")?, fs::read_to_string(example(FRAGMENT))?);
    let storage = shell(env, &env.log_dir, "qibemu kconfig --storage")?;
    ["CONFIG_INFINIBAND_QIB=m", "CONFIG_NVME_RDMA=m"].iter().for_each(|option| assert_contains(&storage, option));
    Ok(())
}

/// The group `wire` plays them with guests.
fn every_scenario_fits_two_adapters(env: &mut TestEnv) -> Outcome {
    let server = env.serve(2)?;
    for file in fs::read_dir(example(SCENARIOS))? {
        assert_contains(&server.ctl(&["scenario", "check", &file?.path().to_string_lossy()])?, "node");
    }
    Ok(())
}

fn every_topology_passes_the_check(env: &mut TestEnv) -> Outcome {
    for file in fs::read_dir(example(TOPOLOGIES))? {
        let output = Command::new(&env.qibemu).arg("topology").arg(file?.path()).output()?;
        assert_eq!(String::from_utf8(output.stderr)?, "");
        assert_contains(&String::from_utf8(output.stdout)?, "node1, node2");
    }
    Ok(())
}

fn the_script_boots_a_guest(env: &TestEnv) -> Outcome {
    let guest = Machine::NEW.guest(env)?;
    let qemu = format!("QEMU={}", guest.parts.qemu.display());
    let lab = env.boot_with(guest, |socket| {
        let awkward = socket.with_file_name(r#"it's "a,b" \ $c"#);
        symlink(socket, &awkward)?;
        Ok(vec!["env".into(), qemu.into(), "MEMORY=1G".into(), example(SCRIPT).into(), awkward.into()])
    })?;
    let (node, server) = (&lab.nodes()[0], &lab.servers()[0]);
    node.load_driver()?;
    assert_contains(&node.sh("ibstat")?, "InfiniPath_QLE7340");
    assert_eq!(server.incidents()?.latest, []);
    Ok(())
}

fn the_script_explains_what_is_missing(env: &TestEnv) -> Outcome {
    let (server, old_qemu) = (env.serve(1)?, env.log_dir.join("old-qemu"));
    write_script(&old_qemu, "#!/bin/sh\necho 'QEMU emulator version 10.1.0 (Debian)'\n")?;
    let (socket, nothing) = (&server.sockets[0], &env.log_dir.join("nothing"));
    let cases = [
        (&old_qemu, socket, "is version 10.1.0"),
        (nothing, socket, "install QEMU"),
        (&old_qemu, nothing, "qibemu serve"),
    ];
    for (qemu, socket, advice) in cases {
        finish(Command::new(example(SCRIPT)).env("QEMU", qemu).arg(socket))?.assert(1, &[advice]);
    }
    Ok(())
}

/// What systemd would do to start the unit, as shell commands. The server is then `$!`.
fn start_unit() -> Outcome<String> {
    let unit = fs::read_to_string(example(UNIT))?;
    let value = |key| unit.lines().find_map(|line| line.strip_prefix(key)).ok_or(format!("the unit has no {key}"));
    let (folder, start, wait) = (value("RuntimeDirectory=")?, value("ExecStart=")?, value("ExecStartPost=")?);
    assert_contains(start, &format!("--socket-group {} ", value("SupplementaryGroups=")?));
    Ok(format!("mkdir /run/{folder}; {start} 2>server.log & {wait}"))
}

fn the_unit_serves_its_group(env: &mut TestEnv) -> Outcome {
    fs::copy(example(UNIT), env.log_dir.join(UNIT))?;
    // An unknown key is only a warning, so it must print nothing at all.
    assert_eq!(debian_host::run(env, &format!("systemd-analyze verify /logs/{UNIT} 2>&1"))?, "");
    let script = format!("{}; stat -c '%G %a' /run/qibemu/node?.sock; kill $!; wait $!; ls /run/qibemu", start_unit()?);
    assert_eq!(debian_host::run(env, &script)?, "libvirt-qemu 660\nlibvirt-qemu 660\n");
    Ok(())
}

fn the_domain_matches_qemu_args(env: &TestEnv) -> Outcome {
    let printed = call(env, "qemu-args --libvirt --socket /run/qibemu/node1.sock")?.stdout.replace("&quot;", "\"");
    assert_contains(&printed, "vfio-user-pci");
    let domain = fs::read_to_string(example(DOMAIN))?;
    printed.lines().for_each(|line| assert_contains(&domain, line));
    Ok(())
}

fn libvirt_starts_the_domain(env: &TestEnv) -> Outcome {
    fs::copy(example(DOMAIN), env.log_dir.join(DOMAIN))?;
    // The change that the file itself gives for a host without KVM.
    fs::write(env.log_dir.join("tcg.xml"), fs::read_to_string(example(DOMAIN))?.replace("type='kvm'", "type='qemu'"))?;
    let script = format!(
        "xmllint --noout --relaxng /usr/share/libvirt/schemas/domain.rng {DOMAIN}
         {}
         qemu-img create -q -f qcow2 /var/lib/libvirt/images/node1.qcow2 1M
         mkdir -p /tmp/libvirt/etc; echo 'stdio_handler = \"file\"' >/tmp/libvirt/etc/qemu.conf
         virsh -c 'qemu:///embed?root=/tmp/libvirt' 'domxml-to-native qemu-argv tcg.xml; create --validate tcg.xml;
           qemu-monitor-command qibemu-node1 --hmp info qtree; qemu-monitor-command qibemu-node1 --hmp savevm;
           destroy qibemu-node1'",
        start_unit()?
    );
    let output = debian_host::run(env, &script)?;
    assert_contains(&output, r#""qom-type":"memory-backend-memfd","id":"pc.ram","share":true"#);
    assert_contains(&output, "pci id 1077:7322");
    assert_contains(&output, crate::host::NO_MIGRATION);
    Ok(())
}
