//! One guest of a group, described before its kernel is known.

use qibemu_lab::qemu_args::MemorySize;
use qibemu_lab::{Cache, DebianKernel, Guest};

use crate::TestEnv;

#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub kernel: DebianKernel,
    pub cpus: u32,
    pub memory: MemorySize,
    /// More for the kernel's command line, such as `ib_qib.krcvqs=2`.
    pub kernel_args: &'static str,
    /// The ends of kernel messages that these settings cause on a real card too.
    pub excused: &'static [&'static str],
}

impl Machine {
    pub const NEW: Self =
        Self { kernel: DebianKernel::V6_12, cpus: 1, memory: MemorySize::mib(1024), kernel_args: "", excused: &[] };
    pub const OLD: Self = Self { kernel: DebianKernel::V6_1, ..Self::NEW };

    /// That guest, with the user's kernel if there is one. The cache is provisioned if need be.
    pub fn guest(&self, env: &TestEnv) -> qibemu_lab::Result<Guest> {
        let (parts, kernel_args) = match &env.own_kernel {
            Some(own) => (own.assembly.parts.clone(), format!("{} {}", self.kernel_args, own.kernel_args)),
            None => (Cache::from_env()?.parts(self.kernel)?, self.kernel_args.into()),
        };
        Ok(Guest { cpus: self.cpus, memory: self.memory, kernel_args, iommu: env.has_iommu(), ..Guest::new(parts) })
    }
}
