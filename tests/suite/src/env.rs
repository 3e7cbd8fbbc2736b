//! What every test is given: the binary, a folder for logs, a judge, and the user's kernel if there is one.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use qibemu_lab::{Assembly, Attach, Cache, Guest, Judge, KernelChoice, Lab, Plan, Recipe, Rules, Server, ServerPlan};

use crate::Outcome;

/// Generous, since the guests may share one slow core.
pub const DEFAULT_STEP_TIMEOUT: Duration = Duration::from_secs(120);

static STEP_TIMEOUT: OnceLock<Duration> = OnceLock::new();

/// How long any one step of a test may take.
pub fn step_timeout() -> Duration {
    *STEP_TIMEOUT.get_or_init(|| DEFAULT_STEP_TIMEOUT)
}

/// Sets [`step_timeout`], before any test has run.
pub fn set_step_timeout(timeout: Duration) {
    STEP_TIMEOUT.set(timeout).expect("no test has run");
}

/// Where the suite, or one boot within it, runs.
#[derive(Clone)]
pub struct TestEnv {
    /// The `qibemu` binary under test.
    pub qibemu: PathBuf,
    pub log_dir: PathBuf,
    /// The kernel of every guest, in the place of those that the groups choose.
    pub own_kernel: Option<Arc<OwnKernel>>,
    /// Collects what the kernels and the servers report. Each boot of a group has its own.
    pub judge: Judge,
    /// Whether groups start from saved labs.
    pub starts_warm: bool,
}

impl TestEnv {
    /// An environment with Debian's kernels.
    pub fn new(qibemu: impl Into<PathBuf>, log_dir: impl Into<PathBuf>) -> Self {
        let judge = Judge::new(Rules { is_strict: true, is_known_to_boot: true, ..Rules::default() });
        Self { qibemu: qibemu.into(), log_dir: log_dir.into(), own_kernel: None, judge, starts_warm: true }
    }

    pub(crate) fn has_iommu(&self) -> bool {
        self.own_kernel.as_ref().is_some_and(|kernel| kernel.iommu)
    }

    /// Starts a server with so many adapters, for a test that has no guest.
    pub fn serve(&self, adapters: usize) -> qibemu_lab::Result<Server> {
        Server::start(&self.qibemu, adapters, &[], self.log_dir.join("server.log"))
    }

    /// Boots `guest` on a server with no subnet manager, by a QEMU command line of the test's own. `launcher` makes that
    /// from the adapter's socket.
    pub fn boot_with(&self, guest: Guest, launcher: impl FnOnce(&Path) -> Outcome<Vec<OsString>>) -> Outcome<Lab> {
        let guests = vec![Guest { attach: Attach::ByLauncher, ..guest }];
        let mut plan = Plan::new(vec![ServerPlan::new(&self.qibemu, &["--sm", "none"])], guests);
        let servers = plan.serve(&self.log_dir)?;
        plan.guests[0].launcher = launcher(&servers[0].sockets[0])?;
        Ok(Lab::boot(plan, servers, &self.judge, &self.log_dir)?)
    }
}

/// The kernel that `qibemu test` puts on every node.
pub struct OwnKernel {
    /// What the user named.
    pub kernel: KernelChoice,
    /// What was made of it.
    pub assembly: Assembly,
    /// More for each kernel's command line.
    pub kernel_args: String,
    pub iommu: bool,
    /// Where each guest leaves its gcov data.
    pub coverage: Option<PathBuf>,
}

impl OwnKernel {
    /// Assembles it, with no further settings.
    pub fn of(recipe: Recipe) -> qibemu_lab::Result<Self> {
        let assembly = Cache::from_env()?.assemble(&recipe)?;
        Ok(Self { kernel: recipe.kernel, assembly, kernel_args: String::new(), iommu: false, coverage: None })
    }
}

/// A test cannot run on this kernel. `qibemu test` reports it as skipped; on Debian's kernels it is a failure.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Skip(pub String);
