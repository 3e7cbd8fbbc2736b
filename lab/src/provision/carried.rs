//! Modules that a kernel leaves out, built unedited from Debian's source of Linux 6.12: the driver, and soft-iWARP.
//! `guest/carried` holds what makes the driver fit another kernel, and what extends it.

use std::fs;
use std::path::{Path, PathBuf};

use super::cache::{Cache, Step};
use super::debian;
use super::debian_kernel::DebianKernel;
use super::module::Module;
use super::modules_disk::{DRIVER, Modules};
use super::own_kernel::OwnKernel;
use super::suite::Suite;
use super::{toolchain, tree};
use crate::error::{Error, IoContext, Result};
use crate::host::process::run_tool;

const PACKAGE: &str = "linux-source-6.12";
const OURS: &[(&str, &str)] = guest_files!["carried/": "Kbuild", "compat.h", "probes.c"];
const EXTENSION: &[(&str, &str)] = guest_files!["carried/": "extended.h", "extended.c", "extended_loopback.c"];
/// The oldest kernel for which the driver of Linux 6.12 can be built.
const OLDEST: [u32; 2] = [6, 12];

/// Which `ib_qib` guests get.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Driver {
    /// The kernel's own, or else that of Linux 6.12 as it is.
    #[default]
    Stock,
    /// That of Linux 6.12, with fast memory registration.
    Extended,
}

impl Cache {
    /// The driver for the kernel that has these `modules`: the user's `own`, or else Debian's of this `name`.
    /// `shim` is a header of the user's, to follow ours.
    pub(super) fn carry(
        &self,
        name: DebianKernel,
        own: Option<&OwnKernel>,
        modules: &Modules,
        driver: Driver,
        shim: Option<&Path>,
    ) -> Result<PathBuf> {
        let release = &modules.release;
        if driver == Driver::Extended && is_too_old(release) {
            return Err(Error::NotExtended { release: release.clone(), problem: "is older than 6.12" });
        }
        let lacks = |options: &str| Error::MissingOptions { release: release.clone(), options: options.into() };
        if !modules.has("rdmavt") {
            return Err(lacks("CONFIG_INFINIBAND_RDMAVT (and, before Linux 6.17, CONFIG_INFINIBAND_QIB)"));
        }
        if modules.has(DRIVER) && modules.files_of(&[DRIVER]).is_empty() {
            return Err(Error::NotExtended { release: release.clone(), problem: "has ib_qib built in" });
        }
        let has_its_own = driver == Driver::Stock && modules.config_names("CONFIG_INFINIBAND_QIB");
        let built = match own {
            None => self.with_driver(driver, shim, |module| self.module(name, module)),
            Some(OwnKernel { build_folder: None, .. }) if driver == Driver::Extended => {
                Err(Error::NotExtended { release: release.clone(), problem: "has no headers; name its build folder" })
            }
            Some(OwnKernel { build_folder: None, .. }) => Err(Error::NoDriver { release: release.clone() }),
            Some(OwnKernel { image, build_folder: Some(folder), .. }) => {
                // A change to any header that the driver shares with the kernel changes one of these.
                let marks = [image.clone()].into_iter().chain(modules.files_of(&["ib_core", "rdmavt"]));
                self.with_driver(driver, shim, |module| self.module_for_build(folder, release, marks, module))
            }
        };
        let module = built.map_err(|error| match error {
            Error::ModuleBuild { .. } | Error::NoDriver { .. } if has_its_own => lacks("CONFIG_INFINIBAND_QIB"),
            Error::ModuleBuild { release, output, .. } => Error::NotCarried { release, output },
            other => other,
        })?;
        match driver {
            Driver::Stock => tell!("qibemu: Linux {release} has no {DRIVER}, so the driver is carried from Linux 6.12"),
            Driver::Extended => tell!("qibemu: the driver is extended: {DRIVER} of Linux 6.12, with fast registration"),
        }
        if has_its_own {
            tell!("qibemu: this kernel's source has a driver of its own; set CONFIG_INFINIBAND_QIB to test that one");
        }
        Ok(module)
    }

    pub(super) fn with_driver(
        &self,
        driver: Driver,
        shim: Option<&Path>,
        build: impl FnOnce(&Module) -> Result<PathBuf>,
    ) -> Result<PathBuf> {
        let shim = shim.map_or(Ok(String::new()), read_shim)?;
        let theirs = self.infiniband_files("hw/qib")?;
        let ours = [OURS, if driver == Driver::Extended { EXTENSION } else { &[] }, &[("shim.h", &shim)]].concat();
        let files: Vec<_> = borrowed(&theirs).chain(ours).collect();
        build(&Module { name: DRIVER, files: &files })
    }

    /// Soft-iWARP, for Debian's 6.12.
    pub fn soft_iwarp(&self) -> Result<PathBuf> {
        let theirs = self.infiniband_files("sw/siw")?;
        let kbuild = ("Kbuild", "CONFIG_RDMA_SIW := m\ninclude $(src)/Makefile\n");
        let files: Vec<_> = borrowed(&theirs).chain([kbuild]).collect();
        self.module(DebianKernel::V6_12, &Module { name: "siw", files: &files })
    }

    /// The name and text of each file in a folder of `drivers/infiniband`.
    fn infiniband_files(&self, folder: &str) -> Result<Vec<(String, String)>> {
        let step = Step::new("linux-source", "Fetching the source of Linux 6.12", &["1"], &["sw/siw/Makefile"]);
        let source = self.provide(&step, |dirs| {
            let (root, toolchain) = (dirs.scratch.join("tree"), toolchain::provide(self)?);
            debian::extract_with(dirs, Suite::Trixie, "base-files", PACKAGE, &root)?;
            let mut tar = toolchain.untar(&root.join(format!("usr/src/{PACKAGE}.tar.xz")), &dirs.out, 3);
            run_tool(tar.arg(format!("{PACKAGE}/drivers/infiniband"))).map(drop)
        })?;
        let read = |path: PathBuf| Ok((tree::name(&path), fs::read_to_string(&path).at("read", &path)?));
        tree::list(&source.join(folder))?.into_iter().map(read).collect()
    }
}

fn is_too_old(release: &str) -> bool {
    release.split(['.', '-', '+']).map_while(|number| number.parse::<u32>().ok()).lt(OLDEST)
}

fn borrowed(files: &[(String, String)]) -> impl Iterator<Item = (&str, &str)> {
    files.iter().map(|(name, text)| (name.as_str(), text.as_str()))
}

fn read_shim(path: &Path) -> Result<String> {
    const MAX_BYTES: u64 = 1 << 20;
    let read = || match fs::metadata(path)? {
        it if it.is_file() && it.len() <= MAX_BYTES => fs::read(path),
        _ => Err(std::io::Error::other("a shim is a file of at most 1 MiB")),
    };
    Ok(String::from_utf8_lossy(&read().at("read", path)?).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_are_compared_by_their_numbers() {
        for (release, is_old) in
            [("6.1.0-60-amd64", true), ("6.9.3", true), ("6.12.0-rc1+", false), ("7.3.8+deb13", false)]
        {
            assert_eq!(is_too_old(release), is_old, "{release}");
        }
    }
}
