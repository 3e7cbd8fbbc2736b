//! Modules that Debian's kernels leave out, built unedited from Debian's source of Linux 6.12.

use std::fs;
use std::path::PathBuf;

use super::cache::{Cache, Step};
use super::debian::{self, Suite};
use super::module::Module;
use super::{toolchain, tree};
use crate::error::{IoContext, Result};
use crate::guest::KernelSeries;
use crate::host::process::run_tool;

const PACKAGE: &str = "linux-source-6.12";

impl Cache {
    /// The folder `drivers/infiniband`.
    fn infiniband_source(&self) -> Result<PathBuf> {
        let step = Step::new("linux-source", "Fetching the source of Linux 6.12", &["1"], &["sw/siw/Makefile"]);
        self.provide(&step, |dirs| {
            let (root, toolchain) = (dirs.scratch.join("tree"), toolchain::provide(self)?);
            debian::extract_with(self, dirs, Suite::Trixie, &["base-files"], &[PACKAGE], &root)?;
            let mut tar = toolchain.untar(&root.join(format!("usr/src/{PACKAGE}.tar.xz")), &dirs.out, 3);
            run_tool(tar.arg(format!("{PACKAGE}/drivers/infiniband"))).map(drop)
        })
    }

    /// The name and text of each file in a folder of it.
    pub(super) fn infiniband_files(&self, folder: &str) -> Result<Vec<(String, String)>> {
        let read = |path: PathBuf| Ok((tree::name(&path), fs::read_to_string(&path).at("read", &path)?));
        tree::list(&self.infiniband_source()?.join(folder))?.into_iter().map(read).collect()
    }

    /// Soft-iWARP, for Debian's 6.12.
    pub fn soft_iwarp(&self) -> Result<PathBuf> {
        let theirs = self.infiniband_files("sw/siw")?;
        let kbuild = ("Kbuild", "CONFIG_RDMA_SIW := m\ninclude $(src)/Makefile\n");
        let files: Vec<_> = borrowed(&theirs).chain([kbuild]).collect();
        self.module(KernelSeries::V6_12, &Module { name: "siw", files: &files })
    }
}

pub fn borrowed(files: &[(String, String)]) -> impl Iterator<Item = (&str, &str)> {
    files.iter().map(|(name, text)| (name.as_str(), text.as_str()))
}
