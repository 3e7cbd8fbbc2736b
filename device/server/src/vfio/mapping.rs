//! A client's file in our address space, and what happens when the client takes its pages away.
//!
//! Touching a page that a file has lost, or has no room for, raises SIGBUS. No check beforehand can rule that out, and
//! a seal does not either for huge pages. So the handler puts scratch memory in the page's place, which lets the copy
//! finish, and leaves word that it was in vain.

#![allow(unsafe_code, reason = "mmap and a signal handler")]

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering, compiler_fence};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::{io, ptr};

use nix::libc::{self, c_int, c_void, siginfo_t};
use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet, Signal};
use vm_memory::MmapRegion;

/// A multiple of every ordinary page size.
const PATCH_BYTES: usize = 64 << 10;

/// The size and the owner of each mapping, by its address.
type Register = BTreeMap<usize, (usize, Damage)>;

/// The handler may take this lock: a fault comes from a copy, and no thread copies while it holds the lock.
fn register() -> MutexGuard<'static, Register> {
    static REGISTER: Mutex<Register> = Mutex::new(BTreeMap::new());
    REGISTER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether some mappings have been patched, and no longer show their files.
#[derive(Clone, Default)]
pub(crate) struct Damage(Arc<AtomicBool>);

impl Damage {
    /// It takes in every copy that this thread has made.
    #[inline]
    pub fn is_done(&self) -> bool {
        compiler_fence(Ordering::SeqCst);
        self.0.load(Ordering::Relaxed)
    }
}

/// Unlike a region that `vm-memory` maps, it holds no descriptor.
pub(crate) struct Mapping {
    pub region: MmapRegion,
}

impl Mapping {
    pub fn new(file: &File, size: usize, writable: bool, damage: Damage) -> io::Result<Self> {
        static CATCH: Once = Once::new();
        CATCH.call_once(|| set_handler(SigHandler::SigAction(on_bus_error)));

        let protection = libc::PROT_READ | if writable { libc::PROT_WRITE } else { 0 };
        let flags = libc::MAP_SHARED | libc::MAP_NORESERVE;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { libc::mmap(ptr::null_mut(), size, protection, flags, file.as_raw_fd(), 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        register().insert(start.addr(), (size, damage));
        // SAFETY: that is the mapping just made, and it lasts until `drop`.
        let region = unsafe { MmapRegion::build_raw(start.cast(), size, protection, flags) };
        Ok(Self { region: region.expect("a mapping starts on a page") })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        register().remove(&self.region.as_ptr().addr());
        // SAFETY: the mapping is ours, and every slice of it borrows `self`.
        unsafe { libc::munmap(self.region.as_ptr().cast(), self.region.size()) };
    }
}

fn set_handler(handler: SigHandler) {
    // SAFETY: our handler allocates nothing, and takes only the lock of `register`.
    unsafe { signal::sigaction(Signal::SIGBUS, &SigAction::new(handler, SaFlags::empty(), SigSet::empty())) }
        .expect("SIGBUS can be caught");
}

extern "C" fn on_bus_error(_: c_int, info: *mut siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`, which has an address for these codes.
    let address =
        unsafe { matches!((*info).si_code, libc::BUS_ADRERR | libc::BUS_MCEERR_AR).then(|| (*info).si_addr()) };
    if !address.is_some_and(patch) {
        set_handler(SigHandler::SigDfl);
        let _ = signal::raise(Signal::SIGBUS);
    }
}

/// False if the address is in no client's file.
fn patch(address: *mut c_void) -> bool {
    let register = register();
    let below = register.range(..=address.addr()).next_back();
    let Some((&start, (size, damage))) = below.filter(|(start, (size, _))| address.addr() - **start < *size) else {
        return false;
    };
    damage.0.store(true, Ordering::Relaxed);
    let near = (address.addr() - start) / PATCH_BYTES * PATCH_BYTES;
    // A mapping of huge pages cannot be cut so fine. Any other could be too large to replace whole.
    [(near, PATCH_BYTES.min(size - near)), (0, *size)].into_iter().any(|(offset, length)| {
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let place = address.with_addr(start + offset);
        // SAFETY: the range lies in a live `Mapping`, whose bytes may change at any time in any case.
        unsafe { libc::mmap(place, length, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) == place }
    })
}
