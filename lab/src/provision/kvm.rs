//! Whether KVM works. On some hosts `/dev/kvm` opens and the guest then stalls, so only a real boot can tell.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::str::FromStr;
use std::time::Duration;

use super::tree;
use crate::cache::{Cache, Step, Workshop};
use crate::error::{Error, IoContext, Result};
use crate::guest::{Accelerator, Guest, Parts};
use crate::node::{Node, PATIENCE};
use crate::process::Scratch;
use crate::qemu_args::{MemorySize, QemuArgs};
use crate::server::Server;

/// Under KVM a boot takes about a second. One that is this slow gains nothing over TCG.
const DEADLINE: Duration = Duration::from_secs(10);
const DEVICE: &str = "/dev/kvm";
const VERDICT: &str = "verdict";
/// The steps that hold the two verdicts.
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
    open().is_ok()
}

fn open() -> std::io::Result<fs::File> {
    fs::File::options().read(true).write(true).open(DEVICE)
}

/// A verdict holds for one QEMU, until the host restarts.
fn step(name: &str, qemu: &Path) -> Step {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    Step::new(name, "Trying KVM", &["2", &boot, &qemu.to_string_lossy()], &[VERDICT])
}

/// What an earlier probe for [`AcceleratorChoice::Auto`] found.
pub fn remembered(cache: &Cache, qemu: &Path) -> Option<Accelerator> {
    let verdict = fs::read(cache.find(&step(FAST, qemu))?.join(VERDICT)).ok()?;
    Some(if verdict == b"kvm" { Accelerator::Kvm } else { Accelerator::Tcg })
}

pub fn settle(cache: &Cache, choice: AcceleratorChoice, parts: &Parts) -> Result<Accelerator> {
    match choice {
        AcceleratorChoice::Auto if opens() => choose(cache, parts),
        AcceleratorChoice::Auto | AcceleratorChoice::Only(Accelerator::Tcg) => Ok(Accelerator::Tcg),
        AcceleratorChoice::Only(Accelerator::Kvm) => insist(cache, parts).map(|()| Accelerator::Kvm),
    }
}

fn choose(cache: &Cache, parts: &Parts) -> Result<Accelerator> {
    let works = |logs: &Path| match probe(parts, logs, DEADLINE) {
        Err(Error::NoKvm(cause)) => {
            log::debug!("KVM does not work here: {cause}");
            Ok(false)
        }
        other => other.map(|()| true),
    };
    let record =
        |Workshop { out, .. }: &Workshop| tree::write(&out.join(VERDICT), if works(out)? { "kvm" } else { "tcg" });
    match cache.provide(&step(FAST, &parts.qemu), record) {
        // A cache that is shared, and read-only, cannot remember.
        Err(Error::CacheUnusable { .. }) if works(Scratch::new()?.path())? => Ok(Accelerator::Kvm),
        // A server that does not start says nothing of KVM, so that is not remembered either.
        Err(Error::CacheUnusable { .. } | Error::Server { .. }) => Ok(Accelerator::Tcg),
        probed => probed.map(|_| remembered(cache, &parts.qemu).unwrap_or(Accelerator::Tcg)),
    }
}

/// Only success is remembered, so a host that has been mended works at once.
fn insist(cache: &Cache, parts: &Parts) -> Result<()> {
    open().map_err(|cause| Error::NoKvm(format!("Cannot open {DEVICE}: {cause}")))?;
    if remembered(cache, &parts.qemu) == Some(Accelerator::Kvm) {
        return Ok(());
    }
    // The logs of a failure are quoted, and go with the scratch folder.
    let works = || probe(parts, Scratch::new()?.path(), PATIENCE);
    let record = |Workshop { out, .. }: &Workshop| works().and_then(|()| tree::write(&out.join(VERDICT), "kvm"));
    match cache.provide(&step(AT_ANY_SPEED, &parts.qemu), record) {
        Err(Error::CacheUnusable { .. }) => works(),
        probed => probed.map(drop),
    }
}

/// Boots a guest that has an adapter. [`Error::NoKvm`] is a verdict, and any other error is none.
fn probe(parts: &Parts, logs: &Path, deadline: Duration) -> Result<()> {
    let server = Server::start(&qibemu()?, 1, &[], logs)?;
    let mut qemu = Command::new(&parts.qemu);
    qemu.args(QemuArgs::new(MemorySize::mib(512)).adapter(&server.sockets()[0])?.words());
    let guest = Guest::new("probe", Parts { accelerator: Accelerator::Kvm, ..parts.clone() }, logs);
    let reached = Node::boot_within(qemu, guest, None, deadline).and_then(|node| node.check(REACH_ADAPTER, deadline));
    server.check()?;
    reached.map(drop).map_err(|cause| Error::NoKvm(cause.to_string()))
}

/// The binary that serves adapters: this one, or for a test or a benchmark the one that Cargo built with it.
fn qibemu() -> Result<PathBuf> {
    let this = std::env::current_exe().at("find", "this program")?;
    let built = this.parent().filter(|folder| folder.ends_with("deps")).map(|folder| folder.with_file_name("qibemu"));
    Ok(built.filter(|path| path.is_file()).unwrap_or(this))
}
