//! The headers of one of Debian's kernels, and Kbuild's programs, made to run on any host.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::cache::{Cache, Step};
use super::debian_kernel::series_of;
use super::kernel::Kernel;
use super::toolchain::Toolchain;
use super::{debian, tree};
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
        self.folder.join(format!("tree/usr/src/linux-headers-{}", self.release))
    }
}

pub fn provide(cache: &Cache, kernel: &Kernel) -> Result<Headers> {
    let release = &kernel.release()?;
    let title = format!("Fetching the headers of Linux {release}");
    let [major, minor] = series_of(release).unwrap_or_default();
    let step = Step::new(&format!("headers-{major}.{minor}"), title, &["1", release], &["bin/make", "tree/usr/src"]);
    let folder = cache.provide(&step, |dirs| {
        let version = release.trim_end_matches("-amd64");
        let [specific, common] = [format!("linux-headers-{release}"), format!("linux-headers-{version}-common")];
        let (root, build) = (dirs.out.join("tree"), kernel.build(cache)?);
        let (specific_package, common_package) = (build.package(&specific)?, build.package(&common)?);
        let kbuild = specific_package.depends.iter().find(|name| name.starts_with("linux-kbuild-"));
        let kbuild = kbuild.cloned().unwrap_or_else(|| format!("linux-kbuild-{version}"));
        // The headers depend on a compiler and on the kernel itself, and the cache has both.
        debian::extract_with(dirs, build.suite(), "make libelf1", &kbuild, &root)?;
        build.extract(&[specific_package, common_package], &root)?;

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
    })?;
    Ok(Headers { folder, release: release.into() })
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
