//! What a guest is made of, and the QEMU arguments that boot it.

use std::ffi::OsString;
use std::fmt;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::error::Error;
use crate::judge::Judge;

/// So that no report is lost: room for a burst, a time on each line of the console, no limit on what programs log,
/// and KASAN on after its first report.
const LOG_ARGS: &str = "log_buf_len=4M printk.time=1 printk.devkmsg=on kasan_multi_shot";

/// One of the Debian kernels that `qibemu setup` provides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum KernelSeries {
    /// Debian 13's.
    #[default]
    V6_12,
    /// Debian 12's.
    V6_1,
    /// That of Debian 13's backports, which has no driver of its own. It is fetched on first use.
    Latest,
}

impl KernelSeries {
    /// Those that have the driver, and that `qibemu setup` always fetches.
    pub const STABLE: [Self; 2] = [Self::V6_12, Self::V6_1];
}

impl fmt::Display for KernelSeries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::V6_12 => "6.12",
            Self::V6_1 => "6.1",
            Self::Latest => "latest",
        })
    }
}

impl FromStr for KernelSeries {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let named = Self::STABLE.into_iter().chain([Self::Latest]).find(|series| series.to_string() == text.trim());
        named.ok_or_else(|| Error::UnknownKernel(text.into()))
    }
}

/// How QEMU runs the guest's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accelerator {
    /// On the processor.
    Kvm,
    /// By translation, which works everywhere.
    Tcg,
}

/// The files that a guest boots from. [`crate::Cache::parts`] provides them.
#[derive(Clone, Debug)]
pub struct Parts {
    /// An executable that takes the arguments of `qemu-system-x86_64`.
    pub qemu: PathBuf,
    /// What works on this host.
    pub accelerator: Accelerator,
    /// For `-kernel`.
    pub kernel: PathBuf,
    /// For `-initrd`: our init and agent, our guest programs, and the modules that reach the disks.
    pub initramfs: PathBuf,
    /// The first virtio disk: the tools, in a squashfs.
    pub root_image: PathBuf,
    /// The second virtio disk: the kernel's modules, in a squashfs.
    pub modules_image: PathBuf,
}

/// One guest, less its RAM and adapters, which [`crate::qemu_args::QemuArgs`] describes.
#[derive(Clone, Debug)]
pub struct Guest {
    /// Its host name, and the stem of its log files.
    pub name: String,
    /// What it boots from.
    pub parts: Parts,
    /// How many vCPUs it has.
    pub cpus: u32,
    /// More for the kernel's command line.
    pub kernel_args: String,
    /// Where `NAME.kernel.log`, `NAME.console.log` and `NAME.qemu.log` go.
    pub log_dir: PathBuf,
    /// Who hears what its kernel logs.
    pub judge: Judge,
}

impl Guest {
    /// A guest with one vCPU.
    pub fn new(name: impl Into<String>, parts: Parts, log_dir: impl Into<PathBuf>) -> Self {
        Self {
            name: name.into(),
            parts,
            cpus: 1,
            kernel_args: String::new(),
            log_dir: log_dir.into(),
            judge: Judge::default(),
        }
    }

    /// The file that takes the kernel's console.
    pub fn console_log(&self) -> PathBuf {
        self.log_dir.join(format!("{}.console.log", self.name))
    }

    pub(crate) fn kernel_log(&self) -> PathBuf {
        self.log_dir.join(format!("{}.kernel.log", self.name))
    }

    pub(crate) fn qemu_log(&self) -> PathBuf {
        self.log_dir.join(format!("{}.qemu.log", self.name))
    }

    /// The agent's line is QEMU's standard input, a socket: it needs no path, and closes when QEMU ends.
    pub(crate) fn qemu_args(&self) -> Vec<OsString> {
        let Self { name, parts, cpus, kernel_args, .. } = self;
        let (accel, cpu, tuning) = match parts.accelerator {
            // A kernel that finds itself under KVM turns its detector of hard lockups off.
            Accelerator::Kvm => ("kvm", "host", "nmi_watchdog=1"),
            // `max` advertises fast string moves, which TCG runs slowly. So it does retpolines, which guard nothing there.
            Accelerator::Tcg => ("tcg", "qemu64", "mitigations=off"),
        };
        // A panic ends QEMU at once. The timer check misfires on a loaded host.
        let append =
            format!("console=ttyS0 quiet panic=-1 no_timer_check {LOG_ARGS} {tuning} qibemu_node={name} {kernel_args}");
        let disk = |id, image| with_path(&format!("if=none,id={id},format=raw,readonly=on,file.filename="), image);
        let options: [(&str, OsString); 16] = [
            ("-accel", accel.into()),
            ("-cpu", cpu.into()),
            ("-smp", cpus.to_string().into()),
            ("-display", "none".into()),
            ("-kernel", (&parts.kernel).into()),
            ("-initrd", (&parts.initramfs).into()),
            ("-append", append.into()),
            ("-chardev", with_path("file,id=console,path=", &self.console_log())),
            ("-serial", "chardev:console".into()),
            ("-drive", disk("root", &parts.root_image)),
            ("-device", "virtio-blk-pci,drive=root".into()),
            ("-drive", disk("modules", &parts.modules_image)),
            ("-device", "virtio-blk-pci,drive=modules".into()),
            ("-chardev", "socket,id=agent,fd=0".into()),
            ("-device", "virtio-serial-pci,max_ports=2".into()),
            ("-device", "virtserialport,chardev=agent,nr=1".into()),
        ];
        let flags = ["-nodefaults", "-no-user-config", "-no-reboot"].map(OsString::from);
        flags.into_iter().chain(options.into_iter().flat_map(|(option, value)| [option.into(), value])).collect()
    }
}

/// Ends a QEMU option with a path. A comma stays text only if it is doubled.
pub(crate) fn with_path(option: &str, path: &Path) -> OsString {
    let pieces: Vec<_> = path.as_os_str().as_bytes().split(|&byte| byte == b',').collect();
    OsString::from_vec([option.as_bytes(), &pieces.join(&b",,"[..])].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comma_in_a_path_cannot_start_another_option() {
        assert_eq!(with_path("file,path=", "/a,append=on".as_ref()), "file,path=/a,,append=on");
    }

    #[test]
    fn kernel_series_are_told_apart() {
        assert_eq!("6.1".parse::<KernelSeries>().unwrap(), KernelSeries::V6_1);
        assert_eq!("6.12".parse::<KernelSeries>().unwrap(), KernelSeries::V6_12);
        assert!("6.120".parse::<KernelSeries>().unwrap_err().to_string().contains("6.12, 6.1 or latest"));
        assert_eq!("latest".parse::<KernelSeries>().unwrap(), KernelSeries::Latest);
    }
}
