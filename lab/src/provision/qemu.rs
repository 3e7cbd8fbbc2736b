//! A QEMU that has `vfio-user-pci`: the one that the user names, the host's, or a private one.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::cache::{Cache, Step};
use super::debian;
use super::suite::Suite;
use super::tree;
use crate::error::{Error, Result};
use crate::host::process::capture;

const PROGRAM: &str = "qemu-system-x86_64";
const LAUNCHER: &str = "bin/qemu-system-x86_64";
const OLDEST: [u32; 3] = [10, 1, 1];

/// A QEMU that is fit for use.
pub struct Qemu {
    pub path: PathBuf,
    pub version: String,
}

pub fn step() -> Step {
    Step::new("qemu", "Fetching QEMU", &["1"], &[LAUNCHER, "tree/usr/bin/qemu-system-x86_64"])
}

/// The QEMU that `QIBEMU_QEMU` names, which must be fit, or else the one on the `PATH` if it is.
pub fn on_host() -> Result<Option<Qemu>> {
    match std::env::var_os("QIBEMU_QEMU").filter(|name| !name.is_empty()) {
        Some(name) => which::which(&name)
            .map_err(|_| "is not a program that can be run".to_owned())
            .and_then(|path| examine(&path))
            .map(Some)
            .map_err(|problem| Error::UnfitQemu { path: name.into(), problem }),
        None => Ok(which::which(PROGRAM).ok().and_then(|path| examine(&path).ok())),
    }
}

/// The private QEMU, if it has been fetched.
pub fn find(cache: &Cache) -> Option<PathBuf> {
    cache.find(&step()).map(|folder| folder.join(LAUNCHER))
}

impl Cache {
    /// The QEMU in the cache, which runs on any Linux, a guest's included. It is fetched first if need be.
    pub fn private_qemu(&self) -> Result<PathBuf> {
        let folder = self.provide(&step(), |dirs| {
            let root = dirs.out.join("tree");
            debian::extract(dirs, Suite::TrixieBackports, "qemu-system-x86/trixie-backports", &root)?;
            tree::remove(&root, &["usr/bin/qemu-system-i386", "usr/lib/x86_64-linux-gnu/gconv"]);
            let program = r#"usr/bin/qemu-system-x86_64 -L "$tree/usr/share/qemu" -L "$tree/usr/share/seabios""#;
            tree::write_launcher(&dirs.out, PROGRAM, r#"QEMU_MODULE_DIR="$lib/qemu""#, program)
        })?;
        Ok(folder.join(LAUNCHER))
    }
}

/// Runs a QEMU to see whether it will do. The error completes "QEMU ...".
pub fn examine(path: &Path) -> Result<Qemu, String> {
    let ask = |args: &[&str]| match capture(Command::new(path).args(args), Duration::from_secs(20)) {
        Ok((Some(_), answer)) => Ok(answer),
        Ok((None, _)) => Err(format!("does not answer `{}`", args.join(" "))),
        Err(error) => Err(format!("does not start ({error})")),
    };
    let version = version_in(&ask(&["--version"])?).ok_or("does not say that it is QEMU")?;
    let text = version.map(|part| part.to_string()).join(".");
    if version < OLDEST {
        return Err(format!("is QEMU {text}, too old to have a working vfio-user-pci"));
    }
    if !ask(&["-device", "help"])?.contains("\"vfio-user-pci\"") {
        return Err("was built without the device vfio-user-pci".into());
    }
    Ok(Qemu { path: path.into(), version: text })
}

fn version_in(banner: &str) -> Option<[u32; 3]> {
    let (_, rest) = banner.split_once("QEMU emulator version ")?;
    let mut numbers = rest.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next()??])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers() {
        let fit = |version: &str| version_in(&format!("QEMU emulator version {version}\nCopyright")).unwrap() >= OLDEST;
        for old in ["7.2.19 (Debian 1:7.2+dfsg-7+deb12u16)", "9.2.4", "10.0.11", "10.1.0"] {
            assert!(!fit(old), "{old}");
        }
        for new in ["10.1.1", "10.1.50 (v10.1.0-1-gabc)", "10.10.0", "11.0.0 (Debian 1:11.0.0+ds-1~bpo13+1)"] {
            assert!(fit(new), "{new}");
        }
        assert_eq!(version_in("qemu-img version 10.2.0"), None);
    }
}
