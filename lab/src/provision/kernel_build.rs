//! One build of Debian's kernel as a mirror lists it: its image, and the packages that were made with it.

use std::collections::BTreeMap;
use std::path::Path;

use super::cache::Cache;
use super::debian_kernel::{DebianKernel, series_of, suites_of};
use super::index::{Index, Package};
use super::suite::Suite;
use crate::error::{Error, Result};

const IMAGE: &str = "linux-image-";
const FLAVOUR: &str = "-amd64";

pub struct KernelBuild {
    /// What `uname -r` says, such as `6.18.15+deb13-amd64`.
    pub release: String,
    /// That of its packages, such as `6.18.15-1~bpo13+1`.
    pub version: String,
    index: Index,
}

impl KernelBuild {
    /// The build that this name means today.
    pub fn named(cache: &Cache, name: DebianKernel) -> Result<Self> {
        let wanted = (name != DebianKernel::Latest).then_some(name.version());
        let unknown = |choices| Error::UnknownKernel { name: name.to_string(), choices };
        Self::search(cache, &name.suites(), wanted)?.map_err(unknown)
    }

    /// The build of a kernel that was fetched earlier.
    pub fn of_release(cache: &Cache, release: &str) -> Result<Self> {
        let dropped = |_| Error::Dropped { package: format!("{IMAGE}{release}"), release: release.into() };
        Self::search(cache, &suites_of(release), Some(release))?.map_err(dropped)
    }

    /// Asks each suite in turn. The inner error says what they list instead.
    fn search(cache: &Cache, suites: &[Suite], wanted: Option<&str>) -> Result<Result<Self, String>> {
        let mut choices = String::new();
        for &suite in suites {
            let index = match Index::fetch(cache, suite) {
                // Many mirrors carry only the stable suites.
                Err(Error::Download { output, .. }) if !choices.is_empty() => {
                    choices +=
                        &format!("\n  {suite} could not be read: {}", output.lines().next().unwrap_or("").trim());
                    continue;
                }
                other => other?,
            };
            match choose(&index.packages, wanted) {
                Some((release, image)) => {
                    return Ok(Ok(Self { release: release.into(), version: image.version.clone(), index }));
                }
                None => choices += &describe(suite, &index.packages),
            }
        }
        Ok(Err(choices))
    }

    pub fn suite(&self) -> Suite {
        self.index.suite
    }

    /// Such as `6.18`.
    pub fn series(&self) -> String {
        series_of(&self.release).map(|[major, minor]| format!("{major}.{minor}")).unwrap_or_default()
    }

    /// A package of this very build, such as `linux-source-SERIES` or `linux-image-RELEASE-dbg`. A mirror drops most of
    /// them long before the image, which gives [`Error::Dropped`].
    pub fn package(&self, name: &str) -> Result<&Package> {
        let found = self.index.packages.iter().find(|it| it.name == name && it.version == self.version);
        found.ok_or_else(|| Error::Dropped { package: name.into(), release: self.release.clone() })
    }

    /// Downloads packages of this build, and unpacks them into a folder without those that they depend on.
    pub fn extract(&self, packages: &[&Package], into: &Path) -> Result<()> {
        self.index.extract(packages, into)
    }

    /// Downloads the files of its source package into a folder. They are listed for as long as the image is.
    pub fn download_source(&self, into: &Path) -> Result<()> {
        let image = self.package(&format!("{IMAGE}{}", self.release))?;
        self.index.download_source(image.built_using.as_deref().unwrap_or("linux"), &self.version, into)
    }
}

/// The images for ordinary PCs, the oldest first, each after its release.
fn images(packages: &[Package]) -> Vec<(&str, &Package)> {
    let is_plain = |release: &&str| {
        let stem = release.strip_suffix(FLAVOUR);
        series_of(release).is_some() && stem.is_some_and(|stem| !stem.ends_with("-cloud") && !stem.ends_with("-rt"))
    };
    let real = packages.iter().filter(|it| !it.depends.iter().any(|name| name.starts_with(IMAGE)));
    let mut images = Vec::from_iter(real.filter_map(|it| Some((it.name.strip_prefix(IMAGE).filter(is_plain)?, it))));
    let numbers = |text: &str| Vec::from_iter(text.split(|it: char| !it.is_ascii_digit()).flat_map(str::parse::<u32>));
    images.sort_by_key(|(release, image)| (numbers(release.trim_end_matches(FLAVOUR)), numbers(&image.version)));
    images
}

/// The image whose release or version is `wanted`, or else the newest in which one of them starts so.
fn choose<'index>(packages: &'index [Package], wanted: Option<&str>) -> Option<(&'index str, &'index Package)> {
    let Some(wanted) = wanted else { return images(packages).pop() };
    let closeness = |text: &str| match text.strip_prefix(wanted)? {
        "" | FLAVOUR => Some(2),
        rest => rest.starts_with(['.', '-', '+', '~']).then_some(1),
    };
    let rated =
        images(packages).into_iter().filter_map(|it| Some((closeness(it.0).max(closeness(&it.1.version))?, it)));
    rated.max_by_key(|(closeness, _)| *closeness).map(|(_, image)| image)
}

/// A line for each series, with its versions.
fn describe(suite: Suite, packages: &[Package]) -> String {
    let mut series = BTreeMap::<_, Vec<_>>::new();
    for (release, image) in images(packages) {
        series.entry(series_of(release)).or_default().extend(image.version.split('-').next());
    }
    let lines = series.into_values().map(|mut versions| {
        versions.dedup();
        format!("\n    {}", versions.join(" "))
    });
    format!("\n  {suite}:{}", String::from_iter(lines))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed() -> Vec<Package> {
        let package = |release: &str, version: &str, depends: &str| Package {
            name: format!("{IMAGE}{release}"),
            version: version.into(),
            size: 1,
            built_using: None,
            depends: vec![depends.into()],
        };
        let images = [
            ("6.1.0-60-amd64", "6.1.196-1"),
            ("6.1.0-9-amd64", "6.1.27-1"),
            ("6.12.90+deb13.1-amd64", "6.12.90-2"),
            ("6.12.90+deb13-amd64", "6.12.90-1"),
            ("6.18.15+deb13-amd64", "6.18.15-1~bpo13+1"),
            ("6.18.9+deb13-amd64", "6.18.9-1~bpo13+1"),
            ("6.19.6+deb13-rt-amd64", "6.19.6-2~bpo13+1"),
            ("6.19.6+deb13-cloud-amd64", "6.19.6-2~bpo13+1"),
            ("6.19.6+deb13-amd64-dbg", "6.19.6-2~bpo13+1"),
        ];
        let meta = package("6.12-amd64", "6.12.90-2", "linux-image-6.12.90+deb13.1-amd64");
        images.map(|(release, version)| package(release, version, "kmod")).into_iter().chain([meta]).collect()
    }

    #[test]
    fn a_name_means_the_newest_image_that_it_fits() {
        let listed = listed();
        let chosen = |wanted| choose(&listed, wanted).map_or("", |it| it.0);
        assert_eq!(chosen(None), "6.18.15+deb13-amd64");
        for (wanted, release) in [
            ("6.1", "6.1.0-60-amd64"),
            ("6.1.27", "6.1.0-9-amd64"),
            ("6.1.0-9", "6.1.0-9-amd64"),
            ("6.12", "6.12.90+deb13.1-amd64"),
            ("6.12.90+deb13", "6.12.90+deb13-amd64"),
            ("6.18", "6.18.15+deb13-amd64"),
            ("6.18.9-1~bpo13+1", "6.18.9+deb13-amd64"),
            ("6.18.9+deb13-amd64", "6.18.9+deb13-amd64"),
            ("6.18.1", ""),
            ("6.19", ""),
        ] {
            assert_eq!(chosen(Some(wanted)), release, "{wanted}");
        }
    }

    #[test]
    fn the_choices_are_listed_by_series() {
        assert_eq!(describe(Suite::Sid, &listed()), "\n  sid:\n    6.1.27 6.1.196\n    6.12.90\n    6.18.9 6.18.15");
    }
}
