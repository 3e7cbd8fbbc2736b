//! `qibemu kconfig`: the config fragment for a kernel of one's own.

use std::io::Write;

use qibemu_lab::{DEBUG_KCONFIG, KCONFIG, StdWriter};

const EXAMPLES: &str = "\
The smallest kernel, which is the quickest to bisect:
  qibemu kconfig >qibemu.config && make KCONFIG_ALLCONFIG=qibemu.config allnoconfig
On top of a config that you have:
  qibemu kconfig >qibemu.config && scripts/kconfig/merge_config.sh .config qibemu.config";

/// Print the options that a kernel needs for `qibemu run` and `qibemu test`
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Add KASAN, lockdep and DMA debugging
    #[arg(long)]
    debug: bool,
}

pub fn run(Args { debug }: Args) -> anyhow::Result<()> {
    Ok(write!(StdWriter::Stdout, "{KCONFIG}{}", if debug { DEBUG_KCONFIG } else { "" })?)
}
