//! A private copy of a user's source folder, for Kbuild to write in. It is kept with the user's saved labs, so that the
//! next build compiles only what has changed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use walkdir::{DirEntry, WalkDir};

use super::tree;
use crate::error::{Error, IoContext, Result};
use crate::host::process::Scratch;
use crate::lab::{Key, Store};

const MAX_ENTRIES: usize = 20_000;
const MAX_BYTES: u64 = 512 << 20;
const RECORD: &str = "files.json";
/// What a user's own `make` leaves beside the source.
const PRODUCTS: [&str; 7] = [".o", ".ko", ".a", ".mod", ".mod.c", "Module.symvers", "modules.order"];

/// The hash of each source file, by its path in its folder.
pub type Hashes = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
struct Copied {
    stamp: Key,
    hash: String,
}

/// No other run uses it, or removes it, until this is dropped.
pub struct BuildCopy {
    folder: PathBuf,
    pub hashes: Hashes,
    _lock: File,
    _scratch: Option<Scratch>,
}

impl BuildCopy {
    /// Brings the copy that is kept under `key` up to date with `original`.
    pub fn of(original: &Path, key: &Key) -> Result<Self> {
        let files = source_files(original)?;
        let (folder, _lock, _scratch) = match Store::from_env().and_then(|store| store.workplace(key)) {
            Ok((folder, lock)) => (folder, lock, None),
            Err(error @ Error::BadSavedLimit(_)) => return Err(error),
            // With nowhere to keep it, each run builds all.
            Err(_) => {
                let scratch = Scratch::on_disk()?;
                (scratch.path().into(), File::open(scratch.path()).at("open", scratch.path())?, Some(scratch))
            }
        };
        let mut copy = Self { folder, hashes: Hashes::new(), _lock, _scratch };
        copy.update(original, files).map(|()| copy)
    }

    fn update(&mut self, original: &Path, files: Vec<String>) -> Result<()> {
        let record = self.folder.join(RECORD);
        let earlier = fs::read(&record).ok().and_then(|json| serde_json::from_slice(&json).ok());
        // A run that is killed from here on leaves no record, and the next starts afresh.
        tree::remove(&self.folder, if earlier.is_some() { &[RECORD] } else { &[RECORD, "source"] });
        let mut earlier: BTreeMap<String, Copied> = earlier.unwrap_or_default();
        for gone in earlier.keys().filter(|name| files.binary_search(name).is_err()) {
            // Kbuild would link the object of a source file that has gone.
            let object = Path::new(gone).with_extension("o");
            tree::remove(&self.source(), &[gone, &object.to_string_lossy()]);
        }
        let mut now = BTreeMap::new();
        for name in files {
            let (from, to) = (original.join(&name), self.source().join(&name));
            let stamp = Key::of_stamp(&from)?;
            let hash = match earlier.remove(&name) {
                Some(copied) if copied.stamp == stamp => copied.hash,
                copied => {
                    let hash = tree::hash(&from)?;
                    // The copy has today's date, so make also notices a file that has gone back to an older one.
                    if copied.is_none_or(|copied| copied.hash != hash) {
                        tree::remove(&self.source(), &[&name]);
                        tree::write(&to, "")?;
                        fs::copy(&from, &to).at("copy", &from)?;
                    }
                    hash
                }
            };
            self.hashes.insert(name.clone(), hash.clone());
            now.insert(name, Copied { stamp, hash });
        }
        tree::write(&record, serde_json::to_vec(&now).expect("it is all text"))
    }

    /// The copy of the source.
    pub fn source(&self) -> PathBuf {
        self.folder.join("source")
    }

    /// A path for something else that the build needs.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }
}

impl Drop for BuildCopy {
    fn drop(&mut self) {
        Store::measure(&self.folder);
    }
}

/// The paths in a folder of all its files that a build might read, in order.
pub fn source_files(folder: &Path) -> Result<Vec<String>> {
    let refuse = |problem: String| Error::UnfitPath { path: folder.into(), problem };
    let is_hidden = |entry: &DirEntry| entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".");
    let entries = WalkDir::new(folder).follow_links(true).into_iter().filter_entry(|entry| !is_hidden(entry));
    let (mut files, mut bytes) = (Vec::new(), 0);
    for (count, entry) in entries.enumerate() {
        let entry = match entry {
            Ok(entry) => entry,
            // A link that leads nowhere, or in a circle, is no source.
            Err(error) if error.depth() > 0 && error.path().is_some_and(Path::is_symlink) => continue,
            Err(error) => return Err(refuse(format!("cannot be read: {error}"))),
        };
        let name = entry.path().strip_prefix(folder).ok().and_then(Path::to_str);
        if let Some(name) =
            name.filter(|name| entry.file_type().is_file() && !PRODUCTS.iter().any(|it| name.ends_with(it)))
        {
            bytes += entry.metadata().map_or(0, |metadata| metadata.len());
            files.push(name.to_owned());
        }
        if count > MAX_ENTRIES || bytes > MAX_BYTES {
            let advice = "name a module's own folder, or give a whole kernel to --kernel";
            return Err(refuse(format!("has more than {MAX_ENTRIES} files or {} MiB; {advice}", MAX_BYTES >> 20)));
        }
    }
    files.sort();
    Ok(files)
}
