//! What `test` and `explore` share: the options for a kernel and its reports, and the frame of a run.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use qibemu_lab::{Driver, Ruling, Verdict};
use qibemu_suite::OwnKernel;

use crate::files;
use crate::lab_args::KernelArgs;
use crate::reports::Reports;
use crate::run::{self, RuleArgs};
use crate::run_logs::RunLogs;

#[derive(clap::Args)]
pub struct TestingArgs {
    /// Stop at the first failure
    #[arg(long)]
    pub fail_fast: bool,
    /// Write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Write the results as KTAP
    #[arg(long, value_name = "FILE")]
    ktap: Option<PathBuf>,
    /// Copy each guest's gcov data into a new folder in this one. The kernel needs CONFIG_GCOV_KERNEL
    #[arg(long, value_name = "FOLDER")]
    pub coverage: Option<PathBuf>,
    #[command(flatten)]
    pub rules: RuleArgs,
    #[command(flatten)]
    pub kernel: KernelArgs,
}

impl TestingArgs {
    /// Refuses a report that would take the place of a log, or of a file that is read. `tests` are the tests' files, or
    /// their folder.
    pub fn check_outputs(&self, tests: &[PathBuf]) -> anyhow::Result<()> {
        let logs = self.rules.logs.as_deref().map(RunLogs::files_in).unwrap_or_default();
        let inputs = self.kernel.inputs().into_iter().chain(logs.iter().map(|path| ("one of the logs", &**path)));
        let inputs =
            inputs.chain(tests.iter().map(|path| (if path.is_dir() { "the tests in" } else { "a test's" }, &**path)));
        let outputs = [("--junit", &self.junit), ("--ktap", &self.ktap)];
        let outputs = outputs.into_iter().filter_map(|(option, path)| Some((option, path.as_deref()?)));
        files::check_distinct(&Vec::from_iter(inputs), &Vec::from_iter(outputs))
    }

    /// Runs `work` with the logs and the reports, closes those whatever has happened, and tells the user of the ruling.
    /// `first` is the name of its first test.
    pub fn report(
        &self,
        first: &str,
        work: impl FnOnce(&mut RunLogs, &mut Reports) -> anyhow::Result<Ruling>,
    ) -> anyhow::Result<Verdict> {
        let (junit, ktap) = (self.junit.clone(), self.ktap.clone());
        let mut reports = Reports { junit, ktap, release: "of no known release".into(), finished: Vec::new() };
        // The reports may lie among the logs.
        let mut run_logs = RunLogs::new(self.rules.logs.as_deref());
        let result = match &mut run_logs {
            // At once, so that a bad path costs no run, and an old report cannot pass for this one's.
            Ok(run_logs) => reports.begin(first).and_then(|()| work(run_logs, &mut reports)),
            Err(error) => Err(anyhow::anyhow!("{error:#}")),
        };
        let mut ruling = result.unwrap_or_else(|error| {
            let ruling = run::early_ruling(&error);
            reports.end(if reports.finished.is_empty() { first } else { "suite::goes_on" }, Duration::ZERO, &ruling);
            ruling
        });
        if let Err(error) = reports.close() {
            ruling.add(Verdict::RigBroken, format!("{error:#}"));
        }
        Ok(run_logs?.report(ruling))
    }

    /// Assembles the kernel, and names it in the reports.
    pub fn own_kernel(&self, reports: &mut Reports) -> anyhow::Result<Arc<OwnKernel>> {
        let (kernel_args, iommu, coverage) = (self.kernel.command_line()?, self.kernel.iommu, self.coverage.clone());
        let kernel = OwnKernel { kernel_args, iommu, coverage, ..OwnKernel::of(self.kernel.recipe())? };
        let (release, driver) = (&kernel.assembly.release, self.kernel.driver);
        reports.release = if driver == Driver::Stock { release.clone() } else { format!("{release}, {driver} driver") };
        Ok(kernel.into())
    }
}
