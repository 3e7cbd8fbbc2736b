//! The kernel's build system, about to compile modules that lie outside its tree.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::headers::Headers;
use super::toolchain::{self, Toolchain};
use crate::error::Result;

pub enum Kbuild<'a> {
    /// The cache's headers and compiler.
    Debian(Headers, &'a Toolchain),
    /// A user's build folder, with the `make` and the compiler that built their kernel.
    Own(&'a Path),
}

impl Kbuild<'_> {
    /// The folder that holds the kernel's config and `Module.symvers`.
    pub fn folder(&self) -> PathBuf {
        match self {
            Self::Debian(headers, _) => headers.build_folder(),
            Self::Own(folder) => folder.into(),
        }
    }

    /// An argument for a build in a folder that will be gone when a report or a debugger names a file.
    pub fn short_paths(source: &Path) -> String {
        format!("KCFLAGS=-fmacro-prefix-map={0}/= -fdebug-prefix-map={0}=.", source.display())
    }

    /// `make`, for the modules in `source`. It keeps its own files in `scratch`.
    pub fn make(&self, source: &Path, scratch: &Path) -> Result<Command> {
        let mut make = match self {
            Self::Debian(headers, toolchain) => headers.make(toolchain, scratch)?,
            Self::Own(folder) => {
                let mut make = Command::new("make");
                make.arg("-C").arg(folder);
                make
            }
        };
        make.args([&toolchain::make_jobs(), "--output-sync", &format!("M={}", source.display()), "modules"]);
        make.env("LC_ALL", "C");
        Ok(make)
    }
}
