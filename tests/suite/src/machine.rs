//! What a group boots: its guests, their cables and their subnet manager.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use qibemu_lab::qemu_args::{IOMMU_KERNEL_ARGS, MemorySize, QemuArgs, adapter_device};
use qibemu_lab::{Cache, Guest, KernelSeries, Monitor, Node, Server, log_folder};

use crate::{Outcome, Rig, Subnet, patience};

/// One guest's make-up.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    /// Its kernel.
    pub kernel: KernelSeries,
    /// How many vCPUs it has.
    pub cpus: u32,
    /// Its RAM.
    pub memory: MemorySize,
    /// More for the kernel's command line, such as `ib_qib.krcvqs=2`.
    pub kernel_args: &'static str,
    /// The ends of kernel messages that this make-up draws on a real card too.
    pub excused: &'static [&'static str],
}

impl Machine {
    /// One vCPU and 1 GiB, on Linux 6.12.
    pub const NEW: Self =
        Self { kernel: KernelSeries::V6_12, cpus: 1, memory: MemorySize::mib(1024), kernel_args: "", excused: &[] };
    /// The same on Linux 6.1.
    pub const OLD: Self = Self { kernel: KernelSeries::V6_1, ..Self::NEW };

    /// What [`Node::boot`] takes. The cache is provisioned if need be.
    pub fn guest(&self, name: &str, rig: &Rig) -> qibemu_lab::Result<Guest> {
        let (parts, kernel_args) = match &rig.subject {
            Some(subject) => (subject.assembly.parts.clone(), format!("{} {}", self.kernel_args, subject.kernel_args)),
            None => (Cache::from_env()?.parts(self.kernel)?, self.kernel_args.into()),
        };
        Ok(Guest { cpus: self.cpus, kernel_args, judge: rig.judge.clone(), ..Guest::new(name, parts, &rig.log_dir) })
    }

    pub(crate) fn boot(&self, mut guest: Guest, socket: &Path, rig: &Rig, plug: Plug) -> qibemu_lab::Result<Node> {
        if rig.has_iommu() {
            guest.kernel_args = format!("{IOMMU_KERNEL_ARGS} {}", guest.kernel_args);
        }
        let mut qemu = Command::new(&guest.parts.qemu);
        let mut words = QemuArgs::new(self.memory).iommu(rig.has_iommu()).adapter(socket)?.words();
        if plug == Plug::Hot {
            // The adapter's `-device` comes last, after its root port's.
            words.truncate(words.len() - 2);
            // An empty port gets a window of 2 MiB, and the BAR needs an aligned 4.
            words.last_mut().expect("there is a root port").push_str(",mem-reserve=8M");
        }
        qemu.args(words).args(Monitor::qemu_args(&monitor_beside(socket)));
        let node = Node::boot(qemu, guest)?;
        if plug == Plug::Hot {
            let adapter = adapter_device(1, &socket.to_string_lossy());
            Monitor::connect(&monitor_beside(socket))?.execute("device_add", adapter)?;
            node.wait_until("lspci -d 1077:7322 | grep .", patience())?;
        }
        node.load_driver().map(|()| node)
    }
}

/// When a guest gets its adapter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Plug {
    /// Before it boots.
    Cold,
    /// Once it runs.
    Hot,
}

/// Where the QEMU that uses this adapter offers its monitor: in the server's private folder.
pub(crate) fn monitor_beside(adapter: &Path) -> PathBuf {
    adapter.with_extension("qmp")
}

/// Who makes the ports Active.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manager {
    /// The server's own.
    BuiltIn,
    /// OpenSM on node1, with the server's own turned off.
    OpenSm,
}

/// One boot. Start from [`Layout::of`], as in `Layout { manager: Manager::OpenSm, ..Layout::of([Machine::NEW; 3]) }`.
#[derive(Clone, Debug)]
pub struct Layout {
    /// node1, node2 and so on. They take the first adapters of the topology.
    pub machines: Vec<Machine>,
    /// The text of a topology file, in any format.
    pub topology: Option<&'static str>,
    /// More for `qibemu serve`, such as `["--board", "qle7342"]`.
    pub serve_args: &'static [&'static str],
    /// Who makes the ports Active.
    pub manager: Manager,
    /// Runs once a boot, when IPoIB works.
    pub prepare: fn(&Subnet) -> Outcome,
}

impl Layout {
    /// These guests on one switch, under the built-in manager.
    pub fn of(machines: impl Into<Vec<Machine>>) -> Self {
        Self {
            machines: machines.into(),
            topology: None,
            serve_args: &[],
            manager: Manager::BuiltIn,
            prepare: |_| Ok(()),
        }
    }

    pub(crate) fn serve(&self, rig: &Rig) -> Outcome<Server> {
        let mut args: Vec<OsString> = self.serve_args.iter().map(Into::into).collect();
        if let Some(text) = self.topology {
            let file = rig.log_dir.join("topology");
            log_folder::write(&file, text)?;
            args.extend(["--topology".into(), file.into()]);
        }
        if self.manager == Manager::OpenSm {
            args.extend(["--sm", "none"].map(Into::into));
        }
        Ok(Server::start(&rig.qibemu, self.machines.len(), &args, &rig.log_dir)?)
    }
}
