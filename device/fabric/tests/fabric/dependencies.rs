//! The fabric and the crates under `mad/` know nothing of the IBA7322 or of the command line.

use std::path::Path;
use std::process::Command;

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
    let fabric = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mad = fabric.join("../../mad").read_dir().unwrap().map(|entry| entry.unwrap().path());
    for folder in mad.filter(|path| path.is_dir()).chain([fabric.into()]) {
        let packages = packages(&folder);
        assert!(packages.iter().any(|name| name == "qibemu-mad"), "{packages:?}");
        let forbidden = packages.iter().find(|name| name.starts_with("clap") || *name == "qibemu-regs");
        assert_eq!(forbidden, None, "{} needs it", packages[0]);
    }
}
