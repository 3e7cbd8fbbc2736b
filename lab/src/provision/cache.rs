//! The folder that holds what `qibemu setup` fetches and builds.
//!
//! Each step has a folder named after a hash of its inputs. It is built under a lock, beside its place, and renamed
//! into it, so a reader needs no lock and never sees half a step.

use std::fs::{self, File, TryLockError};
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::error::{Error, IoContext, Result};
use crate::host::user_cache;

/// Something that is fetched or built as a whole.
pub(crate) struct Step {
    /// The folder's name, hash included.
    pub folder: String,
    /// What a user would call it.
    pub title: String,
    /// Files without which the folder is of no use.
    pub outputs: &'static [&'static str],
}

impl Step {
    /// `inputs` must change whenever the result would: by convention the first is a revision of the recipe.
    pub fn new(name: &str, title: impl Into<String>, inputs: &[&str], outputs: &'static [&'static str]) -> Self {
        let hash = Sha256::digest(inputs.join("\0"));
        let key = u64::from_be_bytes(*hash.first_chunk().expect("a hash has 32 bytes"));
        Self { folder: format!("{name}-{key:016x}"), title: title.into(), outputs }
    }

    pub fn is_complete_in(&self, parent: &Path) -> bool {
        self.outputs.iter().all(|output| parent.join(&self.folder).join(output).exists())
    }
}

/// Where a step is built.
pub(crate) struct BuildDirs<'cache> {
    pub cache: &'cache Cache,
    /// Becomes the step's folder.
    pub out: PathBuf,
    /// Is thrown away.
    pub scratch: PathBuf,
    pub progress: ProgressBar,
}

/// The cache. While it provisions, it shows progress on standard error.
pub struct Cache {
    root: PathBuf,
    progress: MultiProgress,
}

impl Cache {
    /// The user's cache: `$QIBEMU_CACHE`, or `$XDG_CACHE_HOME/qibemu`, by default `~/.cache/qibemu`.
    pub fn from_env() -> Result<Self> {
        if let Some(shared) = std::env::var_os("QIBEMU_CACHE").filter(|path| !path.is_empty()) {
            return Self::at(std::path::absolute(&shared).at("find", &shared)?);
        }
        Self::at(user_cache()?.join("qibemu"))
    }

    /// A cache in the folder with this absolute path, which is made when it is first needed.
    pub fn at(root: PathBuf) -> Result<Self> {
        // The loader's search path and apt's configuration have no way to quote these.
        if root.to_str().is_none_or(|text| text.contains([':', ';', '"', '\n'])) {
            let cause = "the path must be UTF-8 with no colon, semicolon, double quote or line break".into();
            return Err(Error::CacheUnusable { path: root, cause });
        }
        Ok(Self { root, progress: MultiProgress::new() })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The step's folder, if it is complete.
    pub(crate) fn find(&self, step: &Step) -> Option<PathBuf> {
        step.is_complete_in(&self.root).then(|| self.root.join(&step.folder))
    }

    /// The step's folder, built first if need be.
    pub(crate) fn provide(&self, step: &Step, build: impl FnOnce(&BuildDirs) -> Result<()>) -> Result<PathBuf> {
        self.find(step).map_or_else(|| self.build(step, false, build), Ok)
    }

    /// The step's folder, built anew. The old one stays until the new one is whole.
    pub(crate) fn renew(&self, step: &Step, build: impl FnOnce(&BuildDirs) -> Result<()>) -> Result<PathBuf> {
        self.build(step, true, build)
    }

    fn build(&self, step: &Step, anew: bool, build: impl FnOnce(&BuildDirs) -> Result<()>) -> Result<PathBuf> {
        self.with_progress(&step.title, |progress| {
            let reservation = self.reserve(&step.folder, progress)?;
            let folder = self.root.join(&step.folder);
            // Whoever had the lock before us may have built it.
            if anew || self.find(step).is_none() {
                let [out, scratch] = ["out", "scratch"].map(|name| reservation.folder.path().join(name));
                fs::create_dir(&out).at("create", &out)?;
                fs::create_dir(&scratch).at("create", &scratch)?;
                let dirs = BuildDirs { cache: self, out, scratch, progress: progress.clone() };
                build(&dirs)?;
                // A folder that is old, or has lost a file, is replaced.
                fs::rename(&folder, reservation.folder.path().join("old")).ok();
                fs::rename(&dirs.out, &folder).at("create", &folder)?;
            }
            Ok(folder)
        })
    }

    /// Locks `name`, clears away what an interrupted run left of it, and gives an empty folder to work in.
    pub(crate) fn reserve(&self, name: &str, progress: &ProgressBar) -> Result<Reservation> {
        let unusable =
            |cause: std::io::Error| Error::CacheUnusable { path: self.root.clone(), cause: cause.to_string() };
        let attempts = self.root.join("work").join(name);
        let lock_path = self.root.join("work").join(format!("{name}.lock"));
        fs::create_dir_all(self.root.join("work")).map_err(unusable)?;
        let lock = File::create(&lock_path).map_err(unusable)?;
        if matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) {
            progress.set_message("waiting for another qibemu");
        }
        lock.lock().at("lock", &lock_path)?;
        progress.set_message("");
        // Orphans of a killed run may still be writing in its folder, so each attempt has one of its own.
        fs::remove_dir_all(&attempts).ok();
        fs::create_dir_all(&attempts).map_err(unusable)?;
        Ok(Reservation { folder: tempfile::tempdir_in(&attempts).map_err(unusable)?, _lock: lock })
    }

    /// Shows that `work` is going on: as a spinner on a terminal, and otherwise as a line before and after.
    pub(crate) fn with_progress<T>(&self, title: &str, work: impl FnOnce(&ProgressBar) -> Result<T>) -> Result<T> {
        let style = ProgressStyle::with_template("{spinner} {prefix} ({elapsed}) {wide_msg}").expect("it is valid");
        let spinner = self.progress.add(ProgressBar::new_spinner().with_style(style).with_prefix(title.to_owned()));
        spinner.enable_steady_tick(Duration::from_millis(120));
        if !std::io::stderr().is_terminal() {
            tell!("{title} ...");
        }
        let start = Instant::now();
        let result = work(&spinner);
        spinner.finish_and_clear();
        if result.is_ok() {
            self.progress.suspend(|| tell!("{title}: done in {:.1} s", start.elapsed().as_secs_f32()));
        }
        result
    }
}

/// A lock, and a folder that goes when the lock does.
pub(crate) struct Reservation {
    pub folder: TempDir,
    _lock: File,
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    fn step(input: &str) -> Step {
        Step::new("thing", "A thing", &[input], &["file"])
    }

    fn write(text: &str) -> impl FnOnce(&BuildDirs) -> Result<()> {
        move |dirs| fs::write(dirs.out.join("file"), text).at("write", "file")
    }

    fn read(folder: Result<PathBuf>) -> String {
        fs::read_to_string(folder.unwrap().join("file")).unwrap()
    }

    #[test]
    fn a_step_is_built_again_only_for_new_inputs_or_a_lost_file() {
        let home = tempfile::tempdir().unwrap();
        let cache = Cache::at(home.path().into()).unwrap();
        assert_eq!(read(cache.provide(&step("a"), write("first"))), "first");
        assert_eq!(read(cache.provide(&step("a"), write("second"))), "first");
        assert_eq!(read(cache.provide(&step("b"), write("third"))), "third");
        fs::rename(cache.find(&step("a")).unwrap().join("file"), cache.find(&step("a")).unwrap().join("x")).unwrap();
        assert_eq!(read(cache.provide(&step("a"), write("fourth"))), "fourth");
    }

    #[test]
    fn a_step_that_fails_half_way_is_not_taken_for_done() {
        let home = tempfile::tempdir().unwrap();
        let cache = Cache::at(home.path().into()).unwrap();
        cache.provide(&step("a"), |dirs| write("half")(dirs).and(Err(Error::BadCommand))).unwrap_err();
        assert_eq!(cache.find(&step("a")), None);
        assert_eq!(read(cache.provide(&step("a"), write("whole"))), "whole");
    }

    #[test]
    fn a_renewal_replaces_a_step_only_if_it_succeeds() {
        let home = tempfile::tempdir().unwrap();
        let cache = Cache::at(home.path().into()).unwrap();
        cache.provide(&step("a"), write("first")).unwrap();
        cache.renew(&step("a"), |_| Err(Error::BadCommand)).unwrap_err();
        assert_eq!(read(cache.provide(&step("a"), write("second"))), "first");
        assert_eq!(read(cache.renew(&step("a"), write("third"))), "third");
    }

    #[test]
    fn rivals_build_a_step_once() {
        let home = tempfile::tempdir().unwrap();
        let builds = AtomicU32::new(0);
        let rival = || {
            let build = |dirs: &BuildDirs| write(&builds.fetch_add(1, Ordering::SeqCst).to_string())(dirs);
            assert_eq!(read(Cache::at(home.path().into()).unwrap().provide(&step("a"), build)), "0");
        };
        std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(rival))));
        assert_eq!(builds.into_inner(), 1);
    }
}
