//! The kernel under test, when it is the user's and not Debian's two.

use std::fmt;
use std::fs;
use std::path::PathBuf;

use qibemu_lab::{Assembly, Cache, KernelChoice, Module};

use crate::{Outcome, Subnet};

/// What `qibemu test` puts on every node.
pub struct Subject {
    /// What the user named.
    pub kernel: KernelChoice,
    /// What was made of it.
    pub assembly: Assembly,
    /// More for each kernel's command line.
    pub kernel_args: String,
    /// Whether each adapter sits behind an IOMMU.
    pub iommu: bool,
    /// Where each guest leaves its gcov data.
    pub coverage: Option<PathBuf>,
}

impl fmt::Debug for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kernel.fmt(f)
    }
}

/// A test cannot run on this kernel. `qibemu test` reports it as skipped; on Debian's kernels it is a failure.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unfit(pub String);

impl Subnet {
    /// Builds a module for a guest's kernel, puts it in that guest, and returns its path there.
    pub fn put_module(&self, number: usize, module: &Module) -> Outcome<String> {
        let built = match self.rig().subject.as_deref() {
            None => fs::read(Cache::from_env()?.module(self.machines[number - 1].kernel, module)?)?,
            Some(Subject { kernel: KernelChoice::Debian(series), .. }) => {
                fs::read(Cache::from_env()?.module(*series, module)?)?
            }
            Some(Subject { assembly, .. }) => {
                let unfit = |why: String| Unfit(format!("it needs the module {}, and {why}", module.name));
                let folder =
                    assembly.build_folder.as_ref().ok_or_else(|| unfit("the kernel has no build folder".into()))?;
                module.build_in(folder, &assembly.release).map_err(|error| unfit(error.to_string()))?
            }
        };
        let path = format!("/tmp/{}.ko", module.name);
        self.node(number).put(&path, &built, 0o644)?;
        Ok(path)
    }
}
