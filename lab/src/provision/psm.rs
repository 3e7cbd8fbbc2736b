//! PSM and Open MPI for guests, each as an archive that is unpacked over their root.
//!
//! Debian's PSM library crashes on any adapter: its allocator puts 8 bytes of statistics before each block, and the
//! compiler counts on blocks that are aligned to 16. So it is built from Debian's source with those turned off.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::{env, io};

use super::cache::{BuildDirs, Cache, Step};
use super::debian;
use super::suite::Suite;
use super::toolchain::{self, Toolchain};
use super::{source_package, tree};
use crate::error::{Error, IoContext, Result};
use crate::host::process::{Scratch, run_tool};

const ARCHIVE: &str = "files.tar";
const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";

/// The one line of the library that is changed, in `psm_utils.c`.
const STATISTICS_ON: &str = "#define psmi_stats_mask PSMI_STATSTYPE_MEMORY";
const STATISTICS_OFF: &str = "#define psmi_stats_mask 0";

/// Debian 13's Open MPI is built without PSM, so these are Debian 12's. Guests have the rest of what they need.
const OPEN_MPI: &str = "openmpi-bin openmpi-common libopenmpi3 libopenmpi-dev libpmix2 libhwloc15 libmunge2 \
    libevent-core-2.1-7 libevent-pthreads-2.1-7";
/// Open MPI's components for other networks and for file systems. Each would warn of a library that guests lack.
const FOREIGN_COMPONENTS: [&str; 7] = ["_ofi.", "_ucx.", "_psm2.", "_uct.", "_usnic.", "_openib.", "_romio"];

const SOURCES: &[(&str, &str)] = guest_files!["": "meeting.h", "psm/message.h", "psm/psmcheck.c", "psm/mpicheck.c"];

/// Programs that guests get only on request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addition {
    /// The PSM library with its headers, and `qibemu-psmcheck`.
    Psm,
    /// Open MPI 4.1, and `qibemu-mpicheck`. It needs [`Self::Psm`].
    OpenMpi,
}

impl Cache {
    /// The archive, for [`Node::unpack`](crate::Node::unpack). It is fetched and built on first use.
    pub fn addition(&self, addition: Addition) -> Result<PathBuf> {
        let (toolchain, compiler) = (toolchain::provide(self)?, toolchain::step().folder);
        let (name, tree, options) = match addition {
            Addition::Psm => ("psm", self.psm(&toolchain)?, "-Iusr/include -lpsm_infinipath"),
            Addition::OpenMpi => ("mpi", self.open_mpi()?, "-Iusr/lib/x86_64-linux-gnu/openmpi/include -lmpi"),
        };
        let (program, folder) = (format!("qibemu-{name}check"), tree::name(&tree));
        let inputs: Vec<_> = ["1", &compiler, &folder].into_iter().chain(SOURCES.iter().map(|it| it.1)).collect();
        let step = Step::new(&program, format!("Compiling the guests' {program}"), &inputs, &[ARCHIVE]);
        let build = |BuildDirs { out, scratch, .. }: &BuildDirs| {
            SOURCES.iter().try_for_each(|(file, text)| tree::write(&scratch.join(file), text))?;
            let mut gcc = toolchain.command("gcc");
            gcc.current_dir(&tree).args(["-O2", "-s", "-o"]).arg(scratch.join(&program));
            gcc.arg(scratch.join(format!("psm/{name}check.c"))).args(options.split(' '));
            run_tool(gcc.args([format!("-L{LIBRARIES}"), "-Wl,--allow-shlib-undefined".into()]))?;
            pack(&tree, &scratch.join(&program), &out.join(ARCHIVE)).at("write", out.join(ARCHIVE))
        };
        Ok(self.provide(&step, build)?.join(ARCHIVE))
    }

    fn psm(&self, toolchain: &Toolchain) -> Result<PathBuf> {
        let inputs = ["1", &toolchain::step().folder];
        let step = Step::new("psm", "Building the PSM library from Debian's source", &inputs, &["usr/include/psm.h"]);
        self.provide(&step, |dirs| {
            let helpers = &dirs.scratch;
            let root = helpers.join("tree");
            debian::extract_with(dirs, Suite::Trixie, "make patch", "src:infinipath-psm", &root)?;
            for name in ["make", "patch"] {
                tree::write_launcher(helpers, name, "", &format!("usr/bin/{name}"))?;
            }
            // Its makefiles cannot quote a path, and the cache's may have a space in it.
            let scratch = Scratch::new()?;
            let source = scratch.path();
            unpack_source(toolchain, helpers, source)?;
            dirs.progress.set_message("compiling");
            compile(toolchain, helpers, source)?;
            install(source, &dirs.out)
        })
    }

    fn open_mpi(&self) -> Result<PathBuf> {
        let inputs = ["1", OPEN_MPI, &FOREIGN_COMPONENTS.join(" ")];
        let step = Step::new("open-mpi", "Fetching Open MPI 4.1", &inputs, &["usr/bin/orterun"]);
        self.provide(&step, |dirs| {
            let root = dirs.scratch.join("tree");
            debian::extract_with(dirs, Suite::Bookworm, "sensible-utils", OPEN_MPI, &root)?;
            for folder in ["usr/bin", LIBRARIES, "usr/share/openmpi", "etc/openmpi"] {
                tree::relocate(&root.join(folder), &dirs.out.join(folder))?;
            }
            let libraries = dirs.out.join(LIBRARIES);
            for component in tree::list(&libraries.join("openmpi/lib/openmpi3"))? {
                if FOREIGN_COMPONENTS.iter().any(|part| tree::name(&component).contains(part)) {
                    fs::remove_file(&component).at("remove", &component)?;
                }
            }
            tree::remove(&libraries, &["fortran"]);
            tree::link(&libraries.join("libmpi.so"), "libmpi.so.40")?;
            tree::link(&dirs.out.join("usr/bin/mpirun"), "orterun")
        })
    }
}

/// Unpacks it, and turns the statistics off.
fn unpack_source(toolchain: &Toolchain, helpers: &Path, source: &Path) -> Result<()> {
    source_package::unpack(toolchain, &helpers.join("bin/patch"), &helpers.join("tree"), source)?;
    let allocator = source.join("psm_utils.c");
    let text = fs::read_to_string(&allocator).at("read", &allocator)?;
    if !text.contains(STATISTICS_ON) {
        return Err(Error::PsmChanged(STATISTICS_ON));
    }
    tree::write(&allocator, text.replace(STATISTICS_ON, STATISTICS_OFF))
}

fn compile(toolchain: &Toolchain, helpers: &Path, source: &Path) -> Result<()> {
    let (ours, path) = ([helpers.join("bin"), toolchain.launcher("")], env::var_os("PATH").unwrap_or_default());
    let mut make = toolchain.shielded(helpers.join("bin/make"));
    make.env("PATH", debian::search_path(ours.into_iter().chain(env::split_paths(&path)))).current_dir(source);
    make.arg(toolchain::make_jobs());
    let settings =
        ["MAKE=make", "CC=gcc -w -g0 -fcommon", "WERROR=", "arch=x86_64", "PSM_HAVE_SCIF=0", "USE_PSM_UUID=1"];
    run_tool(make.args(settings).arg("libs")).map(drop)
}

fn install(source: &Path, root: &Path) -> Result<()> {
    for (folder, name, major) in [("", "libpsm_infinipath.so", 1), ("ipath", "libinfinipath.so", 4)] {
        let (built, soname) = (source.join(folder).join(name), format!("{name}.{major}"));
        tree::write(&root.join(LIBRARIES).join(&soname), tree::read(&built)?)?;
        tree::link(&root.join(LIBRARIES).join(name), &soname)?;
    }
    let copy = |header| tree::write(&root.join("usr/include").join(header), tree::read(&source.join(header))?);
    ["psm.h", "psm_mq.h"].into_iter().try_for_each(copy)
}

fn pack(root: &Path, program: &Path, file: &Path) -> io::Result<()> {
    let mut archive = tar::Builder::new(io::BufWriter::new(File::create(file)?));
    archive.follow_symlinks(false);
    archive.mode(tar::HeaderMode::Deterministic);
    archive.append_dir_all("", root)?;
    archive.append_path_with_name(program, Path::new("usr/local/bin").join(tree::name(program)))?;
    io::Write::flush(&mut archive.into_inner()?)
}
