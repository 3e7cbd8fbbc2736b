//! Debian's other kernels and packages, as a user asks for them. `scripts/dev/test-kernels` boots one of each series.

use qibemu_suite::{Group, Outcome, TestEnv, assert_contains, tests};

use crate::command::{call, finish, qibemu, run};

/// A mirror that has nothing.
const NOWHERE: &str = "file:///nonexistent";

pub fn group() -> Group {
    let tests = tests![
        linux_5_10_becomes_active_and_its_release_then_needs_no_mirror,
        an_unknown_kernel_gives_200_and_the_choices,
        a_package_gets_its_user,
        #[Long]
        setup_and_export_outlive_debian_12,
        #[Long]
        the_stock_tests_pass_on_linux_5_10,
        #[Long]
        a_module_is_built_for_a_kernel_whose_headers_are_gone,
    ];
    Group::Separate { name: "kernels", tests }
}

fn linux_5_10_becomes_active_and_its_release_then_needs_no_mirror(env: &mut TestEnv) -> Outcome {
    let ended = run(env, "--kernel 5.10 -- sh -c 'uname -r; ibstat'")?;
    assert_contains(&ended.assert(0, &[]).stdout, "State: Active");
    let release = ended.stdout.lines().next().ok_or("no output")?;
    assert!(release.starts_with("5.10."), "{release}");

    let setup = format!("setup --kernel debian:{release}");
    call(env, &setup)?.assert(0, &[]);
    let again = finish(qibemu(env, &setup).env("QIBEMU_MIRROR", NOWHERE))?;
    assert_contains(&again.assert(0, &[]).stdout, &format!("is Linux {release}\n"));
    Ok(())
}

fn an_unknown_kernel_gives_200_and_the_choices(env: &mut TestEnv) -> Outcome {
    run(env, "--kernel debian:six")?.assert(200, &["such as debian:6.18"]);
    // Only Debian 11 could have it, so no other suite is asked.
    let with = |variable| finish(qibemu(env, "run --logs logs --kernel debian:5.10.9999").env(variable, NOWHERE));
    with("QIBEMU_MIRROR_BOOKWORM")?.assert(200, &["none of Debian's kernels", "bullseye:\n    5.10."]);
    with("QIBEMU_MIRROR_BULLSEYE")?.assert(200, &["could not download", "QIBEMU_MIRROR_BULLSEYE", "/nonexistent"]);
    Ok(())
}

/// tcpdump becomes its own user before it reads a packet.
fn a_package_gets_its_user(env: &mut TestEnv) -> Outcome {
    let script = "'ping -q -i 0.2 127.0.0.1 >/dev/null & tcpdump -n -i lo -c 1; status=$?; kill $!; exit $status'";
    let ended = run(env, &format!("--no-driver --package tcpdump -- sh -c {script}"))?;
    assert_contains(&ended.assert(0, &["1 packet captured"]).stdout, "ICMP echo");
    Ok(())
}

fn setup_and_export_outlive_debian_12(env: &mut TestEnv) -> Outcome {
    let folder = qibemu_lab::Scratch::on_disk()?;
    let setup = |cache: &str, words: &str| {
        let mut setup = qibemu(env, &format!("setup {words}"));
        setup.current_dir(folder.path()).env("QIBEMU_CACHE", cache);
        finish(setup.envs(["QIBEMU_MIRROR_BOOKWORM", "QIBEMU_MIRROR_BULLSEYE"].map(|variable| (variable, NOWHERE))))
    };
    setup("first", "")?.assert(0, &["Fetching Linux 6.12"]);
    setup("first", "--kernel 6.1")?.assert(1, &["QIBEMU_MIRROR_BOOKWORM"]);
    setup("first", "--export parts")?.assert(0, &["the file will lack Linux 6.1:"]);
    setup("second", "--import parts")?.assert(0, &["Importing Linux 6.12"]);
    Ok(())
}

fn the_stock_tests_pass_on_linux_5_10(env: &mut TestEnv) -> Outcome {
    let ended = call(env, "test --logs logs --kernel 5.10 stock::")?;
    assert_contains(&format!("{}{}", ended.assert(0, &[]).stdout, ended.stderr), " passed, 0 failed, 0 skipped");
    Ok(())
}

/// The extended driver is such a module. The kernel checks the checksum of each symbol that it uses.
fn a_module_is_built_for_a_kernel_whose_headers_are_gone(env: &mut TestEnv) -> Outcome {
    let listed = run(env, "--kernel debian:6.12.9999+deb13")?;
    let oldest = listed.assert(200, &[]).stderr.split("trixie:").nth(1).and_then(|it| it.split_whitespace().next());
    let words = format!("--kernel debian:{} --driver extended -- ibstat", oldest.ok_or("no choices")?);
    assert_contains(&run(env, &words)?.assert(0, &["the driver is extended"]).stdout, "State: Active");
    Ok(())
}
