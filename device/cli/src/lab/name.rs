//! The name of a lab or of a checkpoint.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// It is safe as a file's name and as a word in a shell, and never that of a hidden file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

impl Name {
    pub const DEFAULT: &str = "default";

    /// Those of the files in a folder, sorted.
    pub fn all_in(folder: &Path) -> Vec<Self> {
        let entries = folder.read_dir().into_iter().flatten().flatten();
        let mut names = Vec::from_iter(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()));
        names.sort();
        names
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        if is_plain && text.len() <= 64 && text.starts_with(|first: char| first.is_ascii_alphanumeric()) {
            Ok(Self(text))
        } else {
            Err("a name has 1 to 64 of a-z, A-Z, 0-9, '.', '_' and '-', and starts with a letter or a digit")
        }
    }
}

impl FromStr for Name {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_text_and_cannot_leave_its_folder() {
        for good in ["007", "1e3", "v6.12-rc1_b", &"x".repeat(64)] {
            assert_eq!(serde_json::to_value(good.parse::<Name>().unwrap()).unwrap(), good);
        }
        for bad in ["", ".", "..", "../a", "a/b", "-a", ".a", "a b", "a\n", "é", &"x".repeat(65)] {
            assert!(bad.parse::<Name>().is_err(), "{bad:?}");
            assert!(serde_json::from_value::<Name>(bad.into()).is_err(), "{bad:?}");
        }
    }
}
