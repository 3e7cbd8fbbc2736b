//! Fetches and builds what guests boot from. Most modules are the recipe of one step in the cache.

/// The path and the text of each of these files in a folder under `guest/`.
macro_rules! guest_files {
    ($folder:literal: $($file:literal),+) => { &[$(($file, include_str!(concat!("../../guest/", $folder, $file)))),+] };
}

mod accounts;
mod archive;
mod assembly;
mod build_copy;
mod cache;
mod carried;
mod debian;
mod debian_kernel;
mod debug_symbols;
mod doctor;
mod headers;
mod index;
mod initramfs;
mod install_scripts;
mod kbuild;
mod kernel;
mod kernel_build;
mod kvm;
mod module;
mod module_folder;
mod module_index;
mod module_set;
mod module_updates;
mod modules_disk;
mod own_kernel;
mod own_modules;
mod psm;
mod qemu;
mod remake;
mod source;
mod source_package;
mod suite;
mod symbols;
mod test_tools;
mod toolchain;
mod tools;
mod tree;
mod users_code;
mod virtiofsd;

use std::path::PathBuf;
use std::thread;

pub use assembly::{Assembly, KernelChoice, Recipe};
pub use cache::Cache;
pub use carried::Driver;
pub use debian_kernel::DebianKernel;
pub use doctor::Check;
pub use kvm::AcceleratorChoice;
pub use module::Module;
pub use module_set::ModuleSet;
pub use own_kernel::{DEBUG_KCONFIG, KCONFIG, STORAGE_KCONFIG};
pub use psm::Addition;

use self::cache::Step;
use self::kernel_build::KernelBuild;
use crate::error::Result;
use crate::guest::{Accelerator, Parts};

impl Cache {
    /// What a guest with this kernel boots from. Whatever is missing is provisioned first.
    pub fn parts(&self, name: DebianKernel) -> Result<Parts> {
        self.parts_under(AcceleratorChoice::from_env()?, name)
    }

    fn parts_under(&self, choice: AcceleratorChoice, name: DebianKernel) -> Result<Parts> {
        let host_qemu = qemu::on_host()?;
        let qemu = || host_qemu.map_or_else(|| self.private_qemu(), |found| Ok(found.path));
        let (qemu, toolchain) = both(qemu, || toolchain::provide(self))?;
        let (root_image, kernel) =
            both(|| tools::provide(self, &toolchain, &[]), || kernel::provide(self, &toolchain, name))?;
        let parts = Parts {
            qemu,
            virtiofsd: virtiofsd::provide(self)?,
            accelerator: Accelerator::Tcg,
            kernel: kernel.image(),
            symbols: Default::default(),
            initramfs: initramfs::provide(self, &toolchain, &kernel)?,
            root_image,
            modules_image: kernel.modules_image(),
            module_updates: None,
        };
        Ok(Parts { accelerator: kvm::select(self, choice, &parts)?, ..parts })
    }

    /// A [`Parts::root_image`] that has these packages too.
    pub fn root_image(&self, packages: &[String]) -> Result<PathBuf> {
        tools::provide(self, &toolchain::provide(self)?, packages)
    }

    /// Fetches Debian's backports kernel anew, and carries the driver to it. Returns its release.
    pub fn renew_latest(&self) -> Result<String> {
        let (toolchain, latest) = (toolchain::provide(self)?, DebianKernel::Latest);
        self.renew(&kernel::step(latest), |dirs| kernel::fetch(&toolchain, &KernelBuild::named(self, latest)?, dirs))?;
        Ok(self.assemble(&Recipe::of(KernelChoice::Debian(latest)))?.release)
    }

    /// Provisions all that the default kernel's guests need, which is all from Debian 13. Returns their QEMU.
    pub fn setup(&self) -> Result<PathBuf> {
        let qemu = self.parts(DebianKernel::default())?.qemu;
        // An import may have brought it, and those who only read the cache cannot make its initramfs.
        kernel::find(self, SECOND_KERNEL).map(|_| self.parts(SECOND_KERNEL)).transpose()?;
        Ok(qemu)
    }
}

/// The kernel that an export holds besides the default, for as long as it can be fetched.
const SECOND_KERNEL: DebianKernel = DebianKernel::V6_1;

/// The steps of [`Cache::setup`] that need apt and a network. All else can be built from them.
fn downloads() -> Vec<Step> {
    vec![qemu::step(), toolchain::step(), tools::step(&[]), virtiofsd::step(), kernel::step(DebianKernel::default())]
}

/// Runs two steps in parallel.
fn both<A: Send, B>(first: impl FnOnce() -> Result<A> + Send, second: impl FnOnce() -> Result<B>) -> Result<(A, B)> {
    thread::scope(|scope| {
        let first = scope.spawn(first);
        let second = second();
        Ok((first.join().expect("a step does not panic")?, second?))
    })
}
