//! The two folders that guests share with the host: the working folder, which they cannot change, and one for results.
//!
//! They go by 9p. A kernel that lacks it gets a copy of the first, and gives back a copy of the second.

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::path::{Component, Path, PathBuf};

use crate::error::{Error, IoContext, Result};
use crate::guest::with_path;
use crate::node::{Node, PATIENCE};
use crate::stream::{Launch, Mode, Stream};

const RESULTS: &str = "/results";
/// The most that is copied. It takes the guest's RAM.
const MAX_COPY: u64 = 256 << 20;
/// The folders of a guest that the working folder must not hide, nor those directly in them.
const SYSTEM_FOLDERS: [&str; 11] =
    ["bin", "dev", "etc", "lib", "lib64", "proc", "results", "run", "sbin", "sys", "usr"];

/// Takes the root, the working folder's place, and whether there are results and a working folder. Fails if there is no 9p.
const MOUNT: &str = r#"
    mkdir -p /run/qibemu/{host,changes,work} "$1$2" ${3:+"$1/results"}
    options=trans=virtio,version=9p2000.L,msize=262144
    if [[ $4 ]]; then
        mount -t 9p -o $options,ro folder /run/qibemu/host &&
        mount -t tmpfs tmpfs /run/qibemu/changes && mkdir /run/qibemu/changes/{files,work} &&
        mount -t overlay -o lowerdir=/run/qibemu/host,upperdir=/run/qibemu/changes/files,workdir=/run/qibemu/changes/work overlay "$1$2"
    fi &&
    if [[ $3 ]]; then mount -t 9p -o $options results "$1/results"; fi"#;

pub(crate) struct Shares {
    pub folder: Option<PathBuf>,
    pub results: Option<PathBuf>,
}

impl Shares {
    pub fn qemu_args(&self) -> Vec<OsString> {
        let shares = [("folder", "on", &self.folder), ("results", "off", &self.results)];
        let share = |(tag, read_only, path): (_, _, &Option<PathBuf>)| {
            let options =
                format!("local,mount_tag={tag},security_model=none,multidevs=remap,readonly={read_only},path=");
            Some(["-virtfs".into(), with_path(&options, path.as_ref()?)])
        };
        shares.into_iter().filter_map(share).flatten().collect()
    }

    /// Where guests see the working folder: at the host's path, so that arguments which name it stay right.
    pub fn place(&self) -> &str {
        let is_free = |path: &&Path| match &path.components().skip(1).collect::<Vec<_>>()[..] {
            [] => false,
            [Component::Normal(top), rest @ ..] if SYSTEM_FOLDERS.iter().any(|system| top == system) => rest.len() > 1,
            _ => true,
        };
        self.folder.as_deref().filter(is_free).and_then(Path::to_str).unwrap_or("/mnt")
    }

    /// Makes the folders appear under `root`. Says whether they are live, and not copies.
    pub fn attach(&self, node: &Node, root: &str) -> Result<bool> {
        let [has_results, has_folder] = [&self.results, &self.folder].map(|it| if it.is_some() { "yes" } else { "" });
        let mounted = node
            .exec(&["bash", "-c", MOUNT, "mount", root, self.place(), has_results, has_folder], &[])?
            .wait(PATIENCE)?;
        if mounted.success() {
            return Ok(true);
        }
        log::debug!("{}: no 9p: {}", node.name(), mounted.stderr);
        let Some(folder) = &self.folder else { return Ok(false) };
        let mut room = Allowance(MAX_COPY);
        if pack(folder, &mut room).is_err() {
            let limit = MAX_COPY >> 20;
            log::warn!(
                "{} has no 9p, and the working folder is unreadable or above {limit} MiB, so it is empty there",
                node.name()
            );
            return Ok(false);
        }
        let tar = tar(node, &format!("{root}{}", self.place()), &["-xf", "-"])?;
        let copied = pack(folder, BufWriter::with_capacity(64 << 10, &tar));
        tar.close_input();
        let ended = io::copy(&mut tar.reader(PATIENCE), &mut io::sink());
        node.check_alive()?;
        copied.and(ended).at("copy", folder).map(|_| false)
    }

    /// Copies the results out of a guest whose folders are not live.
    pub fn collect(&self, node: &Node) -> Result<()> {
        self.results.as_ref().map_or(Ok(()), |results| copy_out(node, RESULTS, results))
    }
}

/// Copies what is in a guest's folder into one of the host's.
pub(crate) fn copy_out(node: &Node, from: &str, to: &Path) -> Result<()> {
    let tar = tar(node, from, &["-cf", "-", "."])?;
    tar::Archive::new(tar.reader(PATIENCE)).unpack(to).at("write", to)
}

fn tar(node: &Node, folder: &str, options: &[&str]) -> Result<Stream> {
    let words = ["tar", "-C", folder].iter().chain(options).map(OsString::from).collect();
    let request = Launch { folder: "/".into(), variables: Vec::new(), words }.encode(Mode::Pipes);
    Stream::open(&node.channel, &request.ok_or(Error::BadCommand)?).map_err(|_| node.cause_of_death())
}

fn pack(folder: &Path, to: impl Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(to);
    archive.follow_symlinks(false);
    archive.sparse(false);
    archive.append_dir_all(".", folder)?;
    archive.into_inner()?.flush()
}

/// Takes so many bytes, and no more.
struct Allowance(u64);

impl Write for Allowance {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 = self.0.checked_sub(bytes.len() as u64).ok_or(io::ErrorKind::FileTooLarge)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_working_folder_keeps_its_path_unless_it_would_hide_the_guests_own() {
        let place = |path: &str| Shares { folder: Some(path.into()), results: None }.place().to_owned();
        for free in ["/home/a b/linux", "/tmp", "/usr/src/linux", "/root"] {
            assert_eq!(place(free), free);
        }
        for taken in ["/", "/usr", "/usr/bin", "/etc", "/sys/class"] {
            assert_eq!(place(taken), "/mnt");
        }
    }
}
