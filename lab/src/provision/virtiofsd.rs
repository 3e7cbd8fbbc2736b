//! Debian 13's virtiofsd, which shares folders with guests that can be saved.

use std::path::PathBuf;

use super::cache::{Cache, Step};
use super::debian;
use super::suite::Suite;
use super::tree;
use crate::error::Result;

const LAUNCHER: &str = "bin/virtiofsd";

pub fn step() -> Step {
    Step::new("virtiofsd", "Fetching virtiofsd", &["1"], &[LAUNCHER, "tree/usr/libexec/virtiofsd"])
}

/// The program, which runs on any Linux.
pub fn provide(cache: &Cache) -> Result<PathBuf> {
    let folder = cache.provide(&step(), |dirs| {
        let root = dirs.out.join("tree");
        debian::extract(dirs, Suite::Trixie, "virtiofsd", &root)?;
        tree::remove(&root, &["usr/lib/x86_64-linux-gnu/gconv"]);
        tree::write_launcher(&dirs.out, "virtiofsd", "", "usr/libexec/virtiofsd")
    })?;
    Ok(folder.join(LAUNCHER))
}
