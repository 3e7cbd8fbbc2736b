//! The modules that guests get on top of their kernel's disk: the user's, a carried driver, and what has been rebuilt
//! in the user's own kernel.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::assembly::Recipe;
use super::cache::Cache;
use super::carried::Driver;
use super::debian_kernel::DebianKernel;
use super::kbuild::Kbuild;
use super::kernel::Kernel;
use super::module_folder::Builder;
use super::modules_disk::{DRIVER, Modules};
use super::own_kernel::OwnKernel;
use super::own_modules::OwnModules;
use super::toolchain::{self, Toolchain};
use super::{headers, module_updates};
use crate::error::{Error, Result};
use crate::guest::ModuleUpdates;
use crate::host::process::Scratch;
use crate::lab::{INFINIBAND, Key};

/// The kernel that modules must fit.
pub enum Target {
    Debian(DebianKernel, Kernel),
    Own {
        kernel: OwnKernel,
        disk: Box<OwnModules>,
        /// That of its image, as it was at first.
        stamp: Key,
    },
}

/// One build of them. Dropping it removes the files that are not the user's or the cache's.
pub struct ModuleSet {
    pub updates: ModuleUpdates,
    /// The names of those to load with the driver.
    pub loaded: Vec<String>,
    /// The file of each that is not the kernel's own, by its name, with any debug information.
    pub files: BTreeMap<String, PathBuf>,
    /// The compiler's warnings, and remarks for the user.
    pub messages: Vec<String>,
    /// It also holds the modules for the initramfs.
    pub(super) scratch: Scratch,
}

impl Target {
    pub fn own(toolchain: &Toolchain, kernel: OwnKernel) -> Result<Self> {
        let (stamp, disk) = (Key::of_stamp(&kernel.image)?, OwnModules::provide(toolchain, &kernel.modules)?);
        Ok(Self::Own { kernel, disk: disk.into(), stamp })
    }

    pub fn modules(&self) -> Result<Modules> {
        match self {
            Self::Debian(_, kernel) => kernel.modules(),
            Self::Own { kernel, .. } => Ok(kernel.modules.clone()),
        }
    }

    fn kbuild<'a>(&'a self, cache: &Cache, toolchain: &'a Toolchain) -> Result<Kbuild<'a>> {
        match self {
            Self::Debian(_, kernel) => Ok(Kbuild::Debian(headers::provide(cache, kernel)?, toolchain)),
            Self::Own { kernel, .. } => kernel.build_folder.as_deref().map(Kbuild::Own).ok_or_else(|| {
                let problem = "has no headers to build a module against; give --kernel its build folder".into();
                Error::UnfitKernel { path: kernel.image.clone(), problem }
            }),
        }
    }
}

impl Cache {
    /// Builds what the recipe's modules need, as their files are now.
    pub(super) fn module_set(&self, recipe: &Recipe, target: &Target) -> Result<ModuleSet> {
        let (toolchain, scratch, stock) = (toolchain::provide(self)?, Scratch::on_disk()?, target.modules()?);
        let (disk, mut updated) = match target {
            Target::Debian(_, kernel) => (kernel, BTreeMap::new()),
            Target::Own { kernel, stamp, .. } if Key::of_stamp(&kernel.image)? != *stamp => {
                return Err(Error::KernelChanged(kernel.image.clone()));
            }
            Target::Own { disk, .. } => (&disk.kernel, disk.changed(&stock)?),
        };
        let is_extended = recipe.driver == Driver::Extended;
        let must_carry = is_extended || !stock.has(DRIVER);
        let (folders, given): (Vec<&Path>, _) = recipe.modules.iter().map(PathBuf::as_path).partition(|it| it.is_dir());
        let kbuild = (!folders.is_empty()).then(|| target.kbuild(self, &toolchain)).transpose()?;
        let mut builder = kbuild.map(|kbuild| Builder::new(kbuild, &stock.release, must_carry, scratch.path()));
        let built = builder.as_mut().map_or(Ok(Vec::new()), |builder| builder.build_all(&folders))?;

        let (mut files, mut loaded) = (BTreeMap::new(), Vec::new());
        for file in built.iter().map(PathBuf::as_path).chain(given.iter().copied()) {
            let name = stock.examine(&toolchain, file)?;
            // A folder may hold modules of the kernel's that have no business in this run.
            loaded.extend((given.contains(&file) || !stock.has(&name)).then(|| name.clone()));
            if files.insert(name.clone(), file.to_owned()).is_some_and(|earlier| earlier != file) {
                return Err(Error::ModuleTwice(name));
            }
        }
        let mut messages = Vec::new();
        let is_idle = |name: &&str| !loaded.iter().any(|it| it == name) && !INFINIBAND.contains(name);
        let idle = Vec::from_iter(files.keys().map(String::as_str).filter(is_idle)).join(", ");
        if !idle.is_empty() {
            messages
                .push(format!("qibemu: in the place of the kernel's own, and not loaded until a command asks: {idle}"));
        }
        let shim = recipe.shim.as_deref();
        if files.contains_key(DRIVER) && is_extended {
            return Err(Error::TwoDrivers);
        } else if must_carry && !files.contains_key(DRIVER) {
            let mut driver = match target {
                Target::Debian(name, _) => self.carry(*name, None, &stock, recipe.driver, shim)?,
                Target::Own { kernel, .. } => {
                    self.carry(DebianKernel::default(), Some(kernel), &stock, recipe.driver, shim)?
                }
            };
            if let Some(builder) = builder.as_mut().filter(|builder| builder.has_changed_interface()) {
                driver = self.with_driver(recipe.driver, shim, |module| builder.build_ours(module))?;
            }
            files.insert(DRIVER.into(), driver);
        } else if shim.is_some() {
            messages.push("qibemu: --shim is not used, since there is a driver already and none is carried".into());
        }
        messages.extend(builder.into_iter().flat_map(|builder| builder.messages));
        updated.extend(files.clone());
        let updates = module_updates::pack(&toolchain, disk, &updated, scratch.path())?;
        Ok(ModuleSet { updates, loaded, files, messages, scratch })
    }
}
