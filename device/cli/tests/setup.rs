//! `qibemu setup`, `doctor` and `demo`, as a user runs them.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

const QIBEMU: &str = env!("CARGO_BIN_EXE_qibemu");

/// A host with an empty cache, whose `PATH` has no apt and no QEMU until a test supplies them.
struct Host(TempDir);

impl Host {
    fn new() -> Self {
        let host = Self(TempDir::with_prefix("it's a,b ").unwrap());
        fs::create_dir(host.path("bin")).unwrap();
        for program in ["readlink", "rm", "sleep"] {
            symlink(Path::new("/bin").join(program), host.path("bin").join(program)).unwrap();
        }
        host
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn install(&self, name: &str, script: &str) {
        let path = self.path("bin").join(name);
        // By a child, since a file that this process had open for writing may be busy when another test forks.
        let written =
            Command::new("sh").args(["-c", r#"printf '#!/bin/sh\n%s\n' "$1" >"$0""#]).arg(&path).arg(script).status();
        assert!(written.unwrap().success());
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn install_qemu(&self, version: &str, device: &str) {
        self.install(
            "qemu-system-x86_64",
            &format!(r#"echo 'QEMU emulator version {version}'; echo 'name "{device}"'"#),
        );
    }

    fn install_apt(&self, mmdebstrap: &str) {
        ["apt-get", "apt-config", "dpkg-deb"].into_iter().for_each(|name| self.install(name, ""));
        self.install("mmdebstrap", mmdebstrap);
    }

    fn qibemu(&self, args: &[&str]) -> Command {
        let mut command = Command::new(QIBEMU);
        command.args(args).current_dir(self.0.path()).env_clear();
        command.env("PATH", self.path("bin")).env("XDG_CACHE_HOME", self.path("cache"));
        command
    }
}

/// All that a command prints, once it has exited with `code`.
#[track_caller]
fn printed(command: &mut Command, code: i32) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(code), "{text}");
    text
}

#[track_caller]
fn assert_refused(command: &mut Command, words: &[&str]) {
    let text = printed(command, 1);
    assert_eq!(text.lines().filter(|line| line.starts_with("qibemu: ")).count(), 1, "{text}");
    assert!(words.iter().all(|word| text.contains(word)), "{text}");
}

#[track_caller]
fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(180));
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// The command lines of the living processes that mention `folder`.
fn processes_in(folder: &Path) -> Vec<String> {
    let lines =
        fs::read_dir("/proc").unwrap().filter_map(|entry| fs::read_to_string(entry.ok()?.path().join("cmdline")).ok());
    lines.filter(|line| line.contains(folder.to_str().unwrap())).collect()
}

#[test]
fn doctor_names_each_missing_part_and_changes_nothing() {
    let host = Host::new();
    let text = printed(&mut host.qibemu(&["doctor"]), 1);
    for subject in ["QEMU", "compiler", "guest tools", "Linux 6.12"] {
        let line = text.lines().find(|line| line.starts_with(&format!("PROBLEM {subject}")));
        assert!(line.is_some_and(|line| line.contains("qibemu setup")), "{text}");
    }
    assert!(text.contains("no apt"), "{text}");
    assert!(!host.path("cache").exists());
}

#[test]
fn the_hosts_qemu_is_used_only_if_it_is_fit() {
    let host = Host::new();
    host.install_qemu("10.1.1", "vfio-user-pci");
    assert!(printed(&mut host.qibemu(&["doctor"]), 1).contains("ok      QEMU         10.1.1"));
    host.install_qemu("10.1.0", "vfio-user-pci");
    assert!(printed(&mut host.qibemu(&["doctor"]), 1).contains("PROBLEM QEMU"));
}

#[test]
fn an_unfit_qemu_that_the_user_names_is_refused() {
    let host = Host::new();
    for verb in ["setup", "demo", "doctor"] {
        let naming =
            |name, cause| assert_refused(host.qibemu(&[verb]).env("QIBEMU_QEMU", name), &[cause, "10.1.1 or later"]);
        naming("/no/such/qemu", "is not a program");
        naming("sleep", "does not say that it is QEMU");
        host.install_qemu("7.2.19", "vfio-user-pci");
        naming("qemu-system-x86_64", "is QEMU 7.2.19");
        host.install_qemu("11.0.0", "vfio-pci");
        naming("bin/qemu-system-x86_64", "without the device vfio-user-pci");
    }
}

#[test]
fn a_host_that_cannot_download_is_told_what_to_do() {
    let host = Host::new();
    assert_refused(&mut host.qibemu(&["demo"]), &["no apt", "--import"]);
    host.install_apt("echo 'E: no route'; exit 1");
    assert_refused(&mut host.qibemu(&["setup"]), &["E: no route", "QIBEMU_MIRROR"]);
    assert_refused(host.qibemu(&["setup"]).env("QIBEMU_MIRROR", "mirror"), &["not a URL"]);
}

#[test]
fn bad_paths_are_refused_and_leave_nothing() {
    let host = Host::new();
    fs::write(host.path("notes"), "mine").unwrap();
    assert_refused(&mut host.qibemu(&["setup", "--import", "absent"]), &["absent", "No such file"]);
    assert_refused(&mut host.qibemu(&["setup", "--import", "notes"]), &["notes is not an export"]);
    assert_refused(&mut host.qibemu(&["setup", "--import", "bin"]), &["bin is not an export"]);
    assert_refused(&mut host.qibemu(&["setup", "--export", "absent/file"]), &["absent/file", "No such file"]);
    assert_refused(&mut host.qibemu(&["setup", "--export", "bin"]), &["not a plain file"]);
    assert_refused(&mut host.qibemu(&["setup", "--export", "notes"]), &["no apt"]);
    assert_eq!(fs::read_to_string(host.path("notes")).unwrap(), "mine");
    assert!(!host.path("notes.partial").exists());
    host.install_apt("");
    for cache in ["notes", "a:b"] {
        assert_refused(host.qibemu(&["setup"]).env("XDG_CACHE_HOME", host.path(cache)), &["set XDG_CACHE_HOME"]);
    }
}

#[test]
fn a_killed_setup_leaves_no_process_no_lock_and_nothing_that_counts_as_done() {
    let host = Host::new();
    host.install_qemu("11.0.0", "vfio-user-pci");
    host.install_apt(r#": >"$TMPDIR/half"; echo "$TMPDIR/half" >started; while :; do sleep 0.1; done"#);
    let mut setup = host.qibemu(&["setup"]).stderr(Stdio::null()).spawn().unwrap();
    let started = || fs::read_to_string(host.path("started")).unwrap_or_default();
    wait_until(|| started().ends_with('\n'));
    setup.kill().unwrap();
    setup.wait().unwrap();
    wait_until(|| processes_in(host.0.path()).is_empty());
    assert!(printed(&mut host.qibemu(&["doctor"]), 1).contains("PROBLEM compiler"));

    let half = PathBuf::from(started().trim());
    assert!(half.exists());
    host.install_apt("echo 'second try'; exit 1");
    assert_refused(&mut host.qibemu(&["setup"]), &["second try"]);
    assert!(!half.exists());
}

#[test]
fn an_export_gives_a_host_with_no_apt_a_working_demo() {
    let host = Host::new();
    printed(Command::new(QIBEMU).args(["setup", "--export"]).arg(host.path("parts")), 0);
    printed(&mut host.qibemu(&["setup", "--import", "parts"]), 0);
    assert!(!printed(&mut host.qibemu(&["doctor"]), 0).contains("PROBLEM"));
    let text = printed(&mut host.qibemu(&["demo"]), 0);
    for shown in ["InfiniPath_QLE7340", "State: Active", " 0% packet loss", "BW average", " 65536 "] {
        assert!(text.contains(shown), "{text}");
    }
}

#[test]
fn nothing_outlives_a_killed_demo() {
    printed(Command::new(QIBEMU).arg("setup"), 0);
    let temp = TempDir::new_in("/tmp").unwrap();
    let mut demo = Command::new(QIBEMU).arg("demo").env("TMPDIR", temp.path()).stdout(Stdio::null()).spawn().unwrap();
    let qemus = || processes_in(temp.path()).iter().filter(|line| line.contains("vfio-user-pci")).count();
    wait_until(|| qemus() == 2 || demo.try_wait().unwrap().is_some());
    demo.kill().unwrap();
    assert_eq!(demo.wait().unwrap().code(), None, "the demo ended by itself");
    wait_until(|| processes_in(temp.path()).is_empty());
    let left: Vec<_> = fs::read_dir(temp.path()).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert!(matches!(&left[..], [logs] if logs.to_string_lossy().starts_with("qibemu-demo-")), "{left:?}");
}
