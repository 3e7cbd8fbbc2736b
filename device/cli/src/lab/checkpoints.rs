//! A lab's checkpoints: a folder for each, which goes with the lab.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use qibemu_lab::Scratch;

use super::name::Name;

pub struct Checkpoints(Scratch);

impl Checkpoints {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self(Scratch::on_disk()?))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// `write` fills an empty folder. An older checkpoint of that name stays unless all goes well.
    pub fn save(&mut self, name: &Name, write: impl FnOnce(&Path) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let failed = || format!("cannot keep a checkpoint in {}", self.path().display());
        // Its name starts with a dot, so it is never listed.
        let work = tempfile::tempdir_in(self.path()).with_context(failed)?;
        let (new, old, place) = (work.path().join("new"), work.path().join("old"), self.path().join(name.as_str()));
        fs::create_dir(&new).with_context(failed)?;
        write(&new)?;
        if place.exists() {
            fs::rename(&place, &old).with_context(failed)?;
        }
        fs::rename(&new, &place).inspect_err(|_| _ = fs::rename(&old, &place)).with_context(failed)
    }

    pub fn find(&self, name: &Name) -> anyhow::Result<PathBuf> {
        let names = Name::all_in(self.path());
        if names.is_empty() {
            bail!("the lab has no checkpoint yet; `qibemu lab save {name}` makes one");
        } else if !names.contains(name) {
            bail!(
                "the lab has no checkpoint {name}, only {}",
                Vec::from_iter(names.iter().map(Name::as_str)).join(", ")
            );
        }
        Ok(self.path().join(name.as_str()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_save_that_fails_keeps_the_old_checkpoint_and_leaves_nothing() {
        let (mut checkpoints, name) = (Checkpoints::new().unwrap(), "a".parse().unwrap());
        for (text, succeeds, kept) in [("first", true, "first"), ("second", false, "first"), ("third", true, "third")] {
            let saved = checkpoints.save(&name, |folder| {
                assert_eq!(folder.read_dir()?.count(), 0);
                fs::write(folder.join("state"), text)?;
                if succeeds { Ok(()) } else { bail!("the disk is full") }
            });
            assert_eq!(saved.is_ok(), succeeds);
            assert_eq!(fs::read_to_string(checkpoints.find(&name).unwrap().join("state")).unwrap(), kept);
            assert_eq!(checkpoints.path().read_dir().unwrap().count(), 1);
        }
    }
}
