//! Tells whether two paths lead to one file, even to one that does not exist yet.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{self, Component, Path, PathBuf};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// A file, however its path is spelt.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    /// Of the file, or else of the nearest folder above it that exists.
    device_and_inode: (u64, u64),
    /// The way from that folder.
    missing: PathBuf,
}

impl FileId {
    /// `None` for a device that keeps nothing and so can be shared, such as /dev/null or a terminal.
    pub fn of(path: &Path) -> Option<Self> {
        // The kernel comes first: only it can follow /dev/stdout to a pipe.
        let path = if path.exists() { path.to_owned() } else { destination(path)? };
        let (above, found) = path.ancestors().find_map(|above| Some((above, fs::metadata(above).ok()?)))?;
        let missing = path.strip_prefix(above).ok()?.to_owned();
        (!found.file_type().is_char_device()).then(|| Self { device_and_inode: (found.dev(), found.ino()), missing })
    }
}

/// As `realpath -m`.
fn destination(path: &Path) -> Option<PathBuf> {
    let (mut done, mut rest, mut links) = (PathBuf::new(), path::absolute(path).ok()?, 0);
    loop {
        let mut parts = rest.components();
        let Some(part) = parts.next() else { return Some(done) };
        let mut after = parts.as_path().to_owned();
        match part {
            Component::CurDir => {}
            Component::ParentDir => _ = done.pop(),
            _ => done.push(part),
        }
        if links < MAX_LINKS
            && let Ok(target) = fs::read_link(&done)
        {
            done.pop();
            (after, links) = (target.join(after), links + 1);
        }
        rest = after;
    }
}
