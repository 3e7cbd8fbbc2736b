//! The disk of a kernel's modules, whether they come from a package, an installed kernel or a build folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use sha2::{Digest, Sha256};

use super::toolchain::Toolchain;
use super::tree;
use crate::error::{Error, IoContext, Result};
use crate::guest::ModuleSums;
use crate::host::process::run_tool;

/// What init needs in order to reach the root and the host, unless it is built in.
pub const NEEDED_AT_BOOT: &str = "virtio_pci virtio_blk virtio_console squashfs overlay";

/// The other modules that guests get, with all that they depend on: those whose path starts with one of these.
pub const WANTED: &str = "drivers/infiniband/core/ drivers/infiniband/hw/qib/ drivers/infiniband/sw/ \
    drivers/infiniband/ulp/ drivers/vfio/ drivers/net/bonding/ drivers/net/dummy drivers/net/veth \
    drivers/net/virtio_net crypto/crc32 fs/9p/ fs/fuse/virtiofs fs/ext4/ fs/xfs/ fs/btrfs/ fs/autofs/ \
    net/9p/9pnet_virtio arch/x86/kvm/";

pub const DRIVER: &str = "ib_qib";
/// Where a kernel has IPoIB and the other upper-layer protocols.
const PROTOCOLS: &str = "drivers/infiniband/ulp/";

// What `Modules::pack` writes.
pub const MODULES_IMAGE: &str = "modules.squashfs";
pub const BOOT_MODULES: &str = "boot-modules";
pub const RELEASE: &str = "release";

/// A kernel's modules as they lie on the host.
#[derive(Clone)]
pub struct Modules {
    pub release: String,
    pub config: Option<PathBuf>,
    /// The folder that holds `modules.order`.
    pub folder: PathBuf,
}

impl Modules {
    /// Writes into `out` all that a [`Kernel`](super::kernel::Kernel) has besides its image. The `extra` modules take
    /// the place of those with their names.
    pub fn pack(
        &self,
        toolchain: &Toolchain,
        extra: &[(String, PathBuf)],
        scratch: &Path,
        out: &Path,
    ) -> Result<ModuleSums> {
        let (release, disk) = (&self.release, scratch.join("disk"));
        let usr = disk.join("usr");
        let to = usr.join("lib/modules").join(release);
        let mut sources = self.sources();
        let protocols = sources.iter().filter(|(_, (_, place))| place.contains(PROTOCOLS)).map(|(name, _)| name);
        let added = extra.iter().map(|(name, _)| name).filter(|&name| name != DRIVER && !sources.contains_key(name));
        let upper = BTreeSet::from_iter(protocols.chain(added).cloned());
        for (name, path) in extra {
            sources.insert(name.clone(), (path.clone(), format!("updates/{name}.ko")));
        }
        let needed = NEEDED_AT_BOOT.split(' ').filter(|name| sources.contains_key(*name)).collect::<Vec<_>>();
        let files = copy_wanted(toolchain, sources, &to)?;
        for list in ["modules.order", "modules.builtin", "modules.builtin.modinfo"] {
            tree::write(&to.join(list), self.list(list))?;
        }
        if let Some(config) = &self.config {
            tree::write(&disk.join(format!("boot/config-{release}")), tree::read(config)?)?;
        }
        run_tool(toolchain.command("depmod").args(["-C", "/dev/null", "-b"]).arg(&usr).arg(release))?;
        copy_boot_modules(toolchain, &usr, release, &needed, &out.join(BOOT_MODULES))?;
        tree::write(&out.join(RELEASE), release)?;
        toolchain.pack(&disk, &out.join(MODULES_IMAGE))?;
        let mut sums = ModuleSums::default();
        for file in files {
            let name = module_name(&file.to_string_lossy());
            let group = if upper.contains(&name) { &mut sums.upper } else { &mut sums.lower };
            group.insert(name, hex::encode(Sha256::digest(tree::read(&file)?)));
        }
        Ok(sums)
    }

    /// Whether the kernel has this, as a module or built in.
    pub fn has(&self, name: &str) -> bool {
        self.sources().contains_key(name) || self.is_built_in(name)
    }

    fn is_built_in(&self, name: &str) -> bool {
        self.list("modules.builtin").lines().any(|path| module_name(path) == name)
    }

    /// The files of those that are modules.
    pub fn files_of(&self, names: &[&str]) -> Vec<PathBuf> {
        let sources = self.sources();
        names.iter().filter_map(|&name| file_of(&sources.get(name)?.0)).collect()
    }

    /// Whether the config mentions an option, if only to leave it off.
    pub fn config_names(&self, option: &str) -> bool {
        let text = self.config.as_ref().and_then(|path| fs::read_to_string(path).ok());
        text.is_some_and(|text| text.split([' ', '=', '\n']).any(|word| word == option))
    }

    fn list(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.join(name)).unwrap_or_default()).into()
    }

    /// Each module's file and its place on the disk, by name.
    fn sources(&self) -> BTreeMap<String, (PathBuf, String)> {
        // Only `modules.dep` knows of modules that were built out of tree, and it comes last so that they win.
        let lists = [self.list("modules.order"), self.list("modules.dep")];
        let paths = lists.iter().flat_map(|list| list.lines()).filter_map(|line| line.split(':').next());
        let source = |path: &str| {
            let place = format!("{}.ko", stem(path).trim_start_matches("../"));
            (module_name(path), (self.folder.join(format!("{}.ko", stem(path))), place))
        };
        paths.map(source).collect()
    }

    /// The name of a module that the user gave, if this kernel can load it.
    pub fn examine(&self, toolchain: &Toolchain, path: &Path) -> Result<String> {
        let unfit = |problem: String| Error::UnfitKernel { path: path.into(), problem };
        let file = path.canonicalize().map_err(|cause| unfit(format!("cannot be read: {cause}")))?;
        let field = |name: &str| {
            let value = run_tool(toolchain.command("modinfo").args(["-F", name]).arg(&file)).unwrap_or_default();
            value.split_whitespace().next().map(String::from).ok_or_else(|| unfit("is not a kernel module".into()))
        };
        let (name, release) = (module_name(&field("name")?), field("vermagic")?);
        if release != self.release {
            Err(unfit(format!("was built for Linux {release}, not {}; name that kernel with --kernel", self.release)))
        } else if self.is_built_in(&name) {
            Err(unfit(format!("cannot be loaded, because Linux {release} has {name} built in")))
        } else {
            Ok(name)
        }
    }
}

/// A path without the endings of a module. A build folder's list ends each in `.o`.
fn stem(path: &str) -> &str {
    [".xz", ".zst", ".gz", ".ko", ".o"].iter().fold(path, |path, ending| path.strip_suffix(ending).unwrap_or(path))
}

fn module_name(path: &str) -> String {
    tree::name(stem(path).as_ref()).replace('-', "_")
}

fn copy_wanted(
    toolchain: &Toolchain,
    mut sources: BTreeMap<String, (PathBuf, String)>,
    to: &Path,
) -> Result<Vec<PathBuf>> {
    let is_wanted = |place: &str| {
        WANTED.split(' ').chain(["updates/"]).any(|start| place.trim_start_matches("kernel/").starts_with(start))
    };
    let wanted = sources.iter().filter(|(_, (_, place))| is_wanted(place)).map(|(name, _)| name.as_str());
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

/// A module's file, which may be compressed.
fn file_of(module: &Path) -> Option<PathBuf> {
    let packed = ["xz", "zst", "gz"].map(|ending| module.with_added_extension(ending));
    [module.to_owned()].into_iter().chain(packed).find(|path| path.exists())
}

/// Copies a module, decompressed, since guests are slow at that.
fn unpack(toolchain: &Toolchain, module: &Path, to: PathBuf) -> Result<PathBuf> {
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
