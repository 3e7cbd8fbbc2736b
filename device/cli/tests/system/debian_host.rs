//! A stand-in for a user's host: Debian with libvirt and systemd's tools, entered through a user namespace.
//!
//! In it the examples run with their own paths and group names, while the real host needs no package and no root.

use std::fs;
use std::process::Command;

use qibemu_lab::Cache;
use qibemu_suite::{Outcome, TestEnv, step_timeout};

/// Builds a root in memory round the cached /usr, so that nothing is written to the cache.
const ENTER: &str = r#"
usr=$1 qibemu=$2 logs=$3 script=$4
mount -t tmpfs root "$logs/root"
cd "$logs/root"
mkdir -p dev etc logs proc run sys tmp usr var/lib/libvirt/images
for folder in dev proc sys; do mount --rbind "/$folder" "$folder"; done
mount --bind "$usr" usr
mount --bind "$logs" logs
ln -s usr/bin usr/lib usr/lib64 .
mount -t tmpfs local usr/local
install -D "$qibemu" usr/local/bin/qibemu
echo 'guests:x:1:1::/tmp:/bin/sh' >etc/passwd
echo 'libvirt-qemu:x:1:' >etc/group
exec env -i HOME=/tmp PATH="/usr/local/bin:/usr/bin:/usr/sbin" unshare --root . --wd /logs sh -exc "$script"
"#;

/// Runs a shell script that must succeed, in the test's log folder, and returns what it prints.
/// Whatever it starts ends with it.
pub fn run(env: &TestEnv, script: &str) -> Outcome<String> {
    let usr = Cache::from_env()?.libvirt_host()?;
    fs::create_dir_all(env.log_dir.join("root"))?;
    let output = Command::new("timeout")
        .args(["--foreground", "--signal=KILL", &step_timeout().as_secs().to_string()])
        // Not as user 0, or libvirt would try to change to a second user.
        .args(["unshare", "--map-user=1", "--map-group=1", "--keep-caps", "--mount"])
        .args(["--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-ec", ENTER, "enter"])
        .args([&usr, &env.qibemu, &env.log_dir])
        .arg(script)
        .output()?;
    if !output.status.success() {
        let said = qibemu_lab::tail(&String::from_utf8_lossy(&output.stderr));
        return Err(format!(
            "a script in a user namespace, which this test needs, ended with {}:\n{said}",
            output.status
        )
        .into());
    }
    Ok(String::from_utf8(output.stdout)?)
}
