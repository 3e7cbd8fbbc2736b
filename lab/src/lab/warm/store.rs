//! The user's own folder of saved labs, each in a folder named after its key. Disks of a user's modules, and the
//! builds of their source, lie there too.
//!
//! A lab is written under a temporary name and then renamed, so a reader needs no lock. Writers share a lock on the
//! store. Whoever gets it alone knows that each temporary folder belongs to a run that was killed.

use std::cmp::Reverse;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::sys::statvfs::statvfs;
use nix::unistd::geteuid;
use walkdir::WalkDir;

use super::key::Key;
use crate::error::{Error, IoContext, Result};
use crate::host::user_cache;
use crate::qemu_args::MemorySize;

const DEFAULT_LIMIT: MemorySize = MemorySize::mib(8 << 10);
const TEMPORARY: &str = "unfinished-";
/// A file in which a workplace gives its size, since its files are too many to count at each run.
const SIZE: &str = "size";

pub(crate) struct Store {
    folder: PathBuf,
    limit: u64,
}

impl Store {
    /// It lies beside the user's cache and not in it, since a cache may be shared or copied.
    pub fn from_env() -> Result<Self> {
        let limit = std::env::var_os("QIBEMU_SAVED_LIMIT").filter(|text| !text.is_empty());
        let limit = limit.map_or(Ok(DEFAULT_LIMIT), |text| text.to_string_lossy().parse());
        let limit = limit.map_err(Error::BadSavedLimit)?;
        Self::at(user_cache()?.join("qibemu-saved"), limit.bytes())
    }

    fn at(folder: PathBuf, limit: u64) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).at("create", &folder)?;
        let found = folder.metadata().at("read", &folder)?;
        if found.uid() != geteuid().as_raw() || found.mode() & 0o077 != 0 {
            return Err(Error::NotSaved(format!("{} is not private to this user", folder.display())));
        }
        // The limit may have been lowered.
        let store = Self { folder, limit };
        store.make_room(0).map(|()| store)
    }

    /// The folder of a saved lab, which now counts as the newest.
    pub fn find(&self, key: &Key) -> Option<PathBuf> {
        let path = self.folder.join(key);
        File::open(&path).ok()?.set_modified(SystemTime::now()).ok();
        Some(path)
    }

    /// Makes room for about `size` bytes, and lets `write` fill a folder. It keeps the folder if `write` says so.
    pub fn add(&self, key: &Key, size: u64, write: impl FnOnce(&Path) -> Result<bool>) -> Result<()> {
        let lock = File::open(&self.folder).at("open", &self.folder)?;
        if lock.try_lock().is_ok() {
            self.entries().filter(|path| is_temporary(path)).for_each(|path| _ = fs::remove_dir_all(path));
        }
        lock.lock_shared().at("lock", &self.folder)?;
        self.make_room(size)?;
        let temporary = self.temporary().at("write to", &self.folder)?;
        if write(temporary.path())? {
            // It fails if another run has saved the same lab.
            fs::rename(temporary.path(), self.folder.join(key)).ok();
        }
        // Other runs may have filled the same room.
        self.make_room(0)
    }

    /// A folder to go on working in, which is new and empty if there was none, and its lock. Call [`Self::measure`]
    /// when the work is done.
    pub fn workplace(&self, key: &Key) -> Result<(PathBuf, File)> {
        let path = self.folder.join(key);
        loop {
            fs::create_dir_all(&path).at("create", &path)?;
            let lock = File::open(&path).and_then(|folder| folder.lock().map(|()| folder)).at("lock", &path)?;
            lock.set_modified(SystemTime::now()).at("write to", &path)?;
            // It may have been removed while we waited.
            if path.metadata().ok().map(|now| now.ino()) == lock.metadata().ok().map(|then| then.ino()) {
                return Ok((path, lock));
            }
        }
    }

    pub fn measure(workplace: &Path) {
        let files = WalkDir::new(workplace).into_iter().flatten().flat_map(|entry| entry.metadata());
        fs::write(workplace.join(SIZE), files.map(|file| file.len()).sum::<u64>().to_string()).ok();
    }

    /// It spares a workplace that is in use.
    pub fn remove(&self, folder: &Path) {
        let Ok(_lock) = File::open(folder).and_then(|folder| Ok(folder.try_lock().map(|()| folder)?)) else { return };
        // So that nobody finds half of it.
        if let Ok(temporary) = self.temporary() {
            fs::rename(folder, temporary.path()).ok();
        }
    }

    /// Removes the labs that have gone unused for longest. Saved labs never take more than half of the free space.
    fn make_room(&self, size: u64) -> Result<()> {
        let describe = |path: PathBuf| Some((path.metadata().ok()?.modified().ok()?, size_of(&path), path));
        let mut labs = Vec::from_iter(self.entries().filter(|path| !is_temporary(path)).filter_map(describe));
        labs.sort_by_key(|&(used, ..)| Reverse(used));
        let mut total: u64 = labs.iter().map(|(_, size, _)| size).sum();
        let disk = statvfs(&self.folder).map_err(io::Error::from).at("read", &self.folder)?;
        let limit = self.limit.min((disk.blocks_available() * disk.fragment_size() + total) / 2);
        if size > limit {
            let (folder, size, limit) = (self.folder.display(), size >> 20, limit >> 20);
            return Err(Error::NotSaved(format!("it takes {size} MiB, and {folder} may hold {limit} MiB")));
        }
        while let Some((_, own, path)) = labs.pop().filter(|_| total + size > limit) {
            self.remove(&path);
            total -= own;
        }
        Ok(())
    }

    fn entries(&self) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path())
    }

    fn temporary(&self) -> io::Result<tempfile::TempDir> {
        tempfile::Builder::new().prefix(TEMPORARY).tempdir_in(&self.folder)
    }
}

fn is_temporary(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(TEMPORARY.as_bytes()))
}

fn size_of(folder: &Path) -> u64 {
    let files = fs::read_dir(folder).into_iter().flatten().flatten().flat_map(|file| file.metadata());
    let measured = fs::read_to_string(folder.join(SIZE)).ok().and_then(|text| text.parse().ok());
    measured.unwrap_or_else(|| files.map(|file| file.len()).sum())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;
    use std::time::Duration;

    use super::*;

    fn store(limit: u64) -> (Store, tempfile::TempDir) {
        let home = tempfile::tempdir().unwrap();
        (Store::at(home.path().join("saved"), limit).unwrap(), home)
    }

    fn add(store: &Store, name: &str, size: usize) -> Result<()> {
        let write = |folder: &Path| fs::write(folder.join("ram"), vec![0; size]).at("write", folder).map(|()| true);
        store.add(&Key::of(name), size as u64, write)
    }

    #[test]
    fn the_lab_that_has_gone_unused_for_longest_goes_first() {
        let (store, _home) = store(300);
        for (name, age) in [("a", 30), ("b", 20), ("c", 10)] {
            add(&store, name, 100).unwrap();
            let folder = File::open(store.folder.join(Key::of(name))).unwrap();
            folder.set_modified(SystemTime::now() - Duration::from_secs(age)).unwrap();
        }
        store.find(&Key::of("a")).unwrap();
        add(&store, "d", 100).unwrap();
        assert!(matches!(add(&store, "e", 301), Err(Error::NotSaved(_))));
        assert_eq!(
            ["a", "b", "c", "d", "e"].map(|it| store.find(&Key::of(it)).is_some()),
            [true, false, true, true, false]
        );
    }

    #[test]
    fn a_workplace_counts_with_its_subfolders_and_stays_while_it_is_in_use() {
        let (store, _home) = store(100_000);
        let (folder, lock) = store.workplace(&Key::of("build")).unwrap();
        fs::create_dir(folder.join("source")).unwrap();
        fs::write(folder.join("source/a.o"), vec![0; 200_000]).unwrap();
        Store::measure(&folder);
        store.make_room(0).unwrap();
        assert!(folder.exists());
        drop(lock);
        store.make_room(0).unwrap();
        assert!(!folder.exists());
    }

    #[test]
    fn a_lower_limit_takes_effect_at_once() {
        let (store, _home) = store(300);
        ["a", "b", "c"].iter().for_each(|name| add(&store, name, 100).unwrap());
        assert_eq!(Store::at(store.folder, 150).unwrap().entries().count(), 1);
    }

    #[test]
    fn a_lab_is_not_found_until_it_is_whole_and_what_a_killed_run_left_is_cleared() {
        let (store, _home) = store(1000);
        let left = store.temporary().unwrap().keep();
        let write = |own: &Path| {
            assert!(store.find(&Key::of("a")).is_none() && !left.exists());
            // A second run spares the first one's folder, and wins.
            add(&store, "a", 7)?;
            fs::write(own.join("ram"), "late").at("write", own).map(|()| true)
        };
        store.add(&Key::of("a"), 4, write).unwrap();
        store.add(&Key::of("b"), 4, |_| Err(Error::BadCommand)).unwrap_err();
        assert_eq!(Vec::from_iter(store.entries().map(|lab| size_of(&lab))), [7]);
    }

    #[test]
    fn a_folder_that_others_can_reach_is_refused() {
        let (Store { folder, .. }, _home) = store(1000);
        assert_eq!(folder.metadata().unwrap().mode() & 0o777, 0o700);
        fs::set_permissions(&folder, PermissionsExt::from_mode(0o750)).unwrap();
        assert!(matches!(Store::at(folder, 1000), Err(Error::NotSaved(_))));
    }
}
