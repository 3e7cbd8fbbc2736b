//! The two folders that guests share with the host: the working folder, which they cannot change, and one for results.
//!
//! They are mounted over 9p. A kernel that lacks it gets a copy of the first, and gives back a copy of the second.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use super::plan::Plan;
use crate::error::Result;
use crate::guest::{COMMAND_TIMEOUT, Node, with_path};

const RESULTS: &str = "/results";
/// The most that is copied. It takes the guest's RAM.
const MAX_COPY: u64 = 256 << 20;
/// The folders of a guest that the working folder must not hide, nor those directly in them.
const SYSTEM_FOLDERS: [&str; 11] =
    ["bin", "dev", "etc", "lib", "lib64", "proc", "results", "run", "sbin", "sys", "usr"];

/// Takes the root, the working folder's place, and whether there are results and a working folder. Fails if there is no 9p.
const MOUNT: &str = r#"
    mkdir -p /run/qibemu/{host,changes,work} ${3:+"$1/results"}
    options=trans=virtio,version=9p2000.L,msize=262144
    if [[ $4 ]]; then
        mount -t 9p -o $options,ro folder /run/qibemu/host &&
        mount -t tmpfs tmpfs /run/qibemu/changes && mkdir /run/qibemu/changes/{files,work} &&
        mount -t overlay -o lowerdir=/run/qibemu/host,upperdir=/run/qibemu/changes/files,workdir=/run/qibemu/changes/work overlay "$1$2"
    fi &&
    if [[ $3 ]]; then mount -t 9p -o $options results "$1/results"; fi"#;

impl Plan {
    pub(super) fn share_args(&self) -> Vec<OsString> {
        let shares = [("folder", "on", &self.folder), ("results", "off", &self.results)];
        let share = |(tag, read_only, path): (_, _, &Option<PathBuf>)| {
            let options =
                format!("local,mount_tag={tag},security_model=none,multidevs=remap,readonly={read_only},path=");
            Some(["-virtfs".into(), with_path(&options, path.as_ref()?)])
        };
        shares.into_iter().filter_map(share).flatten().collect()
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

    /// Makes the folders appear under `root`. Says whether they are mounted, and not copies.
    pub(super) fn attach_shares(&self, node: &Node, root: &str) -> Result<bool> {
        if self.folder.is_none() && self.results.is_none() {
            return Ok(true);
        }
        let [has_results, has_folder] = [&self.results, &self.folder].map(|it| if it.is_some() { "yes" } else { "" });
        let mount = ["bash", "-c", MOUNT, "mount", root, self.working_folder(), has_results, has_folder];
        let mounted = node.exec(&mount, &[])?.wait(COMMAND_TIMEOUT)?;
        if mounted.success() {
            return Ok(true);
        }
        let name = node.name();
        log::debug!("{name}: no 9p: {}", mounted.stderr);
        if let Some(folder) = &self.folder
            && !node.copy_in(folder, &format!("{root}{}", self.working_folder()), MAX_COPY)?
        {
            let limit = MAX_COPY >> 20;
            log::warn!(
                "{name} has no 9p, and the working folder is unreadable or above {limit} MiB, so it is empty there"
            );
        }
        Ok(false)
    }

    /// Copies the results out of a guest whose folders are not mounted.
    pub(super) fn collect_results(&self, node: &Node) -> Result<()> {
        self.results.as_ref().map_or(Ok(()), |results| node.copy_out(RESULTS, results))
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
