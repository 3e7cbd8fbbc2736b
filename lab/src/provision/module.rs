//! Kernel modules of our own, built on the host against the headers of the very kernel that the cache holds.

use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::cache::{Cache, Step};
use super::debian_kernel::DebianKernel;
use super::kbuild::Kbuild;
use super::{headers, kernel, toolchain, tree};
use crate::error::{Error, Result};
use crate::host::excerpt::tail;
use crate::host::process::{Scratch, capture};

const MODULE: &str = "module.ko";

#[derive(Clone, Copy, Debug)]
pub struct Module<'text> {
    /// The build must make `NAME.ko`.
    pub name: &'text str,
    /// Each file's path and text. One is `Kbuild`.
    pub files: &'text [(&'text str, &'text str)],
}

impl Module<'static> {
    /// Shows the kernel's cache of each port's state, LMC, prefix, P_Keys and GIDs in `/proc/portcache`.
    pub const PORT_CACHE: Self = Self { name: "portcache", files: guest_files!["portcache/": "Kbuild", "portcache.c"] };

    /// Checks the queue pairs of kernel code as it loads.
    pub const KERNEL_QP: Self = Self { name: "kernelqp", files: guest_files!["kernelqp/": "Kbuild", "kernelqp.c"] };

    /// Checks fast registration and invalidation, on request.
    pub const KEY_CHECK: Self = Self {
        name: "keycheck",
        files: guest_files![
            "keycheck/": "Kbuild", "keycheck.h", "main.c", "pair.c", "requests.c", "keys.c", "queue.c", "load.c"
        ],
    };
}

impl Module<'_> {
    /// The module, compiled in a user's build folder by the `make` and the compiler that built their kernel.
    pub fn build_in(&self, folder: &Path, release: &str) -> Result<Vec<u8>> {
        let scratch = Scratch::new()?;
        tree::read(&self.compile(&Kbuild::Own(folder), scratch.path(), release)?)
    }

    pub(super) fn write(&self, folder: &Path) -> Result<()> {
        self.files.iter().try_for_each(|(path, text)| tree::write(&folder.join(path), text))
    }

    fn compile(&self, kbuild: &Kbuild, scratch: &Path, release: &str) -> Result<PathBuf> {
        let source = scratch.join("source");
        self.write(&source)?;
        let mut make = kbuild.make(&source, &scratch.join("launchers"))?;
        make.arg(Kbuild::short_paths(&source));
        match capture(&mut make, Duration::MAX)? {
            (Some(status), _) if status.success() => Ok(source.join(format!("{}.ko", self.name))),
            (_, output) => {
                let output = first_error(&output).replace(&format!("{}/", source.display()), "");
                Err(Error::ModuleBuild { name: self.name.into(), release: release.into(), output })
            }
        }
    }

    /// `kernel` tells one build of a kernel from another.
    fn step(&self, release: &str, kernel: &[&str]) -> Step {
        let files = self.files.iter().flat_map(|&(path, text)| [path, text]);
        let inputs: Vec<_> = ["2"].iter().chain(kernel).copied().chain(files).collect();
        Step::new(self.name, format!("Compiling {} for Linux {release}", self.name), &inputs, &[MODULE])
    }
}

/// The first error of the compiler or of modpost, with the source that is quoted below it. Later ones follow from it.
fn first_error(output: &str) -> String {
    let is_error = |line: &str| line.contains(" error: ") || line.starts_with("ERROR: ");
    let mut lines = output.lines().skip_while(|line| !is_error(line));
    let Some(error) = lines.next() else { return tail(output) };
    let quoted = lines.take_while(|line| line.starts_with(' '));
    tail(&Vec::from_iter([error].into_iter().chain(quoted)).join("\n"))
}

impl Cache {
    /// The module, compiled for the guests' kernel. That kernel's headers are fetched on first use.
    pub fn module(&self, name: DebianKernel, module: &Module) -> Result<PathBuf> {
        let toolchain = toolchain::provide(self)?;
        let kernel = kernel::provide(self, &toolchain, name)?;
        let release = kernel.release()?;
        let step = module.step(&release, &[&toolchain::step().folder, &release]);
        if let Some(folder) = self.find(&step) {
            return Ok(folder.join(MODULE));
        }
        let headers = headers::provide(self, &kernel)?;
        let folder = self.provide(&step, |dirs| {
            let built = module.compile(&Kbuild::Debian(headers, &toolchain), &dirs.scratch, &release)?;
            tree::relocate(&built, &dirs.out.join(MODULE))
        })?;
        Ok(folder.join(MODULE))
    }

    /// As [`Module::build_in`], and kept for as long as the files `marks` stay as they are.
    pub(super) fn module_for_build(
        &self,
        folder: &Path,
        release: &str,
        marks: impl Iterator<Item = PathBuf>,
        module: &Module,
    ) -> Result<PathBuf> {
        let mut build = Sha256::new();
        for path in marks {
            build.update(tree::read(&path)?);
        }
        let step = module.step(release, &[&format!("{:?}", build.finalize())]);
        let kept = self.provide(&step, |it| tree::write(&it.out.join(MODULE), module.build_in(folder, release)?))?;
        Ok(kept.join(MODULE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_error_is_quoted() {
        let output = "  CC a.o\na.c:1:2: error: one\n    1 | x\na.c:2:2: error: two\nmake: *** Error 1\n";
        assert_eq!(first_error(output), "    a.c:1:2: error: one\n        1 | x");
        assert_eq!(first_error("ERROR: modpost: \"f\" undefined!\nmake: no"), "    ERROR: modpost: \"f\" undefined!");
        assert_eq!(first_error("make: gcc: No such file"), "    make: gcc: No such file");
    }
}
