//! The disk of all of a kernel's modules, whether they come from a package, an installed kernel or a build folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;

use super::toolchain::Toolchain;
use super::tree;
use crate::error::{Error, IoContext, Result};
use crate::host::process::run_tool;

/// What init needs in order to reach the root and the host, and what it mounts, unless that is built in.
const NEEDED_AT_BOOT: &str = "virtio_pci virtio_blk virtio_console squashfs overlay configfs";

/// Guests are slow at decompressing. So the modules whose path starts with one of these are not compressed, nor is
/// what they depend on.
const OFTEN_USED: &str = "drivers/infiniband/core/ drivers/infiniband/hw/qib/ drivers/infiniband/sw/ \
    drivers/infiniband/ulp/ drivers/vfio/ drivers/net/bonding/ drivers/net/dummy drivers/net/veth \
    drivers/net/virtio_net crypto/crc32 fs/9p/ fs/fuse/virtiofs fs/ext4/ fs/xfs/ fs/btrfs/ fs/autofs/ net/9p/ \
    arch/x86/kvm/ drivers/nvme/ drivers/target/target_core drivers/scsi/sd_mod drivers/scsi/sg. \
    drivers/scsi/device_handler/ drivers/block/loop drivers/block/brd drivers/block/null_blk/ drivers/block/rnbd/ \
    drivers/md/dm-multipath drivers/md/dm-round-robin drivers/md/dm-service-time net/sunrpc/ net/rds/ fs/nfs/nfs \
    fs/nfsd/";

/// It changes whenever [`Modules::pack`] would make something else of the same modules.
pub const RECIPE: [&str; 3] = ["2", NEEDED_AT_BOOT, OFTEN_USED];

pub const DRIVER: &str = "ib_qib";

// What `Modules::pack` writes.
pub const MODULES_IMAGE: &str = "modules.squashfs";
pub const BOOT_MODULES: &str = "boot-modules";
pub const RELEASE: &str = "release";
/// A folder with the disk's lists of modules, and [`CONFIG`].
pub const LISTS: &str = "lists";
pub const CONFIG: &str = "config";

const KBUILD_LISTS: [&str; 3] = ["modules.order", "modules.builtin", "modules.builtin.modinfo"];

/// A kernel's modules as they lie on the host.
#[derive(Clone)]
pub struct Modules {
    pub release: String,
    pub config: Option<PathBuf>,
    /// The folder that holds `modules.order`.
    pub folder: PathBuf,
}

impl Modules {
    /// Writes into `out` all that a [`Kernel`](super::kernel::Kernel) has besides its image.
    pub fn pack(&self, toolchain: &Toolchain, scratch: &Path, out: &Path) -> Result<()> {
        let (release, disk) = (&self.release, scratch.join("disk"));
        let usr = disk.join("usr");
        let to = usr.join("lib/modules").join(release);
        let mut sources = self.sources();
        let needed = NEEDED_AT_BOOT.split(' ').filter(|name| sources.contains_key(*name)).collect::<Vec<_>>();
        let often_used = copy_often_used(toolchain, &mut sources, &to)?;
        copy_others(toolchain, sources, scratch, &to)?;
        for list in KBUILD_LISTS {
            tree::write(&to.join(list), self.list(list))?;
        }
        if let Some(config) = &self.config {
            tree::write(&disk.join(format!("boot/config-{release}")), tree::read(config)?)?;
            tree::write(&out.join(LISTS).join(CONFIG), tree::read(config)?)?;
        }
        run_tool(toolchain.command("depmod").args(["-C", "/dev/null", "-b"]).arg(&usr).arg(release))?;
        for list in ["modules.dep", "modules.softdep", "modules.builtin"] {
            tree::write(&out.join(LISTS).join(list), tree::read(&to.join(list))?)?;
        }
        copy_boot_modules(toolchain, &usr, release, &needed, &out.join(BOOT_MODULES))?;
        tree::write(&out.join(RELEASE), release)?;
        let plain = often_used.iter().map(|file| tree::name(file)).chain(["*.ko.*".into(), "modules.*".into()]);
        toolchain.pack_compressed(&disk, &out.join(MODULES_IMAGE), plain)
    }

    /// All that goes on the disk besides the modules' files.
    pub fn description(&self) -> impl std::fmt::Debug {
        let config = self.config.as_ref().and_then(|path| fs::read_to_string(path).ok());
        (KBUILD_LISTS.map(|name| self.list(name)), config)
    }

    /// Whether the kernel has this, as a module or built in.
    pub fn has(&self, name: &str) -> bool {
        ["modules.order", "modules.dep", "modules.builtin"].into_iter().any(|list| self.lists(list, name))
    }

    fn lists(&self, list: &str, name: &str) -> bool {
        self.list(list).lines().filter_map(|line| line.split(':').next()).any(|path| module_name(path) == name)
    }

    /// The file of each module, by its name. A distribution may list modules that are in another package.
    pub fn files(&self) -> BTreeMap<String, PathBuf> {
        self.sources().into_iter().filter_map(|(name, (module, _))| Some((name, file_of(&module)?))).collect()
    }

    /// The files of those that are modules.
    pub fn files_of(&self, names: &[&str]) -> Vec<PathBuf> {
        let sources = self.sources();
        let modules = names.iter().filter_map(|&name| sources.get(name));
        modules.map(|(module, _)| file_of(module).unwrap_or_else(|| module.clone())).collect()
    }

    /// Whether the config mentions an option, if only to leave it off.
    pub fn config_names(&self, option: &str) -> bool {
        let text = self.config.as_ref().and_then(|path| fs::read_to_string(path).ok());
        text.is_some_and(|text| text.split([' ', '=', '\n']).any(|word| word == option))
    }

    pub fn list(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.join(name)).unwrap_or_default()).into()
    }

    /// Each module's file and its place on the disk, by name.
    fn sources(&self) -> BTreeMap<String, (PathBuf, String)> {
        // Only `modules.dep` knows of modules that were built out of tree, and it comes last so that they win.
        let lists = [self.list("modules.order"), self.list("modules.dep")];
        let paths = lists.iter().flat_map(|list| list.lines()).filter_map(|line| line.split(':').next());
        let source = |path: &str| {
            // No path may lead off the disk.
            let parts = Vec::from_iter(stem(path).split('/').filter(|part| !["", ".."].contains(part)));
            let place = format!("{}.ko", parts.join("/"));
            (module_name(path), (self.folder.join(format!("{}.ko", stem(path))), place))
        };
        paths.map(source).collect()
    }

    /// The name of a module that the user gave, if this kernel can load it.
    pub fn examine(&self, toolchain: &Toolchain, path: &Path) -> Result<String> {
        let unfit = |problem: String| Error::UnfitKernel { path: path.into(), problem };
        let file = find_product(path, "")?;
        let field = |name: &str| {
            let value = run_tool(toolchain.command("modinfo").args(["-F", name]).arg(&file)).unwrap_or_default();
            value.split_whitespace().next().map(String::from).ok_or_else(|| unfit("is not a kernel module".into()))
        };
        let (name, release) = (module_name(&field("name")?), field("vermagic")?);
        if release != self.release {
            Err(unfit(format!("was built for Linux {release}, not {}; name that kernel with --kernel", self.release)))
        } else if self.lists("modules.builtin", &name) {
            Err(unfit(format!("cannot be loaded, because Linux {release} has {name} built in")))
        } else {
            Ok(name)
        }
    }
}

/// The real path of a user's kernel or module. If it is missing from a kernel's tree, this commit may not build it, and
/// a bisect can go on. Any other is a typing mistake, for which a bisect would skip every commit.
pub fn find_product(path: &Path, advice: &str) -> Result<PathBuf> {
    path.canonicalize().map_err(|cause| {
        let is_product =
            path.ends_with("bzImage") || path.ends_with("vmlinux") || path.extension().is_some_and(|it| it == "ko");
        let is_in_build =
            path.ancestors().skip(1).any(|folder| ["Kbuild", "Makefile"].iter().any(|it| folder.join(it).exists()));
        let (path, problem) = (path.into(), format!("cannot be read: {cause}{advice}"));
        if is_product && is_in_build {
            Error::UnfitKernel { path, problem }
        } else {
            Error::UnfitPath { path, problem }
        }
    })
}

/// A path without the endings of a module. A build folder's list ends each in `.o`.
fn stem(path: &str) -> &str {
    [".xz", ".zst", ".gz", ".ko", ".o"].iter().fold(path, |path, ending| path.strip_suffix(ending).unwrap_or(path))
}

pub fn module_name(path: &str) -> String {
    stem(path.rsplit('/').next().unwrap_or(path)).replace('-', "_")
}

/// Takes them out of `sources`, and returns their copies.
fn copy_often_used(
    toolchain: &Toolchain,
    sources: &mut BTreeMap<String, (PathBuf, String)>,
    to: &Path,
) -> Result<Vec<PathBuf>> {
    let is_wanted = |place: &str| {
        OFTEN_USED.split(' ').chain(["updates/"]).any(|start| place.trim_start_matches("kernel/").starts_with(start))
    };
    let wanted = sources.iter().filter(|(_, (module, place))| is_wanted(place) && file_of(module).is_some());
    let wanted = wanted.map(|(name, _)| name.as_str());
    let mut names: BTreeSet<_> = wanted.chain(NEEDED_AT_BOOT.split(' ')).chain([DRIVER]).map(String::from).collect();
    let mut copied = Vec::new();
    loop {
        let chosen = names.iter().filter_map(|name| sources.remove(name));
        let files = chosen.map(|(from, place)| unpack(toolchain, &from, to.join(place))).collect::<Result<Vec<_>>>()?;
        if files.is_empty() {
            return Ok(copied);
        }
        let depends = run_tool(toolchain.command("modinfo").args(["-F", "depends"]).args(&files))?;
        copied.extend(files);
        names = depends.split([',', '\n']).map(module_name).collect();
    }
}

/// Copies modules as they are, but for their debug information, which is nine tenths of a build.
fn copy_others(
    toolchain: &Toolchain,
    sources: BTreeMap<String, (PathBuf, String)>,
    scratch: &Path,
    to: &Path,
) -> Result<()> {
    const BATCH: usize = 100;
    let strip = toolchain.extra_launcher(&scratch.join("launchers"), "strip")?;
    let files = Vec::from_iter(sources.values().filter_map(|(module, place)| Some((file_of(module)?, place))));
    for batch in files.chunks(BATCH) {
        let mut unsigned = Vec::new();
        for (from, place) in batch {
            let copy = to.join(place).with_file_name(tree::name(from));
            tree::write(&copy, "")?;
            fs::copy(from, &copy).at("copy", from)?;
            if copy.extension().is_some_and(|ending| ending == "ko") && !is_signed(&copy) {
                unsigned.push(copy);
            }
        }
        if !unsigned.is_empty() {
            // A module that it cannot read stays as it is.
            run_tool(toolchain.shielded(&strip).arg("--strip-debug").args(unsigned)).ok();
        }
    }
    Ok(())
}

fn is_signed(module: &Path) -> bool {
    const MARK: [u8; 28] = *b"~Module signature appended~\n";
    let mut end = [0; MARK.len()];
    let read = |file: File| file.read_exact_at(&mut end, file.metadata()?.len().saturating_sub(MARK.len() as u64));
    File::open(module).and_then(read).is_ok() && end == MARK
}

/// Adds a hole to a disk image, so that its size outlasts most edits. A saved kernel serves only disks of one size.
pub fn round_up(image: &Path) -> Result<()> {
    const MIN_BYTES: u64 = 32 << 20;
    let grow = |file: File| file.set_len(file.metadata()?.len().next_power_of_two().max(MIN_BYTES));
    File::options().write(true).open(image).and_then(grow).at("write", image)
}

/// A module's file, which may be compressed.
fn file_of(module: &Path) -> Option<PathBuf> {
    let packed = ["xz", "zst", "gz"].map(|ending| module.with_added_extension(ending));
    [module.to_owned()].into_iter().chain(packed).find(|path| path.exists())
}

/// Copies a module, decompressed, since guests are slow at that.
pub fn unpack(toolchain: &Toolchain, module: &Path, to: PathBuf) -> Result<PathBuf> {
    let Some(from) = file_of(module) else {
        return Err(Error::UnfitKernel { path: module.into(), problem: "is missing; run `make modules`".into() });
    };
    tree::write(&to, "")?;
    match from.extension().and_then(|ending| ending.to_str()) {
        Some(ending @ ("xz" | "zst")) => {
            let copy = to.with_added_extension(ending);
            fs::copy(&from, &copy).at("copy", &from)?;
            run_tool(toolchain.command(if ending == "xz" { "xz" } else { "zstd" }).args(["-dfk"]).arg(&copy))?;
            fs::remove_file(&copy).at("remove", &copy)?;
        }
        Some("gz") => {
            let inflate = || io::copy(&mut GzDecoder::new(File::open(&from)?), &mut File::create(&to)?);
            inflate().at("unpack", &from)?;
        }
        _ => _ = fs::copy(&from, &to).at("copy", &from)?,
    }
    Ok(to)
}

fn copy_boot_modules(toolchain: &Toolchain, base: &Path, release: &str, names: &[&str], to: &Path) -> Result<()> {
    fs::create_dir_all(to).at("create", to)?;
    if names.is_empty() {
        return Ok(());
    }
    let mut modprobe = toolchain.command("modprobe");
    modprobe.args(["--show-depends", "--all", "-C", "/dev/null", "-S", release, "-d"]).arg(base);
    let plan = run_tool(modprobe.args(names))?;
    let mut seen = BTreeSet::new();
    // Options from the host's own kernel command line may follow each path.
    let modules = plan.lines().filter_map(|line| line.strip_prefix("insmod ")?.rsplit_once(".ko "));
    for (index, (stem, _)) in modules.filter(|(stem, _)| seen.insert(*stem)).enumerate() {
        let module = PathBuf::from(format!("{stem}.ko"));
        tree::write(&to.join(format!("{index:02}-{}", tree::name(&module))), tree::read(&module)?)?;
    }
    Ok(())
}
