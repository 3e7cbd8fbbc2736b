//! The headers of one of Debian's kernels, and Kbuild's programs, made to run on any host.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::cache::{BuildDirs, Cache, Step};
use super::debian_kernel::series_of;
use super::index::Package;
use super::kernel::Kernel;
use super::kernel_build::KernelBuild;
use super::toolchain::Toolchain;
use super::{debian, remake, tree};
use crate::error::Result;

/// The programs that Kbuild runs for an outside module, under its folder of Debian's.
const KBUILD_PROGRAMS: [&str; 4] =
    ["scripts/basic/fixdep", "scripts/genksyms/genksyms", "scripts/mod/modpost", "tools/objtool/objtool"];

/// What Kbuild calls the binutils that it needs besides the linker.
const BINUTILS: [&str; 5] = ["AR", "NM", "OBJCOPY", "OBJDUMP", "READELF"];

pub struct Headers {
    folder: PathBuf,
    release: String,
}

impl Headers {
    /// `make` in the headers' folder, told to use our compiler and binutils in place of the host's. Launchers for the
    /// latter go in `scratch`.
    pub fn make(&self, toolchain: &Toolchain, scratch: &Path) -> Result<Command> {
        let mut make = Command::new(self.folder.join("bin/make"));
        make.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
        let assign = |variable: &str, program: PathBuf| format!("{variable}={}", program.display());
        make.arg(assign("MAKE", self.folder.join("bin/make")));
        make.args([assign("CC", toolchain.launcher("gcc")), assign("LD", toolchain.launcher("ld"))]);
        for variable in BINUTILS {
            make.arg(assign(variable, toolchain.extra_launcher(scratch, &variable.to_lowercase())?));
        }
        make.arg("-C").arg(self.build_folder());
        Ok(make)
    }

    pub fn build_folder(&self) -> PathBuf {
        self.folder.join("tree").join(folder_of(&self.release))
    }
}

pub fn provide(cache: &Cache, kernel: &Kernel) -> Result<Headers> {
    let release = kernel.release()?;
    let folder = cache.provide(&step(&release), |dirs| {
        let build = kernel.build(cache)?;
        match packages(&build) {
            Some(packages) => fetch(dirs, &build, packages),
            None => remake(dirs, &build, Some(kernel)),
        }
    })?;
    Ok(Headers { folder, release })
}

/// The modules of a kernel of which the mirror has only the image. They are made along with its headers.
pub fn remade_modules(cache: &Cache, build: &KernelBuild) -> Result<PathBuf> {
    let step = Step { outputs: &[remake::MODULES], ..step(&build.release) };
    Ok(cache.provide(&step, |dirs| remake(dirs, build, None))?.join(remake::MODULES))
}

fn step(release: &str) -> Step {
    let [major, minor] = series_of(release).unwrap_or_default();
    let title = format!("Fetching the headers of Linux {release}");
    Step::new(&format!("headers-{major}.{minor}"), title, &["1", release], &["bin/make", "tree/usr/src"])
}

fn folder_of(release: &str) -> String {
    format!("usr/src/linux-headers-{release}")
}

/// The headers for this flavour and those for all, and the name of the package with Kbuild's programs.
fn packages(build: &KernelBuild) -> Option<([&Package; 2], &str)> {
    let specific = build.package(&format!("linux-headers-{}", build.release)).ok()?;
    let needed = |part: &str| specific.depends.iter().find(|name| name.contains(part));
    Some(([specific, build.package(needed("-common")?).ok()?], needed("linux-kbuild-")?))
}

fn fetch(dirs: &BuildDirs, build: &KernelBuild, ([specific, common], kbuild): ([&Package; 2], &str)) -> Result<()> {
    // The headers depend on a compiler and on the kernel itself, and the cache has both.
    let root = dirs.out.join("tree");
    debian::extract_with(dirs, build.suite(), "make libelf1", kbuild, &root)?;
    build.extract(&[specific, common], &root)?;

    // Up to Debian 12, some libraries lie outside /usr, where no launcher looks.
    for library in tree::list(&root.join("lib/x86_64-linux-gnu")).unwrap_or_default() {
        tree::relocate(&library, &root.join("usr/lib/x86_64-linux-gnu").join(tree::name(&library)))?;
    }
    let folder = root.join(folder_of(&build.release));
    // A recent Kbuild looks for the config beside its own Makefile unless it is told otherwise.
    let makefile = format!("KBUILD_OUTPUT := $(CURDIR)\ninclude $(abspath ../{}/Makefile)\n", common.name);
    tree::write(&folder.join("Makefile"), makefile)?;
    // With it, Kbuild would want pahole, to describe the module's types for BPF.
    tree::remove(&folder, &["vmlinux"]);
    write_launchers(&dirs.out, &format!("usr/lib/{kbuild}"))
}

fn remake(dirs: &BuildDirs, build: &KernelBuild, kernel: Option<&Kernel>) -> Result<()> {
    let (release, lost) = (&build.release, if kernel.is_some() { "headers" } else { "headers and modules" });
    let note = || tell!("qibemu: Debian has dropped the {lost} of Linux {release}, so they are made from its source");
    dirs.progress.suspend(note);
    let folder = dirs.out.join("tree").join(folder_of(release));
    remake::headers(dirs, build, kernel, &folder)?;
    // The list of symbols is not whole, so only the guest can tell that one is undefined.
    let makefile = tree::read(&folder.join("Makefile"))?;
    tree::write(&folder.join("Makefile"), [&makefile[..], b"export KBUILD_MODPOST_WARN := 1\n"].concat())?;
    write_launchers(&dirs.out, &folder_of(release))
}

/// For `make`, and for those of Kbuild's programs that the kernel's config needs. `kbuild` is their folder in the tree.
fn write_launchers(folder: &Path, kbuild: &str) -> Result<()> {
    tree::write_launcher(folder, "make", "", "usr/bin/make")?;
    let programs = KBUILD_PROGRAMS.into_iter().map(|path| format!("{kbuild}/{path}"));
    programs.filter(|path| folder.join("tree").join(path).exists()).try_for_each(|path| wrap(folder, &path))
}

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
