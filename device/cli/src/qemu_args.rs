//! `qibemu qemu-args`: what to add to one's own QEMU command line or libvirt domain.

use std::io::Write;
use std::path::{self, PathBuf};

use qibemu_lab::StdWriter;
use qibemu_lab::qemu_args::{MemorySize, QemuArgs};

/// Print the QEMU arguments that attach adapters to your own guest
#[derive(clap::Args)]
#[command(after_help = "The output is quoted for a shell. Paste it, or use eval:\n  \
    eval \"qemu-system-x86_64 $(qibemu qemu-args --socket PATH) ...\"")]
pub struct Args {
    /// A socket of `qibemu serve`; repeat it to give the guest several adapters
    #[arg(long = "socket", value_name = "PATH", required = true)]
    sockets: Vec<PathBuf>,
    /// The guest's RAM, such as 512M or 4G (a libvirt domain states its own)
    #[arg(long, value_name = "SIZE", default_value = "1G", conflicts_with = "libvirt")]
    memory: MemorySize,
    /// Add a virtual IOMMU. Boot the guest with intel_iommu=on iommu.strict=1
    #[arg(long)]
    iommu: bool,
    /// Print XML to put inside a libvirt <domain>
    #[arg(long)]
    libvirt: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let mut machine = QemuArgs::new(args.memory, args.iommu);
    for socket in args.sockets {
        // libvirt starts QEMU in another folder.
        machine = machine.adapter(&if args.libvirt { path::absolute(socket)? } else { socket })?;
    }
    Ok(writeln!(StdWriter::Stdout, "{}", if args.libvirt { machine.libvirt() } else { machine.shell() })?)
}
