//! The guests' root disk: Debian 13's RDMA tools and a shell, with no kernel and nothing of ours.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::cache::{Cache, Step};
use super::debian;
use super::install_scripts;
use super::suite::Suite;
use super::toolchain::Toolchain;
use crate::error::{Error, Result};

const IMAGE: &str = "root.squashfs";

const RDMA: &str = "rdma-core ibverbs-providers ibverbs-utils rdmacm-utils infiniband-diags opensm perftest";
const SYSTEM: &str =
    "base-files base-passwd netbase libc-bin kmod mount util-linux procps pciutils iproute2 iputils-ping kexec-tools";
const SHELL: &str = "bash dash coreutils diffutils findutils grep sed mawk busybox";

/// With these `extra` packages.
pub fn step(extra: &[&str]) -> Step {
    let title = if extra.is_empty() { String::new() } else { format!(" and {}", extra.join(", ")) };
    let accounts: &[_] = if extra.is_empty() { &[] } else { &[install_scripts::ACCOUNTS_REVISION] };
    let inputs = [&[install_scripts::REVISION, RDMA, SYSTEM, SHELL], extra, accounts].concat();
    Step::new("tools", format!("Fetching the guest tools{title}"), &inputs, &[IMAGE])
}

/// The disk, with these `extra` packages.
pub fn provide(cache: &Cache, toolchain: &Toolchain, extra: &[String]) -> Result<PathBuf> {
    let is_plain = |character: char| character.is_ascii_lowercase() || character.is_ascii_digit();
    let is_name = |name: &str| name.starts_with(is_plain) && name.chars().all(|it| is_plain(it) || "+-.".contains(it));
    if let Some(name) = extra.iter().find(|name| !is_name(name)) {
        return Err(Error::BadPackage(name.clone()));
    }
    let extra = Vec::from_iter(extra.iter().map(String::as_str).collect::<BTreeSet<_>>());
    let folder = cache.provide(&step(&extra), |dirs| {
        let [root, scripts] = ["tree", "scripts"].map(|name| dirs.scratch.join(name));
        let packages = format!("{RDMA} {SYSTEM} {SHELL} {}", extra.join(" "));
        debian::extract_with_scripts(dirs, Suite::Trixie, &packages, &scripts, &root)
            .map_err(|error| name_unknown(error, &extra))?;
        if let Some(name) = extra.iter().find(|name| was_misread(name, &root)) {
            return Err(Error::NoSuchPackage(name.to_string()));
        }
        install_scripts::configure(&root)?;
        if !extra.is_empty() {
            install_scripts::add_accounts(&root, &scripts)?;
        }
        dirs.progress.set_message("making the disk");
        toolchain.pack(&root, &dirs.out.join(IMAGE))
    })?;
    Ok(folder.join(IMAGE))
}

/// apt fails in one way for a mirror that is down and for a name that is wrong. Only its words tell them apart.
fn name_unknown(error: Error, wanted: &[&str]) -> Error {
    let Error::Download { output, .. } = &error else { return error };
    let is_unknown = |name: &&str| {
        // apt takes a last + or - for an order to install or remove.
        let stem = name.strip_suffix(['+', '-']).unwrap_or(name);
        let findings = [name, stem].map(|it| {
            [format!("E: Unable to locate package {it}"), format!("E: Package '{it}' has no installation candidate")]
        });
        output.lines().any(|line| findings.iter().flatten().any(|finding| line.trim() == finding))
    };
    let unknown: Vec<_> = wanted.iter().copied().filter(is_unknown).collect();
    if unknown.is_empty() { error } else { Error::NoSuchPackage(unknown.join(" or ")) }
}

/// apt reads an unknown name such as `b.` or `bc-` as a pattern or an order, and succeeds. Each real package has a
/// folder of documents.
fn was_misread(name: &str, root: &Path) -> bool {
    (name.contains(['.', '+']) || name.ends_with('-'))
        && root.join("usr/share/doc").join(name).symlink_metadata().is_err()
}
