//! Compiles C that is not trusted, within limits. Nothing of it goes into the cache.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::cache::Cache;
use super::debian_kernel::DebianKernel;
use super::kbuild::Kbuild;
use super::{headers, kernel, toolchain, tree};
use crate::error::Result;
use crate::host::process::{Scratch, capture};

const COMPILE_TIMEOUT: Duration = Duration::from_secs(120);
/// 1 GiB of memory, 64 MiB a file and a minute. A user's source can make the compiler read, or write, without end.
const COMPILE_LIMITS: &str = r#"ulimit -v 1048576; ulimit -f 131072; ulimit -t 60; exec "$@""#;
const MAX_MESSAGE_LINES: usize = 40;

impl Cache {
    /// Compiles C files, each a name and its bytes. Returns the program, if any, and the compiler's words.
    pub fn compile(&self, files: &[(String, Vec<u8>)], options: &[&str]) -> Result<(Option<Vec<u8>>, String)> {
        let (toolchain, scratch) = (toolchain::provide(self)?, Scratch::new()?);
        files.iter().try_for_each(|(name, bytes)| tree::write(&scratch.path().join(name), bytes))?;
        let mut gcc = toolchain.command("gcc");
        gcc.args(options).args(["-o", "program"]);
        gcc.args(files.iter().map(|(name, _)| name).filter(|name| name.ends_with(".c")));
        let (is_built, messages) = run_within_limits(&gcc, scratch.path())?;
        Ok((is_built.then(|| tree::read(&scratch.path().join("program"))).transpose()?, messages))
    }

    /// Builds the modules of a folder's `Kbuild` in that folder. Returns whether it could, and the compiler's words.
    pub fn compile_modules(&self, name: DebianKernel, folder: &Path) -> Result<(bool, String)> {
        let (toolchain, scratch) = (toolchain::provide(self)?, Scratch::new()?);
        let headers = headers::provide(self, &kernel::provide(self, &toolchain, name)?)?;
        let sources = format!("{}/", headers.build_folder().with_file_name("").components().as_path().display());
        let mut make = Kbuild::Debian(headers, &toolchain).make(folder, &scratch.path().join("launchers"))?;
        // Kbuild would warn that our tools are not quite those that built the kernel, and that it has no BTF.
        make.args(["--silent", "PAHOLE_VERSION=$(CONFIG_PAHOLE_VERSION)", "CC_VERSION_TEXT=$(CONFIG_CC_VERSION_TEXT)"]);
        make.arg("CONFIG_DEBUG_INFO_BTF_MODULES=");
        let (is_built, messages) = run_within_limits(make.arg(Kbuild::short_paths(folder)), folder)?;
        Ok((is_built, messages.replace(&sources, "")))
    }

    /// Fetches what [`Self::compile_modules`] needs.
    pub fn provide_headers(&self, name: DebianKernel) -> Result<()> {
        headers::provide(self, &kernel::provide(self, &toolchain::provide(self)?, name)?).map(drop)
    }
}

/// The command gets only the variables that it has been given.
fn run_within_limits(command: &Command, folder: &Path) -> Result<(bool, String)> {
    let mut limited = Command::new("sh");
    limited.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    limited.args(["-c", COMPILE_LIMITS, "sh"]).arg(command.get_program()).args(command.get_args()).current_dir(folder);
    let (Some(status), output) = capture(&mut limited, COMPILE_TIMEOUT)? else {
        return Ok((false, format!("the compiler did not end within {COMPILE_TIMEOUT:?}\n")));
    };
    let output = output.replace(&format!("{}/", folder.display()), "");
    let messages = output.split_inclusive('\n').filter(|line| !line.starts_with("make")).take(MAX_MESSAGE_LINES);
    Ok((status.success(), messages.collect()))
}
