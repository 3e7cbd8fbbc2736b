//! Unpacks a Debian source package, as `dpkg-source` would on a host that had it.

use std::fs;
use std::path::Path;

use super::toolchain::Toolchain;
use super::tree;
use crate::error::{IoContext, Result};
use crate::host::process::run_tool;

/// Unpacks the package whose files are in `files` into a folder, and applies its patches with the program `patch`.
pub fn unpack(toolchain: &Toolchain, patch: &Path, files: &Path, into: &Path) -> Result<()> {
    fs::create_dir_all(into).at("create", into)?;
    for file in tree::list(files)? {
        let mut endings = [(".orig.tar.xz", 1), (".debian.tar.xz", 0)].into_iter();
        if let Some((_, stripped_folders)) = endings.find(|(ending, _)| tree::name(&file).ends_with(ending)) {
            run_tool(&mut toolchain.untar(&file, into, stripped_folders))?;
        }
    }
    let patches = into.join("debian/patches");
    let series = fs::read_to_string(patches.join("series")).at("read", patches.join("series"))?;
    for name in series.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        run_tool(toolchain.shielded(patch).current_dir(into).args(["-p1", "--batch", "-i"]).arg(patches.join(name)))?;
    }
    Ok(())
}
