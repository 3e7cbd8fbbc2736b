//! The requests that pause a server, and that move its state to or from a file.

use std::fs::{File, OpenOptions, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use nix::fcntl::OFlag;
use nix::sys::signal::{SigSet, Signal};
use qibemu_control::saved::MAX_BYTES;
use qibemu_control::{Done, Refusal};

use super::POLL_INTERVAL;
use crate::limits::PRIVATE;
use crate::runtime::Runtime;

pub(super) fn pause(runtime: &Runtime) -> Result<Done, Refusal> {
    runtime.pause()?;
    // Such a step has a thread of its own, which changes the player when it ends.
    while runtime.player.has_recording_step()
        && runtime.unless_paused().is_none()
        && runtime.threads.sleep(POLL_INTERVAL)
    {}
    Ok(Done {})
}

pub(super) fn save(runtime: &Runtime, path: &Path) -> Result<Done, Refusal> {
    let outcome = runtime.save().and_then(|bytes| Ok(write(path, &bytes)?));
    outcome.map_err(|cause| format!("cannot save to {path:?}: {cause}"))?;
    log::info!(target: "qibemu", "the state is saved in {path:?}");
    Ok(Done {})
}

pub(super) fn restore(runtime: &Runtime, path: &Path) -> Result<Done, Refusal> {
    let outcome = read(path).map_err(Refusal::from).and_then(|bytes| runtime.restore(&bytes));
    outcome.map_err(|cause| format!("cannot restore {path:?}: {cause}"))?;
    log::info!(target: "qibemu", "the state is restored from {path:?}");
    Ok(Done {})
}

/// A confined server cannot rename, so it writes in place. The checksum shows up a file that was not finished.
pub(super) fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // Past `ulimit -f` a write then fails, where it would have killed the server.
    SigSet::from(Signal::SIGXFSZ).thread_block()?;
    let mut file = open_regular(OpenOptions::new().write(true).create(true).mode(PRIVATE), path)?;
    file.set_permissions(Permissions::from_mode(PRIVATE))?;
    file.set_len(0)?;
    file.write_all(bytes)
}

/// Of a file that is too long, only enough to show that.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open_regular(OpenOptions::new().read(true), path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A FIFO or a device could keep the request waiting for ever.
fn open_regular(options: &mut OpenOptions, path: &Path) -> io::Result<File> {
    let file = options.custom_flags(OFlag::O_NONBLOCK.bits()).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}
