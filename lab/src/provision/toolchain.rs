//! Debian 13's compiler and image tools, run on the host. What they build matches the guests' libraries.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::cache::{Cache, Step};
use super::debian;
use super::suite::Suite;
use super::tree;
use crate::error::Result;
use crate::host::process::run_tool;

const PACKAGES: &str = "gcc libc6-dev libibverbs-dev kmod squashfs-tools xz-utils zstd";

/// Each launcher's name and program. With `-B`, gcc runs its passes through their launchers too.
const LAUNCHERS: &[(&str, &str)] = &[
    ("gcc", r#"usr/bin/gcc -B "$bin/" --sysroot "$tree" -fno-use-linker-plugin"#),
    ("cc1", "usr/libexec/gcc/x86_64-linux-gnu/14/cc1"),
    ("collect2", "usr/libexec/gcc/x86_64-linux-gnu/14/collect2"),
    ("as", "usr/bin/as"),
    ("ld", "usr/bin/ld"),
    ("depmod", "usr/sbin/depmod"),
    ("modinfo", "usr/sbin/modinfo"),
    ("modprobe", "usr/sbin/modprobe"),
    ("mksquashfs", "usr/bin/mksquashfs"),
    ("xz", "usr/bin/xz"),
    ("zstd", "usr/bin/zstd"),
];

/// Large parts of gcc that nothing here uses: link-time optimisation and the sanitizers.
const UNUSED: &[&str] = &[
    "usr/bin/x86_64-linux-gnu-lto-dump-14",
    "usr/libexec/gcc/x86_64-linux-gnu/14/lto1",
    "usr/lib/gcc/x86_64-linux-gnu/14/libasan.a",
    "usr/lib/gcc/x86_64-linux-gnu/14/libtsan.a",
    "usr/lib/x86_64-linux-gnu/gconv",
];

pub struct Toolchain {
    bin: PathBuf,
}

/// Tells `make` to use every core.
pub fn make_jobs() -> String {
    format!("--jobs={}", std::thread::available_parallelism().map_or(1, usize::from))
}

pub fn step() -> Step {
    let inputs = ["1", PACKAGES, &format!("{LAUNCHERS:?}")];
    Step::new("toolchain", "Fetching the compiler", &inputs, &["bin/gcc", "tree/usr/bin/gcc"])
}

pub fn provide(cache: &Cache) -> Result<Toolchain> {
    let folder = cache.provide(&step(), |dirs| {
        let root = dirs.out.join("tree");
        debian::extract(dirs, Suite::Trixie, PACKAGES, &root)?;
        tree::remove(&root, UNUSED);
        // The C library's linker scripts name files by these links.
        tree::link(&root.join("lib"), "usr/lib")?;
        tree::link(&root.join("lib64"), "usr/lib64")?;
        LAUNCHERS.iter().try_for_each(|(name, program)| tree::write_launcher(&dirs.out, name, "", program))
    })?;
    Ok(Toolchain { bin: folder.join("bin") })
}

impl Toolchain {
    /// The path of one of [`LAUNCHERS`].
    pub fn launcher(&self, name: &str) -> PathBuf {
        self.bin.join(name)
    }

    /// Writes into `folder` a launcher for another of the toolchain's programs, and returns its path.
    pub fn extra_launcher(&self, folder: &Path, name: &str) -> Result<PathBuf> {
        if !folder.exists() {
            tree::link(&folder.join("tree"), &self.bin.with_file_name("tree").to_string_lossy())?;
        }
        tree::write_launcher(folder, name, "", &format!("usr/bin/{name}"))?;
        Ok(folder.join("bin").join(name))
    }

    /// One of [`LAUNCHERS`], shielded from the settings that the user keeps for the host's own tools.
    pub fn command(&self, name: &str) -> Command {
        self.shielded(self.launcher(name))
    }

    /// Any program, shielded likewise.
    pub fn shielded(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(["PATH", "TMPDIR"].into_iter().filter_map(|key| Some((key, std::env::var_os(key)?))));
        command
    }

    /// `tar`, about to unpack an xz archive into a folder, less so many folders at the start of each name.
    pub fn untar(&self, archive: &Path, into: &Path, stripped_folders: usize) -> Command {
        let mut tar = Command::new("tar");
        tar.arg("--use-compress-program").arg(shell_words::quote(&self.launcher("xz").to_string_lossy()).as_ref());
        tar.arg("-xf").arg(archive).arg("-C").arg(into).arg(format!("--strip-components={stripped_folders}"));
        tar
    }

    /// Makes a squashfs of a folder, with root as the owner of all. Nothing is compressed: guests are slow at that.
    pub fn pack(&self, folder: &Path, image: &Path) -> Result<()> {
        self.squash(folder, image, &["-no-compression", "-all-root"])
    }

    /// The same, but only the files whose names match one of the patterns `plain` are not compressed.
    pub fn pack_compressed(&self, folder: &Path, image: &Path, plain: impl Iterator<Item = String>) -> Result<()> {
        let actions = Vec::from_iter(plain.map(|pattern| format!("uncompressed@name(\"{pattern}\")")));
        let options = ["-all-root", "-noI", "-comp", "gzip", "-Xcompression-level", "1"].into_iter();
        self.squash(folder, image, &Vec::from_iter(options.chain(actions.iter().flat_map(|it| ["-action", it]))))
    }

    /// The same for a user's root. One that was unpacked by root has real owners, and keeps them.
    pub fn pack_root(&self, folder: &Path, image: &Path) -> Result<()> {
        let has_owners = folder.metadata().is_ok_and(|metadata| metadata.uid() == 0);
        let owners: &[_] = if has_owners { &[] } else { &["-all-root"] };
        self.squash(folder, image, &[&["-no-compression", "-exit-on-error"], owners].concat())
    }

    fn squash(&self, folder: &Path, image: &Path, more: &[&str]) -> Result<()> {
        let options = ["-no-xattrs", "-no-fragments", "-b", "32K", "-no-progress", "-mem", "128M"];
        run_tool(self.command("mksquashfs").arg(folder).arg(image).args(options).args(more)).map(drop)
    }
}
