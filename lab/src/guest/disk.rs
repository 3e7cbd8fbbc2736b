//! Scratch disks: empty at the start, and gone with their QEMU.

use std::ffi::OsString;
use std::str::FromStr;

use crate::error::Error;
use crate::qemu_args::MemorySize;

/// Each takes a slot of the PCI bus.
pub const MAX_DISKS: usize = 8;
/// Half of the largest file on ext4.
const MAX_SIZE: MemorySize = MemorySize::mib(8 << 20);

/// It reads as [`MemorySize`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiskSize(MemorySize);

impl DiskSize {
    pub fn bytes(self) -> u64 {
        self.0.bytes()
    }
}

impl FromStr for DiskSize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        text.parse().ok().filter(|&size| size <= MAX_SIZE).map(Self).ok_or(Error::BadDiskSize)
    }
}

/// QEMU's arguments for `/dev/disk/by-id/virtio-scratchNUMBER`. On a full host, QEMU would otherwise stop the guest.
pub(super) fn qemu_args(number: usize, path: &str) -> [OsString; 4] {
    let id = format!("scratch{number}");
    let drive = format!("if=none,id={id},format=raw,cache=unsafe,discard=unmap,werror=report,file.locking=off");
    let device = format!("virtio-blk-pci,drive={id},serial={id}");
    ["-drive", &format!("{drive},file.filename={path}"), "-device", &device].map(Into::into)
}
