//! What belongs to the whole process.

pub mod confinement;
pub mod control_path;
pub mod incidents;
pub mod logging;
pub mod raw_fd;
pub mod scheduling;
#[cfg(all(any(target_arch = "x86_64", target_arch = "aarch64"), target_endian = "little"))]
mod seccomp;
pub mod socket;

#[cfg(not(all(any(target_arch = "x86_64", target_arch = "aarch64"), target_endian = "little")))]
mod seccomp {
    pub fn apply(_may_connect: bool) -> Result<(), &'static str> {
        Err("there is no filter for this processor")
    }
}
