//! `qibemu setup`: fill the cache, or carry it to another host.

use std::io::Write;
use std::path::PathBuf;

use qibemu_lab::{Addition, Cache, StdWriter};

use crate::files;

/// Fetch QEMU, two kernels and the guest tools into the cache
#[derive(clap::Args)]
#[command(
    after_help = "Needs no root, and is safe to interrupt and run again. For a host with no apt or no network:\n  \
    qibemu setup --export parts.tar.gz    # here\n  \
    qibemu setup --import parts.tar.gz    # there\n\n\
    Environment:\n  \
    XDG_CACHE_HOME  The cache is the folder qibemu in it [default: ~/.cache]\n  \
    QIBEMU_ACCEL    auto, kvm or tcg [default: auto]\n  \
    QIBEMU_CACHE    The cache's own folder, such as one that a class shares\n  \
    QIBEMU_MIRROR   The URL of a Debian mirror [default: mmdebstrap's]\n  \
    QIBEMU_QEMU     The qemu-system-x86_64 to use [default: the host's if it is new enough, else a private one]"
)]
pub struct Args {
    /// Also write QEMU, the two kernels and the guest tools to FILE
    #[arg(long, value_name = "FILE", conflicts_with_all = ["import", "psm", "latest"])]
    export: Option<PathBuf>,
    /// Take it from FILE and download nothing; FILE holds programs, so it must be one that you trust
    #[arg(long, value_name = "FILE")]
    import: Option<PathBuf>,
    /// Also rebuild the PSM library from Debian's source, and fetch an Open MPI that can use it
    #[arg(long)]
    psm: bool,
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
    Ok(writeln!(StdWriter::Stdout, "Ready in {}\nQEMU: {}", cache.root().display(), qemu.display())?)
}
