//! What a guest is made of, and the QEMU arguments that boot it.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use qibemu_symbols::SharedSymbols;

use super::disk::{self, DiskSize};
use super::sparse_file::SparseFile;
use super::updates::ModuleUpdates;
use crate::error::{Error, IoContext};
use crate::host::log_folder;
use crate::qemu_args::{IOMMU_KERNEL_ARGS, MemorySize, QemuArgs};

/// An oops becomes a panic, which ends QEMU at once. Otherwise a command would often hang until its timeout. So does an
/// NMI, which gets a stack out of a kernel that hangs. A CPU that locks up may only be waiting for another, so all show
/// their stacks, at a lockup and at a panic. The timer check fails on a loaded host.
const BOOT_ARGS: &str = "console=ttyS0 quiet oops=panic unknown_nmi_panic softlockup_all_cpu_backtrace=1 \
    panic_print=0x40 panic=-1 no_timer_check";
/// So that no report is lost: room for a burst, a time on each line of the console, no limit on what programs log,
/// and KASAN on after its first report.
const LOG_ARGS: &str = "log_buf_len=4M printk.time=1 printk.devkmsg=on kasan_multi_shot";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accelerator {
    Kvm,
    Tcg,
}

/// The files that a guest boots from. [`crate::Cache::parts`] provides them.
#[derive(Clone, Debug)]
pub struct Parts {
    /// An executable that takes the arguments of `qemu-system-x86_64`.
    pub qemu: PathBuf,
    /// Shares folders with the guests of a lab that stays up.
    pub virtiofsd: PathBuf,
    /// The accelerator that works on this host.
    pub accelerator: Accelerator,
    pub kernel: PathBuf,
    /// For `-initrd`: our init and agent, our guest programs, and the modules that reach the disks.
    pub initramfs: PathBuf,
    /// Of the kernel and its modules, for reports and for a debugger.
    pub symbols: SharedSymbols,
    /// The first virtio disk: the tools, in a squashfs.
    pub root_image: PathBuf,
    /// The second virtio disk: the kernel's modules, in a squashfs.
    pub modules_image: PathBuf,
    /// With these, the initramfs too was made for this run and is not in the cache.
    pub module_updates: Option<ModuleUpdates>,
}

/// How a guest's QEMU gets its adapters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attach {
    /// On its command line.
    AtStart,
    /// By hot-plug, once the guest has booted.
    HotPlug,
    /// [`Guest::launcher`] gives QEMU its machine, its RAM and its adapters, as a user's own command line would.
    ByLauncher,
}

#[derive(Clone, Debug)]
pub struct Guest {
    pub parts: Parts,
    pub cpus: u32,
    pub memory: MemorySize,
    /// More for the kernel's command line.
    pub kernel_args: String,
    /// Whether its adapters sit behind a strict IOMMU.
    pub iommu: bool,
    /// Its scratch disks, at most [`MAX_DISKS`](disk::MAX_DISKS).
    pub disks: Vec<DiskSize>,
    /// For each of its adapters, the index of the lab's server that presents it.
    pub adapters: Vec<usize>,
    pub attach: Attach,
    /// The program that starts QEMU, and its first arguments. Ours are appended, and standard input must reach QEMU.
    pub launcher: Vec<OsString>,
}

/// What a QEMU writes to.
pub(super) struct LentFiles {
    /// Only a guest that can be saved has this.
    pub ram: Option<SparseFile>,
    pub disks: Vec<SparseFile>,
}

/// Where one guest's files lie on the host.
pub(crate) struct GuestFiles {
    /// Its host name, and the stem of the names of its logs.
    pub name: String,
    pub log_dir: PathBuf,
    /// A private folder, for QEMU's sockets and its migration.
    pub scratch: PathBuf,
    /// The vfio-user socket of each adapter.
    pub sockets: Vec<PathBuf>,
}

impl GuestFiles {
    /// `kind` is `kernel`, `console` or `qemu`.
    pub fn log(&self, kind: &str) -> PathBuf {
        self.log_dir.join(format!("{}.{kind}.log", self.name))
    }

    /// Empties the logs of an earlier guest, and starts the console's with this text.
    pub fn start_logs(&self, console: &str) -> Result<(), Error> {
        log_folder::write(&self.log("kernel"), "")?;
        log_folder::write(&self.log("console"), console)
    }

    pub fn monitor(&self) -> PathBuf {
        self.scratch.join(format!("{}.qmp", self.name))
    }

    pub fn qtest(&self) -> PathBuf {
        self.scratch.join(format!("{}.qtest", self.name))
    }

    pub fn migration(&self) -> PathBuf {
        self.scratch.join(format!("{}.migration", self.name))
    }
}

impl Guest {
    /// A guest with one vCPU, 1 GiB and one adapter of the first server.
    pub fn new(parts: Parts) -> Self {
        Self {
            launcher: vec![parts.qemu.clone().into()],
            parts,
            cpus: 1,
            memory: MemorySize::mib(1024),
            kernel_args: String::new(),
            iommu: false,
            disks: Vec::new(),
            adapters: vec![0],
            attach: Attach::AtStart,
        }
    }

    /// The whole command that starts its QEMU, and the files that it is lent. `devices` are more arguments, for what the
    /// lab adds to the machine.
    pub(super) fn command(&self, files: &GuestFiles, devices: &[OsString]) -> Result<(Command, LentFiles), Error> {
        let (program, first_args) = self.launcher.split_first().ok_or(Error::BadCommand)?;
        let machine = QemuArgs::new(self.memory, self.iommu);
        let machine = files.sockets.iter().try_fold(machine, |machine, socket| machine.adapter(socket))?;
        let (mut command, mut ram) = (Command::new(program), None);
        let machine = match self.attach {
            Attach::AtStart => {
                let ram = ram.insert(SparseFile::ram(self.memory).at("make the RAM of", &files.name)?);
                machine.words(&ram.lend_to(&mut command).at("make the RAM of", &files.name)?)
            }
            Attach::HotPlug => machine.hot_plug_words(),
            Attach::ByLauncher => Vec::new(),
        };
        command.args(first_args).args(machine).args(devices).args(self.boot_args(files));
        if ram.is_some() {
            command.arg("-chardev").arg(with_path("socket,id=qtest,server=on,wait=off,path=", &files.qtest()));
            command.args(["-object", "qtest,id=qtest,chardev=qtest,log=none"]);
        }
        // These come last, since init finds the first two disks by their order.
        let mut disks = Vec::new();
        for (number, &size) in (1..).zip(&self.disks) {
            let file = SparseFile::disk(size).at("make a disk for", &files.name)?;
            let path = file.lend_to(&mut command).at("make a disk for", &files.name)?;
            command.args(disk::qemu_args(number, &path));
            disks.push(file);
        }
        Ok((command, LentFiles { ram, disks }))
    }

    /// The agent's channel is QEMU's standard input, a socket: it needs no path, and closes when QEMU ends.
    fn boot_args(&self, files: &GuestFiles) -> Vec<OsString> {
        let Self { parts, cpus, kernel_args, .. } = self;
        let (accel, cpu, tuning) = match parts.accelerator {
            // A kernel that finds itself under KVM turns its detector of hard lockups off.
            Accelerator::Kvm => ("kvm", "host", "nmi_watchdog=1"),
            // `max` advertises fast string moves, which TCG runs slowly. Retpolines are slow too, and protect nothing under TCG.
            Accelerator::Tcg => ("tcg", "qemu64", "mitigations=off"),
        };
        let iommu = if self.iommu { IOMMU_KERNEL_ARGS } else { "" };
        let append = format!("{BOOT_ARGS} {LOG_ARGS} {tuning} {iommu} {kernel_args}");
        let disk = |id, image| with_path(&format!("if=none,id={id},format=raw,readonly=on,file.filename="), image);
        let options: [(&str, OsString); 19] = [
            ("-name", (&files.name).into()),
            ("-accel", accel.into()),
            ("-cpu", cpu.into()),
            ("-smp", cpus.to_string().into()),
            ("-display", "none".into()),
            ("-kernel", (&parts.kernel).into()),
            ("-initrd", (&parts.initramfs).into()),
            ("-append", append.into()),
            ("-chardev", with_path("file,id=console,append=on,path=", &files.log("console"))),
            ("-serial", "chardev:console".into()),
            ("-chardev", with_path("socket,id=monitor,server=on,wait=off,path=", &files.monitor())),
            ("-qmp", "chardev:monitor".into()),
            ("-drive", disk("root", &parts.root_image)),
            ("-device", "virtio-blk-pci,drive=root".into()),
            ("-drive", disk("modules", &parts.modules_image)),
            ("-device", "virtio-blk-pci,drive=modules".into()),
            ("-chardev", "socket,id=agent,fd=0".into()),
            ("-device", "virtio-serial-pci,max_ports=2".into()),
            ("-device", "virtserialport,chardev=agent,nr=1".into()),
        ];
        let flags = ["-nodefaults", "-no-user-config", "-no-reboot"].map(OsString::from);
        let updates = parts.module_updates.iter().flat_map(|ModuleUpdates { image, .. }| {
            [("-drive", disk("updates", image)), ("-device", "virtio-blk-pci,drive=updates,serial=updates".into())]
        });
        flags
            .into_iter()
            .chain(options.into_iter().chain(updates).flat_map(|(option, value)| [option.into(), value]))
            .collect()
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
}
