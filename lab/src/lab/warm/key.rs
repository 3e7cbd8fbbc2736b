//! The name under which a lab is saved: a hash of all that it was booted from.
//!
//! Plans and guests are taken apart field by field, so that a new field cannot be left out by accident.

use std::fmt::Debug;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Stage;
use crate::error::{Error, IoContext, Result};
use crate::guest::{Accelerator, Guest, ModuleUpdates, Parts};
use crate::lab::{Plan, ServerPlan};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Key(String);

impl AsRef<Path> for Key {
    fn as_ref(&self) -> &Path {
        self.0.as_ref()
    }
}

impl Key {
    pub fn of(inputs: impl Debug) -> Self {
        Self(hex::encode(&Sha256::digest(format!("{inputs:?}"))[..16]))
    }

    /// Of a guest that has booted and has loaded none of the InfiniBand modules. It depends on neither those
    /// modules nor the subnet, so one such guest serves many labs.
    pub fn of_kernel(plan: &Plan, guest: &Guest) -> Result<Self> {
        let Guest { parts, cpus, memory, kernel_args, iommu, disks, adapters, attach, launcher } = guest;
        let Parts {
            qemu,
            accelerator,
            kernel,
            symbols: _,
            initramfs,
            root_image,
            modules_image,
            virtiofsd,
            module_updates,
        } = parts;
        let this = std::env::current_exe().at("find", "this program")?;
        let programs = plan.servers.iter().map(|server| &server.qibemu).chain([&this, qemu, virtiofsd]);
        let stamps =
            programs.chain([kernel, root_image]).map(|path| Self::of_stamp(path)).collect::<Result<Vec<_>>>()?;
        // One that is made anew for each run is known by its contents.
        let initramfs =
            if module_updates.is_some() { Self::of_contents(initramfs)? } else { Self::of_stamp(initramfs)? };
        let host = (*accelerator == Accelerator::Kvm).then(host_cpu);
        let Plan { root, folder, results, network, stays_up, .. } = plan;
        // A kernel reads a disk's size and its partitions only as it boots.
        let images = [modules_image].into_iter().chain(module_updates.iter().map(|it| &it.image));
        let sizes = images.map(|disk| Ok(disk.metadata().at("read", disk)?.len())).collect::<Result<Vec<_>>>()?;
        let root = root.as_deref().map(Self::of_root).transpose()?;
        let devices =
            (sizes, disks, root, folder.is_some(), results.is_some(), network, stays_up, iommu, adapters.len());
        let kernel_args = Vec::from_iter(kernel_args.split(' ').filter(|word| !word.is_empty()));
        Ok(Self::of((stamps, initramfs, accelerator, host, cpus, memory, kernel_args, devices, attach, launcher)))
    }

    /// Of a whole lab, at this stage of the preparation with this name. `kernels` are its guests' keys.
    pub(super) fn of_lab(plan: &Plan, kernels: &[Self], preparation: &str, stage: Stage) -> Result<Self> {
        let Plan {
            servers,
            guests,
            load_driver,
            modules,
            start_links,
            await_ports,
            udev,
            additions,
            // These are in the guests' keys as devices, and are mounted or set only after a lab is saved.
            root: _,
            folder: _,
            results: _,
            network: _,
            stays_up: _,
            variables: _,
            // These change nothing in a lab that starts warm.
            boot_timeout: _,
            gdb: _,
            starts_warm: _,
        } = plan;
        let of_server = |ServerPlan { qibemu: _, args, topology }: &ServerPlan| {
            Ok(Self::of((args, topology.as_deref().map(Self::of_contents).transpose()?)))
        };
        let servers = servers.iter().map(of_server).collect::<Result<Vec<_>>>()?;
        let of_disk = |Guest { parts, .. }: &Guest| {
            let updates =
                parts.module_updates.as_ref().map(|ModuleUpdates { image: _, files: _, upper, lower }| match stage {
                    Stage::Prepared => Self::of((lower, upper)),
                    Stage::Booted | Stage::DriverUp => Self::of((lower, upper.keys())),
                });
            Ok(Self::of((Self::of_stamp(&parts.modules_image)?, updates)))
        };
        let files = guests.iter().map(of_disk).chain(additions.iter().map(|path| Self::of_stamp(path)));
        let files = files.collect::<Result<Vec<_>>>()?;
        let adapters = Vec::from_iter(guests.iter().map(|guest| &guest.adapters));
        let steps = (preparation, stage, load_driver, modules, start_links, await_ports, udev);
        Ok(Self::of((kernels, adapters, servers, files, steps)))
    }

    /// A squashfs, which is made anew from a folder for each run, has no partitions.
    fn of_root(path: &Path) -> Result<Self> {
        let (mut file, mut magic) = (File::open(path).at("read", path)?, [0; 4]);
        let is_squashfs = file.read_exact(&mut magic).is_ok() && magic == *b"hsqs";
        if is_squashfs { Ok(Self::of(file.metadata().at("read", path)?.len())) } else { Self::of_stamp(path) }
    }

    /// Any write to a file changes its ctime, which no program can set back.
    pub fn of_stamp(path: &Path) -> Result<Self> {
        let file = path.metadata().at("read", path)?;
        Ok(Self::of((file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec())))
    }

    fn of_contents(path: &Path) -> Result<Self> {
        if !path.is_file() {
            return Err(Error::NotSaved(format!("{} is not a regular file", path.display())));
        }
        let (mut file, mut hash, mut buffer) = (File::open(path).at("read", path)?, Sha256::new(), vec![0; 64 << 10]);
        while let length @ 1.. = file.read(&mut buffer).at("read", path)? {
            hash.update(&buffer[..length]);
        }
        Ok(Self(hex::encode(hash.finalize())))
    }
}

/// Under KVM a guest sees the host's CPU, as far as the host's kernel passes it on. A home folder may serve many hosts.
fn host_cpu() -> Vec<String> {
    let [cpus, kernel] = ["/proc/cpuinfo", "/proc/version"].map(|path| fs::read_to_string(path).unwrap_or_default());
    let first_cpu = cpus.lines().take_while(|line| !line.is_empty());
    let traits = first_cpu.filter(|line| ["model", "flags", "bugs"].iter().any(|name| line.starts_with(name)));
    traits.map(String::from).chain([kernel]).collect()
}
