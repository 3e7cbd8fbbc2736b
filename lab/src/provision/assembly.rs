//! What guests boot from, with a user's kernel, modules, packages or root in the place of ours.
//!
//! A user's files change with each build, so what is made of them stays out of the cache.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use qibemu_symbols::{SharedSymbols, Symbols};

use super::cache::Cache;
use super::carried::Driver;
use super::debian_kernel::{BadKernelName, DebianKernel};
use super::kernel::{self, Kernel};
use super::kvm::AcceleratorChoice;
use super::module_set::{ModuleSet, Target};
use super::modules_disk::round_up;
use super::own_kernel::OwnKernel;
use super::psm::Addition;
use super::toolchain::{self, Toolchain};
use super::{initramfs, tools};
use crate::error::{Error, IoContext, Result};
use crate::guest::{Guest, Parts};
use crate::host::process::Scratch;
use crate::lab::{Plan, ServerPlan};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KernelChoice {
    Debian(DebianKernel),
    /// A bzImage or a build folder.
    Own(PathBuf),
}

impl FromStr for KernelChoice {
    type Err = BadKernelName;

    fn from_str(text: &str) -> Result<Self, BadKernelName> {
        match text.parse() {
            Err(_) if !text.trim().to_lowercase().starts_with(DebianKernel::PREFIX) => Ok(Self::Own(text.into())),
            named => named.map(Self::Debian),
        }
    }
}

/// What to put into guests.
#[derive(Clone, Debug)]
pub struct Recipe {
    pub kernel: KernelChoice,
    pub driver: Driver,
    /// Modules that take the place of the kernel's own, or come on top: their files, or folders of their source.
    pub modules: Vec<PathBuf>,
    /// A header to follow ours, if the driver has to be carried.
    pub shim: Option<PathBuf>,
    /// Whether to fetch the symbols of a kernel of Debian's. Those that the cache has are always used.
    pub fetches_symbols: bool,
    /// More of Debian 13's packages.
    pub packages: Vec<String>,
    /// What to unpack over the root.
    pub additions: Vec<Addition>,
    /// A folder or a disk image, to be started with its own init.
    pub root: Option<PathBuf>,
    /// What runs them. With none, `QIBEMU_ACCEL` says.
    pub accelerator: Option<AcceleratorChoice>,
}

impl Recipe {
    /// This kernel as it is, with our tools.
    pub fn of(kernel: KernelChoice) -> Self {
        let (driver, modules, packages, additions) = Default::default();
        Self {
            kernel,
            driver,
            modules,
            shim: None,
            fetches_symbols: false,
            packages,
            additions,
            root: None,
            accelerator: None,
        }
    }
}

/// The files made from a [`Recipe`]. Dropping it removes those that are not in the cache.
pub struct Assembly {
    pub parts: Parts,
    /// What `uname -r` says.
    pub release: String,
    /// The names of the modules to load with the driver.
    pub modules: Vec<String>,
    /// Where Kbuild can build modules for a user's kernel.
    pub build_folder: Option<PathBuf>,
    /// The archives of [`Recipe::additions`].
    pub additions: Vec<PathBuf>,
    /// [`Recipe::root`], as a disk image.
    pub root: Option<PathBuf>,
    pub(super) recipe: Recipe,
    target: Target,
    pub(super) set: Option<ModuleSet>,
    _scratch: Scratch,
}

impl Assembly {
    /// A lab of these guests, with this assembly's modules, additions and root. The assembly must outlive it.
    pub fn plan(&self, server: ServerPlan, guests: Vec<Guest>) -> Plan {
        let plan = Plan::new(vec![server], guests);
        Plan {
            modules: self.modules.clone(),
            additions: self.additions.clone(),
            root: self.root.clone(),
            // Every root has it, since rdma-core depends on it.
            udev: self.recipe.packages.iter().any(|name| name == "udev"),
            ..plan
        }
    }
}

impl Cache {
    /// Provisions whatever the cache lacks, and makes the rest.
    pub fn assemble(&self, recipe: &Recipe) -> Result<Assembly> {
        // A kernel that cannot be tested should not cost a download first.
        let (debian, own) = match &recipe.kernel {
            KernelChoice::Debian(debian) => (*debian, None),
            KernelChoice::Own(path) => (DebianKernel::default(), Some(OwnKernel::find(path)?)),
        };
        let mut parts = self.parts_under(recipe.accelerator.map_or_else(AcceleratorChoice::from_env, Ok)?, debian)?;
        let (toolchain, scratch) = (toolchain::provide(self)?, Scratch::new()?);
        let folder = scratch.path();
        parts.root_image = tools::provide(self, &toolchain, &recipe.packages)?;
        let build_folder = own.as_ref().and_then(|own| own.build_folder.clone());
        let target = match own {
            Some(own) => Target::own(&toolchain, own)?,
            None => Target::Debian(debian, kernel::provide(self, &toolchain, debian)?),
        };
        if let Target::Own { kernel, disk, .. } = &target {
            (parts.kernel, parts.modules_image) = (kernel.image.clone(), disk.image()?);
        }
        let is_as_it_comes = matches!(target, Target::Debian(name, _) if DebianKernel::STABLE.contains(&name))
            && (recipe.driver, recipe.modules.len(), &recipe.shim) == (Driver::Stock, 0, &None);
        let set = (!is_as_it_comes).then(|| self.module_set(recipe, &target)).transpose()?;
        if let Some(set) = &set {
            set.messages.iter().for_each(|message| tell!("{message}"));
            parts.module_updates = Some(set.updates.clone());
            parts.initramfs = initramfs::make(self, &toolchain, &Kernel { folder: set.scratch.path().into() }, folder)?;
        }
        parts.symbols = SharedSymbols::new(self.symbols(recipe, &target, set.as_ref())?);
        Ok(Assembly {
            parts,
            release: target.modules()?.release,
            modules: set.iter().flat_map(|set| set.loaded.clone()).collect(),
            build_folder,
            additions: recipe.additions.iter().map(|&it| self.addition(it)).collect::<Result<_>>()?,
            root: recipe.root.as_ref().map(|root| root_image(&toolchain, root, folder)).transpose()?,
            recipe: recipe.clone(),
            target,
            set,
            _scratch: scratch,
        })
    }

    /// Builds the modules of an assembly again, from their files as they are now. The symbols are those of that build.
    pub fn rebuild(&self, assembly: &Assembly) -> Result<(ModuleSet, Symbols)> {
        assembly.set.as_ref().ok_or(Error::NothingToReload)?;
        let set = self.module_set(&assembly.recipe, &assembly.target)?;
        self.symbols(&assembly.recipe, &assembly.target, Some(&set)).map(|symbols| (set, symbols))
    }
}

fn root_image(toolchain: &Toolchain, root: &Path, scratch: &Path) -> Result<PathBuf> {
    let path = root.canonicalize().at("read", root)?;
    if !path.is_dir() {
        return Ok(path);
    } else if path.join("sbin/init").symlink_metadata().is_err() {
        let problem = "has no sbin/init; install systemd-sysv or another init in it".into();
        return Err(Error::UnfitRoot { path: root.into(), problem });
    }
    let image = scratch.join("root.squashfs");
    toolchain.pack_root(&path, &image).and_then(|()| round_up(&image)).map(|()| image)
}
