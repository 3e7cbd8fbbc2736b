//! Detects a memory backend with `share=off`. QEMU sends its file all the same, but the guest's stores never reach it.

use std::fs;
use std::os::unix::net::UnixStream;

use nix::sys::socket::{getsockopt, sockopt};
use nix::sys::stat::{major, minor};

use super::memory::Inode;

/// Whether the client has this file mapped, and only privately.
///
/// `None` if the kernel will not say, as for a client of another user.
pub(crate) fn client_maps_privately(client: &UnixStream, file: Inode) -> Option<bool> {
    let process = getsockopt(client, sockopt::PeerCredentials).ok()?.pid();
    let maps = fs::read(format!("/proc/{process}/maps")).ok()?;
    let (device, inode) = (format!("{:02x}:{:02x}", major(file.device), minor(file.device)), file.inode.to_string());
    let mut private = false;
    for line in String::from_utf8_lossy(&maps).lines() {
        if let [_, mode, _, in_device, in_inode, ..] = line.split_whitespace().collect::<Vec<_>>()[..]
            && (in_device, in_inode) == (&device, &inode)
        {
            if mode.ends_with('s') {
                return Some(false);
            }
            private = true;
        }
    }
    Some(private)
}
