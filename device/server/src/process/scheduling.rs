//! Asks the host's scheduler to run a thread soon after it wakes.
//!
//! Guests that poll never sleep. Where they hold every core, a thread that wakes would wait milliseconds for its turn.
//! From Linux 6.12 on, one with a shorter time slice goes first. That needs no privilege, and gives it no more time.

#![allow(unsafe_code, reason = "neither the C library nor nix wraps these two system calls")]

use std::time::Duration;
use std::{io, mem};

use nix::errno::Errno;
use nix::libc::{self, sched_attr};

/// The shortest that Linux allows.
const SLICE: Duration = Duration::from_micros(100);

/// Shortens the calling thread's time slice. Its policy and its niceness stay as the user set them.
pub(crate) fn wake_promptly() {
    if let Err(error) = shorten_slice() {
        log::debug!(target: "qibemu", "a thread keeps the host's usual time slice: {error}");
    }
}

fn shorten_slice() -> io::Result<()> {
    let mut attributes = attributes()?;
    if attributes.sched_policy == libc::SCHED_OTHER.cast_unsigned() {
        attributes.sched_runtime = SLICE.subsec_nanos().into();
        // SAFETY: the kernel reads as many bytes as the structure's own `size` says, and it set that itself.
        Errno::result(unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) })?;
    }
    Ok(())
}

fn attributes() -> io::Result<sched_attr> {
    // SAFETY: it holds only integers.
    let mut attributes: sched_attr = unsafe { mem::zeroed() };
    // SAFETY: the kernel writes no more than the size that it is given.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size_of::<sched_attr>(), 0)
    })?;
    Ok(attributes)
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn the_slice_is_short_and_the_niceness_stays() {
        let on_own_thread = || {
            let niceness = rustix::process::nice(1).unwrap();
            let usual = attributes().unwrap().sched_runtime;
            shorten_slice().unwrap();
            let after = attributes().unwrap();
            // A kernel that has no such slices gives 0.
            assert_eq!((after.sched_nice, after.sched_runtime), (niceness, usual.min(100_000)));
        };
        thread::spawn(on_own_thread).join().unwrap();
    }
}
