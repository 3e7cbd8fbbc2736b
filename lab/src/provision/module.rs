//! Kernel modules of our own, built on the host against the headers of the very kernel that the cache holds.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::cache::{Cache, Step};
use super::toolchain::{self, Toolchain};
use super::{debian, kernel, tree};
use crate::error::{Error, Result};
use crate::guest::KernelSeries;
use crate::host::excerpt::tail;
use crate::host::process::{Scratch, capture};

const MODULE: &str = "module.ko";

/// The programs that Kbuild runs for an outside module, under its folder of Debian's.
const KBUILD_PROGRAMS: [&str; 4] =
    ["scripts/basic/fixdep", "scripts/genksyms/genksyms", "scripts/mod/modpost", "tools/objtool/objtool"];

/// What Kbuild calls the binutils that it needs besides the linker.
const BINUTILS: [&str; 5] = ["AR", "NM", "OBJCOPY", "OBJDUMP", "READELF"];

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
        let built = self.compile(Command::new("make").arg("-C").arg(folder), scratch.path(), release)?;
        tree::read(&built)
    }

    fn compile(&self, make: &mut Command, source: &Path, release: &str) -> Result<PathBuf> {
        self.files.iter().try_for_each(|(path, text)| tree::write(&source.join(path), text))?;
        make.arg(toolchain::make_jobs());
        make.arg("--output-sync").arg(format!("M={}", source.display())).arg("modules").env("LC_ALL", "C");
        match capture(make, Duration::MAX)? {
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
        let inputs: Vec<_> = ["1"].iter().chain(kernel).copied().chain(files).collect();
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
    pub fn module(&self, series: KernelSeries, module: &Module) -> Result<PathBuf> {
        let toolchain = toolchain::provide(self)?;
        let release = kernel::provide(self, &toolchain, series)?.release()?;
        let step = module.step(&release, &[&toolchain::step().folder, &release]);
        if let Some(folder) = self.find(&step) {
            return Ok(folder.join(MODULE));
        }
        let headers = provide_headers(self, series, &release)?;
        let folder = self.provide(&step, |dirs| {
            let mut make = make(&headers, &toolchain, &dirs.scratch.join("binutils"))?;
            make.arg("-C").arg(headers.join(format!("tree/usr/src/linux-headers-{release}")));
            let built = module.compile(&mut make, &dirs.scratch.join("source"), &release)?;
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

/// `make`, told to use our compiler and binutils in place of the host's. Launchers for the latter go in `scratch`.
fn make(headers: &Path, toolchain: &Toolchain, scratch: &Path) -> Result<Command> {
    let mut make = Command::new(headers.join("bin/make"));
    make.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
    let assign = |variable: &str, program: PathBuf| format!("{variable}={}", program.display());
    make.arg(assign("MAKE", headers.join("bin/make")));
    make.args([assign("CC", toolchain.launcher("gcc")), assign("LD", toolchain.launcher("ld"))]);
    for variable in BINUTILS {
        make.arg(assign(variable, toolchain.extra_launcher(scratch, &variable.to_lowercase())?));
    }
    Ok(make)
}

fn provide_headers(cache: &Cache, series: KernelSeries, release: &str) -> Result<PathBuf> {
    let title = format!("Fetching the headers of Linux {release}");
    let step = Step::new(&format!("headers-{series}"), title, &["1", release], &["bin/make", "tree/usr/src"]);
    cache.provide(&step, |dirs| {
        let version = release.trim_end_matches("-amd64");
        let [specific, common] = [format!("linux-headers-{release}"), format!("linux-headers-{version}-common")];
        let kbuild = match series {
            KernelSeries::V6_12 | KernelSeries::Latest => format!("linux-kbuild-{version}"),
            KernelSeries::V6_1 => format!("linux-kbuild-{series}"),
        };
        // The headers depend on a compiler and on the kernel itself, and the cache has both.
        let (root, bare) = (dirs.out.join("tree"), format!("{specific} {common} {kbuild}"));
        let extracted = debian::extract_with(dirs, kernel::suite(series), "make libelf1", &bare, &root);
        extracted.map_err(|error| match error {
            Error::Download { output, .. } => Error::Download { what: "the headers", advice: HEADERS_ADVICE, output },
            other => other,
        })?;

        // Debian 12 keeps some libraries outside /usr, where no launcher looks.
        for library in tree::list(&root.join("lib/x86_64-linux-gnu")).unwrap_or_default() {
            tree::relocate(&library, &root.join("usr/lib/x86_64-linux-gnu").join(tree::name(&library)))?;
        }
        let build = root.join("usr/src").join(specific);
        // A recent Kbuild looks for the config beside its own Makefile unless it is told otherwise.
        let makefile = format!("KBUILD_OUTPUT := $(CURDIR)\ninclude $(abspath ../{common}/Makefile)\n");
        tree::write(&build.join("Makefile"), makefile)?;
        // With it, Kbuild would want pahole, to describe the module's types for BPF.
        tree::remove(&build, &["vmlinux"]);
        tree::write_launcher(&dirs.out, "make", "", "usr/bin/make")?;
        KBUILD_PROGRAMS.into_iter().try_for_each(|path| wrap(&dirs.out, &format!("usr/lib/{kbuild}/{path}")))
    })
}

const HEADERS_ADVICE: &str =
    "if Debian has replaced that kernel, delete its folder linux-* from the cache, or run `qibemu setup --latest`";

/// Puts a launcher in the place of one of Kbuild's programs, which may need a newer C library than the host's.
fn wrap(folder: &Path, program: &str) -> Result<()> {
    let (root, name) = (folder.join("tree"), tree::name(program.as_ref()));
    let place = root.join(program);
    let moved = format!("{program}.real");
    tree::relocate(&place, &root.join(&moved))?;
    // Some only choose a sibling for the target, which they would start without the launcher.
    let sibling = ["x86", "lsb-64"].map(|end| format!("{moved}-{end}")).into_iter().find(|it| root.join(it).exists());
    tree::write_launcher(folder, &name, "", &sibling.unwrap_or(moved))?;
    tree::link(&place, &format!("{}bin/{name}", "../".repeat(program.split('/').count())))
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
