//! The initramfs: our own guest programs, and the modules that init needs. It is quick to build and needs no network.

use std::io::Cursor;
use std::path::{Path, PathBuf};

use cpio::NewcBuilder;

use super::cache::{Cache, Step};
use super::debian_kernel::DebianKernel;
use super::kernel::{self, Kernel};
use super::toolchain::{self, Toolchain};
use super::tree;
use crate::error::{IoContext, Result};
use crate::host::process::run_tool;

const IMAGE: &str = "initramfs.cpio";
const PROGRAM: &str = "program";

/// A C program of ours. The first, init, lays the folder `programs` over the root, which brings in the others.
struct Program {
    name: &'static str,
    link: &'static str,
    /// Each file's path under `guest/`, and its text.
    sources: &'static [(&'static str, &'static str)],
}

macro_rules! program {
    ($name:literal, $link:literal, $($file:literal),+) => {
        Program { name: $name, link: $link, sources: guest_files!["": $($file),+] }
    };
}

const PROGRAMS: &[Program] = &[
    program!("init", "-static", "init.c", "modules_disk.h"),
    program!("qibemu-wake", "-static", "wake.c", "modules_disk.h"),
    program!("qibemu-agent", "-static", "agent.c", "frames.h", "kernel_log.h"),
    program!("on", "-static", "on.c", "frames.h"),
    program!("qibemu-shares", "-static", "shares.c"),
    program!(
        "qibemu-datacheck",
        "-libverbs",
        "meeting.h",
        "datacheck/datacheck.h",
        "datacheck/main.c",
        "datacheck/peer.c",
        "datacheck/queue.c",
        "datacheck/transfers.c"
    ),
    program!(
        "qibemu-qpcheck",
        "-libverbs",
        "check.h",
        "qpcheck/qpcheck.h",
        "qpcheck/lifecycle.c",
        "qpcheck/objects.c",
        "qpcheck/queues.c"
    ),
    program!("qibemu-diskcheck", "", "diskcheck.c"),
    program!("qibemu-rdscopy", "", "rdscopy.c"),
    program!("qibemu-madflood", "", "madflood.c"),
    program!("qibemu-askadmin", "", "askadmin.c"),
    program!("qibemu-poll", "-static", "poll.c"),
    program!(
        "qibemu-ipathcheck",
        "",
        "check.h",
        "ipathcheck/ipathcheck.h",
        "ipathcheck/context.c",
        "ipathcheck/diagnostics.c",
        "ipathcheck/lifecycle.c",
        "ipathcheck/packets.c"
    ),
    program!("qibemu-post", "-libverbs", "post.c"),
];

impl Program {
    fn path_in_initramfs(&self) -> String {
        if self.name == "init" { self.name.into() } else { format!("programs/usr/local/bin/{}", self.name) }
    }

    fn compile(&self, cache: &Cache, toolchain: &Toolchain) -> Result<PathBuf> {
        let compiler = toolchain::step().folder;
        let sources = self.sources.iter().flat_map(|&(file, text)| [file, text]);
        let inputs: Vec<_> = ["1", &compiler, self.link].into_iter().chain(sources).collect();
        let step = Step::new(self.name, format!("Compiling the guests' {}", self.name), &inputs, &[PROGRAM]);
        cache.provide(&step, |dirs| {
            let mut gcc = toolchain.command("gcc");
            gcc.args(["-O2", "-s", "-o"]).arg(dirs.out.join(PROGRAM)).current_dir(&dirs.scratch);
            for (file, text) in self.sources {
                tree::write(&dirs.scratch.join(file), text)?;
            }
            gcc.args(self.sources.iter().map(|(file, _)| file).filter(|file| file.ends_with(".c")));
            run_tool(gcc.args(self.link.split_whitespace())).map(drop)
        })
    }
}

pub fn provide(cache: &Cache, toolchain: &Toolchain, kernel: &Kernel) -> Result<PathBuf> {
    let (release, files) = (kernel.release()?, contents(cache, toolchain, kernel)?);
    // Each file lies in a folder that is named after its inputs.
    let sources = files.iter().map(|(_, path)| path.strip_prefix(cache.root()).unwrap_or(path).to_string_lossy());
    let inputs = ["2", &release, &sources.collect::<Vec<_>>().join(" ")];
    let step = Step::new("initramfs", format!("Making the initramfs for {release}"), &inputs, &[IMAGE]);
    Ok(cache.provide(&step, |dirs| write_cpio(&files, &dirs.out.join(IMAGE)))?.join(IMAGE))
}

/// Whether a cache that cannot be written to has it for the default kernel. In any other, this would make it.
pub fn is_ready(read_only: &Cache) -> bool {
    let Some(kernel) = kernel::find(read_only, DebianKernel::default()) else { return false };
    read_only.find(&toolchain::step()).is_some()
        && toolchain::provide(read_only).is_ok_and(|tools| provide(read_only, &tools, &kernel).is_ok())
}

/// The initramfs in `folder`, for a kernel that is not worth a place in the cache.
pub fn make(cache: &Cache, toolchain: &Toolchain, kernel: &Kernel, folder: &Path) -> Result<PathBuf> {
    write_cpio(&contents(cache, toolchain, kernel)?, &folder.join(IMAGE)).map(|()| folder.join(IMAGE))
}

fn contents(cache: &Cache, toolchain: &Toolchain, kernel: &Kernel) -> Result<Vec<(String, PathBuf)>> {
    let mut files = Vec::new();
    for program in PROGRAMS {
        files.push((program.path_in_initramfs(), program.compile(cache, toolchain)?.join(PROGRAM)));
    }
    files.extend(kernel.boot_modules()?.into_iter().map(|path| (format!("boot-modules/{}", tree::name(&path)), path)));
    Ok(files)
}

/// Writes an archive of `files`, each a name in it and a file on the host, after the folders that hold them.
fn write_cpio(files: &[(String, PathBuf)], archive: &Path) -> Result<()> {
    const FOLDER: u32 = 0o040_755;
    const EXECUTABLE: u32 = 0o100_755;
    let folders = files.iter().flat_map(|(name, _)| name.match_indices('/').map(|(end, _)| &name[..end]));
    let folders: std::collections::BTreeSet<_> = folders.collect();
    let mut entries: Vec<_> =
        folders.into_iter().map(|name| (NewcBuilder::new(name).mode(FOLDER), Cursor::default())).collect();
    for (name, path) in files {
        entries.push((NewcBuilder::new(name).mode(EXECUTABLE), Cursor::new(tree::read(path)?)));
    }
    tree::write(archive, cpio::write_cpio(entries.into_iter(), Vec::new()).at("write", archive)?)
}
