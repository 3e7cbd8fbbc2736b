//! `qibemu source`: the InfiniBand source of one of Debian's kernels, to edit and to give to `--module`.

use std::io::Write;
use std::path::PathBuf;

use qibemu_lab::{Cache, DebianKernel, StdWriter};

/// Unpack the source of a Debian kernel's InfiniBand code and of its users, ready to edit
#[derive(clap::Args)]
#[command(after_help = "`qibemu run --module FOLDER` then builds what you have edited, and nothing else.")]
pub struct Args {
    /// A folder that is new or empty
    folder: PathBuf,
    /// 6.12, 6.1, 5.10, latest or debian:VERSION
    #[arg(long, default_value = "6.12")]
    kernel: DebianKernel,
}

pub fn run(Args { folder, kernel }: Args) -> anyhow::Result<()> {
    let release = Cache::from_env()?.unpack_source(kernel, &folder)?;
    let kernel = if kernel == DebianKernel::default() { String::new() } else { format!(" --kernel {kernel}") };
    let folder = shell_words::quote(&folder.to_string_lossy()).into_owned();
    let advice = format!("Edit it, and give `qibemu run`, `test` or `lab up` the options:{kernel} --module {folder}");
    Ok(writeln!(StdWriter::Stdout, "{folder} has the InfiniBand source of Linux {release}\n{advice}")?)
}
