//! A folder of logs may be the user's own. It lists what qibemu wrote in it, and nothing else is overwritten or removed.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::error::{Error, IoContext, Result};

/// A name on each line. That of a folder which guests have filled ends in a slash.
const LIST: &str = ".qibemu-files";

/// Creates a file and its folder, or empties one that qibemu wrote.
pub fn create(path: &Path) -> Result<File> {
    make(parent(path))?;
    if !is_listed(path) {
        check_free(path)?;
        list(path)?;
    }
    // The old file may have been replaced by a symbolic link.
    remove(path)?;
    File::create_new(path).at("create", path)
}

/// Opens a file that [`create`] has made, to write at its end.
pub(crate) fn append(path: &Path) -> Result<File> {
    File::options().append(true).open(path).or_else(|_| create(path))
}

pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    create(path)?.write_all(contents.as_ref()).at("write", path)
}

/// Fails if [`create`] would refuse this path.
pub fn check_free(path: &Path) -> Result<()> {
    if path.symlink_metadata().is_ok() && !is_listed(path) { Err(Error::ForeignFile(path.into())) } else { Ok(()) }
}

/// The files and folders that qibemu has made in a folder.
pub fn contents(folder: &Path) -> Vec<PathBuf> {
    entries(folder).into_iter().map(|(path, _)| path).collect()
}

/// Each of the [`contents`], and whether guests have filled it.
fn entries(folder: &Path) -> Vec<(PathBuf, bool)> {
    let entry = |line: &[u8]| {
        let name = OsStr::from_bytes(line.strip_suffix(b"/").unwrap_or(line));
        (Path::new(name).file_name() == Some(name)).then(|| (folder.join(name), line.ends_with(b"/")))
    };
    fs::read(folder.join(LIST)).unwrap_or_default().split(|&byte| byte == b'\n').filter_map(entry).collect()
}

/// Removes the [`contents`] of a folder, except `spared`. A folder stays if it holds a file of the user's.
pub fn clear(folder: &Path, spared: Option<&Path>) -> Result<()> {
    for (path, is_guests) in entries(folder).into_iter().filter(|(path, _)| Some(&**path) != spared) {
        let is_folder = path.symlink_metadata().is_ok_and(|found| found.is_dir());
        if is_folder && is_guests {
            fs::remove_dir_all(&path).at("remove", &path)?;
        } else if is_folder {
            clear(&path, None)?;
            fs::remove_dir(path).ok();
        } else {
            remove(&path)?;
        }
    }
    remove(&folder.join(LIST))?;
    spared.iter().try_for_each(|path| list(path))
}

/// Makes a folder and those above it. One that lies in a folder of logs is listed there.
pub fn make(folder: &Path) -> Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    make(parent(folder))?;
    fs::create_dir_all(folder).at("create", folder)?;
    let above = parent(folder);
    if above.join(LIST).exists() || is_listed(above) { list(folder) } else { Ok(()) }
}

/// Makes a new folder for guests to write to. [`clear`] removes it with all that it holds, and believes no list in it.
pub fn make_for_guests(folder: &Path) -> Result<()> {
    check_free(folder)?;
    fs::create_dir(folder).at("create", folder)?;
    list_as(folder, b"/\n")
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(".".as_ref())
}

fn is_listed(path: &Path) -> bool {
    contents(parent(path)).iter().any(|listed| listed.file_name() == path.file_name())
}

fn list(path: &Path) -> Result<()> {
    list_as(path, b"\n")
}

fn list_as(path: &Path, ending: &[u8]) -> Result<()> {
    let (list, name) = (parent(path).join(LIST), path.file_name().unwrap_or_default());
    let file = File::options().append(true).create(true).open(&list);
    file.and_then(|mut file| file.write_all(&[name.as_bytes(), ending].concat())).at("write", list)
}

fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.at("remove", path),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_qibemu_wrote_is_overwritten_or_removed() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        for name in ["a.kernel.log", "a.kernel.log", "group/one/server.log", "group/two/server.log"] {
            write(&path(name), "ours").unwrap();
        }
        for name in ["b.kernel.log", "group/two/notes"] {
            fs::write(path(name), "theirs").unwrap();
        }
        assert!(matches!(write(&path("b.kernel.log"), ""), Err(Error::ForeignFile(_))));
        fs::write(path("group/one").join(LIST), "server.log\n../../b.kernel.log\n..\n").unwrap();
        clear(folder.path(), None).unwrap();
        assert_eq!(["b.kernel.log", "group/two/notes"].map(|name| fs::read(path(name)).unwrap()), [b"theirs"; 2]);
        assert_eq!(["a.kernel.log", "group/one", "group/two/server.log"].map(|name| path(name).exists()), [false; 3]);
    }
}
