//! A Debian kernel, unchanged but unpacked: decompressing is slow in a guest, so it is done once, here.

use std::fs;
use std::path::{Path, PathBuf};

use super::cache::{BuildDirs, Cache, Step};
use super::debian::{self, Suite};
use super::modules_disk::{BOOT_MODULES, CONFIG, LISTS, MODULES_IMAGE, Modules, RECIPE, RELEASE};
use super::toolchain::Toolchain;
use super::tree;
use crate::error::{IoContext, Result};
use crate::guest::KernelSeries;
use crate::host::process::run_tool;

const IMAGE: &str = "vmlinux";

/// A folder with a kernel's image and the disk of its modules.
pub struct Kernel {
    pub folder: PathBuf,
}

impl Kernel {
    pub fn image(&self) -> PathBuf {
        self.folder.join(IMAGE)
    }

    pub fn modules_image(&self) -> PathBuf {
        self.folder.join(MODULES_IMAGE)
    }

    /// What is on that disk. The modules' files are not on the host.
    pub fn modules(&self) -> Result<Modules> {
        let folder = self.folder.join(LISTS);
        Ok(Modules { release: self.release()?, config: Some(folder.join(CONFIG)), folder })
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
    let outputs = &[IMAGE, MODULES_IMAGE, BOOT_MODULES, RELEASE, LISTS];
    let title = match series {
        KernelSeries::V6_12 | KernelSeries::V6_1 => format!("Fetching Linux {series}"),
        KernelSeries::Latest => "Fetching Debian's latest kernel".into(),
    };
    Step::new(&format!("linux-{series}"), title, &RECIPE, outputs)
}

pub fn suite(series: KernelSeries) -> Suite {
    match series {
        KernelSeries::V6_12 => Suite::Trixie,
        KernelSeries::V6_1 => Suite::Bookworm,
        KernelSeries::Latest => Suite::TrixieBackports,
    }
}

pub fn find(cache: &Cache, series: KernelSeries) -> Option<Kernel> {
    cache.find(&step(series)).map(|folder| Kernel { folder })
}

pub fn provide(cache: &Cache, toolchain: &Toolchain, series: KernelSeries) -> Result<Kernel> {
    Ok(Kernel { folder: cache.provide(&step(series), |dirs| fetch(toolchain, series, dirs))? })
}

pub fn fetch(toolchain: &Toolchain, series: KernelSeries, dirs: &BuildDirs) -> Result<()> {
    let suite = suite(series);
    let modules = if suite == Suite::Bookworm { "lib/modules" } else { "usr/lib/modules" };
    let packages = dirs.scratch.join("packages");
    debian::extract(dirs, suite, "linux-image-amd64", &packages)?;
    let modules = tree::list(&packages.join(modules))?.pop().unwrap_or_default();
    let release = tree::name(&modules);

    dirs.progress.set_message("making the disk");
    let boot = |stem: &str| match series {
        KernelSeries::V6_12 | KernelSeries::V6_1 => packages.join(format!("boot/{stem}-{release}")),
        KernelSeries::Latest => modules.join(stem),
    };
    unpack_image(toolchain, &boot("vmlinuz"), &dirs.out.join(IMAGE))?;
    let modules = Modules { config: Some(boot("config")), folder: modules, release };
    modules.pack(toolchain, &dirs.scratch, &dirs.out)
}

/// Takes the ELF kernel out of a bzImage. QEMU starts it at its PVH entry.
fn unpack_image(toolchain: &Toolchain, bz_image: &Path, elf: &Path) -> Result<()> {
    let bytes = tree::read(bz_image)?;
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
