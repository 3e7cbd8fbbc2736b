//! What a suite lists of the kernel's packages, and single ones from it, through an apt with none of the host's state.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use super::cache::Cache;
use super::suite::Suite;
use super::{debian, tree};
use crate::error::{IoContext, Result};
use crate::host::process::{Scratch, run_tool};

/// apt reads the host's settings before its command line, so only a file can keep it from them.
const SETTINGS: &str = r#"Dir::Etc::parts "/dev/null";
Dir::Etc::main "/dev/null";
APT::Architecture "amd64";
APT::Architectures "amd64";
Acquire::Languages "none";
Debug::NoLocking "true";
"#;

/// One version of a binary package.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Package {
    pub name: String,
    pub version: String,
    /// The bytes to download.
    pub size: u64,
    /// The names of those that it depends on.
    pub depends: Vec<String>,
    /// The source package that a signed image was made from, such as `linux` or `linux-6.12`.
    pub built_using: Option<String>,
}

pub struct Index {
    pub suite: Suite,
    /// Those whose names start with `linux-`.
    pub packages: Vec<Package>,
    /// What apt takes for `/`.
    root: Scratch,
}

impl Index {
    /// Downloads the suite's lists, and checks their signatures.
    pub fn fetch(cache: &Cache, suite: Suite) -> Result<Self> {
        debian::check_host()?;
        let mut index = Self { suite, packages: Vec::new(), root: Scratch::on_disk()? };
        let root = index.root.path();
        tree::write(&root.join("apt.conf"), debian::network_settings()? + SETTINGS)?;
        tree::write(&root.join("etc/apt/trusted.gpg.d/debian.gpg"), tree::read(&debian::keyring(cache)?)?)?;
        for file in ["var/lib/apt/lists/partial/.keep", "var/cache/apt/archives/partial/.keep", "var/lib/dpkg/status"] {
            tree::write(&root.join(file), "")?;
        }
        index.update(&["deb"])?;
        index.packages = parse(&run_tool(index.apt("apt-cache").args(["show", "^linux-"]))?);
        Ok(index)
    }

    /// Unpacks these packages, without those that they depend on, into a folder.
    pub fn extract(&self, packages: &[&Package], into: &Path) -> Result<()> {
        fs::create_dir_all(into).at("create", into)?;
        let downloads = tempfile::tempdir_in(into).at("create", into)?;
        let names = packages.iter().map(|package| format!("{}={}", package.name, package.version));
        self.download(self.apt("apt-get").arg("download").args(names).current_dir(downloads.path()))?;
        let unpack = |file| run_tool(Command::new("dpkg-deb").arg("--extract").arg(file).arg(into)).map(drop);
        tree::list(downloads.path())?.into_iter().try_for_each(unpack)
    }

    /// Downloads the files of a source package into a folder.
    pub fn download_source(&self, name: &str, version: &str, into: &Path) -> Result<()> {
        self.update(&["deb", "deb-src"])?;
        fs::create_dir_all(into).at("create", into)?;
        let options = ["source", "--download-only", "--only-source", &format!("{name}={version}")];
        self.download(self.apt("apt-get").args(options).current_dir(into))
    }

    fn update(&self, kinds: &[&str]) -> Result<()> {
        let sources = self.suite.sources()?;
        let lines = kinds.iter().flat_map(|kind| sources.iter().map(move |source| format!("{kind} {source}\n")));
        tree::write(&self.root.path().join("etc/apt/sources.list"), String::from_iter(lines))?;
        self.download(self.apt("apt-get").args(["update", "-o", "APT::Update::Error-Mode=any"]))
    }

    fn download(&self, apt_get: &mut Command) -> Result<()> {
        let failed = |error: crate::Error| error.while_downloading("Debian's packages", self.suite.advice());
        run_tool(apt_get.arg("-qq")).map(drop).map_err(failed)
    }

    fn apt(&self, program: &str) -> Command {
        let (mut apt, root) = (Command::new(program), self.root.path());
        apt.env("APT_CONFIG", root.join("apt.conf")).arg("-o").arg(format!("Dir={}/", root.display()));
        apt.arg("-o").arg(format!("Dir::State::status={}", root.join("var/lib/dpkg/status").display()));
        apt
    }
}

/// Reads what `apt-cache show` prints.
fn parse(records: &str) -> Vec<Package> {
    let package = |record: &str| {
        let fields = BTreeMap::from_iter(record.lines().filter_map(|line| line.split_once(": ")));
        let depends = fields.get("Depends").into_iter().flat_map(|it| it.split([',', '|']));
        Some(Package {
            name: (*fields.get("Package")?).into(),
            version: (*fields.get("Version")?).into(),
            size: fields.get("Size")?.parse().ok()?,
            depends: depends.filter_map(|it| it.split_whitespace().next()).map(String::from).collect(),
            built_using: fields.get("Built-Using").and_then(|it| it.split_whitespace().next()).map(String::from),
        })
    };
    records.split("\n\n").filter_map(package).collect()
}
