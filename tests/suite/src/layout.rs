//! What a group boots: its guests, their cables and their subnet manager. It becomes a [`Plan`] once the kernels are known.

use qibemu_lab::qemu_args::MemorySize;
use qibemu_lab::{Cache, Guest, KernelSeries, Plan, ServerPlan, log_folder};

use crate::{Outcome, Subnet, TestEnv};

/// One guest of a group.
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
    /// The ends of kernel messages that these settings cause on a real card too.
    pub excused: &'static [&'static str],
}

impl Machine {
    /// One vCPU and 1 GiB, on Linux 6.12.
    pub const NEW: Self =
        Self { kernel: KernelSeries::V6_12, cpus: 1, memory: MemorySize::mib(1024), kernel_args: "", excused: &[] };
    /// The same on Linux 6.1.
    pub const OLD: Self = Self { kernel: KernelSeries::V6_1, ..Self::NEW };

    /// That guest, with the user's kernel if there is one. The cache is provisioned if need be.
    pub fn guest(&self, env: &TestEnv) -> qibemu_lab::Result<Guest> {
        let (parts, kernel_args) = match &env.own_kernel {
            Some(own) => (own.assembly.parts.clone(), format!("{} {}", self.kernel_args, own.kernel_args)),
            None => (Cache::from_env()?.parts(self.kernel)?, self.kernel_args.into()),
        };
        Ok(Guest { cpus: self.cpus, memory: self.memory, kernel_args, iommu: env.has_iommu(), ..Guest::new(parts) })
    }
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

    /// What to boot for it. The driver is left to start the links, as on a real card.
    pub(crate) fn plan(&self, env: &TestEnv) -> Outcome<Plan> {
        let mut server = ServerPlan::new(&env.qibemu, self.serve_args);
        if let Some(text) = self.topology {
            let file = env.log_dir.join("topology");
            log_folder::write(&file, text)?;
            server.args.extend(["--topology".into(), file.into()]);
        }
        if self.manager == Manager::OpenSm {
            server.args.extend(["--sm", "none"].map(Into::into));
        }
        let guests = self.machines.iter().map(|machine| machine.guest(env)).collect::<Result<_, _>>()?;
        Ok(Plan { start_links: false, ..Plan::new(vec![server], guests) })
    }
}
