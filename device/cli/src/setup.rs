//! `qibemu setup`, `doctor` and `kconfig`: the verbs that get a host and a kernel ready for guests.

use std::io::Write;
use std::path::PathBuf;

use qibemu_lab::{
    Addition, Cache, Check, DEBUG_KCONFIG, DebianKernel, KCONFIG, KernelChoice, Recipe, STORAGE_KCONFIG, StdWriter,
};

use crate::files;

/// Fetch QEMU, Linux 6.12 and the guest tools into the cache
#[derive(clap::Args)]
#[command(
    after_help = "Needs no root, and is safe to interrupt and run again. For a host with no apt or no network:\n  \
    qibemu setup --export parts.tar.gz    # here\n  \
    qibemu setup --import parts.tar.gz    # there\n\n\
    Environment:\n  \
    XDG_CACHE_HOME  The cache is the folder qibemu in it [default: ~/.cache]\n  \
    QIBEMU_ACCEL    auto, kvm or tcg [default: auto]\n  \
    QIBEMU_CACHE    The cache's own folder, such as one that a class shares\n  \
    QIBEMU_MIRROR   The URL of a Debian mirror; QIBEMU_MIRROR_BOOKWORM and the like set one suite's [default: Debian's]\n  \
    QIBEMU_QEMU     The qemu-system-x86_64 to use [default: the host's if it is new enough, else a private one]"
)]
pub struct Args {
    /// Also write QEMU, Linux 6.12 and 6.1, and the guest tools to FILE
    #[arg(long, value_name = "FILE", conflicts_with_all = ["import", "psm", "course", "latest", "kernels"])]
    export: Option<PathBuf>,
    /// Take it from FILE and download nothing; FILE holds programs, so it must be one that you trust
    #[arg(long, value_name = "FILE")]
    import: Option<PathBuf>,
    /// Also fetch this kernel now, and not on first use: 6.1, 5.10, latest or debian:VERSION. Repeat it for more
    #[arg(long = "kernel", value_name = "NAME")]
    kernels: Vec<DebianKernel>,
    /// Also rebuild the PSM library from Debian's source, and fetch an Open MPI that can use it
    #[arg(long)]
    psm: bool,
    /// Also fetch the headers and gdb for `qibemu learn`, whose users may not be able to write to the cache
    #[arg(long)]
    course: bool,
    /// Also fetch today's backports kernel for --kernel latest, in the place of the one in the cache, even if the driver does not fit it
    #[arg(long)]
    latest: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let [import, export] = [("--import", &args.import), ("--export", &args.export)]
        .map(|(option, file)| file.as_deref().map(|file| (option, file)));
    files::check_distinct(import.as_slice(), &[export.as_slice(), &[files::standard_output()]].concat())?;
    let cache = Cache::from_env()?;
    if let Some(file) = args.import {
        cache.import(&file)?;
    }
    if let Some(file) = args.export {
        cache.export(&file)?;
    }
    let qemu = cache.setup()?;
    if args.psm {
        cache.addition(Addition::Psm)?;
        cache.addition(Addition::OpenMpi)?;
    }
    if args.latest {
        writeln!(StdWriter::Stdout, "The latest kernel is Linux {}", cache.renew_latest()?)?;
    }
    for &name in [DebianKernel::default()].iter().chain(&args.kernels).filter(|_| args.course) {
        qibemu_course::Classroom::provide(&cache, name)?;
    }
    for name in args.kernels {
        let release = cache.assemble(&Recipe::of(KernelChoice::Debian(name)))?.release;
        writeln!(StdWriter::Stdout, "--kernel {name} is Linux {release}")?;
    }
    Ok(writeln!(StdWriter::Stdout, "Ready in {}\nQEMU: {}", cache.root().display(), qemu.display())?)
}

/// Say what guests need that is missing, and how to get it
#[derive(clap::Args)]
#[command(
    after_help = "Changes nothing. Exits with 1 if guests cannot boot from what is there:\n  qibemu doctor || qibemu setup"
)]
pub struct DoctorArgs {}

pub fn doctor() -> anyhow::Result<()> {
    let checks = Cache::from_env()?.examine();
    for Check { subject, state } in &checks {
        let (Ok(detail) | Err(detail)) = state;
        writeln!(StdWriter::Stdout, "{:<8}{subject:<13}{detail}", if state.is_ok() { "ok" } else { "PROBLEM" })?;
    }
    anyhow::ensure!(checks.iter().all(|check| check.state.is_ok()), "this host is not ready to boot guests");
    Ok(())
}

const KCONFIG_EXAMPLES: &str = "\
The smallest kernel, which is the quickest to bisect:
  qibemu kconfig >qibemu.config && make KCONFIG_ALLCONFIG=qibemu.config allnoconfig
On top of a config that you have:
  qibemu kconfig >qibemu.config && scripts/kconfig/merge_config.sh .config qibemu.config";

/// Print the options that a kernel needs for `qibemu run` and `qibemu test`
#[derive(clap::Args)]
#[command(after_help = KCONFIG_EXAMPLES)]
pub struct KconfigArgs {
    /// Add KASAN, lockdep and DMA debugging
    #[arg(long)]
    debug: bool,
    /// Add NVMe over Fabrics, NFS, SRP, iSER, RDS and RNBD, with their targets
    #[arg(long)]
    storage: bool,
}

pub fn kconfig(KconfigArgs { debug, storage }: KconfigArgs) -> anyhow::Result<()> {
    let (debug, storage) = (if debug { DEBUG_KCONFIG } else { "" }, if storage { STORAGE_KCONFIG } else { "" });
    Ok(write!(StdWriter::Stdout, "{KCONFIG}{debug}{storage}")?)
}
