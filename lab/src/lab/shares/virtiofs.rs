//! One virtiofsd, which serves one folder to one QEMU and ends with it.

use std::ffi::OsString;
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Command;

use nix::unistd::{getegid, geteuid};

use super::Share;
use crate::error::{IoContext, Result};
use crate::guest::with_path;
use crate::host::process::Process;

/// A restored guest's open files are found again by their paths. One that has gone gives the guest an error.
const MIGRATION: [&str; 2] = ["--migration-mode=find-paths", "--migration-on-error=guest-error"];
/// Without the guest's page cache, a shared `mmap` fails and `insmod` of a large module draws a warning from Linux. An
/// overlay cannot enter a submount. File handles need privileges.
const FILES: [&str; 3] = ["--cache=auto", "--no-announce-submounts", "--inode-file-handles=never"];
/// What it logs once it is confined to its folder.
const READY: &str = "Waiting for vhost-user socket connection";

pub fn start(program: &Path, share: &Share, socket: &Path, log: &Path) -> Result<Process> {
    // The daemon of an earlier QEMU has left its socket.
    fs::remove_file(socket).ok();
    let listener = UnixListener::bind(socket).at("listen on", socket)?;
    let mut command = Command::new(program);
    command.arg("--fd=0").stdin(OwnedFd::from(listener)).arg("--shared-dir").arg(share.path);
    // The user's setting is meant for qibemu, and could hide the line that we wait for.
    command.env("RUST_LOG", "info");
    command.args(MIGRATION).args(FILES).args(share.is_read_only.then_some("--readonly"));
    // Root may be in a container, which allows no new namespace.
    command.arg(if geteuid().is_root() { "--sandbox=chroot" } else { "--sandbox=namespace" });
    // Whoever writes a file in the guest, it is ours on the host.
    command.arg(format!("--translate-uid=squash-guest:0:{}:{}", geteuid(), u32::MAX));
    command.arg(format!("--translate-gid=squash-guest:0:{}:{}", getegid(), u32::MAX));
    Process::spawn_until_logged(command, log, READY)
}

pub fn qemu_args(share: &Share, socket: &Path) -> [OsString; 4] {
    let (tag, id) = (share.tag, format!("virtiofs-{}", share.tag));
    let device = format!("vhost-user-fs-pci,chardev={id},tag={tag}");
    ["-chardev".into(), with_path(&format!("socket,id={id},path="), socket), "-device".into(), device.into()]
}
