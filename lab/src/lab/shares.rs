//! The two folders that guests share with the host: the working folder, which they cannot change, and one for results.
//!
//! They are mounted over 9p, which needs no daemon. QEMU cannot save a guest that has 9p mounted, so a lab that stays
//! up prefers virtiofs. A kernel that lacks both gets a copy of the first, and gives back a copy of the second.

mod copies;
mod virtiofs;

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use super::Lab;
use super::plan::Plan;
use crate::error::{Error, IoContext, Result};
use crate::guest::{COMMAND_TIMEOUT, Node, with_path};
use crate::host::process::{Process, in_parallel};

pub(super) const RESULTS: &str = "/results";
/// guest/shares.c.
const MOUNT: &str = "qibemu-shares";
/// Where that mounts the working folder, below the overlay that takes the guest's changes.
const LOWER: &str = "/run/qibemu/host";
/// A guest that hangs delays each command by so long.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(30);
/// The folders of a guest that the working folder must not hide, nor those directly in them.
const SYSTEM_FOLDERS: [&str; 11] =
    ["bin", "dev", "etc", "lib", "lib64", "proc", "results", "run", "sbin", "sys", "usr"];

/// How the guests have got the folders.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sharing {
    /// There are none, or not yet.
    #[default]
    Nothing,
    Virtiofs,
    NineP,
    Copies,
}

pub(super) type ShareId = (PathBuf, u64, u64);

struct Share<'plan> {
    /// What the guest mounts it by.
    tag: &'static str,
    path: &'plan Path,
    is_read_only: bool,
}

impl Share<'_> {
    fn nine_p_args(&self) -> [OsString; 2] {
        let (tag, read_only) = (self.tag, if self.is_read_only { "on" } else { "off" });
        let options = format!("local,mount_tag={tag},security_model=none,multidevs=remap,readonly={read_only},path=");
        ["-virtfs".into(), with_path(&options, self.path)]
    }
}

impl Plan {
    fn shares(&self) -> Vec<Share<'_>> {
        let folder = self.folder.as_deref().map(|path| Share { tag: "folder", path, is_read_only: true });
        let results = self.results.as_deref().map(|path| Share { tag: "results", path, is_read_only: false });
        folder.into_iter().chain(results).collect()
    }

    /// Each shared folder, with the device and the inode that its path now names.
    pub(super) fn share_ids(&self) -> Result<Vec<ShareId>> {
        let id = |Share { path, .. }| path.metadata().map(|it| (path.into(), it.dev(), it.ino())).at("share", path);
        self.shares().into_iter().map(id).collect()
    }

    /// QEMU's arguments for 9p. A lab that stays up has them too, since its kernel may lack virtiofs.
    pub(super) fn share_args(&self) -> Vec<OsString> {
        self.shares().iter().flat_map(Share::nine_p_args).collect()
    }

    /// Where guests see the working folder: at the host's path, so that arguments which name it stay right.
    pub(super) fn working_folder(&self) -> &str {
        let is_free = |path: &&Path| match &path.components().skip(1).collect::<Vec<_>>()[..] {
            [] => false,
            [Component::Normal(top), rest @ ..] if SYSTEM_FOLDERS.iter().any(|system| top == system) => rest.len() > 1,
            _ => true,
        };
        self.folder.as_deref().filter(is_free).and_then(Path::to_str).unwrap_or("/mnt")
    }

    /// The part of [`Self::attach_shares`] that leaves a guest fit to be saved.
    pub(super) fn prepare_shares(&self, node: &Node) -> Result<()> {
        if self.shares().is_empty() {
            return Ok(());
        }
        let modules: &[_] = if self.stays_up { &["virtiofs"] } else { &["9p", "9pnet_virtio"] };
        // A kernel may lack them.
        node.exec(&[&["modprobe", "--all", "--use-blacklist"], modules].concat(), &[])?.wait(COMMAND_TIMEOUT)?;
        node.exec(&[MOUNT], &[])?.check(COMMAND_TIMEOUT).map(drop)
    }

    /// Makes the working folder under `root`, and the shared folders appear there.
    pub(super) fn attach_shares(&self, node: &Node, root: &str) -> Result<Sharing> {
        if self.shares().is_empty() {
            return Ok(Sharing::Nothing);
        }
        let place = format!("{root}{}", self.working_folder());
        let results = if self.results.is_some() { format!("{root}{RESULTS}") } else { String::new() };
        let has_folder = if self.folder.is_some() { "yes" } else { "" };
        let types: &[_] = if node.daemons.is_empty() { &["9p"] } else { &["virtiofs", "9p"] };
        let argv = [&[MOUNT, &place, &results, has_folder], types].concat();
        let mounted = node.exec(&argv, &[])?.wait(COMMAND_TIMEOUT)?;
        match mounted.stdout.as_str() {
            "virtiofs" => Ok(Sharing::Virtiofs),
            "9p" => Ok(Sharing::NineP),
            _ => {
                log::debug!("{}: {}", node.name(), mounted.stderr);
                self.copy_folder(node, &place, &place).map(|()| Sharing::Copies)
            }
        }
    }

    /// Copies the results out of a guest whose folders are not mounted.
    pub(super) fn collect_results(&self, node: &Node) -> Result<()> {
        self.results.as_ref().map_or(Ok(()), |results| node.copy_out(RESULTS, results))
    }
}

impl Lab {
    /// Starts the daemons that one QEMU needs for virtiofs, if any, and returns them with that QEMU's arguments.
    pub(super) fn start_share_daemons(&self, number: usize, log_dir: &Path) -> (Vec<Process>, Vec<OsString>) {
        let program = &self.plan.guests[number - 1].parts.virtiofsd;
        let start = |_, share: Share| {
            let name = format!("node{number}.{}", share.tag);
            let (socket, log) = (self.scratch.path().join(&name), log_dir.join(format!("{name}.virtiofsd.log")));
            Ok((virtiofs::start(program, &share, &socket, &log)?, virtiofs::qemu_args(&share, &socket)))
        };
        let shares = if self.plan.stays_up { self.plan.shares() } else { Vec::new() };
        let started = in_parallel(shares, start).unwrap_or_else(|error: Error| {
            log::warn!("node{number} gets its folders without virtiofs: {error}");
            Vec::new()
        });
        let (daemons, args): (_, Vec<_>) = started.into_iter().unzip();
        (daemons, args.concat())
    }

    /// Fails, with what to do about it, if a mounted folder keeps QEMU from saving the guests.
    pub fn check_shares_allow_saving(&self) -> Result<()> {
        match self.sharing {
            Sharing::NineP if self.nodes.iter().any(|node| node.daemons.is_empty()) => Err(Error::NoVirtiofsd),
            Sharing::NineP => Err(Error::NoVirtiofs),
            Sharing::Nothing | Sharing::Virtiofs | Sharing::Copies => Ok(()),
        }
    }

    /// Makes the guests see what has changed in the folders on the host.
    pub fn refresh_shares(&self) -> Result<()> {
        // A mount stays with the old folder, and a command that then failed would blame the kernel.
        if let Some((path, ..)) = self.plan.share_ids()?.into_iter().find(|id| !self.share_ids.contains(id))
            && self.sharing != Sharing::Copies
        {
            return Err(Error::ShareReplaced(path));
        }
        let (place, timeout) = (self.plan.working_folder(), self.plan.scale(REFRESH_TIMEOUT));
        let refresh = |_, node: &Node| match self.sharing {
            Sharing::Nothing => Ok(()),
            // The first process has the root in which the user's commands run.
            Sharing::Copies => self.plan.copy_folder(node, &format!("/proc/1/root{place}"), place),
            Sharing::Virtiofs | Sharing::NineP => {
                // The overlay comes first, since it keeps the files below it in use.
                let folder = self.plan.folder.iter().flat_map(|_| [&place[1..], LOWER]);
                let mounts: Vec<_> = folder.chain(self.plan.results.as_ref().map(|_| &RESULTS[1..])).collect();
                let has_processes = node.channel.remount(&mounts, timeout).map_err(|_| node.exit_error())?;
                if has_processes && self.sharing == Sharing::Virtiofs && self.plan.folder.is_some() {
                    node.exec(&[MOUNT, "--renew", place], &[])?.check(timeout)?;
                }
                Ok(())
            }
        };
        in_parallel(&self.nodes, refresh).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_working_folder_keeps_its_path_unless_it_would_hide_the_guests_own() {
        let place = |path: &str| Plan { folder: Some(path.into()), ..Plan::default() }.working_folder().to_owned();
        for free in ["/home/a b/linux", "/tmp", "/usr/src/linux", "/root"] {
            assert_eq!(place(free), free);
        }
        for taken in ["/", "/usr", "/usr/bin", "/etc", "/sys/class"] {
            assert_eq!(place(taken), "/mnt");
        }
    }
}
