//! The modules that a guest gets in the place of its kernel's own, or on top of them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use crate::error::{IoContext, Result};

/// A disk of such modules, and the hash of each, by its name.
#[derive(Clone, Debug)]
pub struct ModuleUpdates {
    pub(crate) image: PathBuf,
    /// The folder from which the disk was made.
    pub(crate) files: PathBuf,
    /// The upper-layer protocols, such as IPoIB, and the modules that the user has added. The driver needs none.
    /// A protocol that is not on this disk has no hash.
    pub(crate) upper: BTreeMap<String, Option<String>>,
    pub(crate) lower: BTreeMap<String, String>,
}

impl ModuleUpdates {
    /// The place of [`Self::sums`] in a guest's root.
    pub(crate) const SUMS: &str = "usr/lib/modules/qibemu-updates";

    /// A line for each module, with its name and its hash.
    pub(crate) fn sums(&self) -> String {
        let upper = self.upper.iter().filter_map(|(name, hash)| Some((name, hash.as_ref()?)));
        self.lower.iter().chain(upper).map(|(name, hash)| format!("{name} {hash}\n")).collect()
    }

    /// The modules that are not as they are in other [`Self::sums`].
    pub(crate) fn differences(&self, other: &str) -> BTreeSet<String> {
        let own = self.sums();
        let [own, other] = [&own, other].map(|sums| BTreeSet::from_iter(sums.lines()));
        own.symmetric_difference(&other).filter_map(|line| line.split(' ').next()).map(String::from).collect()
    }

    /// A tar archive of the disk's `usr/lib/modules`.
    pub(crate) fn archive(&self) -> Result<Vec<u8>> {
        let mut archive = tar::Builder::new(Vec::new());
        // The host's owners and permissions mean nothing in a guest.
        archive.mode(tar::HeaderMode::Deterministic);
        let folder = self.files.join("usr/lib/modules");
        archive.append_dir_all(".", &folder).and_then(|()| archive.into_inner()).at("read", &folder)
    }
}
