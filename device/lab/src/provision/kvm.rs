//! Whether KVM works. On some hosts `/dev/kvm` opens and the guest then stalls, so only a real boot can tell.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::str::FromStr;
use std::time::Duration;

use super::tree;
use crate::cache::{Cache, Step};
use crate::error::{Error, Result};
use crate::guest::{Accelerator, Guest, Parts};
use crate::node::{Node, PATIENCE};
use crate::process::Scratch;
use crate::qemu_args::{MemorySize, QemuArgs};

/// Under KVM a boot takes about a second. One that is this slow gains nothing over TCG.
const DEADLINE: Duration = Duration::from_secs(10);
const VERDICT: &str = "verdict";

/// What a user asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AcceleratorChoice {
    /// KVM if it works and is fast, else TCG.
    Auto,
    /// This one or none.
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

/// Whether this user may use `/dev/kvm`.
pub fn opens() -> bool {
    fs::File::options().read(true).write(true).open("/dev/kvm").is_ok()
}

/// A verdict holds for one QEMU, until the host restarts.
fn step(qemu: &Path) -> Step {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    Step::new("kvm", "Trying KVM", &["1", &boot, &qemu.to_string_lossy()], &[VERDICT])
}

/// What an earlier probe found.
pub fn remembered(cache: &Cache, qemu: &Path) -> Option<Accelerator> {
    let verdict = fs::read(cache.find(&step(qemu))?.join(VERDICT)).ok()?;
    Some(if verdict == b"kvm" { Accelerator::Kvm } else { Accelerator::Tcg })
}

pub fn settle(cache: &Cache, choice: AcceleratorChoice, parts: &Parts) -> Result<Accelerator> {
    match choice {
        AcceleratorChoice::Auto => probe(cache, parts),
        AcceleratorChoice::Only(Accelerator::Tcg) => Ok(Accelerator::Tcg),
        AcceleratorChoice::Only(Accelerator::Kvm) => {
            if remembered(cache, &parts.qemu) != Some(Accelerator::Kvm) {
                boot(parts, Scratch::new()?.path(), PATIENCE).map_err(|cause| Error::NoKvm(cause.to_string()))?;
            }
            Ok(Accelerator::Kvm)
        }
    }
}

fn probe(cache: &Cache, parts: &Parts) -> Result<Accelerator> {
    if !opens() {
        return Ok(Accelerator::Tcg);
    }
    let verdict = |logs: &Path| if boots(parts, logs) { "kvm" } else { "tcg" };
    match cache.provide(&step(&parts.qemu), |workshop| tree::write(&workshop.out.join(VERDICT), verdict(&workshop.out)))
    {
        // A cache that is shared, and read-only, cannot remember.
        Err(Error::CacheUnusable { .. }) if boots(parts, Scratch::new()?.path()) => Ok(Accelerator::Kvm),
        Err(Error::CacheUnusable { .. }) => Ok(Accelerator::Tcg),
        probed => probed.map(|_| remembered(cache, &parts.qemu).unwrap_or(Accelerator::Tcg)),
    }
}

fn boots(parts: &Parts, logs: &Path) -> bool {
    boot(parts, logs, DEADLINE).inspect_err(|error| log::debug!("KVM does not work here: {error}")).is_ok()
}

fn boot(parts: &Parts, logs: &Path, deadline: Duration) -> Result<()> {
    let mut qemu = Command::new(&parts.qemu);
    qemu.args(QemuArgs::new(MemorySize::mib(512)).words());
    let guest = Guest::new("probe", Parts { accelerator: Accelerator::Kvm, ..parts.clone() }, logs);
    Node::boot_within(qemu, guest, None, deadline)?.check("true", deadline).map(drop)
}
