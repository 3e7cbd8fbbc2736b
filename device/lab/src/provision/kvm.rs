//! Whether KVM works. On some hosts `/dev/kvm` opens and the guest then stalls, so only a real boot can tell.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::tree;
use crate::cache::{Cache, Step};
use crate::error::{Error, Result};
use crate::guest::{Accelerator, Guest, Parts};
use crate::node::Node;
use crate::process::Scratch;
use crate::qemu_args::{MemorySize, QemuArgs};

/// Under KVM a boot takes about a second. One that is this slow gains nothing over TCG.
const DEADLINE: Duration = Duration::from_secs(10);
const VERDICT: &str = "verdict";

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

pub fn probe(cache: &Cache, parts: &Parts) -> Result<Accelerator> {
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
    let mut qemu = Command::new(&parts.qemu);
    qemu.args(QemuArgs::new(MemorySize::mib(512)).words());
    let guest = Guest::new("probe", Parts { accelerator: Accelerator::Kvm, ..parts.clone() }, logs);
    let works = Node::boot_within(qemu, guest, None, DEADLINE).and_then(|node| node.check("true", DEADLINE));
    works.inspect_err(|error| log::debug!("KVM does not work here: {error}")).is_ok()
}
