//! Kernel modules of our own, built on the host against the headers of the very kernel that the cache holds.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::toolchain::{self, Toolchain};
use super::{debian, kernel, tree};
use crate::cache::{Cache, Step};
use crate::error::{Error, IoContext, Result};
use crate::guest::KernelSeries;
use crate::process::{Scratch, run_tool};

const MODULE: &str = "module.ko";

/// The programs that Kbuild runs for an outside module, under its folder of Debian's.
const KBUILD_PROGRAMS: [&str; 4] =
    ["scripts/basic/fixdep", "scripts/genksyms/genksyms", "scripts/mod/modpost", "tools/objtool/objtool"];

/// What Kbuild calls the binutils that it needs besides the linker.
const BINUTILS: [&str; 5] = ["AR", "NM", "OBJCOPY", "OBJDUMP", "READELF"];

/// The source of a kernel module.
#[derive(Clone, Copy, Debug)]
pub struct Module<'text> {
    /// The build must make `NAME.ko`.
    pub name: &'text str,
    /// Each file's path and text. One is `Kbuild`.
    pub files: &'text [(&'text str, &'text str)],
}

impl Module<'static> {
    /// Shows the kernel's cache of each port's state, LMC, prefix, P_Keys and GIDs in `/proc/portcache`.
    pub const PORT_CACHE: Self = Self {
        name: "portcache",
        files: &[
            ("Kbuild", include_str!("../../guest/portcache/Kbuild")),
            ("portcache.c", include_str!("../../guest/portcache/portcache.c")),
        ],
    };

    /// Checks the queue pairs of kernel code as it loads.
    pub const KERNEL_QP: Self = Self {
        name: "kernelqp",
        files: &[
            ("Kbuild", include_str!("../../guest/kernelqp/Kbuild")),
            ("kernelqp.c", include_str!("../../guest/kernelqp/kernelqp.c")),
        ],
    };
}

impl Module<'_> {
    /// The module, compiled in a user's build folder by the `make` and the compiler that built their kernel.
    pub fn build_in(&self, folder: &Path, release: &str) -> Result<Vec<u8>> {
        let scratch = Scratch::new()?;
        let built = self.compile(Command::new("make").arg("-C").arg(folder), scratch.path(), release)?;
        fs::read(&built).at("read", &built)
    }

    fn compile(&self, make: &mut Command, source: &Path, release: &str) -> Result<PathBuf> {
        self.files.iter().try_for_each(|(path, text)| tree::write(&source.join(path), text))?;
        run_tool(make.arg(format!("M={}", source.display())).arg("modules")).map_err(|error| match error {
            Error::Tool { output, .. } => {
                Error::ModuleBuild { name: self.name.into(), release: release.into(), output }
            }
            other => other,
        })?;
        Ok(source.join(format!("{}.ko", self.name)))
    }
}

impl Cache {
    /// The module, compiled for the guests' kernel. That kernel's headers are fetched on first use.
    pub fn module(&self, series: KernelSeries, module: &Module) -> Result<PathBuf> {
        let toolchain = toolchain::provide(self)?;
        let release = kernel::provide(self, &toolchain, series)?.release()?;
        let compiler = toolchain::step().folder;
        let files = module.files.iter().flat_map(|&(path, text)| [path, text]);
        let inputs: Vec<_> = ["1", &compiler, &release].into_iter().chain(files).collect();
        let step = Step::new(module.name, format!("Compiling {} for Linux {series}", module.name), &inputs, &[MODULE]);
        if let Some(folder) = self.find(&step) {
            return Ok(folder.join(MODULE));
        }
        let headers = provide_headers(self, series, &release)?;
        let folder = self.provide(&step, |workshop| {
            let mut make = make(&headers, &toolchain, &workshop.scratch.join("binutils"))?;
            make.arg("-C").arg(headers.join(format!("tree/usr/src/linux-headers-{release}")));
            let built = module.compile(&mut make, &workshop.scratch.join("source"), &release)?;
            tree::relocate(&built, &workshop.out.join(MODULE))
        })?;
        Ok(folder.join(MODULE))
    }
}

/// `make`, told to use our compiler and binutils in place of the host's. Launchers for the latter go in `scratch`.
fn make(headers: &Path, toolchain: &Toolchain, scratch: &Path) -> Result<Command> {
    let mut make = Command::new(headers.join("bin/make"));
    make.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
    make.arg(format!("--jobs={}", std::thread::available_parallelism().map_or(1, usize::from)));
    let assign = |variable: &str, program: PathBuf| format!("{variable}={}", program.display());
    make.arg(assign("MAKE", headers.join("bin/make")));
    make.args([assign("CC", toolchain.launcher("gcc")), assign("LD", toolchain.launcher("ld"))]);
    for variable in BINUTILS {
        make.arg(assign(variable, toolchain.extra_launcher(scratch, &variable.to_lowercase())?));
    }
    Ok(make)
}

fn provide_headers(cache: &Cache, series: KernelSeries, release: &str) -> Result<PathBuf> {
    let title = format!("Fetching the headers of Linux {series}");
    let step = Step::new(&format!("headers-{series}"), title, &["1", release], &["bin/make", "tree/usr/src"]);
    cache.provide(&step, |workshop| {
        let version = release.trim_end_matches("-amd64");
        let [specific, common] = [format!("linux-headers-{release}"), format!("linux-headers-{version}-common")];
        let kbuild = match series {
            KernelSeries::V6_12 => format!("linux-kbuild-{version}"),
            KernelSeries::V6_1 => format!("linux-kbuild-{series}"),
        };
        // The headers depend on a compiler and on the kernel itself, and the cache has both.
        let (root, bare) = (workshop.out.join("tree"), [specific.as_str(), &common, &kbuild]);
        debian::extract_with(cache, workshop, kernel::suite(series), &["make", "libelf1"], &bare, &root).map_err(
            |error| match error {
                Error::Download { output, .. } => Error::Download { what: "the headers", cure: HEADERS_CURE, output },
                other => other,
            },
        )?;

        // Debian 12 keeps some libraries outside /usr, where no launcher looks.
        for library in tree::list(&root.join("lib/x86_64-linux-gnu")).unwrap_or_default() {
            tree::relocate(&library, &root.join("usr/lib/x86_64-linux-gnu").join(tree::name(&library)))?;
        }
        let build = root.join("usr/src").join(specific);
        tree::write(&build.join("Makefile"), format!("include $(abspath ../{common}/Makefile)\n"))?;
        // With it, Kbuild would want pahole, to describe the module's types for BPF.
        tree::remove(&build, &["vmlinux"]);
        tree::write_launcher(&workshop.out, "make", "", "usr/bin/make")?;
        KBUILD_PROGRAMS.into_iter().try_for_each(|path| wrap(&workshop.out, &format!("usr/lib/{kbuild}/{path}")))
    })
}

const HEADERS_CURE: &str = "if Debian has replaced that kernel, delete its folder linux-* from the cache";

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
