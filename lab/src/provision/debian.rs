//! Extracts Debian packages into a folder with mmdebstrap: no root, no install scripts, none of the host's apt state.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use parking_lot::Mutex;

use super::cache::{BuildDirs, Cache, Step};
use super::suite::Suite;
use super::tree;
use crate::error::{Error, Result};
use crate::host::process::run_tool;

const KEYRING: &str = "usr/share/keyrings/debian-archive-keyring.gpg";

/// Manuals and translations, and what mmdebstrap copies from the host or sets up for apt.
const CLUTTER: &[&str] = &[
    "dev",
    "etc/apt",
    "etc/hostname",
    "etc/resolv.conf",
    "var/cache/apt",
    "var/lib/apt",
    "usr/share/info",
    "usr/share/locale",
    "usr/share/man",
];

/// Fails unless this host can fetch packages.
pub fn check_host() -> Result<()> {
    if !cfg!(target_arch = "x86_64") {
        return Err(Error::ForeignHost);
    }
    let has_apt = ["apt-get", "dpkg-deb"].into_iter().all(|program| which::which(program).is_ok());
    if has_apt { Ok(()) } else { Err(Error::NoApt) }
}

/// Extracts `packages`, which spaces separate, and all that they depend on, into the new folder `into`.
pub fn extract(dirs: &BuildDirs, suite: Suite, packages: &str, into: &Path) -> Result<()> {
    extract_with(dirs, suite, packages, "", into)
}

/// As [`extract`], and adds the packages `bare` without those that they depend on. Of one that is named as `src:NAME`,
/// the files of the source package are left in `into`.
pub fn extract_with(dirs: &BuildDirs, suite: Suite, packages: &str, bare: &str, into: &Path) -> Result<()> {
    run(dirs, suite, packages, bare, &[], into)
}

/// As [`extract`], and leaves each package's install scripts in a folder of its own under `scripts`.
pub fn extract_with_scripts(dirs: &BuildDirs, suite: Suite, packages: &str, scripts: &Path, into: &Path) -> Result<()> {
    let scripts = shell_words::quote(&scripts.to_string_lossy()).into_owned();
    let unpack = format!(r#"for deb in *.deb; do dpkg-deb --control "$deb" {scripts}/"$deb" || exit; done"#);
    let hook = format!(r#"--extract-hook=mkdir {scripts} && cd "$1/var/cache/apt/archives" && {unpack}"#);
    run(dirs, suite, packages, "", &[hook], into)
}

fn run(dirs: &BuildDirs, suite: Suite, packages: &str, bare: &str, options: &[String], into: &Path) -> Result<()> {
    check_host()?;
    let sources = suite.sources()?;
    let mut command = mmdebstrap(dirs.cache)?;
    command.args(["--mode=chrootless", "--variant=extract", "--format=directory"]);
    // The second check is against install scripts that run as root outside a chroot, and extraction runs none.
    command.args(["--skip=check/signed-by", "--skip=check/chrootless"]);
    let included = Vec::from_iter(packages.split_whitespace()).join(",");
    command.arg(format!("--include={included}")).env("TMPDIR", &dirs.scratch);

    let settings = dirs.scratch.join("apt.conf");
    tree::write(&settings, network_settings()?)?;
    command.arg("--aptopt").arg(settings);
    if suite != suite.base() {
        command.arg(format!(r#"--aptopt=APT::Default-Release "{suite}""#));
    }
    let apt_get = r#"APT_CONFIG="$MMDEBSTRAP_APT_CONFIG" apt-get"#;
    let (source_packages, bare): (Vec<&str>, Vec<&str>) =
        bare.split_whitespace().partition(|name| name.starts_with("src:"));
    let mut lines = Vec::from_iter(sources.iter().map(|source| format!("deb {source}")));
    if !source_packages.is_empty() {
        lines.extend(sources.iter().map(|source| format!("deb-src {source}")));
        let names = shell_words::join(source_packages.iter().map(|name| name.trim_start_matches("src:")));
        command.arg(format!(r#"--extract-hook=cd "$1" && {apt_get} source --download-only {names}"#));
    }
    if !bare.is_empty() {
        let download = format!("{apt_get} download {}", shell_words::join(bare));
        let unpack = r#"for deb in *.deb; do dpkg-deb --extract "$deb" . && rm "$deb" || exit; done"#;
        command.arg(format!(r#"--extract-hook=cd "$1" && {download} && {unpack}"#));
    }
    command.args(options).arg("--").arg(suite.base().to_string()).arg(into).args(lines);

    dirs.progress.set_message("downloading and unpacking");
    run_tool(&mut command).map_err(|error| error.while_downloading("Debian's packages", suite.advice()))?;
    tree::remove(into, CLUTTER);
    Ok(())
}

/// For apt. The host's proxy still applies, and apt's own user may not be able to enter the cache.
pub fn network_settings() -> Result<String> {
    let proxies = run_tool(Command::new("apt-config").args(["dump", "Acquire::http", "Acquire::https"]))?;
    Ok(proxies + "Acquire::Retries \"3\";\nAPT::Sandbox::User \"root\";\n")
}

/// The keys that sign Debian's suites.
pub fn keyring(cache: &Cache) -> Result<PathBuf> {
    Ok(if host_has_mmdebstrap() { "/".into() } else { fetch_mmdebstrap(cache)? }.join(KEYRING))
}

fn host_has_mmdebstrap() -> bool {
    which::which("mmdebstrap").is_ok() && Path::new("/").join(KEYRING).exists()
}

const SOURCES_ADVICE: &str = "mend this host's apt sources, or install mmdebstrap and debian-archive-keyring";

/// The host's mmdebstrap, or else a private one.
fn mmdebstrap(cache: &Cache) -> Result<Command> {
    let mut command = Command::new("mmdebstrap");
    if !host_has_mmdebstrap() {
        let root = fetch_mmdebstrap(cache)?;
        // A minimal host lacks Perl's standard modules, which were then unpacked beside mmdebstrap.
        let modules = ["usr/share/perl", "usr/lib/x86_64-linux-gnu/perl"].map(|base| tree::list(&root.join(base)));
        let path = env::var_os("PATH").unwrap_or_default();
        command.env("PERL5LIB", search_path(modules.into_iter().flatten().flatten()));
        command.env("PATH", search_path([root.join("usr/bin")].into_iter().chain(env::split_paths(&path))));
    }
    command.arg("--keyring").arg(keyring(cache)?);
    Ok(command)
}

pub fn search_path(folders: impl Iterator<Item = PathBuf>) -> OsString {
    env::join_paths(folders).expect("the cache's path has no colon")
}

/// Takes mmdebstrap, today's keyring and, if the host has only its core, Perl, from the host's own sources.
fn fetch_mmdebstrap(cache: &Cache) -> Result<PathBuf> {
    // Two steps start at once, and only one should announce this.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    // It runs on the host's Perl, so another release of the host needs another copy.
    let host = std::fs::read_to_string("/etc/os-release").unwrap_or_default();
    let step = Step::new("mmdebstrap", "Fetching mmdebstrap", &["1", &host], &["usr/bin/mmdebstrap", KEYRING]);
    cache.provide(&step, |dirs| {
        let scratch = &dirs.scratch;
        let settings = scratch.join("apt.conf");
        tree::write(&settings, private_apt_settings(scratch))?;
        tree::write(&scratch.join("lists/partial/.keep"), "")?;
        tree::write(&scratch.join("archives/partial/.keep"), "")?;
        let archives = scratch.join("archives");
        let apt_get = |args: &[&str]| {
            run_tool(Command::new("apt-get").arg("-qqyc").arg(&settings).args(args).current_dir(&archives))
        };

        // One broken source among the host's is no reason to stop, but may be why the packages are not found.
        let updated = apt_get(&["update", "--error-on=any"]);
        let mut fetched = apt_get(&["download", "mmdebstrap", "debian-archive-keyring"]);
        if fetched.is_ok() && run_tool(Command::new("/usr/bin/perl").args(["-MPod::Usage", "-e1"])).is_err() {
            fetched = apt_get(&["install", "--download-only", "perl"]);
        }
        fetched.map_err(|error| updated.err().unwrap_or(error).while_downloading("mmdebstrap", SOURCES_ADVICE))?;
        for package in tree::list(&archives)? {
            if package.extension().is_some_and(|extension| extension == "deb") {
                run_tool(Command::new("dpkg-deb").arg("--extract").arg(package).arg(&dirs.out))?;
            }
        }
        Ok(())
    })
}

/// Keeps apt's lists and downloads in `folder`, and turns off the host's hooks, which would touch the host's own.
fn private_apt_settings(folder: &Path) -> String {
    let folder = folder.display();
    format!(
        r#"#clear APT::Update;
#clear DPkg;
#clear Acquire::IndexTargets::deb::DEP-11;
Dir::State::lists "{folder}/lists";
Dir::State::extended_states "{folder}/extended_states";
Dir::Cache "{folder}";
Dir::Cache::archives "{folder}/archives";
Dir::Log "{folder}";
Debug::NoLocking "true";
APT::Install-Recommends "false";
APT::Sandbox::User "root";
Acquire::Languages "none";
"#
    )
}
