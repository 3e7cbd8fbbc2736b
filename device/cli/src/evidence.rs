//! The folder of logs that a failed run leaves.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Context;
use qibemu_lab::Scratch;

/// The variables that change what a run does.
const SETTINGS: [&str; 5] = ["XDG_CACHE_HOME", "QIBEMU_CACHE", "QIBEMU_QEMU", "QIBEMU_MIRROR", "RUST_LOG"];

pub enum Evidence {
    /// The user's folder, which stays whatever happens.
    Kept(PathBuf),
    /// It goes unless it is kept, even if we are killed.
    Passing(Scratch),
}

impl Evidence {
    /// A folder that already holds `repeat.sh`.
    pub fn new(folder: Option<&Path>) -> anyhow::Result<Self> {
        let evidence =
            folder.map_or_else(|| Scratch::new().map(Self::Passing), |folder| Ok(Self::Kept(folder.into())))?;
        let script = evidence.path().join("repeat.sh");
        let write = || {
            fs::create_dir_all(evidence.path())?;
            // An earlier run's logs would be judged with this one's.
            for entry in fs::read_dir(evidence.path())? {
                let (path, endings) =
                    (entry?.path(), [".console.log", ".kernel.log", ".qemu.log", "/command.log", "/server.log"]);
                if endings.iter().any(|ending| path.as_os_str().as_bytes().ends_with(ending.as_bytes())) {
                    fs::remove_file(path)?;
                }
            }
            fs::write(&script, repeat_script()?)?;
            fs::set_permissions(&script, fs::Permissions::from_mode(0o755))
        };
        write().with_context(|| format!("cannot keep logs in {}", evidence.path().display()))?;
        Ok(evidence)
    }

    pub fn path(&self) -> &Path {
        match self {
            Self::Kept(folder) => folder,
            Self::Passing(scratch) => scratch.path(),
        }
    }

    /// Makes it stay, and says where.
    pub fn keep(self) -> anyhow::Result<PathBuf> {
        let Self::Passing(scratch) = self else { return Ok(self.path().into()) };
        let kept = scratch.path().with_added_extension("logs");
        fs::rename(scratch.path(), &kept).context("cannot keep the logs").map(|()| kept)
    }
}

fn repeat_script() -> std::io::Result<String> {
    let settings = SETTINGS.iter().filter_map(|name| Some(format!("{name}={}", env::var_os(name)?.display())));
    let command = [env::current_exe()?.into()].into_iter().chain(env::args_os().skip(1));
    let words = shell_words::join(settings.chain(command.map(|word| word.display().to_string())));
    Ok(format!("#!/bin/sh\ncd {} && exec env {words}\n", shell_words::quote(&env::current_dir()?.to_string_lossy())))
}
