//! A Debian kernel, unchanged but unpacked: decompressing is slow in a guest, so it is done once, here.

use std::fs;
use std::path::{Path, PathBuf};

use super::cache::{BuildDirs, Cache, Step};
use super::debian_kernel::DebianKernel;
use super::kernel_build::KernelBuild;
use super::modules_disk::{BOOT_MODULES, CONFIG, LISTS, MODULES_IMAGE, Modules, RECIPE, RELEASE};
use super::toolchain::Toolchain;
use super::{headers, tree};
use crate::error::{IoContext, Result};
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

    /// How the mirror lists this kernel of Debian's, with its other packages. It takes a download of some seconds, so
    /// ask only inside a step.
    pub fn build(&self, cache: &Cache) -> Result<KernelBuild> {
        KernelBuild::of_release(cache, &self.release()?)
    }
}

/// The step of a kernel's files.
pub fn step(name: DebianKernel) -> Step {
    match name {
        DebianKernel::Latest => Step { title: "Fetching Debian's latest kernel".into(), ..step_of(name.version()) },
        _ => step_of(name.version()),
    }
}

fn step_of(version: &str) -> Step {
    let outputs = &[IMAGE, MODULES_IMAGE, BOOT_MODULES, RELEASE, LISTS];
    Step::new(&format!("linux-{version}"), format!("Fetching Linux {version}"), &RECIPE, outputs)
}

/// Several names may mean one listed kernel. So that is kept under its release, and this step notes what a name meant.
fn lookup_step(version: &str) -> Step {
    Step::new(&format!("linux-name-{version}"), format!("Looking for Linux {version}"), &["1"], &[RELEASE])
}

pub fn find(cache: &Cache, name: DebianKernel) -> Option<Kernel> {
    match name {
        DebianKernel::Listed(version) => {
            find_release(cache, &fs::read_to_string(cache.find(&lookup_step(version))?.join(RELEASE)).ok()?)
        }
        _ => cache.find(&step(name)).map(|folder| Kernel { folder }),
    }
}

/// It may be there as that of a stable release. `latest` does not count, since it gets replaced.
fn find_release(cache: &Cache, release: &str) -> Option<Kernel> {
    let steps = [step_of(release)].into_iter().chain(DebianKernel::STABLE.map(step));
    let mut kernels = steps.filter_map(|step| cache.find(&step)).map(|folder| Kernel { folder });
    kernels.find(|kernel| kernel.release().is_ok_and(|its| its == release))
}

pub fn provide(cache: &Cache, toolchain: &Toolchain, name: DebianKernel) -> Result<Kernel> {
    if let Some(kernel) = find(cache, name) {
        return Ok(kernel);
    }
    let DebianKernel::Listed(version) = name else {
        let folder = cache.provide(&step(name), |dirs| fetch(toolchain, &KernelBuild::named(cache, name)?, dirs))?;
        return Ok(Kernel { folder });
    };
    let mut folder = PathBuf::new();
    cache.renew(&lookup_step(version), |lookup| {
        let build = KernelBuild::named(cache, name)?;
        folder = match find_release(cache, &build.release) {
            Some(kernel) => kernel.folder,
            None => cache.provide(&step_of(&build.release), |dirs| fetch(toolchain, &build, dirs))?,
        };
        tree::write(&lookup.out.join(RELEASE), &build.release)
    })?;
    Ok(Kernel { folder })
}

pub fn fetch(toolchain: &Toolchain, build: &KernelBuild, dirs: &BuildDirs) -> Result<()> {
    let (root, release) = (dirs.scratch.join("packages"), build.release.clone());
    dirs.progress.set_message("downloading and unpacking");
    // From Linux 6.19 on, the image and the modules have packages of their own, which the mirror may have dropped.
    let image = build.package(&format!("linux-image-{release}"))?;
    let parts = image.depends.iter().filter(|name| name.ends_with(&release));
    build.extract(&Vec::from_iter(parts.flat_map(|name| build.package(name)).chain([image])), &root)?;

    let either = |first: PathBuf, second: PathBuf| if first.exists() { first } else { second };
    let installed = either(root.join("lib/modules").join(&release), root.join("usr/lib/modules").join(&release));
    let boot = |stem: &str| either(root.join(format!("boot/{stem}-{release}")), installed.join(stem));
    unpack_image(toolchain, &boot("vmlinuz"), &dirs.out.join(IMAGE))?;
    let (config, folder) = if installed.join("kernel").exists() {
        (boot(CONFIG), installed)
    } else {
        let remade = headers::remade_modules(dirs.cache, build)?;
        (remade.join(CONFIG), remade)
    };
    dirs.progress.set_message("making the disk");
    Modules { config: Some(config), folder, release }.pack(toolchain, &dirs.scratch, &dirs.out)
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
