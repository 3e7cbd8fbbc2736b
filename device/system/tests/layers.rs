//! The rules of docs/internals/architecture.md about what each crate may use.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path())
}

/// The names of the package in this folder and of all that it needs, even indirectly.
fn packages(folder: &Path) -> Vec<String> {
    let arguments = ["tree", "--offline", "--edges", "normal,build", "--prefix", "none"];
    let output = Command::new(env!("CARGO")).args(arguments).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let tree = String::from_utf8(output.stdout).unwrap();
    tree.lines().filter_map(|line| line.split(' ').next()).map(str::to_owned).collect()
}

#[test]
fn neither_the_fabric_nor_a_crate_under_mad_needs_clap_or_the_registers() {
    for folder in entries(&repository().join("mad")).chain([repository().join("device/fabric")]) {
        let packages = packages(&folder);
        assert!(packages.iter().any(|name| name == "qibemu-mad"), "{packages:?}");
        let forbidden = packages.iter().find(|name| name.starts_with("clap") || *name == "qibemu-regs");
        assert_eq!(forbidden, None, "{} needs it", packages[0]);
    }
}

#[test]
fn nothing_that_the_server_depends_on_has_a_thread_or_reads_a_clock() {
    let devices = entries(&repository().join("device")).filter(|it| !it.ends_with("server") && !it.ends_with("cli"));
    let crates = entries(&repository().join("mad")).chain(devices).chain([repository().join("regs")]);
    let mut paths: Vec<_> = crates.map(|folder| folder.join("src")).collect();
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(entries(&path));
            continue;
        }
        let text = fs::read_to_string(&path).unwrap();
        let forbidden =
            ["Instant", "SystemTime", "ClockId", "thread::", "thread_local"].into_iter().find(|it| text.contains(it));
        assert_eq!(forbidden, None, "{} uses it", path.display());
    }
}
