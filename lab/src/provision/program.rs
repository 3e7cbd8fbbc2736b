//! A user's own C program, compiled for the guests.

use std::fs;
use std::time::Duration;

use super::cache::Cache;
use super::{toolchain, tree};
use crate::error::{IoContext, Result};
use crate::host::process::{Scratch, capture};

const TIMEOUT: Duration = Duration::from_secs(60);
/// 1 GiB of memory, 64 MiB a file and a minute. A source can make the compiler read, or write, without end.
const LIMITS: &str = r#"ulimit -v 1048576; ulimit -f 131072; ulimit -t 60; exec "$@""#;
const MAX_MESSAGE_LINES: usize = 40;

impl Cache {
    /// Compiles these files, each a name and its bytes. Returns the program, if it compiles, and the compiler's words.
    pub fn compile(&self, files: &[(String, Vec<u8>)], options: &[&str]) -> Result<(Option<Vec<u8>>, String)> {
        let (toolchain, scratch) = (toolchain::provide(self)?, Scratch::new()?);
        let program = scratch.path().join("program");
        files.iter().try_for_each(|(name, bytes)| tree::write(&scratch.path().join(name), bytes))?;
        let mut gcc = toolchain.shielded("sh");
        gcc.args(["-c", LIMITS, "sh"]).arg(toolchain.launcher("gcc")).args(options).current_dir(scratch.path());
        gcc.args(["-o", "program"]).args(files.iter().map(|(name, _)| name).filter(|name| name.ends_with(".c")));
        let (status, output) = capture(&mut gcc, TIMEOUT)?;
        let messages = output.split_inclusive('\n').take(MAX_MESSAGE_LINES).collect();
        match status {
            Some(status) if status.success() => Ok((Some(fs::read(&program).at("read", &program)?), messages)),
            Some(_) => Ok((None, messages)),
            None => Ok((None, format!("the compiler did not end within {TIMEOUT:?}\n"))),
        }
    }
}
