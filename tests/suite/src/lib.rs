//! The whole-system suite: the real driver in real QEMU. Internal to qibemu, with no stable interface.
//!
//! A test is a function of a few lines in a [`Group`]. The tests of a group share one boot, and any of them can run
//! alone. After each, the guests' kernel logs and the server's log must be clean.

mod groups;
mod logs;
mod machine;
mod observe;
mod opensm;
mod registry;
mod report;
mod results;
mod runner;
mod stream;
mod subject;
mod subnet;
mod traffic;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use qibemu_lab::{Judge, Rules};

pub use groups::{groups, kernel_groups};
pub use machine::{Layout, Machine, Manager};
pub use observe::{Shell, field, wait_for, wait_for_value};
pub use opensm::OpenSm;
pub use registry::{Group, Test};
pub use results::{Finished, junit, ktap};
pub use runner::{Case, Tried, cases, run};
pub use stream::Stream;
pub use subject::{Subject, Unfit};
pub use subnet::{PORT, Subnet, address};
pub use traffic::Sent;

/// How a test ends, unless an assertion ends it first.
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// The default of [`patience`]. Generous, since the guests may share one slow core.
pub const USUAL_PATIENCE: Duration = Duration::from_secs(120);

static PATIENCE: OnceLock<Duration> = OnceLock::new();

/// The deadline for any one step.
pub fn patience() -> Duration {
    *PATIENCE.get_or_init(|| USUAL_PATIENCE)
}

/// Sets [`patience`], before any test has run.
pub fn set_patience(deadline: Duration) {
    PATIENCE.set(deadline).expect("no test has run");
}

/// Where the suite, or one boot within it, runs.
#[derive(Clone, Debug)]
pub struct Rig {
    /// The `qibemu` binary under test.
    pub qibemu: PathBuf,
    /// The folder for logs.
    pub log_dir: PathBuf,
    /// The kernel of every guest, in the place of those that the groups choose.
    pub subject: Option<Arc<Subject>>,
    /// Who hears the kernels and the servers. Each boot of a group has its own.
    pub judge: Judge,
}

impl Rig {
    /// A rig for Debian's kernels.
    pub fn new(qibemu: impl Into<PathBuf>, log_dir: impl Into<PathBuf>) -> Self {
        let judge = Judge::new(Rules { is_strict: true, ..Rules::default() });
        Self { qibemu: qibemu.into(), log_dir: log_dir.into(), subject: None, judge }
    }

    pub(crate) fn has_iommu(&self) -> bool {
        self.subject.as_ref().is_some_and(|subject| subject.iommu)
    }

    /// Starts a server with so many adapters and no subnet manager.
    pub fn serve(&self, adapters: usize) -> qibemu_lab::Result<qibemu_lab::Server> {
        qibemu_lab::Server::start(&self.qibemu, adapters, &["--sm".into(), "none".into()], &self.log_dir)
    }
}

/// Asserts that some output holds a piece of text, and shows the output if not.
#[track_caller]
pub fn assert_contains(output: &str, wanted: &str) {
    assert!(output.contains(wanted), "expected {wanted:?} in:\n{output}");
}
