//! The driver of Linux 6.12, built unedited for a kernel that has none. `guest/carried` holds what makes it fit.

use std::fs;
use std::path::{Path, PathBuf};

use super::cache::Cache;
use super::linux_source::borrowed;
use super::module::Module;
use super::modules_disk::{DRIVER, Modules};
use crate::error::{Error, IoContext, Result};
use crate::guest::KernelSeries;

const OURS: [(&str, &str); 3] = [
    ("Kbuild", include_str!("../../guest/carried/Kbuild")),
    ("compat.h", include_str!("../../guest/carried/compat.h")),
    ("probes.c", include_str!("../../guest/carried/probes.c")),
];

/// What the driver is built against.
pub enum Target<'a> {
    /// The headers of one of Debian's kernels.
    Debian(KernelSeries),
    /// A user's kernel, which may have no build folder.
    Own { image: &'a Path, build_folder: Option<&'a Path> },
}

impl Cache {
    /// The driver for the kernel that has these `modules`. `shim` is a header of the user's, to follow ours.
    pub(super) fn carry(&self, target: Target, modules: &Modules, shim: Option<&Path>) -> Result<PathBuf> {
        let release = &modules.release;
        let lacks = |options: &str| Error::MissingOptions { release: release.clone(), options: options.into() };
        if !modules.has("rdmavt") {
            return Err(lacks("CONFIG_INFINIBAND_RDMAVT (and, before Linux 6.17, CONFIG_INFINIBAND_QIB)"));
        }
        let has_its_own = modules.config_names("CONFIG_INFINIBAND_QIB");
        let built = match target {
            Target::Debian(series) => self.with_driver(shim, |driver| self.module(series, driver)),
            Target::Own { build_folder: None, .. } => Err(Error::NoDriver { release: release.clone() }),
            Target::Own { image, build_folder: Some(folder) } => {
                // A change to any header that the driver shares with the kernel changes one of these.
                let marks = [image.into()].into_iter().chain(modules.files_of(&["ib_core", "rdmavt"]));
                self.with_driver(shim, |driver| self.module_for_build(folder, release, marks, driver))
            }
        };
        let module = built.map_err(|error| match error {
            Error::ModuleBuild { .. } | Error::NoDriver { .. } if has_its_own => lacks("CONFIG_INFINIBAND_QIB"),
            Error::ModuleBuild { release, output, .. } => Error::NotCarried { release, output },
            other => other,
        })?;
        tell!("qibemu: Linux {release} has no {DRIVER}, so the driver is carried from Linux 6.12");
        if has_its_own {
            tell!("qibemu: this kernel's source has a driver of its own; set CONFIG_INFINIBAND_QIB to test that one");
        }
        Ok(module)
    }

    fn with_driver(&self, shim: Option<&Path>, build: impl FnOnce(&Module) -> Result<PathBuf>) -> Result<PathBuf> {
        let shim = shim.map_or(Ok(String::new()), read_shim)?;
        let theirs = self.infiniband_files("hw/qib")?;
        let files: Vec<_> = borrowed(&theirs).chain(OURS).chain([("shim.h", shim.as_str())]).collect();
        build(&Module { name: DRIVER, files: &files })
    }
}

fn read_shim(path: &Path) -> Result<String> {
    const MAX_BYTES: u64 = 1 << 20;
    let read = || match fs::metadata(path)? {
        it if it.is_file() && it.len() <= MAX_BYTES => fs::read(path),
        _ => Err(std::io::Error::other("a shim is a file of at most 1 MiB")),
    };
    Ok(String::from_utf8_lossy(&read().at("read", path)?).into())
}
