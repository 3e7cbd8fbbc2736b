//! Where a plain `qibemu ctl` finds a plain `qibemu serve`.

use std::env;
use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;

use nix::unistd::geteuid;

use crate::Error;

fn default_folder() -> PathBuf {
    match env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from).filter(|folder| folder.is_absolute()) {
        Some(runtime) => runtime.join("qibemu"),
        None => env::temp_dir().join(format!("qibemu-{}", geteuid())),
    }
}

pub(crate) fn create_default_folder() -> Result<(), Error> {
    let path = default_folder();
    match DirBuilder::new().mode(0o700).create(&path) {
        Err(cause) if cause.kind() != ErrorKind::AlreadyExists => Err(Error::Listen { path, cause }),
        _ => Ok(()),
    }
}

/// The control socket of a server that was given none. Refused if another user could have put a socket there.
pub fn default_path() -> Result<PathBuf, Error> {
    let folder = default_folder();
    match fs::symlink_metadata(&folder) {
        Ok(found) if !found.is_dir() || found.uid() != geteuid().as_raw() || found.mode() & 0o022 != 0 => {
            Err(Error::ForeignFolder(folder))
        }
        _ => Ok(folder.join("control")),
    }
}
