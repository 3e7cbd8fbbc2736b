//! A user's kernel: finds its image, config and modules, and says what keeps it from being tested.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::modules_disk::{Modules, find_product};
use crate::error::{Error, Result};

/// A config fragment with all that guests need.
pub const KCONFIG: &str = include_str!("../../kconfig/qibemu.config");
/// To follow [`KCONFIG`]: KASAN, lockdep and DMA debugging.
pub const DEBUG_KCONFIG: &str = include_str!("../../kconfig/debug.config");
/// To follow [`KCONFIG`]: the storage protocols and their targets.
pub const STORAGE_KCONFIG: &str = include_str!("../../kconfig/storage.config");

/// The options of [`KCONFIG`] without which no run can work.
const NEEDED: &str = "64BIT PCI BLK_DEV_INITRD BINFMT_ELF BINFMT_SCRIPT DEVTMPFS PROC_FS SYSFS TMPFS UNIX98_PTYS FUTEX \
    SIGNALFD PRINTK BUG SERIAL_8250_CONSOLE VIRTIO_PCI VIRTIO_BLK VIRTIO_CONSOLE SQUASHFS SQUASHFS_ZLIB OVERLAY_FS \
    UNIX INET INFINIBAND_USER_MAD INFINIBAND_USER_ACCESS INFINIBAND_ADDR_TRANS INFINIBAND_IPOIB";

const BUILT_IMAGE: &str = "arch/x86/boot/bzImage";

pub struct OwnKernel {
    pub image: PathBuf,
    pub modules: Modules,
    /// Where Kbuild can build modules for it.
    pub build_folder: Option<PathBuf>,
}

impl OwnKernel {
    /// `path` is a build folder, or an image in one, or an installed image.
    pub fn find(path: &Path) -> Result<Self> {
        let unfit = |problem: String| Error::UnfitKernel { path: path.into(), problem };
        let path =
            find_product(path, "; a kernel is 6.12, 6.1, 5.10, latest, debian:VERSION, a bzImage or a build folder")?;
        let is_build = |folder: &&Path| folder.join("include/config/kernel.release").exists();
        let image = match path.ancestors().take(2).find(is_build) {
            Some(folder) if path.is_dir() || path.ends_with("vmlinux") => folder.join(BUILT_IMAGE),
            _ if path.is_dir() => return Err(unfit("is not a kernel's build folder; run `make` in it first".into())),
            _ => path,
        };
        let release = release_of(&image).ok_or_else(|| match image.exists() {
            true => unfit("is not a bzImage for x86".into()),
            false => unfit(format!("has no {BUILT_IMAGE}; run `make` in it first")),
        })?;

        let beside = image.parent().unwrap_or(&image);
        let build = image.ancestors().nth(4).filter(is_build);
        let installed = [beside.join("../usr/lib/modules"), beside.join("../lib/modules"), "/lib/modules".into()];
        let places = build.into_iter().chain([beside]).map(PathBuf::from).chain(installed.map(|it| it.join(&release)));
        let folder = places.into_iter().find(|folder| folder.join("modules.builtin").exists());
        let configs = [build.map(|it| it.join(".config")), Some(beside.join(format!("config-{release}")))];
        let config =
            configs.into_iter().chain([folder.as_ref().map(|it| it.join("config"))]).flatten().find(|it| it.exists());
        let build_folder =
            build.map(PathBuf::from).or(folder.as_ref().map(|it| it.join("build")).filter(|it| it.exists()));

        if let Some(text) = config.as_ref().and_then(|config| fs::read_to_string(config).ok()) {
            let options = missing_options(&text).join(", ");
            if !options.is_empty() {
                return Err(Error::MissingOptions { release, options });
            }
        }
        let advice = || format!("has no modules; name its build folder, or put them in ../lib/modules/{release}");
        let folder = folder.ok_or_else(|| unfit(advice()))?;
        Ok(Self { image, modules: Modules { release, config, folder }, build_folder })
    }
}

fn missing_options(config: &str) -> Vec<String> {
    let is_set = |option: &String| {
        config.lines().any(|line| matches!(line.trim().strip_prefix(option.as_str()), Some("=y" | "=m")))
    };
    NEEDED.split_whitespace().map(|name| format!("CONFIG_{name}")).filter(|option| !is_set(option)).collect()
}

/// The first word of the version string that the x86 boot protocol points to.
fn release_of(image: &Path) -> Option<String> {
    const MAGIC: usize = 0x202;
    const VERSION_POINTER: usize = 0x20e;
    const POINTER_BASE: usize = 0x200;
    if !image.is_file() {
        return None;
    }
    let mut start = Vec::new();
    File::open(image).ok()?.take(128 << 10).read_to_end(&mut start).ok()?;
    start.get(MAGIC..)?.strip_prefix(b"HdrS")?;
    let pointer = u16::from_le_bytes(*start.get(VERSION_POINTER..)?.first_chunk()?);
    let version = start.get(POINTER_BASE + usize::from(pointer)..)?;
    let release = str::from_utf8(version.split(|byte| b" \0".contains(byte)).next()?).ok()?;
    // It becomes the name of a folder.
    (release.starts_with(|first: char| first.is_ascii_digit()) && !release.contains('/')).then(|| release.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fragment_has_every_needed_option_and_a_lost_one_is_named() {
        assert_eq!(missing_options(KCONFIG), [""; 0]);
        let config = KCONFIG.replace("CONFIG_UNIX=y", "# CONFIG_UNIX is not set").replace('\n', "\r\n");
        assert_eq!(missing_options(&config), ["CONFIG_UNIX"]);
    }
}
