//! The folder that holds what `qibemu setup` fetches and builds.

use std::path::PathBuf;

use crate::error::{Error, Result};
use crate::guest::{KernelSeries, Parts};

/// The cache.
pub struct Cache {
    root: PathBuf,
}

impl Cache {
    /// The user's cache, `$XDG_CACHE_HOME/qibemu`.
    pub fn from_env() -> Result<Self> {
        let root = std::env::home_dir().ok_or(Error::NoCacheFolder)?.join(".cache/qibemu");
        Ok(Self { root })
    }

    /// What a guest with this kernel boots from. Whatever is missing is provisioned first.
    pub fn parts(&self, _kernel: KernelSeries) -> Result<Parts> {
        Err(Error::CacheUnusable { path: self.root.clone(), cause: "provisioning is not written yet".into() })
    }
}
