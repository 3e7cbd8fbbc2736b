//! The disk of all the modules of a user's kernel. It is kept with the user's saved labs, and serves until much of the
//! kernel has been rebuilt.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use super::kernel::Kernel;
use super::modules_disk::{MODULES_IMAGE, Modules, RECIPE, round_up};
use super::toolchain::Toolchain;
use super::tree;
use crate::error::{Error, IoContext, Result};
use crate::host::process::Scratch;
use crate::lab::{Key, Store};

/// The stamp that each module's file had when it was packed, by its name.
const STAMPS: &str = "stamps.json";
/// Changed modules are copied at each run, until they have this size and an eighth of the size of all.
const MAX_CHANGED_BYTES: u64 = 16 << 20;

type Stamps = BTreeMap<String, Key>;

pub struct OwnModules {
    pub kernel: Kernel,
    stamps: Stamps,
    /// Another run may remove the disk from its folder.
    image: File,
    _scratch: Scratch,
}

impl OwnModules {
    pub fn provide(toolchain: &Toolchain, modules: &Modules) -> Result<Self> {
        // Runs of one build take turns, so that it is packed once.
        let _turn = File::open(&modules.folder).inspect(|folder| _ = folder.lock());
        let files = modules.files();
        let stamps = stamps(&files)?;
        let key = Key::of((RECIPE, &modules.folder, &modules.release, modules.description()));
        let (store, scratch) = (Store::from_env().ok(), Scratch::on_disk()?);

        let kept = store.as_ref().and_then(|store| store.find(&key));
        let usable = kept.clone().and_then(|folder| Some((stamps_if_usable(&folder, &files, &stamps)?, folder)));
        let (stamps, folder) = match usable {
            Some(usable) => usable,
            None => {
                let made = scratch.path().join("made");
                pack(toolchain, modules, &stamps, &made)?;
                // Without room for it, the next run packs it again.
                let kept = store.and_then(|store| {
                    kept.inspect(|old| store.remove(old));
                    let size = made.join(MODULES_IMAGE).metadata().ok()?.len();
                    store.add(&key, size, |to| copy_folder(&made, to).map(|()| true)).ok()?;
                    store.find(&key)
                });
                let folder = kept.inspect(|_| _ = fs::remove_dir_all(&made)).unwrap_or(made);
                (stamps, folder)
            }
        };
        let kernel = Kernel { folder };
        let image = File::open(kernel.modules_image()).at("open", kernel.modules_image())?;
        Ok(Self { kernel, stamps, image, _scratch: scratch })
    }

    /// The files that have changed since the disk was made, by their modules' names.
    pub fn changed(&self, modules: &Modules) -> Result<BTreeMap<String, PathBuf>> {
        let files = modules.files();
        Ok(changes(&files, &self.stamps, &stamps(&files)?))
    }

    /// A path to the disk that lasts as long as this does.
    pub fn image(&self) -> Result<PathBuf> {
        let files = Path::new("/proc/self/fd");
        Ok(files.canonicalize().at("find", files)?.join(self.image.as_raw_fd().to_string()))
    }
}

fn stamps(files: &BTreeMap<String, PathBuf>) -> Result<Stamps> {
    files.iter().map(|(name, file)| Ok((name.clone(), Key::of_stamp(file)?))).collect()
}

fn changes(files: &BTreeMap<String, PathBuf>, then: &Stamps, now: &Stamps) -> BTreeMap<String, PathBuf> {
    let mut changed = files.clone();
    changed.retain(|name, _| then.get(name) != now.get(name));
    changed
}

/// The stamps of the disk in `folder`, if that disk is still worth using.
fn stamps_if_usable(folder: &Path, files: &BTreeMap<String, PathBuf>, now: &Stamps) -> Option<Stamps> {
    let then: Stamps = serde_json::from_slice(&fs::read(folder.join(STAMPS)).ok()?).ok()?;
    let changed = changes(files, &then, now);
    let size = |files: &BTreeMap<_, PathBuf>| files.values().flat_map(fs::metadata).map(|it| it.len()).sum::<u64>();
    let is_little = size(&changed) <= MAX_CHANGED_BYTES.max(size(files) / 8);
    (is_little && then.keys().eq(now.keys()) && folder.join(MODULES_IMAGE).exists()).then_some(then)
}

fn pack(toolchain: &Toolchain, modules: &Modules, stamps: &Stamps, out: &Path) -> Result<()> {
    const MANY: usize = 500;
    if stamps.len() > MANY {
        tell!(
            "qibemu: packing the {} modules of Linux {}; later runs copy only those that change",
            stamps.len(),
            modules.release
        );
    }
    modules.pack(toolchain, Scratch::on_disk()?.path(), out)?;
    let json = serde_json::to_vec(stamps).map_err(|cause| Error::NotSaved(cause.to_string()))?;
    tree::write(&out.join(STAMPS), json)?;
    round_up(&out.join(MODULES_IMAGE))
}

/// Copies a folder, by links if it can.
fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    for entry in tree::list(from)? {
        let copy = to.join(tree::name(&entry));
        if entry.is_dir() {
            fs::create_dir(&copy).at("create", &copy)?;
            copy_folder(&entry, &copy)?;
        } else {
            fs::hard_link(&entry, &copy).or_else(|_| fs::copy(&entry, &copy).map(drop)).at("copy", &entry)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_serves_until_much_has_changed_or_a_module_has_gone() {
        let home = tempfile::tempdir().unwrap();
        let folder = home.path();
        let mut files = BTreeMap::from(["a", "b"].map(|name| (name.to_owned(), folder.join(name))));
        let resize = |name: &str, size| File::create(folder.join(name)).unwrap().set_len(size).unwrap();
        ["a", "b", MODULES_IMAGE].into_iter().for_each(|name| resize(name, 1));
        fs::write(folder.join(STAMPS), serde_json::to_vec(&stamps(&files).unwrap()).unwrap()).unwrap();
        let changed = |files: &_| {
            let now = stamps(files).unwrap();
            Some(Vec::from_iter(changes(files, &stamps_if_usable(folder, files, &now)?, &now).into_keys()))
        };

        assert_eq!(changed(&files), Some(vec![]));
        resize("b", MAX_CHANGED_BYTES + 1);
        assert_eq!(changed(&files), None);
        resize("b", 2);
        assert_eq!(changed(&files), Some(vec!["b".into()]));
        files.remove("a");
        assert_eq!(changed(&files), None);
    }
}
