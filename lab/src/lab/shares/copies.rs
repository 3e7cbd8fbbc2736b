//! The working folder of a guest whose kernel can mount no folder of the host's.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::error::Result;
use crate::guest::{COMMAND_TIMEOUT, Node};
use crate::lab::plan::Plan;

/// The most that is copied. It takes the guest's RAM.
const MAX_COPY: u64 = 256 << 20;

/// Takes the copy's place, and reads the names that are about to be copied. Removes those that only the last copy had.
/// A folder stays if the guest has put a file in it.
const REMOVE_DELETED: &str = r#"
    list=/run/qibemu/copied
    cd "$1" && sort -z >$list.new && touch $list || exit
    comm -z -23 $list $list.new | sort -zr | xargs -0r rm -df --
    mv $list.new $list"#;

impl Plan {
    /// Makes the copy, or brings it up to date. The lab's commands find it at `path`, and streams at `stream_path`.
    pub(super) fn copy_folder(&self, node: &Node, path: &str, stream_path: &str) -> Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        let mut names = Vec::new();
        if self.stays_up && list(folder, Path::new("."), &mut names).is_ok() {
            node.exec(&["sh", "-c", REMOVE_DELETED, "remove", path], &names)?.check(COMMAND_TIMEOUT)?;
        }
        if !node.copy_in(folder, stream_path, MAX_COPY)? {
            let (name, limit) = (node.name(), MAX_COPY >> 20);
            log::warn!(
                "{name} has no 9p, and the working folder is unreadable or above {limit} MiB, so it is not copied"
            );
        }
        Ok(())
    }
}

/// Appends each name below `top/below`, ended by a NUL. A folder's has a slash, so that it differs from a file's.
fn list(top: &Path, below: &Path, names: &mut Vec<u8>) -> io::Result<()> {
    for entry in fs::read_dir(top.join(below))? {
        let entry = entry?;
        let name = below.join(entry.file_name());
        names.extend(name.as_os_str().as_bytes());
        if entry.file_type()?.is_dir() {
            names.extend(b"/\0");
            list(top, &name, names)?;
        } else {
            names.push(0);
        }
    }
    Ok(())
}
