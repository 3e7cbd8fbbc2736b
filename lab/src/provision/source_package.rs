//! Unpacks Debian's source packages, as `dpkg-source` would on a host that had it.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::cache::BuildDirs;
use super::kernel_build::KernelBuild;
use super::suite::Suite;
use super::toolchain::Toolchain;
use super::{debian, tree};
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

/// `tar`, about to unpack a kernel's source into the step's folder, and the folder in which its names all lie.
pub fn untar_kernel(dirs: &BuildDirs, toolchain: &Toolchain, build: &KernelBuild) -> Result<(Command, String)> {
    let (top, scratch) = (format!("linux-source-{}", build.series()), &dirs.scratch);
    if let Ok(package) = build.package(&top) {
        build.extract(&[package], scratch)?;
        return Ok((toolchain.untar(&scratch.join(format!("usr/src/{top}.tar.xz")), &dirs.out, 1), top));
    }
    // The mirror has dropped that package, which holds the same as the source package with its patches applied.
    debian::extract(dirs, Suite::Trixie, "patch", &scratch.join("tree"))?;
    tree::write_launcher(scratch, "patch", "", "usr/bin/patch")?;
    build.download_source(&scratch.join("files"))?;
    unpack(toolchain, &scratch.join("bin/patch"), &scratch.join("files"), &scratch.join(&top))?;
    let (archive, mut tar) = (scratch.join("source.tar"), Command::new("tar"));
    run_tool(Command::new("tar").current_dir(scratch).args(["--remove-files", "-cf"]).arg(&archive).arg(&top))?;
    tar.arg("-xf").arg(archive).arg("-C").arg(&dirs.out).arg("--strip-components=1");
    Ok((tar, top))
}
