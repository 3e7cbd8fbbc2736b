//! What a host that runs libvirt has installed. The tests of qemu-configs/ ask for it; `qibemu setup` does not.

use std::fs;
use std::path::PathBuf;

use super::cache::{Cache, Step};
use super::debian::{self, Suite};
use crate::error::{IoContext, Result};

const PACKAGES: &str = "coreutils dash libvirt-clients libvirt-daemon-driver-qemu libxml2-utils \
    qemu-system-x86/trixie-backports qemu-utils systemd";

impl Cache {
    /// A `/usr` of Debian 13 with QEMU, libvirt and systemd. It is fetched first if need be.
    pub fn libvirt_host(&self) -> Result<PathBuf> {
        let step = Step::new("libvirt", "Fetching libvirt", &["1", PACKAGES], &["usr/bin/virsh"]);
        let folder = self.provide(&step, |dirs| {
            let (tree, usr) = (dirs.scratch.join("tree"), dirs.out.join("usr"));
            let packages: Vec<_> = PACKAGES.split_whitespace().collect();
            debian::extract(self, dirs, Suite::TrixieBackports, &packages, &tree)?;
            fs::create_dir_all(tree.join("usr/local")).at("create a folder in", &tree)?;
            fs::rename(tree.join("usr"), &usr).at("create", &usr)
        })?;
        Ok(folder.join("usr"))
    }
}
