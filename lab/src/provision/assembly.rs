//! What guests boot from, with a user's kernel, modules, packages or root in the place of ours.
//!
//! A user's files change with each build, so what is made of them stays out of the cache.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::cache::Cache;
use super::carried::Driver;
use super::debian_kernel::{BadKernelName, DebianKernel};
use super::kernel::{self, Kernel};
use super::kvm::AcceleratorChoice;
use super::modules_disk::{DRIVER, round_up};
use super::own_kernel::OwnKernel;
use super::own_modules::OwnModules;
use super::psm::Addition;
use super::toolchain::{self, Toolchain};
use super::{initramfs, module_updates, tools};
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
    /// Modules that take the place of the kernel's own, or come on top.
    pub modules: Vec<PathBuf>,
    /// A header to follow ours, if the driver has to be carried.
    pub shim: Option<PathBuf>,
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
        Self { kernel, driver, modules, shim: None, packages, additions, root: None, accelerator: None }
    }
}

/// The files made from a [`Recipe`]. Dropping it removes those that are not in the cache.
pub struct Assembly {
    pub parts: Parts,
    /// What `uname -r` says.
    pub release: String,
    /// The names of [`Recipe::modules`].
    pub modules: Vec<String>,
    /// The host's file of each module that is not the kernel's own, by its name, with any debug information.
    pub module_files: BTreeMap<String, PathBuf>,
    /// Where Kbuild can build modules for a user's kernel.
    pub build_folder: Option<PathBuf>,
    /// The archives of [`Recipe::additions`].
    pub additions: Vec<PathBuf>,
    /// [`Recipe::root`], as a disk image.
    pub root: Option<PathBuf>,
    /// Whether [`Recipe::packages`] names udev. Every root has it, since rdma-core depends on it.
    wants_udev: bool,
    _own_modules: Option<OwnModules>,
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
            udev: self.wants_udev,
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
        let kernel = kernel::provide(self, &toolchain, debian)?;
        let is_extended = recipe.driver == Driver::Extended;
        let modules = match &own {
            Some(own) => {
                parts.kernel = own.image.clone();
                Some(own.modules.clone())
            }
            None if !is_extended && recipe.modules.is_empty() && DebianKernel::STABLE.contains(&debian) => None,
            None => Some(kernel.modules()?),
        };
        let (mut names, mut unused_shim) = (Vec::new(), recipe.shim.as_deref());
        let (mut release, mut own_modules, mut module_files) = (kernel.release()?, None, BTreeMap::new());
        if let Some(modules) = modules {
            names = recipe.modules.iter().map(|path| modules.examine(&toolchain, path)).collect::<Result<_>>()?;
            let mut extra = Vec::from_iter(names.iter().cloned().zip(recipe.modules.clone()));
            let is_given = names.iter().any(|name| name == DRIVER);
            if is_given && is_extended {
                return Err(Error::TwoDrivers);
            } else if is_extended || !is_given && !modules.has(DRIVER) {
                let driver = self.carry(debian, own.as_ref(), &modules, recipe.driver, unused_shim.take())?;
                extra.push((DRIVER.into(), driver));
            }
            let mut updates = BTreeMap::new();
            if own.is_some() {
                let kept = own_modules.insert(OwnModules::provide(&toolchain, &modules)?);
                (parts.modules_image, updates) = (kept.image()?, kept.changed.clone());
            }
            module_files.extend(extra);
            updates.extend(module_files.clone());
            let kernel = own_modules.as_ref().map_or(&kernel, |own| &own.kernel);
            parts.module_updates = Some(module_updates::pack(&toolchain, kernel, &updates, folder)?);
            parts.initramfs = initramfs::make(self, &toolchain, &Kernel { folder: folder.into() }, folder)?;
            release = modules.release;
        }
        if unused_shim.is_some() {
            tell!("qibemu: --shim is not used, since there is a driver already and none is carried");
        }
        let root = recipe.root.as_ref().map(|root| root_image(&toolchain, root, folder)).transpose()?;
        let additions = recipe.additions.iter().map(|&it| self.addition(it)).collect::<Result<_>>()?;
        let build_folder = own.and_then(|own| own.build_folder);
        Ok(Assembly {
            parts,
            release,
            modules: names,
            module_files,
            build_folder,
            additions,
            root,
            wants_udev: recipe.packages.iter().any(|name| name == "udev"),
            _own_modules: own_modules,
            _scratch: scratch,
        })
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
