//! Whether KVM works. On some hosts `/dev/kvm` opens and the guest then stalls, so only a real boot can tell.

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use super::cache::{BuildDirs, Cache, Step};
use super::tree;
use crate::error::{Error, IoContext, Result};
use crate::guest::{Accelerator, COMMAND_TIMEOUT, Guest, Parts};
use crate::host::process::Scratch;
use crate::judge::Judge;
use crate::lab::{Lab, Plan, ServerPlan};
use crate::qemu_args::MemorySize;

/// Under KVM a boot takes about a second. One that is this slow gains nothing over TCG.
const FAST_BOOT: Duration = Duration::from_secs(10);
const DEVICE: &str = "/dev/kvm";
const RESULT: &str = "verdict";
/// The cache's steps that hold the results of the two probes.
const FAST: &str = "kvm";
const AT_ANY_SPEED: &str = "kvm-asked";

/// Writes the register Scratch and reads it back. It needs no driver, which not every kernel has.
const REACH_ADAPTER: &str = r#"
    set -e
    address=$(lspci -D -d 1077:7322)
    cd "/sys/bus/pci/devices/${address%% *}"
    echo 1 >enable
    read -r bar _ <resource
    busybox devmem $((bar + 0x20)) 64 0x1122334455667788
    value=$(busybox devmem $((bar + 0x20)) 64)
    echo "the adapter's Scratch register reads $value"
    [[ $value = 0x1122334455667788 ]]"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AcceleratorChoice {
    /// KVM if it works and is fast, else TCG.
    Auto,
    Only(Accelerator),
}

impl AcceleratorChoice {
    pub(super) fn from_env() -> Result<Self> {
        std::env::var_os("QIBEMU_ACCEL").unwrap_or_default().to_string_lossy().parse()
    }
}

impl FromStr for AcceleratorChoice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "auto" | "" => Ok(Self::Auto),
            "kvm" => Ok(Self::Only(Accelerator::Kvm)),
            "tcg" => Ok(Self::Only(Accelerator::Tcg)),
            _ => Err(Error::UnknownAccelerator(text.into())),
        }
    }
}

/// Fails unless this user may use `/dev/kvm`.
pub fn open() -> std::io::Result<fs::File> {
    fs::File::options().read(true).write(true).open(DEVICE)
}

/// A probe's result holds for one QEMU, until the host restarts.
fn step(name: &str, qemu: &Path) -> Step {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    Step::new(name, "Trying KVM", &["2", &boot, &qemu.to_string_lossy()], &[RESULT])
}

/// What an earlier probe for [`AcceleratorChoice::Auto`] found.
pub fn remembered(cache: &Cache, qemu: &Path) -> Option<Accelerator> {
    let result = fs::read(cache.find(&step(FAST, qemu))?.join(RESULT)).ok()?;
    Some(if result == b"kvm" { Accelerator::Kvm } else { Accelerator::Tcg })
}

pub fn select(cache: &Cache, choice: AcceleratorChoice, parts: &Parts) -> Result<Accelerator> {
    match choice {
        AcceleratorChoice::Auto if open().is_ok() => choose(cache, parts),
        AcceleratorChoice::Auto | AcceleratorChoice::Only(Accelerator::Tcg) => Ok(Accelerator::Tcg),
        AcceleratorChoice::Only(Accelerator::Kvm) => require(cache, parts).map(|()| Accelerator::Kvm),
    }
}

fn choose(cache: &Cache, parts: &Parts) -> Result<Accelerator> {
    let works = |logs: &Path| match probe(parts, logs, FAST_BOOT) {
        Err(Error::NoKvm(cause)) => {
            log::debug!("KVM does not work here: {cause}");
            Ok(false)
        }
        other => other.map(|()| true),
    };
    let record =
        |BuildDirs { out, .. }: &BuildDirs| tree::write(&out.join(RESULT), if works(out)? { "kvm" } else { "tcg" });
    match cache.provide(&step(FAST, &parts.qemu), record) {
        // A cache that is shared, and read-only, cannot remember.
        Err(Error::CacheUnusable { .. }) if works(Scratch::new()?.path())? => Ok(Accelerator::Kvm),
        // A server that does not start says nothing of KVM, so that is not remembered either.
        Err(Error::CacheUnusable { .. } | Error::Server { .. }) => Ok(Accelerator::Tcg),
        probed => probed.map(|_| remembered(cache, &parts.qemu).unwrap_or(Accelerator::Tcg)),
    }
}

/// Only success is remembered, so a host that has been fixed works at once.
fn require(cache: &Cache, parts: &Parts) -> Result<()> {
    open().map_err(|cause| Error::NoKvm(format!("Cannot open {DEVICE}: {cause}")))?;
    if remembered(cache, &parts.qemu) == Some(Accelerator::Kvm) {
        return Ok(());
    }
    // The logs of a failure are quoted, and go with the scratch folder.
    let works = || probe(parts, Scratch::new()?.path(), COMMAND_TIMEOUT);
    let record = |BuildDirs { out, .. }: &BuildDirs| works().and_then(|()| tree::write(&out.join(RESULT), "kvm"));
    match cache.provide(&step(AT_ANY_SPEED, &parts.qemu), record) {
        Err(Error::CacheUnusable { .. }) => works(),
        probed => probed.map(drop),
    }
}

/// Boots a guest that has an adapter. Only [`Error::NoKvm`] says that KVM does not work.
fn probe(parts: &Parts, logs: &Path, timeout: Duration) -> Result<()> {
    let guest = Guest::new(Parts { accelerator: Accelerator::Kvm, ..parts.clone() });
    let guests = vec![Guest { memory: MemorySize::mib(512), ..guest }];
    let plan = Plan { boot_timeout: timeout, ..Plan::new(vec![ServerPlan::new(qibemu()?, &[])], guests) };
    let servers = plan.serve(logs)?;
    let lab = Lab::boot(plan, servers, &Judge::default(), logs);
    match lab.and_then(|lab| lab.nodes()[0].check(REACH_ADAPTER, timeout)) {
        Ok(_) => Ok(()),
        Err(error @ Error::Server { .. }) => Err(error),
        Err(error) => Err(Error::NoKvm(error.to_string())),
    }
}

/// The binary that serves adapters: this one, or for a test or a benchmark the one that `QIBEMU` names or Cargo built.
fn qibemu() -> Result<PathBuf> {
    let this = std::env::current_exe().at("find", "this program")?;
    let deps = this.parent().filter(|folder| folder.ends_with("deps"));
    let built = deps.map(|deps| std::env::var_os("QIBEMU").map_or_else(|| deps.with_file_name("qibemu"), Into::into));
    Ok(built.filter(|path| path.is_file()).unwrap_or(this))
}
