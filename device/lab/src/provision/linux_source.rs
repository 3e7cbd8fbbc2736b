//! Modules that Debian's kernels leave out, built unedited from Debian's source of Linux 6.12.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::debian::{self, Suite};
use super::module::Module;
use super::{toolchain, tree};
use crate::cache::{Cache, Step};
use crate::error::{IoContext, Result};
use crate::guest::KernelSeries;
use crate::process::run_tool;

const PACKAGE: &str = "linux-source-6.12";

impl Cache {
    /// The folder `drivers/infiniband`.
    fn infiniband_source(&self) -> Result<PathBuf> {
        let step = Step::new("linux-source", "Fetching the source of Linux 6.12", &["1"], &["sw/siw/Makefile"]);
        self.provide(&step, |workshop| {
            let (root, xz) = (workshop.scratch.join("tree"), toolchain::provide(self)?.launcher("xz"));
            debian::extract_with(self, workshop, Suite::Trixie, &["base-files"], &[PACKAGE], &root)?;
            let mut tar = Command::new("tar");
            tar.arg("--use-compress-program").arg(shell_words::quote(&xz.to_string_lossy()).as_ref());
            tar.arg("-xf").arg(root.join(format!("usr/src/{PACKAGE}.tar.xz"))).arg("-C").arg(&workshop.out);
            run_tool(tar.arg("--strip-components=3").arg(format!("{PACKAGE}/drivers/infiniband"))).map(drop)
        })
    }

    /// Soft-iWARP, for Debian's 6.12.
    pub fn soft_iwarp(&self) -> Result<PathBuf> {
        let mut texts = vec![("Kbuild".to_owned(), "CONFIG_RDMA_SIW := m\ninclude $(src)/Makefile\n".to_owned())];
        for path in tree::list(&self.infiniband_source()?.join("sw/siw"))? {
            texts.push((tree::name(&path), fs::read_to_string(&path).at("read", &path)?));
        }
        let files: Vec<_> = texts.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
        self.module(KernelSeries::V6_12, &Module { name: "siw", files: &files })
    }
}
