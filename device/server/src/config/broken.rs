//! `--broken`: which adapter has which defect.

use std::str::FromStr;

use qibemu_chip::Defect;
use sha2::{Digest, Sha256};
use strum::VariantArray;

const BLIND: &str = "blind";

/// `[NODE=]DEFECT`.
#[derive(Clone, Debug)]
pub struct BrokenSpec {
    /// With none, the first adapter.
    pub(crate) node: Option<String>,
    /// With none, the seed chooses.
    defect: Option<Defect>,
}

impl BrokenSpec {
    /// `None` if it is blind and there is no seed.
    pub(crate) fn defect(&self, seed: Option<u64>) -> Option<Defect> {
        self.defect.or(seed.map(blind_defect))
    }
}

/// The defect that `blind` gives. Seeds in a row give no hint of one another's.
pub fn blind_defect(seed: u64) -> Defect {
    Defect::VARIANTS[usize::from(Sha256::digest(seed.to_le_bytes())[0]) % Defect::VARIANTS.len()]
}

impl FromStr for BrokenSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (node, name) = text.rsplit_once('=').map_or((None, text), |(node, name)| (Some(node.trim().into()), name));
        let defect = if name.trim().eq_ignore_ascii_case(BLIND) { None } else { Some(defect_named(name)?) };
        Ok(Self { node, defect })
    }
}

/// The defect with this name, however its words are joined.
pub fn defect_named(name: &str) -> Result<Defect, String> {
    name.trim().replace(['_', ' '], "-").parse().map_err(|_| {
        let names: Vec<_> = Defect::VARIANTS.iter().map(Defect::to_string).collect();
        format!("there is no such defect; they are {}", names.join(", "))
    })
}
