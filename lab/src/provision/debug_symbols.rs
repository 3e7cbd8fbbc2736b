//! Where the symbols of a kernel and its modules are. Debian's are large, so they are fetched only on request.

use std::fs;
use std::path::Path;

use qibemu_symbols::{SymbolFile, Symbols};

use super::assembly::{Assembly, Recipe};
use super::cache::{BuildDirs, Cache, Step};
use super::kernel::Kernel;
use super::module_set::{ModuleSet, Target};
use super::modules_disk::{DRIVER, Modules, module_name};
use super::own_kernel::OwnKernel;
use super::toolchain::{self, Toolchain};
use super::tree;
use crate::error::Result;
use crate::host::process::run_tool;

/// The modules that are kept of Debian's thousands: those under these folders.
const KEPT_MODULES: &str = "drivers/infiniband/core/ drivers/infiniband/hw/qib/ drivers/infiniband/sw/ \
    drivers/infiniband/ulp/ drivers/block/rnbd/ drivers/nvme/ drivers/target/ fs/nfs/ fs/nfsd/ net/rds/ net/sunrpc/";
/// The source of those, and of the parts of the kernel that they call most.
const KEPT_SOURCE: &str = "arch/x86 block drivers/base drivers/block/rnbd drivers/infiniband drivers/nvme drivers/pci \
    drivers/target fs/nfs fs/nfsd include init kernel lib mm net";

const VMLINUX: &str = "vmlinux";
const MODULES: &str = "modules";
const SOURCE: &str = "source";

impl Cache {
    /// The symbols of a kernel, as the files are now. The modules of `set` take the place of its own.
    pub(super) fn symbols(&self, recipe: &Recipe, target: &Target, set: Option<&ModuleSet>) -> Result<Symbols> {
        let mut symbols = match target {
            Target::Own { kernel, .. } => of_own_kernel(kernel),
            Target::Debian(_, kernel) => {
                self.debians_symbols(&toolchain::provide(self)?, kernel, recipe.fetches_symbols)?
            }
        };
        let files = set.into_iter().flat_map(|set| &set.files);
        symbols.modules.extend(files.map(|(name, file)| (name.clone(), SymbolFile::new(file))));
        Ok(symbols)
    }

    /// Writes into `folder` the source from which an assembly's driver was carried or extended, if it was.
    pub fn write_driver_source(&self, assembly: &Assembly, folder: &Path) -> Result<()> {
        let Assembly { recipe, set, .. } = assembly;
        if set.as_ref().and_then(|set| set.files.get(DRIVER)).is_some_and(|file| file.starts_with(self.root())) {
            self.with_driver(recipe.driver, recipe.shim.as_deref(), |it| it.write(folder).map(|()| folder.into()))?;
        }
        Ok(())
    }

    fn debians_symbols(&self, toolchain: &Toolchain, kernel: &Kernel, may_fetch: bool) -> Result<Symbols> {
        let release = kernel.release()?;
        let (title, inputs) =
            (format!("Fetching the symbols of Linux {release}"), ["1", &release, KEPT_MODULES, KEPT_SOURCE]);
        let step = Step::new("symbols", title, &inputs, &[VMLINUX, MODULES, SOURCE]);
        if !may_fetch && self.find(&step).is_none() {
            let advice = Some("--symbols fetches the symbols of Debian's kernel and its modules, which is about 1 GB");
            return Ok(Symbols { advice, ..Symbols::default() });
        }
        let folder = self.provide(&step, |dirs| fetch(toolchain, kernel, dirs))?;
        let modules = tree::list(&folder.join(MODULES))?.into_iter();
        Ok(Symbols {
            kernel: Some(SymbolFile::new(folder.join(VMLINUX))),
            modules: modules.map(|file| (module_name(&tree::name(&file)), SymbolFile::new(file))).collect(),
            source_folders: vec![folder.join(SOURCE)],
            advice: None,
        })
    }
}

fn of_own_kernel(own: &OwnKernel) -> Symbols {
    let vmlinux = own.build_folder.as_ref().map(|folder| folder.join(VMLINUX)).filter(|file| file.is_file());
    let age = |file: &Path| fs::metadata(file).and_then(|file| file.modified()).ok();
    let (kernel, advice) = match vmlinux {
        None => {
            (None, Some("the kernel's symbols are in the vmlinux of its build folder; give that folder to --kernel"))
        }
        Some(file) if age(&file) > age(&own.image) => {
            (None, Some("vmlinux is newer than the bzImage, so its symbols may be wrong and are not used; run `make`"))
        }
        Some(file) => (Some(file), advice_on_config(&own.modules)),
    };
    let modules = own.modules.files().into_iter().map(|(name, file)| (name, SymbolFile::new(file))).collect();
    Symbols { kernel: kernel.map(SymbolFile::new), modules, source_folders: Vec::new(), advice }
}

fn advice_on_config(modules: &Modules) -> Option<&'static str> {
    let config = fs::read_to_string(modules.config.as_ref()?).ok()?;
    let has_lines = config.lines().any(|line| line.trim() == "CONFIG_DEBUG_INFO=y");
    (!has_lines).then_some("files and lines need a kernel with CONFIG_DEBUG_INFO, which `qibemu kconfig --debug` sets")
}

fn fetch(toolchain: &Toolchain, kernel: &Kernel, dirs: &BuildDirs) -> Result<()> {
    let build = kernel.build(dirs.cache)?;
    let (release, source) = (&build.release, format!("linux-source-{}", build.series()));
    let packages = [build.package(&format!("linux-image-{release}-dbg"))?, build.package(&source)?];
    let megabytes = packages.iter().map(|package| package.size).sum::<u64>() / 1_000_000;
    dirs.progress.suspend(|| {
        tell!(
            "qibemu: the symbols and the source are a download of {megabytes} MB. Unpacking them takes about 7 times \
             that room, and less than the download stays in the cache"
        );
    });
    dirs.progress.set_message("downloading and unpacking");
    build.extract(&packages, &dirs.scratch)?;

    let debug = dirs.scratch.join("usr/lib/debug");
    tree::relocate(&debug.join(format!("boot/vmlinux-{release}")), &dirs.out.join(VMLINUX))?;
    let list = kernel.modules()?.list("modules.dep");
    let paths = list.lines().filter_map(|line| Some(line.split_once(".ko")?.0));
    let is_kept = |path: &&str| KEPT_MODULES.split(' ').any(|it| path.trim_start_matches("kernel/").starts_with(it));
    for path in paths.filter(is_kept) {
        let file = debug.join(format!("lib/modules/{release}/{path}.ko"));
        tree::relocate(&file, &dirs.out.join(MODULES).join(tree::name(&file)))?;
    }

    let folder = dirs.out.join(SOURCE);
    tree::write(&folder.join(".keep"), "")?;
    let mut tar = toolchain.untar(&dirs.scratch.join(format!("usr/src/{source}.tar.xz")), &folder, 1);
    run_tool(tar.args(KEPT_SOURCE.split(' ').map(|path| format!("{source}/{path}")))).map(drop)
}
