//! Where a plain `qibemu ctl` finds a plain `qibemu serve`.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::{env, process};

use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::geteuid;

use super::socket::{self, SocketFile};
use crate::error::Error;

/// The name of the first server's socket. Those of the others go on with `-` and a number.
const FIRST: &str = "control";
/// How much of a server's command line a message shows.
const SHOWN_CHARS: usize = 200;

type Listening = (UnixListener, SocketFile);

fn default_folder() -> PathBuf {
    match env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from).filter(|folder| folder.is_absolute()) {
        Some(runtime) => runtime.join("qibemu"),
        None => env::temp_dir().join(format!("qibemu-{}", geteuid())),
    }
}

/// The user's folder for sockets, which may not exist yet. Refused if another user could have put one there.
pub fn trusted_folder() -> Result<PathBuf, Error> {
    let folder = default_folder();
    match fs::symlink_metadata(&folder) {
        Ok(found) if !found.is_dir() || found.uid() != geteuid().as_raw() || found.mode() & 0o022 != 0 => {
            Err(Error::ForeignFolder(folder))
        }
        _ => Ok(folder),
    }
}

/// Makes the [`trusted_folder`] if need be.
pub fn create_folder() -> Result<PathBuf, Error> {
    let path = default_folder();
    match DirBuilder::new().mode(0o700).create(&path) {
        Err(cause) if cause.kind() != ErrorKind::AlreadyExists => Err(Error::Listen { path, cause }),
        _ => trusted_folder(),
    }
}

/// The sockets that servers have made in `folder`: those that listen, and those that were left behind.
fn sockets_in(folder: &Path) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let is_ours = |name: &OsStr| {
        let rest = name.to_str().and_then(|name| name.strip_prefix(FIRST));
        rest.is_some_and(|rest| rest.is_empty() || rest.strip_prefix('-').is_some_and(|it| it.parse::<u32>().is_ok()))
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let sockets = entries.filter(|it| is_ours(&it.file_name()) && it.file_type().is_ok_and(|kind| kind.is_socket()));
    let mut paths: Vec<_> = sockets.map(|entry| entry.path()).collect();
    paths.sort();
    paths.into_iter().partition(|path| socket::is_live(path).unwrap_or(false))
}

/// The control socket of a server that was given none, and a warning for once the server has started.
///
/// It does without a socket only if no other server could be taken for this one.
pub(crate) fn listen_by_default() -> Result<(Option<Listening>, Option<String>), Error> {
    let do_without = |error| Ok((None, Some(format!("serving with no control socket: {error}"))));
    let folder = match create_folder() {
        Ok(folder) => folder,
        Err(error) => return do_without(error),
    };
    // Of two servers that start together, one could take the other's new socket for the stale one.
    let _turn = File::open(&folder).inspect(|folder| _ = folder.lock());
    let (live, stale) = sockets_in(&folder);
    stale.iter().for_each(|path| _ = fs::remove_file(path));
    // A number that no later server is likely to have.
    let numbered = (process::id()..).map(|number| folder.join(format!("{FIRST}-{number}")));
    let path = [folder.join(FIRST)].into_iter().chain(numbered).find(|path| !live.contains(path));
    let path = path.expect("a folder has only so many sockets");
    match socket::listen(&path, None) {
        Err(error) if live.is_empty() => do_without(error),
        Err(error) => Err(error),
        Ok(socket) => {
            let advice =
                format!("another server is running; to reach this one with `qibemu ctl`, give --control {path:?}");
            Ok((Some(socket), (!live.is_empty()).then_some(advice)))
        }
    }
}

/// The control socket of the one server that was given none. With several, the error asks which is meant.
pub fn default_path() -> Result<PathBuf, Error> {
    let folder = trusted_folder()?;
    match sockets_in(&folder).0.as_slice() {
        [] => Ok(folder.join(FIRST)),
        [only] => Ok(only.clone()),
        several => Err(Error::WhichServer(several.iter().map(|path| choice(path)).collect())),
    }
}

/// For each server that [`default_path`] could mean, the option that names it.
pub fn choices() -> Result<Vec<String>, Error> {
    Ok(sockets_in(&trusted_folder()?).0.iter().map(|path| choice(path)).collect())
}

/// It asks the kernel, since a server that is stopped would not answer.
fn choice(path: &Path) -> String {
    let owner = || {
        let id = getsockopt(&UnixStream::connect(path).ok()?, sockopt::PeerCredentials).ok()?.pid();
        let words = fs::read(format!("/proc/{id}/cmdline")).ok()?;
        let words = String::from_utf8_lossy(&words).split('\0').skip(1).collect::<Vec<_>>().join(" ");
        Some(format!(" for process {id}: {:.SHOWN_CHARS$}", words.trim_end()))
    };
    format!("--control {path:?}{}", owner().unwrap_or_default())
}
