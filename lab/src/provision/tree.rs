//! Work on a folder of extracted Debian packages, and running the programs in one.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::error::{IoContext, Result};

/// Writes a file, and makes its folder if need be.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    make_parent(path)?;
    fs::write(path, contents).at("write", path)
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).at("read", path)
}

/// The SHA-256 of a file's contents, in hex.
pub fn hash(path: &Path) -> Result<String> {
    Ok(hex::encode(Sha256::digest(read(path)?)))
}

/// Moves a file or folder, and makes the folder that it goes to if need be.
pub fn relocate(from: &Path, to: &Path) -> Result<()> {
    make_parent(to)?;
    fs::rename(from, to).at("move", from)
}

/// Makes a symbolic link, and its folder if need be.
pub fn link(path: &Path, target: &str) -> Result<()> {
    make_parent(path)?;
    std::os::unix::fs::symlink(target, path).at("create", path)
}

fn make_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), |parent| fs::create_dir_all(parent).at("create", parent))
}

/// Removes those of the files and folders that exist.
pub fn remove(tree: &Path, paths: &[&str]) {
    for path in paths.iter().map(|path| tree.join(path)) {
        fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path)).ok();
    }
}

/// The entries of a folder, in order.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut entries: Vec<_> = entries.at("list", folder)?;
    entries.sort();
    Ok(entries)
}

/// The last part of a path, as text.
pub fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// Writes `FOLDER/bin/NAME`, a script that runs `program` from `FOLDER/tree` through that tree's own loader and
/// libraries, whatever the host's are. It finds the tree from its own place, so the folder can be moved.
///
/// `program` is shell text relative to the tree, and may go on with arguments that use `$tree` and `$bin`.
/// `environment` is shell text too.
pub fn write_launcher(folder: &Path, name: &str, environment: &str, program: &str) -> Result<()> {
    write_launcher_with(folder, name, environment, "", program)
}

/// The same, with more `options` for the loader, as shell text.
pub fn write_launcher_with(folder: &Path, name: &str, environment: &str, options: &str, program: &str) -> Result<()> {
    let script = format!(
        r#"#!/bin/sh
self=$(readlink -f -- "$0")
bin=${{self%/*}}
tree=${{bin%/*}}/tree
lib=$tree/usr/lib/x86_64-linux-gnu
{environment} exec "$lib/ld-linux-x86-64.so.2" --inhibit-cache --library-path "$lib" {options} "$tree"/{program} "$@"
"#
    );
    let path = folder.join("bin").join(name);
    write(&path, script)?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).at("write", &path)
}
