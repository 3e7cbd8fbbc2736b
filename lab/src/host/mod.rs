//! What a lab needs of its host: child processes, signals, log folders, and our own output.

pub(crate) mod clock;
pub(crate) mod excerpt;
pub mod interrupt;
pub mod log_folder;
pub(crate) mod pauses;
pub(crate) mod process;
pub(crate) mod saved_files;
#[macro_use]
pub(crate) mod stdio;

use std::path::PathBuf;

use crate::error::{Error, Result};

/// `$XDG_CACHE_HOME`, by default `~/.cache`.
pub(crate) fn user_cache() -> Result<PathBuf> {
    let named = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let default = std::env::home_dir().map(|home| home.join(".cache"));
    [named, default].into_iter().flatten().find(|path| path.is_absolute()).ok_or(Error::NoCacheFolder)
}
