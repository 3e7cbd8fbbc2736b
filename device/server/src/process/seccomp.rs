//! The system calls that a running server may make.
//!
//! Any other fails with ENOSYS. A C library takes that for an old kernel and tries the older call, so one that is newer
//! than this list still works. That is also how `clone3`, whose flags no filter can see, becomes `clone`.

use std::collections::BTreeMap;
use std::{env, process};

use nix::libc::{self, c_int, c_long};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use crate::limits::PRIVATE;

/// Allowed with any arguments.
#[rustfmt::skip]
const FREE: &[c_long] = &[
    // Descriptors that we hold
    libc::SYS_read, libc::SYS_readv, libc::SYS_pread64, libc::SYS_write, libc::SYS_writev, libc::SYS_lseek,
    libc::SYS_close, libc::SYS_accept4, libc::SYS_recvfrom, libc::SYS_recvmsg, libc::SYS_sendto, libc::SYS_sendmsg,
    libc::SYS_shutdown, libc::SYS_getsockopt, libc::SYS_setsockopt,
    // Recordings, /proc, the symbols for a backtrace, and removing our sockets
    libc::SYS_openat, libc::SYS_fstat, libc::SYS_newfstatat, libc::SYS_statx, libc::SYS_readlinkat, libc::SYS_getcwd,
    libc::SYS_flock, libc::SYS_ftruncate, libc::SYS_unlinkat,
    // Memory
    libc::SYS_brk, libc::SYS_munmap, libc::SYS_mremap, libc::SYS_madvise, libc::SYS_membarrier,
    // Time and waiting
    libc::SYS_futex, libc::SYS_ppoll, libc::SYS_nanosleep, libc::SYS_clock_nanosleep, libc::SYS_clock_gettime,
    libc::SYS_gettimeofday, libc::SYS_timerfd_settime, libc::SYS_timerfd_gettime, libc::SYS_sched_yield,
    libc::SYS_restart_syscall,
    // The life of a thread
    libc::SYS_set_robust_list, libc::SYS_rseq, libc::SYS_sched_getaffinity, libc::SYS_getcpu, libc::SYS_getpid,
    libc::SYS_gettid, libc::SYS_getrandom, libc::SYS_exit, libc::SYS_exit_group,
    // Our own signals
    libc::SYS_rt_sigaction, libc::SYS_rt_sigprocmask, libc::SYS_rt_sigreturn, libc::SYS_rt_sigtimedwait,
    libc::SYS_sigaltstack,
];

/// The older forms of some of those, which only x86-64 has.
#[cfg(target_arch = "x86_64")]
const FREE_OLD: &[c_long] =
    &[libc::SYS_open, libc::SYS_stat, libc::SYS_lstat, libc::SYS_readlink, libc::SYS_unlink, libc::SYS_poll];
#[cfg(not(target_arch = "x86_64"))]
const FREE_OLD: &[c_long] = &[];

pub fn apply(may_connect: bool) -> Result<(), seccompiler::Error> {
    seccompiler::apply_filter_all_threads(&program(may_connect)?)
}

fn program(may_connect: bool) -> Result<BpfProgram, BackendError> {
    let bits = |index, mask: c_int, value: c_int| {
        let masked = SeccompCmpOp::MaskedEq(mask.cast_unsigned().into());
        SeccompCondition::new(index, SeccompCmpArgLen::Dword, masked, value.cast_unsigned().into())
    };
    let masked = |index, mask, value| SeccompRule::new(vec![bits(index, mask, value)?]);
    let one_of = |index, values: &[c_int]| -> Result<Vec<_>, _> {
        values.iter().map(|&value| masked(index, !0, value)).collect()
    };
    let file_commands = [libc::F_GETFD, libc::F_SETFD, libc::F_GETFL, libc::F_SETFL, libc::F_DUPFD_CLOEXEC];

    let mut rules: BTreeMap<_, _> = FREE.iter().chain(FREE_OLD).map(|&call| (call, Vec::new())).collect();
    rules.extend([
        (libc::SYS_clone, vec![masked(0, libc::CLONE_THREAD, libc::CLONE_THREAD)?]),
        (libc::SYS_mmap, vec![masked(2, libc::PROT_EXEC, 0)?]),
        (libc::SYS_mprotect, vec![masked(2, libc::PROT_EXEC, 0)?]),
        // For `abort`
        (libc::SYS_tgkill, one_of(0, &[process::id().cast_signed()])?),
        // For a recording into a file that others could read
        (libc::SYS_fchmod, one_of(1, &[PRIVATE.cast_signed()])?),
        (libc::SYS_fcntl, one_of(1, &file_commands)?),
        (libc::SYS_ioctl, one_of(1, &[FIONBIO])?),
        (libc::SYS_prctl, one_of(0, &[libc::PR_SET_NAME])?),
        // 0 is the calling thread.
        (libc::SYS_sched_setattr, one_of(0, &[0])?),
        (libc::SYS_sched_getattr, one_of(0, &[0])?),
    ]);
    if may_connect {
        let kind = !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK);
        let unix_stream = SeccompRule::new(vec![bits(0, !0, libc::AF_UNIX)?, bits(1, kind, libc::SOCK_STREAM)?])?;
        rules.extend([(libc::SYS_socket, vec![unix_stream]), (libc::SYS_connect, Vec::new())]);
    }
    let refuse = SeccompAction::Errno(libc::ENOSYS.cast_unsigned());
    SeccompFilter::new(rules, refuse, SeccompAction::Allow, env::consts::ARCH.try_into()?)?.try_into()
}

#[allow(clippy::cast_possible_truncation, clippy::unnecessary_cast, reason = "its type depends on the C library")]
const FIONBIO: c_int = libc::FIONBIO as c_int;

#[cfg(test)]
mod tests {
    use std::backtrace::Backtrace;
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;
    use std::process::Command;
    use std::{io, panic, thread};

    use nix::errno::Errno;
    use nix::sys::signal::kill;
    use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
    use nix::unistd::{Pid, execv};
    use vm_memory::MmapRegion;

    use super::*;

    /// Runs `work` on a thread that alone has the filter.
    fn confined<T: Send>(may_connect: bool, work: impl FnOnce() -> T + Send) -> T {
        let confined_work = || {
            seccompiler::apply_filter(&program(may_connect).unwrap()).unwrap();
            work()
        };
        thread::scope(|scope| scope.spawn(confined_work).join().unwrap())
    }

    fn open_socket(family: AddressFamily, kind: SockType) -> io::Result<()> {
        Ok(socket(family, kind, SockFlag::SOCK_CLOEXEC, None).map(drop)?)
    }

    #[test]
    fn what_works_without_the_filter_is_refused_with_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let code = || MmapRegion::<()>::build(None, 4096, libc::PROT_EXEC, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let attempts: [(&str, &(dyn Fn() -> io::Result<()> + Sync)); 8] = [
            ("a child", &|| Command::new("true").status().map(drop)),
            ("TCP", &|| open_socket(AddressFamily::Inet, SockType::Stream)),
            ("UDP", &|| open_socket(AddressFamily::Inet, SockType::Datagram)),
            ("a Unix datagram", &|| open_socket(AddressFamily::Unix, SockType::Datagram)),
            ("a signal", &|| Ok(kill(Pid::this(), None)?)),
            ("chmod", &|| fs::set_permissions(&file, Permissions::from_mode(0o600))),
            ("sharing a file", &|| file.as_file().set_permissions(Permissions::from_mode(0o644))),
            ("new code", &|| code().map(drop).map_err(|_| io::Error::last_os_error())),
        ];
        for (name, attempt) in attempts {
            attempt().expect(name);
            assert_eq!(confined(true, attempt).expect_err(name).raw_os_error(), Some(libc::ENOSYS), "{name}");
        }
    }

    #[test]
    fn exec_is_refused_before_the_kernel_looks_for_the_program() {
        let exec = || execv(c"/no/such/program", &[c"program"]).unwrap_err();
        assert_eq!([exec(), confined(true, exec)], [Errno::ENOENT, Errno::ENOSYS]);
    }

    #[test]
    fn only_a_server_with_a_cable_to_connect_can_make_a_socket() {
        let can = |may_connect| confined(may_connect, || open_socket(AddressFamily::Unix, SockType::Stream).is_ok());
        assert_eq!([false, true].map(can), [false, true]);
    }

    #[test]
    fn a_new_thread_can_panic_and_name_its_callers() {
        let work = || (panic::catch_unwind(|| panic!("on purpose")).is_err(), Backtrace::force_capture().to_string());
        let (caught, backtrace) = confined(false, || thread::spawn(work).join().unwrap());
        assert!(caught && backtrace.contains("a_new_thread_can_panic"), "{backtrace}");
    }
}
