//! The life of a socket file: private from the start, visible only once it accepts, and removed at the end.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt, lchown};
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::{Path, PathBuf};

use nix::libc;
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, UnixAddr};
use nix::sys::stat::{Mode, fchmod};

use crate::config::SocketGroup;
use crate::error::Error;
use crate::limits::MAX_PATH_BYTES;

/// A socket's name in the file system, which goes when this is dropped.
pub(crate) struct SocketFile {
    path: PathBuf,
    created: Metadata,
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        // Someone may have given the name to another file since.
        let ours = |now: Metadata| (now.dev(), now.ino()) == (self.created.dev(), self.created.ino());
        if fs::symlink_metadata(&self.path).is_ok_and(ours)
            && let Err(error) = fs::remove_file(&self.path)
        {
            log::warn!("cannot remove the socket {:?}: {error}", self.path);
        }
    }
}

/// Listens at `path`, in place of a stale socket if there is one.
pub(crate) fn listen(path: &Path, group: Option<&SocketGroup>) -> Result<(UnixListener, SocketFile), Error> {
    let failed = |cause| Error::Listen { path: path.to_owned(), cause };
    if path.as_os_str().len() > MAX_PATH_BYTES {
        return Err(Error::PathTooLong(path.to_owned()));
    }
    if path.file_name().is_none() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        return Err(Error::NoFileName(path.to_owned()));
    }
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let folder = File::options().read(true).custom_flags(libc::O_PATH | libc::O_DIRECTORY).open(parent);
    let folder = folder.map_err(|cause| match cause.kind() {
        ErrorKind::NotFound => Error::NoFolder(parent.to_owned()),
        _ => failed(cause),
    })?;

    // Through the descriptor, the temporary name is short however long the folder's path is.
    let short_path = format!("/proc/self/fd/{}", folder.as_raw_fd());
    let draft = tempfile::Builder::new().prefix(".qibemu").make_in(short_path, bind_privately);
    let draft = draft.map_err(|cause| failed(cause.kind().into()))?;
    if let Some(SocketGroup { name, id }) = group {
        let foreign = |cause| Error::ForeignGroup { path: path.to_owned(), group: name.clone(), cause };
        lchown(draft.path(), None, Some(*id)).map_err(foreign)?;
    }
    let mode = if group.is_some() { 0o660 } else { 0o600 };
    fs::set_permissions(draft.path(), Permissions::from_mode(mode)).map_err(failed)?;
    let created = fs::symlink_metadata(draft.path()).map_err(failed)?;

    if let Ok(existing) = fs::symlink_metadata(path) {
        if !existing.file_type().is_socket() {
            return Err(Error::NotASocket(path.to_owned()));
        }
        if is_live(path).map_err(failed)? {
            return Err(Error::InUse(path.to_owned()));
        }
        fs::remove_file(path).map_err(failed)?;
    }
    let listener = draft.persist_noclobber(path).map_err(|lost| match lost.error.kind() {
        ErrorKind::AlreadyExists => Error::InUse(path.to_owned()),
        _ => failed(lost.error),
    })?;
    Ok((listener, SocketFile { path: path.to_owned(), created }))
}

fn bind_privately(path: &Path) -> io::Result<UnixListener> {
    let fd = socket::socket(AddressFamily::Unix, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?;
    // Linux gives the file the mode that the socket has before it is bound.
    fchmod(&fd, Mode::S_IRUSR | Mode::S_IWUSR)?;
    socket::bind(fd.as_raw_fd(), &UnixAddr::new(path)?)?;
    socket::listen(&fd, Backlog::MAXCONN)?;
    Ok(fd.into())
}

/// Asks with the wrong type of socket, which the kernel answers without the listener ever knowing.
pub(crate) fn is_live(path: &Path) -> io::Result<bool> {
    match UnixDatagram::unbound()?.connect(path) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(false),
        Err(error) if error.raw_os_error() != Some(libc::EPROTOTYPE) => Err(error),
        _ => Ok(true),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_is_born_private() {
        let folder = tempfile::tempdir().unwrap();
        let _listener = bind_privately(&folder.path().join("draft")).unwrap();
        assert_eq!(fs::metadata(folder.path().join("draft")).unwrap().mode() & 0o777, 0o600);
    }
}
