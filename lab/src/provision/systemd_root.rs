//! A distribution with its own init. The test of `qibemu run --root` asks for it; `qibemu setup` does not.

use std::path::PathBuf;

use super::cache::{Cache, Step};
use super::debian::{self, Suite};
use super::tree;
use crate::error::Result;

const PACKAGES: &str = "base-files base-passwd coreutils dash dbus dnsmasq-base grep hostname iproute2 iputils-ping kmod \
    systemd-sysv udev util-linux";

impl Cache {
    /// A root folder of Debian 13 with systemd. It is fetched first if need be.
    pub fn systemd_root(&self) -> Result<PathBuf> {
        let step =
            Step::new("systemd-root", "Fetching a root with systemd", &["1", PACKAGES], &["root/usr/lib/systemd"]);
        let folder = self.provide(&step, |dirs| {
            let root = dirs.out.join("root");
            debian::extract(self, dirs, Suite::Trixie, &PACKAGES.split_whitespace().collect::<Vec<_>>(), &root)?;
            // No install script has run. systemd makes its own users at boot, but would stop to ask for a password.
            tree::relocate(&root.join("usr/share/base-passwd/passwd.master"), &root.join("etc/passwd"))?;
            tree::relocate(&root.join("usr/share/base-passwd/group.master"), &root.join("etc/group"))?;
            tree::write(&root.join("etc/machine-id"), "")
        })?;
        Ok(folder.join("root"))
    }
}
