//! Detects a memory backend with `share=off`. QEMU sends its file all the same, but the guest's stores never reach it.

use std::fs;
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::net::UnixListener;

use nix::sys::socket::{UnixAddr, getpeername, getsockname, getsockopt, sockopt};
use nix::sys::stat::{major, minor};

use crate::memory::FileId;

/// Whether the listener's client has this file mapped, and only privately. Call it while serving that client.
///
/// `None` if the kernel will not say, as for a client of another user.
pub(crate) fn client_maps_privately(listener: &UnixListener, file: FileId) -> Option<bool> {
    let maps = fs::read(format!("/proc/{}/maps", client_process(listener)?)).ok()?;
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

/// The `vfio_user` crate keeps the connection to itself. It is our one descriptor with the listener's name and a peer.
fn client_process(listener: &UnixListener) -> Option<i32> {
    let name = listener.local_addr().ok()?;
    let fd = fs::read_dir("/proc/self/fd")
        .ok()?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse::<RawFd>().ok())
        .filter(|&fd| getsockname::<UnixAddr>(fd).is_ok_and(|found| found.path() == name.as_pathname()))
        .find(|&fd| getpeername::<UnixAddr>(fd).is_ok())?;
    #[allow(unsafe_code, reason = "there is no safe way to borrow a descriptor by its number")]
    // SAFETY: the crate keeps the connection open until the callback that we are in returns, and we only query it.
    let connection = unsafe { BorrowedFd::borrow_raw(fd) };
    Some(getsockopt(&connection, sockopt::PeerCredentials).ok()?.pid())
}
