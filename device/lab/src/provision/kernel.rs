//! A Debian kernel, unchanged but unpacked: decompressing is slow in a guest, so it is done once, here.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::debian::{self, Suite};
use super::toolchain::Toolchain;
use super::tree;
use crate::cache::{Cache, Step};
use crate::error::{Error, IoContext, Result};
use crate::guest::KernelSeries;
use crate::process::run_tool;

const IMAGE: &str = "vmlinux";
const MODULES_IMAGE: &str = "modules.squashfs";
const BOOT_MODULES: &str = "boot-modules";
const RELEASE: &str = "release";

/// What init needs in order to reach the root and the host, unless it is built in.
const NEEDED_AT_BOOT: &str = "virtio_pci virtio_blk virtio_console squashfs overlay";

/// The other modules that guests get, with all that they depend on: those whose path starts with one of these.
const WANTED: &str = "drivers/infiniband/core/ drivers/infiniband/hw/qib/ drivers/infiniband/sw/ \
    drivers/infiniband/ulp/ drivers/vfio/ drivers/net/bonding/ drivers/net/dummy drivers/net/veth \
    drivers/net/virtio_net crypto/crc32 fs/9p/ fs/ext4/ net/9p/9pnet_virtio";

pub struct Kernel {
    folder: PathBuf,
}

impl Kernel {
    pub fn image(&self) -> PathBuf {
        self.folder.join(IMAGE)
    }

    pub fn modules_image(&self) -> PathBuf {
        self.folder.join(MODULES_IMAGE)
    }

    /// Changes with the recipe, though not with the release.
    pub fn key(&self) -> String {
        tree::name(&self.folder)
    }

    /// In the order in which they must be loaded.
    pub fn boot_modules(&self) -> Result<Vec<PathBuf>> {
        tree::list(&self.folder.join(BOOT_MODULES))
    }

    /// What `uname -r` says.
    pub fn release(&self) -> Result<String> {
        let path = self.folder.join(RELEASE);
        fs::read_to_string(&path).at("read", &path)
    }
}

pub fn step(series: KernelSeries) -> Step {
    let outputs = &[IMAGE, MODULES_IMAGE, BOOT_MODULES, RELEASE];
    Step::new(&format!("linux-{series}"), format!("Fetching Linux {series}"), &["1", NEEDED_AT_BOOT, WANTED], outputs)
}

pub fn suite(series: KernelSeries) -> Suite {
    match series {
        KernelSeries::V6_12 => Suite::Trixie,
        KernelSeries::V6_1 => Suite::Bookworm,
    }
}

pub fn find(cache: &Cache, series: KernelSeries) -> Option<Kernel> {
    cache.find(&step(series)).map(|folder| Kernel { folder })
}

pub fn provide(cache: &Cache, toolchain: &Toolchain, series: KernelSeries) -> Result<Kernel> {
    let folder = cache.provide(&step(series), |workshop| {
        let suite = suite(series);
        let modules = if suite == Suite::Bookworm { "lib/modules" } else { "usr/lib/modules" };
        let [packages, disk] = ["packages", "disk"].map(|name| workshop.scratch.join(name));
        debian::extract(cache, workshop, suite, &["linux-image-amd64"], &packages)?;
        let modules = tree::list(&packages.join(modules))?.pop().unwrap_or_default();
        let release = tree::name(&modules);

        workshop.progress.set_message("making the disk");
        let out = &workshop.out;
        tree::write(&out.join(RELEASE), &release)?;
        unpack_image(toolchain, &packages.join(format!("boot/vmlinuz-{release}")), &out.join(IMAGE))?;
        let config = format!("boot/config-{release}");
        tree::relocate(&packages.join(&config), &disk.join(&config))?;
        let usr = disk.join("usr");
        select_modules(toolchain, &modules, &usr.join("lib/modules").join(&release))?;
        run_tool(toolchain.command("depmod").args(["-C", "/dev/null", "-b"]).arg(&usr).arg(&release))?;
        copy_boot_modules(toolchain, &usr, &release, &out.join(BOOT_MODULES))?;
        toolchain.pack(&disk, &out.join(MODULES_IMAGE))
    })?;
    Ok(Kernel { folder })
}

/// Takes the ELF kernel out of a bzImage. QEMU starts it at its PVH entry.
fn unpack_image(toolchain: &Toolchain, bz_image: &Path, elf: &Path) -> Result<()> {
    let bytes = fs::read(bz_image).at("read", bz_image)?;
    let payload = payload_of(&bytes).ok_or(std::io::ErrorKind::InvalidData.into()).at("unpack", bz_image)?;
    let (program, extension) = if payload.starts_with(b"\xfd7zXZ") { ("xz", "xz") } else { ("zstd", "zst") };
    let packed = elf.with_extension(extension);
    tree::write(&packed, payload)?;
    run_tool(toolchain.command(program).args(["--decompress", "--keep"]).arg(&packed))?;
    fs::remove_file(&packed).at("remove", &packed)
}

/// The compressed kernel, by the fields of the x86 boot protocol. The build appends its size, which is left off.
fn payload_of(bz_image: &[u8]) -> Option<&[u8]> {
    const SETUP_SECTS: usize = 0x1f1;
    const PAYLOAD_OFFSET: usize = 0x248;
    const PAYLOAD_LENGTH: usize = 0x24c;
    let word = |at: usize| Some(u32::from_le_bytes(*bz_image.get(at..)?.first_chunk()?) as usize);
    let start = (usize::from(*bz_image.get(SETUP_SECTS)?) + 1) * 512 + word(PAYLOAD_OFFSET)?;
    bz_image.get(start..start + word(PAYLOAD_LENGTH)?.checked_sub(size_of::<u32>())?)
}

/// Moves the wanted modules, decompressed, and the lists that depmod reads.
fn select_modules(toolchain: &Toolchain, from: &Path, to: &Path) -> Result<()> {
    let order = from.join("modules.order");
    let order = fs::read_to_string(&order).at("read", &order)?;
    let mut unchosen: BTreeMap<_, _> = order.lines().map(|path| (module_name(path), path)).collect();
    if !unchosen.contains_key("ib_qib") {
        return Err(Error::NoDriver { release: tree::name(from) });
    }
    let is_wanted = |path: &&str| WANTED.split(' ').any(|start| path.trim_start_matches("kernel/").starts_with(start));
    let mut names: BTreeSet<_> =
        order.lines().filter(is_wanted).chain(NEEDED_AT_BOOT.split(' ')).map(module_name).collect();
    loop {
        let chosen = names.iter().filter_map(|name| unchosen.remove(name));
        let files =
            chosen.map(|path| take_module(toolchain, &from.join(path), &to.join(path))).collect::<Result<Vec<_>>>()?;
        if files.is_empty() {
            break;
        }
        let depends = run_tool(toolchain.command("modinfo").args(["-F", "depends"]).args(files))?;
        names = depends.split([',', '\n']).map(module_name).collect();
    }
    ["modules.order", "modules.builtin", "modules.builtin.modinfo"]
        .into_iter()
        .try_for_each(|list| tree::relocate(&from.join(list), &to.join(list)))
}

fn module_name(path: &str) -> String {
    tree::name(path.as_ref()).trim_end_matches(".xz").trim_end_matches(".ko").replace('-', "_")
}

fn take_module(toolchain: &Toolchain, from: &Path, to: &Path) -> Result<PathBuf> {
    let compressed = from.with_added_extension("xz");
    if compressed.exists() {
        run_tool(toolchain.command("xz").arg("--decompress").arg(compressed))?;
    }
    tree::relocate(from, to)?;
    Ok(to.into())
}

fn copy_boot_modules(toolchain: &Toolchain, base: &Path, release: &str, to: &Path) -> Result<()> {
    let mut modprobe = toolchain.command("modprobe");
    modprobe.args(["--show-depends", "--all", "-C", "/dev/null", "-S", release, "-d"]).arg(base);
    let plan = run_tool(modprobe.args(NEEDED_AT_BOOT.split(' ')))?;
    let mut seen = BTreeSet::new();
    // Options from the host's own kernel command line may follow each path.
    let modules = plan.lines().filter_map(|line| line.strip_prefix("insmod ")?.rsplit_once(".ko "));
    for (index, (stem, _)) in modules.filter(|(stem, _)| seen.insert(*stem)).enumerate() {
        let module = PathBuf::from(format!("{stem}.ko"));
        tree::write(&to.join(format!("{index:02}-{}", tree::name(&module))), fs::read(&module).at("read", &module)?)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_payload_is_found_by_the_boot_header_and_never_past_the_end() {
        let mut image = vec![0; 1030];
        image[0x1f1] = 1;
        image[0x248] = 6;
        image[0x24c] = 7;
        assert_eq!(payload_of(&image), None);
        image.extend(b"abcSIZE");
        assert_eq!(payload_of(&image), Some(&b"abc"[..]));
        assert_eq!(payload_of(b""), None);
    }
}
