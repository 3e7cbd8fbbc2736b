//! The names by which users choose one of Debian's kernels, and the suites in which each may be.

use std::fmt;
use std::str::FromStr;

use super::suite::Suite;

/// One of Debian's kernels, as `--kernel` names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum DebianKernel {
    /// Debian 13's.
    #[default]
    V6_12,
    /// Debian 12's.
    V6_1,
    /// Debian 11's.
    V5_10,
    /// The newest of Debian 13's backports, which has no driver of its own.
    Latest,
    /// The newest that a mirror lists of this series, version or release.
    Listed(&'static str),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("Debian's kernels are 6.12, 6.1, 5.10, latest and debian:VERSION, such as debian:6.18 or debian:6.18.15")]
pub struct BadKernelName;

impl DebianKernel {
    /// What starts the name of a [`Self::Listed`].
    pub const PREFIX: &str = "debian:";
    /// The kernels of Debian's stable releases, the default first. Each has the driver.
    pub const STABLE: [Self; 3] = [Self::V6_12, Self::V6_1, Self::V5_10];

    /// The name without [`Self::PREFIX`].
    pub(super) fn version(self) -> &'static str {
        match self {
            Self::V6_12 => "6.12",
            Self::V6_1 => "6.1",
            Self::V5_10 => "5.10",
            Self::Latest => "latest",
            Self::Listed(version) => version,
        }
    }

    /// Where to look for it, in order.
    pub(super) fn suites(self) -> Vec<Suite> {
        match self {
            Self::V6_12 => vec![Suite::Trixie],
            Self::V6_1 => vec![Suite::Bookworm],
            Self::V5_10 => vec![Suite::Bullseye],
            Self::Latest => vec![Suite::TrixieBackports],
            Self::Listed(version) => suites_of(version),
        }
    }
}

impl fmt::Display for DebianKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if matches!(self, Self::Listed(_)) { Self::PREFIX } else { "" }, self.version())
    }
}

impl FromStr for DebianKernel {
    type Err = BadKernelName;

    fn from_str(text: &str) -> Result<Self, BadKernelName> {
        const MAX_BYTES: usize = 64;
        let text = text.trim().to_ascii_lowercase();
        let Some(version) = text.strip_prefix(Self::PREFIX) else {
            return Self::STABLE.into_iter().chain([Self::Latest]).find(|it| it.version() == text).ok_or(BadKernelName);
        };
        let version = version.trim_start().trim_start_matches("linux-image-").trim_start_matches('v');
        let is_plain = version.chars().all(|it| it.is_ascii_alphanumeric() || ".+-~".contains(it));
        if version == Self::Latest.version() {
            Ok(Self::Latest)
        } else if is_plain && version.len() <= MAX_BYTES && series_of(version).is_some() {
            // A process reads a name or two, and this lets a kernel be part of a constant.
            Ok(Self::Listed(version.to_owned().leak()))
        } else {
            Err(BadKernelName)
        }
    }
}

/// The first two numbers of a version or release.
pub fn series_of(version: &str) -> Option<[u32; 2]> {
    let (major, rest) = version.split_once('.')?;
    Some([major.parse().ok()?, rest.split(['.', '-', '+', '~']).next()?.parse().ok()?])
}

/// The suites that may list this version or release, the most stable first.
pub fn suites_of(version: &str) -> Vec<Suite> {
    const END: [u32; 2] = [u32::MAX; 2];
    let series = series_of(version).unwrap_or_default();
    let suites = [
        (Suite::Trixie, [6, 12]..=[6, 12]),
        (Suite::Bookworm, [6, 1]..=[6, 1]),
        (Suite::BookwormBackports, [6, 2]..=[6, 12]),
        (Suite::Bullseye, [0, 0]..=[6, 1]),
        (Suite::TrixieBackports, [6, 13]..=END),
        (Suite::Forky, [6, 13]..=END),
        (Suite::Sid, [6, 13]..=END),
        (Suite::Experimental, [6, 13]..=END),
    ];
    // A release such as 6.12.95+deb12-amd64 says which Debian it is for.
    let debian = version.split_once("deb").and_then(|(_, rest)| rest.get(..2)?.parse::<u32>().ok());
    let fits = |suite: Suite| debian.is_none_or(|it| suite.debian().map_or(it > 13, |number| number == it));
    suites.into_iter().filter(|(suite, range)| range.contains(&series) && fits(*suite)).map(|it| it.0).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_as_users_type_them() {
        for (text, name) in [
            ("6.1", "6.1"),
            (" 6.12\r", "6.12"),
            ("5.10", "5.10"),
            ("Latest", "latest"),
            ("debian:latest", "latest"),
            ("Debian:v6.18", "debian:6.18"),
            ("debian:linux-image-6.18.15+deb13-amd64", "debian:6.18.15+deb13-amd64"),
            ("debian:7.3~rc7", "debian:7.3~rc7"),
        ] {
            assert_eq!(text.parse::<DebianKernel>().unwrap().to_string(), name);
        }
        for text in ["6.120", "debian:", "debian:6", "debian:6.x", "debian:6.1/../x", "debian:6.1 7", "debian:sid"] {
            assert_eq!(text.parse::<DebianKernel>(), Err(BadKernelName), "{text}");
        }
    }

    #[test]
    fn only_the_suites_that_may_have_a_version_are_asked() {
        assert_eq!(suites_of("5.10.0-46-amd64"), [Suite::Bullseye]);
        assert_eq!(suites_of("6.1"), [Suite::Bookworm, Suite::Bullseye]);
        assert_eq!(suites_of("6.1.0-0.deb11.52-amd64"), [Suite::Bullseye]);
        assert_eq!(suites_of("6.12.95+deb12-amd64"), [Suite::BookwormBackports]);
        assert_eq!(suites_of("7.2.12+deb13-amd64"), [Suite::TrixieBackports]);
        assert_eq!(suites_of("7.2.12+deb14-amd64"), [Suite::Forky, Suite::Sid, Suite::Experimental]);
    }
}
