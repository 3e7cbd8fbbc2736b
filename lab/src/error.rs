//! Every way in which provisioning or a guest can fail. Each message gives the cause and what to do.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::qemu_args::ArgsError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of the host, of the server, of a guest, or of a command in a guest.
#[derive(thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Args(#[from] ArgsError),
    #[error("there is no place for the cache; set XDG_CACHE_HOME or HOME to an absolute path")]
    NoCacheFolder,
    #[error("cannot keep the cache in {}: {cause}; set XDG_CACHE_HOME or QIBEMU_CACHE to another folder, or ask its owner to run `qibemu setup`", path.display())]
    CacheUnusable { path: PathBuf, cause: String },
    #[error("{0:?} is not an accelerator; --accel and QIBEMU_ACCEL take auto, kvm or tcg")]
    UnknownAccelerator(String),
    #[error("KVM was asked for, and does not work on this host; mend it, or ask for tcg or auto. {0}")]
    NoKvm(String),
    #[error(
        "this host has no apt, so qibemu cannot download its parts; run `qibemu setup --export FILE` on a Debian or \
         Ubuntu host, then `qibemu setup --import FILE` on this one. For parts that such a file lacks, as for --psm, \
         --package or --kernel latest, use them once there and copy the whole cache"
    )]
    NoApt,
    #[error("{variable} is {text:?}, which is not a URL; write it as http://HOST/debian, or unset it")]
    BadMirror { variable: String, text: String },
    #[error(
        "--kernel {name} is none of Debian's kernels. Give 6.12, 6.1, 5.10, latest, or debian: and a series or version that the mirror lists.{choices}"
    )]
    UnknownKernel { name: String, choices: String },
    #[error(
        "the mirror no longer lists {package} for Linux {release}, since Debian keeps only its newest builds whole; \
         choose a newer kernel. For the newest of a series, delete this one's folder linux-* from the cache, or run \
         `qibemu setup --latest`"
    )]
    Dropped { package: String, release: String },
    #[error(
        "qibemu provides guests only on x86-64 hosts; here, use `qibemu serve` with a QEMU and a guest of your own"
    )]
    ForeignHost,
    #[error(
        "could not download {what}; check the network and the free space, or {advice}, or use `qibemu setup --import \
         FILE`. The last output was:\n{output}"
    )]
    Download { what: &'static str, advice: String, output: String },
    #[error(
        "{program} failed; check that the disk has room, then run `qibemu setup` again. The last output was:\n{output}"
    )]
    Tool { program: String, output: String },
    #[error("{} {problem}", path.display())]
    UnfitPath { path: PathBuf, problem: String },
    #[error("{name} does not build for Linux {release}:\n{output}")]
    ModuleBuild { name: String, release: String, output: String },
    #[error(
        "the ib_qib of Linux 6.12 does not build for Linux {release}:\n{output}\nA shim for this would \
         go in lab/guest/carried/compat.h of qibemu's source, and its probe in probes.c beside it. To try one \
         at once, give it to --shim. docs/reference/latest.md says how"
    )]
    NotCarried { release: String, output: String },
    #[error("--driver extended cannot be used with Linux {release}, which {problem}")]
    NotExtended { release: String, problem: &'static str },
    #[error("--module and --driver extended each give a driver; leave one out")]
    TwoDrivers,
    #[error("--module gives the module {0} twice; leave one out")]
    ModuleTwice(String),
    #[error("{} has been built anew, so the modules may not fit the running kernel; bring up a new lab", .0.display())]
    KernelChanged(PathBuf),
    #[error("this lab has only Debian's modules; give `qibemu lab up` --module, or a kernel of your own")]
    NothingToReload,
    #[error("{} {problem}. Nothing was changed", path.display())]
    BadArchive { path: PathBuf, problem: String },
    #[error(
        "QIBEMU_QEMU names {}, which {problem}. Name a qemu-system-x86_64 of version 10.1.1 or later, or unset \
         QIBEMU_QEMU to let qibemu provide one",
        path.display()
    )]
    UnfitQemu { path: PathBuf, problem: String },
    #[error(
        "Linux {release} has no ib_qib driver, and no headers to build one against; name its build folder, or give \
         the driver to --module, or before Linux 6.17 set CONFIG_INFINIBAND_QIB"
    )]
    NoDriver { release: String },
    #[error("this kernel keeps no counts for --coverage; build it with CONFIG_GCOV_KERNEL")]
    NoCoverage,
    #[error("QEMU cannot save a guest whose folders are mounted over 9p; build the kernel with CONFIG_VIRTIO_FS")]
    NoVirtiofs,
    #[error(
        "QEMU cannot save a guest whose folders are mounted over 9p, and virtiofsd did not start; its log says why. \
         A user who is not root must be allowed to make user namespaces"
    )]
    NoVirtiofsd,
    #[error(
        "this kernel does not translate the adapter's DMA strictly, as --iommu asks; it needs Linux 5.10 or later, \
         CONFIG_INTEL_IOMMU, and no argument that turns the IOMMU off"
    )]
    NoIommu,
    #[error("{} {problem}", path.display())]
    UnfitKernel { path: PathBuf, problem: String },
    #[error("Linux {release} lacks {options}; `qibemu kconfig` prints all that a kernel needs")]
    MissingOptions { release: String, options: String },
    #[error("Debian's source of PSM no longer has the line {0:?}, which qibemu must change; look for a newer qibemu")]
    PsmChanged(&'static str),
    #[error("{0:?} is not the name of a Debian package")]
    BadPackage(String),
    #[error("a disk has a whole number of MiB, GiB or TiB, from 1M to 8T, such as 512M or 4G")]
    BadDiskSize,
    #[error("Debian 13 has no package named {0}; check its spelling")]
    NoSuchPackage(String),
    #[error("{} {problem}", path.display())]
    UnfitRoot { path: PathBuf, problem: String },
    #[error("{node}: {what} within {timeout:?}. `qibemu ctl status` says:\n{status}")]
    NotUp { node: String, what: &'static str, timeout: Duration, status: String },
    #[error(
        "no port of node{node} can become Active: {causes}. Change the topology or the board, choose another \
         --adapter, or start all the same with --no-wait, or with --sm none to run OpenSM"
    )]
    NoUsablePort { node: usize, causes: String },
    #[error("{node}: ib_qib did not take the adapter; the server's log may say why. The kernel said:\n{kernel_log}")]
    ProbeFailed { node: String, kernel_log: String },
    #[error("`qibemu serve` {what}. Its log, {}, ends:\n{output}", log.display())]
    Server { what: String, log: PathBuf, output: String },
    #[error("{node}: QEMU ended ({status}); mend what it complains of, or see `qibemu doctor`. It said:\n{output}")]
    QemuExited { node: String, status: String, output: String },
    #[error("{node}: the guest {what}. Its console, {}, says:\n{output}", console.display())]
    Guest { node: String, what: String, console: PathBuf, output: String },
    #[error("{node}: `{command}` did not succeed within {timeout:?}. Its output ends:\n{output}")]
    Timeout { node: String, command: String, timeout: Duration, output: String },
    #[error("{node}: `{command}` exited with {code}. Its output ends:\n{output}")]
    CommandFailed { node: String, command: String, code: i32, output: String },
    #[error("{} is in the way, and qibemu did not write it; move it, or give --logs another folder", .0.display())]
    ForeignFile(PathBuf),
    #[error("node{0} is not running; `qibemu lab restore` starts it again")]
    NotRunning(usize),
    #[error("QEMU refused `{command}`: {reason}")]
    QemuRefused { command: String, reason: String },
    #[error("QIBEMU_SAVED_LIMIT: {0}")]
    BadSavedLimit(ArgsError),
    #[error("the shared folder {} has been replaced; `qibemu lab restore`, or a new lab, gets the new one", .0.display())]
    ShareReplaced(PathBuf),
    #[error("the lab cannot be saved: {0}")]
    NotSaved(String),
    #[error("the saved lab cannot be restored: {0}")]
    NotRestored(Box<Error>),
    #[error("a QEMU of your own is attached to {0}, and a checkpoint cannot hold its guest; end that QEMU first")]
    Outsider(String),
    #[error("interrupted by {0}")]
    Interrupted(nix::sys::signal::Signal),
    #[error("a command for a guest must have a program, no NUL byte, and at most 1 MiB of arguments")]
    BadCommand,
}

impl Error {
    /// Reports a tool's failure as that of a download.
    pub(crate) fn while_downloading(self, what: &'static str, advice: impl Into<String>) -> Self {
        match self {
            Self::Tool { output, .. } => {
                // mmdebstrap's progress lines hide the cause, and its warning is about scripts that we never run.
                let matters = |line: &&str| !line.trim_start().starts_with("I: ") && !line.contains("chrootless mode");
                Self::Download {
                    what,
                    advice: advice.into(),
                    output: output.lines().filter(matters).collect::<Vec<_>>().join("\n"),
                }
            }
            other => other,
        }
    }
}

/// So that `unwrap` in a test shows a console as lines.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

pub(crate) trait IoContext<T> {
    /// Says what was being done, and to what.
    fn at(self, action: &'static str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn at(self, action: &'static str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.as_ref().into(), cause })
    }
}
